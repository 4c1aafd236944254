//! The model's primitive operations on each kind of device, and their operand types.

mod cpu;
mod gpu;

use anyhow::Result;

pub use self::cpu::Cpu;
pub use self::gpu::Gpu;
use crate::batch::Batch;

/// A device. Matrices are row-major, and a buffer may be longer than the matrix that it holds.
pub trait Backend: Sized {
    /// A buffer of `f32` on the device.
    type Floats;
    /// A buffer of `u8` on the device.
    type Bytes;

    /// Allocates a buffer of `len` zeros.
    fn alloc_zeros(&self, len: usize) -> Result<Self::Floats>;
    /// Sets a buffer to zeros.
    fn clear(&self, buffer: &mut Self::Floats) -> Result<()>;
    /// Copies `values` to a new buffer.
    fn upload(&self, values: &[f32]) -> Result<Self::Floats>;
    /// Copies `bytes` to a new buffer.
    fn upload_bytes(&self, bytes: &[u8]) -> Result<Self::Bytes>;
    /// Waits for all earlier work, and copies `buffer` to the host.
    fn download(&self, buffer: &Self::Floats) -> Result<Vec<f32>>;

    /// Copies the pixels of `batch` to `x`, scaled to between -1 and 1, and its labels to `labels`.
    fn gather(&self, from: &Examples<Self>, batch: Batch, x: &mut Self::Floats, labels: &mut Self::Bytes)
    -> Result<()>;
    /// Writes a matrix product to `result`.
    fn multiply(&self, product: Product<'_, Self::Floats>, result: &mut Self::Floats) -> Result<()>;
    /// Adds `bias` to each row of `y`, and then applies ReLU if `relu` is set.
    fn add_bias(&self, y: &mut Self::Floats, bias: &Self::Floats, rows: usize, relu: bool) -> Result<()>;
    /// Backpropagates `gradient` through the ReLU that output `relu_output`, if any, and sums its rows
    /// into `bias_gradient`.
    fn add_bias_backward(
        &self,
        gradient: &mut Self::Floats,
        relu_output: Option<&Self::Floats>,
        bias_gradient: &mut Self::Floats,
        rows: usize,
    ) -> Result<()>;
    /// Writes the gradient of the mean softmax cross-entropy to `gradient`.
    ///
    /// Adds each row's loss to `score_sums[2 * row]`, and 1 to `score_sums[2 * row + 1]` if its prediction is correct.
    fn cross_entropy(
        &self,
        logits: &Self::Floats,
        labels: &Self::Bytes,
        shape: LogitsShape,
        gradient: &mut Self::Floats,
        score_sums: &mut Self::Floats,
    ) -> Result<()>;

    /// Applies one update of SGD with momentum to `parameter`.
    fn apply_sgd(
        &self,
        parameter: &mut Parameter<Self>,
        velocity: &mut Self::Floats,
        rate: f32,
        momentum: f32,
    ) -> Result<()>;
    /// Multiplies the two values in `decay_powers` by β₁ and β₂.
    fn advance_decay_powers(&self, decay_powers: &mut Self::Floats, config: AdamConfig) -> Result<()>;
    /// Applies one Adam update to `parameter`. `mean` and `square` are its first and second moments.
    fn apply_adam(
        &self,
        parameter: &mut Parameter<Self>,
        mean: &mut Self::Floats,
        square: &mut Self::Floats,
        decay_powers: &Self::Floats,
        config: AdamConfig,
    ) -> Result<()>;
}

/// Labelled images on a device. The whole set is resident there, so that a step uploads nothing.
pub struct Examples<B: Backend> {
    pub(crate) pixels: B::Bytes,
    pub(crate) labels: B::Bytes,
    pub(crate) count: usize,
    pub(crate) features: usize,
}

impl<B: Backend> Examples<B> {
    /// Returns the number of images.
    pub fn count(&self) -> usize {
        self.count
    }
}

/// Trainable values, and the loss's gradient with respect to them.
pub struct Parameter<B: Backend> {
    /// The values.
    pub values: B::Floats,
    /// The gradient from the last backward pass.
    pub gradient: B::Floats,
    /// The number of values.
    pub len: usize,
}

impl<B: Backend> Parameter<B> {
    /// Uploads `values`, and allocates their gradient.
    pub(crate) fn new(backend: &B, values: &[f32]) -> Result<Self> {
        Ok(Self { values: backend.upload(values)?, gradient: backend.alloc_zeros(values.len())?, len: values.len() })
    }
}

/// The dimensions of a matrix of logits.
#[derive(Clone, Copy, Debug)]
pub struct LogitsShape {
    /// One for each example.
    pub rows: usize,
    /// The number of columns.
    pub classes: usize,
}

/// One operand of a matrix product.
pub struct Operand<'a, F> {
    buffer: &'a F,
    transposed: bool,
}

impl<'a, F> Operand<'a, F> {
    /// Uses the matrix in `buffer` as it is stored.
    pub fn plain(buffer: &'a F) -> Self {
        Self { buffer, transposed: false }
    }

    /// Uses the transpose of the matrix in `buffer`.
    pub fn transposed(buffer: &'a F) -> Self {
        Self { buffer, transposed: true }
    }
}

/// `left · right`.
pub struct Product<'a, F> {
    /// `rows` by `inner`.
    pub left: Operand<'a, F>,
    /// `inner` by `columns`.
    pub right: Operand<'a, F>,
    /// Rows of the result.
    pub rows: usize,
    /// The dimension that is summed over.
    pub inner: usize,
    /// Columns of the result.
    pub columns: usize,
}

/// The hyperparameters of Adam. The kernel has a struct with the same layout.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct AdamConfig {
    /// The learning rate.
    pub rate: f32,
    /// β₁.
    pub mean_decay: f32,
    /// β₂.
    pub square_decay: f32,
    /// Added to the denominator to prevent division by zero.
    pub epsilon: f32,
}
