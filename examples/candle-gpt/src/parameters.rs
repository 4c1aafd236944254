//! The trainable variables.
//!
//! candle's `VarMap` would make runs irreproducible: it cannot be seeded on the CPU, and its order, in which the
//! gradient norm would be summed, is that of a `HashMap`.

use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use fastrand::Rng;

/// Initial weights are uniform within this bound, for a standard deviation of 0.02.
const INITIAL_WEIGHT_BOUND: f32 = 0.035;

pub(crate) struct Parameter {
    pub(crate) name: String,
    pub(crate) variable: Var,
}

/// Creates a model's parameters, and lists them in order of creation.
pub(crate) struct ParameterBuilder {
    device: Device,
    rng: Rng,
    parameters: Vec<Parameter>,
}

impl ParameterBuilder {
    pub(crate) fn new(device: &Device, rng: Rng) -> Self {
        Self { device: device.clone(), rng, parameters: Vec::new() }
    }

    /// Adds a matrix of random weights.
    pub(crate) fn add_matrix(&mut self, name: String, row_count: usize, column_count: usize) -> Result<Tensor> {
        let shape = Shape::from((row_count, column_count));
        let values = (0..shape.elem_count()).map(|_| (2.0 * self.rng.f32() - 1.0) * INITIAL_WEIGHT_BOUND).collect();
        Ok(self.add_variable(name, Var::from_vec(values, shape, &self.device)?))
    }

    /// Adds a vector of zeros.
    pub(crate) fn add_bias(&mut self, name: String, size: usize) -> Result<Tensor> {
        Ok(self.add_variable(name, Var::zeros(size, DType::F32, &self.device)?))
    }

    /// Adds a vector of ones.
    pub(crate) fn add_gain(&mut self, name: String, size: usize) -> Result<Tensor> {
        Ok(self.add_variable(name, Var::ones(size, DType::F32, &self.device)?))
    }

    fn add_variable(&mut self, name: String, variable: Var) -> Tensor {
        let tensor = variable.as_tensor().clone();
        self.parameters.push(Parameter { name, variable });
        tensor
    }

    pub(crate) fn into_parameters(self) -> Vec<Parameter> {
        self.parameters
    }
}
