//! The wrappers on candle's CPU back end. The tests share one binary, so that they link once.

mod backward;
mod transformers;
mod wrappers;

use candle_core::{Device, Tensor, Var};
use candle_nn::Linear;

/// Returns a deterministic 4 by 4 matrix.
fn create_matrix() -> Tensor {
    Tensor::arange(0_f32, 16.0, &Device::Cpu).unwrap().sin().unwrap().reshape((4, 4)).unwrap()
}

/// Returns a layer from 4 features to 4, and its weight.
fn create_linear() -> (Linear, Var) {
    let weight = Var::from_tensor(&create_matrix()).unwrap();
    (Linear::new(weight.as_tensor().clone(), None), weight)
}

/// Returns the mean square of `output`.
fn compute_loss(output: candle_core::Result<Tensor>) -> Tensor {
    output.unwrap().sqr().unwrap().mean_all().unwrap()
}

fn read_values(matrix: &Tensor) -> Vec<Vec<f32>> {
    matrix.to_vec2().unwrap()
}
