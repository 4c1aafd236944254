//! Iteration, forward, backward and update ranges, for any training framework.
//!
//! Wrap a model with [`model`] and its optimizer with [`optimizer`], and each training step becomes an `iteration`
//! that contains `model.forward`, `model.backward` and `model.update`. [`layer`] adds a layer's own two ranges. The
//! wrappers call through the traits [`Forward`], [`Backward`] and [`Update`]; for any other signature there are the
//! closures [`forward`], [`backward`] and [`update`].
//!
//! Inside a step that the program opened, hooks open no other. Otherwise an iteration runs from the first forward
//! or backward pass until each of the thread's optimizers has updated. An optimizer that skips iterations is not
//! waited for.

#![forbid(unsafe_code)]

mod bypass_detector;
mod hook_call_counts;
mod iteration;
mod module;
mod optimizer;
mod phase;
mod traits;

pub use module::{Module, layer, model};
pub use optimizer::{Optimizer, optimizer};
pub use phase::{backward, forward, update};
pub use traits::{Backward, Forward, Update};
