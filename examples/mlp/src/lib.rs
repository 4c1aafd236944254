//! A multi-layer perceptron for classification, on a GPU or a CPU. [`train`] holds the annotated loop.

pub mod backend;
pub mod batch;
pub mod busy_wait;
pub mod data;
pub mod fault;
pub mod model;
pub mod optimizer;
pub mod train;
