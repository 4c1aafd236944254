//! Gradient accumulation and clipping.

use anyhow::{Context, Result};
use candle_core::Tensor;
use candle_core::backprop::GradStore;

use crate::options::ClipMethod;
use crate::parameters::Parameter;

const MAX_NORM: f64 = 1.0;

/// The sum of a step's gradients so far.
pub(crate) struct Gradients<'a> {
    parameters: &'a [Parameter],
    /// One for each parameter, or none before the first micro-batch.
    sums: Vec<Tensor>,
}

impl<'a> Gradients<'a> {
    pub(crate) fn new(parameters: &'a [Parameter]) -> Self {
        Self { parameters, sums: Vec::new() }
    }

    /// Adds the gradients of one micro-batch.
    #[stepscope::profiled(name = "accumulate")]
    pub(crate) fn accumulate(&mut self, store: &GradStore) -> Result<()> {
        for (index, Parameter { name, variable }) in self.parameters.iter().enumerate() {
            // A gradient that is not detached keeps the micro-batch's activations allocated.
            let gradient = store.get(variable).with_context(|| format!("parameter {name} has no gradient"))?.detach();
            match self.sums.get_mut(index) {
                Some(sum) => *sum = sum.add(&gradient)?,
                None => self.sums.push(gradient),
            }
        }
        Ok(())
    }

    /// Scales the gradients, so that their joint L2 norm is at most [`MAX_NORM`].
    ///
    /// Every method scales even when the factor is 1, so that all steps launch the same kernels.
    #[stepscope::profiled(name = "clip_gradients")]
    pub(crate) fn clip_norm(&mut self, method: ClipMethod) -> Result<()> {
        match method {
            ClipMethod::PerParameter => {
                let mut squared_norm = 0.0;
                for sum in &self.sums {
                    squared_norm += sum.sqr()?.sum_all()?.to_scalar::<f32>()?;
                }
                self.clip_from_host(squared_norm)
            }
            ClipMethod::Total => self.clip_from_host(self.compute_squared_norm()?.to_scalar()?),
            ClipMethod::OnDevice => {
                let divisor = (self.compute_squared_norm()?.sqrt()? / MAX_NORM)?;
                // With a scalar operand, `maximum` would upload it.
                let divisor = divisor.maximum(&divisor.zeros_like()?.affine(1.0, 1.0)?)?;
                self.map_sums(|sum| sum.broadcast_div(&divisor))
            }
            ClipMethod::Off => Ok(()),
        }
    }

    /// Computes the squared joint norm, as a scalar on the device.
    fn compute_squared_norm(&self) -> candle_core::Result<Tensor> {
        let squared_norms: candle_core::Result<Vec<_>> = self.sums.iter().map(|sum| sum.sqr()?.sum_all()).collect();
        Tensor::stack(&squared_norms?, 0)?.sum_all()
    }

    fn clip_from_host(&mut self, squared_norm: f32) -> Result<()> {
        let factor = (MAX_NORM / f64::from(squared_norm).sqrt()).min(1.0);
        self.map_sums(|sum| sum * factor)
    }

    fn map_sums(&mut self, transform: impl Fn(&Tensor) -> candle_core::Result<Tensor>) -> Result<()> {
        for sum in &mut self.sums {
            *sum = transform(sum)?;
        }
        Ok(())
    }

    /// Converts the sums to the type that optimizers take.
    pub(crate) fn into_store(self) -> GradStore {
        let mut store = GradStore::default();
        for (parameter, sum) in self.parameters.iter().zip(self.sums) {
            store.insert(&parameter.variable, sum);
        }
        store
    }
}
