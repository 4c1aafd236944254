//! stepscope's hooks on [candle](https://github.com/huggingface/candle)'s models and optimizers.
//!
//! ```
//! use candle_core::{DType, Device, Tensor};
//! use candle_nn::{AdamW, Optimizer, VarBuilder, VarMap};
//!
//! let device = Device::cuda_if_available(0)?;
//! let variables = VarMap::new();
//! let model = candle_nn::linear(4, 1, VarBuilder::from_varmap(&variables, DType::F32, &device))?;
//! let optimizer = AdamW::new_lr(variables.all_vars(), 0.01)?;
//!
//! stepscope_candle::attach(&device);
//! let model = stepscope_candle::model(model);
//! let mut optimizer = stepscope_candle::optimizer(optimizer);
//!
//! let x = Tensor::ones((8, 4), DType::F32, &device)?;
//! for _ in 0..3 {
//!     let loss = model.forward(&x)?.sqr()?.mean_all()?; // `iteration` opens, and `model.forward`
//!     optimizer.backward_step(&loss)?; // `model.backward` and `model.update`, and `iteration` ends
//! }
//! # Ok::<(), candle_core::Error>(())
//! ```
//!
//! The crate has no `cuda` feature: it uses CUDA whenever candle was built with it.

mod autograd;
mod device;
mod module;
mod optimizer;

pub use device::attach;
pub use module::{Module, Plain, WithTrainFlag, layer, layer_t, model, model_t};
pub use optimizer::{Optimizer, optimizer};
