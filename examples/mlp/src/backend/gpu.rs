//! The operations on one CUDA stream: cuBLAS for products, and `kernels.cu` for the rest.

#![expect(unsafe_code, reason = "kernel launches and cuBLAS take raw sizes")]

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cudarc::cublas::sys::{self as cublas, cublasMath_t, cublasOperation_t};
use cudarc::cublas::{CudaBlas, Gemm, GemmConfig};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaGraph, CudaSlice, CudaStream, DeviceRepr, LaunchConfig, PushKernelArg,
};
use cudarc::nvrtc;
use stepscope::cuda::DeviceFacts;

use super::{AdamConfig, Backend, Examples, LogitsShape, Operand, Parameter, Product};
use crate::batch::Batch;
use crate::busy_wait::busy_wait;

const THREADS_PER_BLOCK: usize = 256;

/// One GPU.
pub struct Gpu {
    properties: DeviceFacts,
    stream: Arc<CudaStream>,
    blas: CudaBlas,
    gather: CudaFunction,
    add_bias: CudaFunction,
    add_bias_backward: CudaFunction,
    cross_entropy: CudaFunction,
    sgd: CudaFunction,
    decay: CudaFunction,
    adam: CudaFunction,
    /// The host time spent before each launch. It is zero unless the `launch_bound` fault is injected.
    pub launch_delay: Duration,
}

// SAFETY: it is `repr(C)` and holds only floats.
unsafe impl DeviceRepr for AdamConfig {}

impl Gpu {
    /// Opens the first GPU and attaches its stream to this thread. With `tf32`, products use the tensor cores.
    pub fn new(tf32: bool) -> Result<Self> {
        // cudarc panics on a missing library, so check for each one first.
        let properties = stepscope::cuda::devices()?.remove(0);
        // SAFETY: this only tries to load the library.
        ensure!(unsafe { cublas::is_culib_present() }, "cuBLAS was not found; add it to LD_LIBRARY_PATH");
        // SAFETY: this only tries to load the library.
        ensure!(unsafe { nvrtc::sys::is_culib_present() }, "NVRTC was not found; add it to LD_LIBRARY_PATH");

        let context = CudaContext::new(properties.ordinal)?;
        // SAFETY: all work goes to one stream, so no buffer needs events to order its uses.
        unsafe { context.disable_event_tracking() };
        let stream = context.new_stream()?;
        stepscope::cuda::attach(&stream);

        let blas = CudaBlas::new(Arc::clone(&stream))?;
        let math = if tf32 { cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH } else { cublasMath_t::CUBLAS_DEFAULT_MATH };
        // SAFETY: the handle is live.
        unsafe { cublas::cublasSetMathMode(*blas.handle(), math) }.result()?;

        let ptx = nvrtc::compile_ptx(include_str!("kernels.cu")).context("NVRTC could not compile the kernels")?;
        let module = context.load_module(ptx).context("the driver failed to load the kernels")?;
        Ok(Self {
            properties,
            stream,
            blas,
            gather: module.load_function("gather")?,
            add_bias: module.load_function("add_bias")?,
            add_bias_backward: module.load_function("add_bias_backward")?,
            cross_entropy: module.load_function("cross_entropy")?,
            sgd: module.load_function("sgd")?,
            decay: module.load_function("decay")?,
            adam: module.load_function("adam")?,
            launch_delay: Duration::ZERO,
        })
    }

    /// Returns the stream that all its work is launched on.
    pub fn stream(&self) -> &Arc<CudaStream> {
        &self.stream
    }

    /// Captures the launches of `work` into a graph. They do not run until the graph is launched.
    pub fn capture(&self, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
        let result = work();
        let graph = self.stream.end_capture(CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH);
        result?;
        graph?.context("nothing was captured")
    }

    fn delay_launch(&self) {
        if !self.launch_delay.is_zero() {
            busy_wait(self.launch_delay);
        }
    }

    /// Returns the device's name and limits.
    pub fn properties(&self) -> &DeviceFacts {
        &self.properties
    }
}

/// The two-dimensional size of a grid in blocks, or of a block in threads.
struct Dim2 {
    x: usize,
    y: usize,
}

const DEFAULT_BLOCK: Dim2 = Dim2 { x: THREADS_PER_BLOCK, y: 1 };

/// Returns the configuration of a launch with no dynamic shared memory.
fn configure_grid(grid: Dim2, block: Dim2) -> LaunchConfig {
    let to_dim3 = |Dim2 { x, y }| (x as u32, y as u32, 1);
    LaunchConfig { grid_dim: to_dim3(grid), block_dim: to_dim3(block), shared_mem_bytes: 0 }
}

/// Returns the configuration of a one-dimensional launch with at least `item_count` threads.
fn configure_thread_per_item(item_count: usize) -> LaunchConfig {
    configure_grid(Dim2 { x: item_count.div_ceil(THREADS_PER_BLOCK), y: 1 }, DEFAULT_BLOCK)
}

/// Launches a kernel, or fails unless `$lengths_are_valid`, which must check every buffer length that it relies on.
macro_rules! launch {
    ($gpu:ident.$kernel:ident($($argument:expr),+), $config:expr, $lengths_are_valid:expr) => {{
        ensure!($lengths_are_valid, "a buffer is too short for `{}`", stringify!($kernel));
        let config = $config;
        $gpu.delay_launch();
        // SAFETY: the arguments match the kernel's parameters, and it stays within the lengths just checked.
        unsafe { $gpu.stream.launch_builder(&$gpu.$kernel)$(.arg($argument))+.launch(config) }?;
        Ok(())
    }};
}

impl Backend for Gpu {
    type Floats = CudaSlice<f32>;
    type Bytes = CudaSlice<u8>;

    fn alloc_zeros(&self, len: usize) -> Result<Self::Floats> {
        Ok(self.stream.alloc_zeros(len)?)
    }

    fn clear(&self, buffer: &mut Self::Floats) -> Result<()> {
        Ok(self.stream.memset_zeros(buffer)?)
    }

    fn upload(&self, values: &[f32]) -> Result<Self::Floats> {
        Ok(self.stream.clone_htod(values)?)
    }

    fn upload_bytes(&self, bytes: &[u8]) -> Result<Self::Bytes> {
        Ok(self.stream.clone_htod(bytes)?)
    }

    fn download(&self, buffer: &Self::Floats) -> Result<Vec<f32>> {
        let values = self.stream.clone_dtoh(buffer)?;
        self.stream.synchronize()?;
        Ok(values)
    }

    fn gather(
        &self,
        from: &Examples<Self>,
        batch: Batch,
        x: &mut Self::Floats,
        labels: &mut Self::Bytes,
    ) -> Result<()> {
        let Examples { pixels, labels: all_labels, count, features } = from;
        launch!(
            self.gather(pixels, all_labels, count, features, &batch.first, &batch.stride, x, labels),
            configure_grid(Dim2 { x: batch.rows, y: 1 }, DEFAULT_BLOCK),
            x.len() >= batch.rows * features && labels.len() >= batch.rows
        )
    }

    fn multiply(&self, product: Product<'_, Self::Floats>, result: &mut Self::Floats) -> Result<()> {
        let Product { left, right, rows, inner, columns } = product;
        let lengths_are_valid = left.buffer.len() >= rows * inner && right.buffer.len() >= inner * columns;
        ensure!(lengths_are_valid && result.len() >= rows * columns, "a buffer is too short for a product");
        let m = columns.try_into()?;
        let n = rows.try_into()?;
        let k = inner.try_into()?;
        let layout = |operand: &Operand<'_, _>, rows, columns| match operand.transposed {
            true => (cublasOperation_t::CUBLAS_OP_T, rows),
            false => (cublasOperation_t::CUBLAS_OP_N, columns),
        };
        // cuBLAS is column-major, so it sees each matrix transposed and is asked for `rightᵀ · leftᵀ`.
        let (transa, lda) = layout(&right, k, m);
        let (transb, ldb) = layout(&left, n, k);
        let config = GemmConfig { transa, transb, m, n, k, alpha: 1.0, lda, ldb, beta: 0.0, ldc: m };
        self.delay_launch();
        // SAFETY: the three buffers are long enough for these sizes.
        Ok(unsafe { self.blas.gemm(config, right.buffer, left.buffer, result) }?)
    }

    fn add_bias(&self, y: &mut Self::Floats, bias: &Self::Floats, rows: usize, relu: bool) -> Result<()> {
        let columns = bias.len();
        launch!(
            self.add_bias(y, bias, &rows, &columns, &i32::from(relu)),
            configure_grid(Dim2 { x: rows.div_ceil(8), y: columns.div_ceil(THREADS_PER_BLOCK) }, DEFAULT_BLOCK),
            y.len() >= rows * columns
        )
    }

    fn add_bias_backward(
        &self,
        gradient: &mut Self::Floats,
        relu_output: Option<&Self::Floats>,
        bias_gradient: &mut Self::Floats,
        rows: usize,
    ) -> Result<()> {
        let columns = bias_gradient.len();
        let output_address =
            relu_output.map_or(0, |output| cudarc::driver::DevicePtr::device_ptr(output, &self.stream).0);
        launch!(
            self.add_bias_backward(gradient, &output_address, bias_gradient, &rows, &columns),
            configure_grid(Dim2 { x: columns.div_ceil(16), y: 1 }, Dim2 { x: 16, y: 64 }),
            gradient.len().min(relu_output.map_or(usize::MAX, CudaSlice::len)) >= rows * columns
        )
    }

    fn cross_entropy(
        &self,
        logits: &Self::Floats,
        labels: &Self::Bytes,
        LogitsShape { rows, classes }: LogitsShape,
        gradient: &mut Self::Floats,
        score_sums: &mut Self::Floats,
    ) -> Result<()> {
        launch!(
            self.cross_entropy(logits, labels, &rows, &classes, gradient, score_sums),
            configure_thread_per_item(rows),
            logits.len().min(gradient.len()) >= rows * classes && labels.len().min(score_sums.len() / 2) >= rows
        )
    }

    fn apply_sgd(
        &self,
        parameter: &mut Parameter<Self>,
        velocity: &mut Self::Floats,
        rate: f32,
        momentum: f32,
    ) -> Result<()> {
        let Parameter { values, gradient, len } = parameter;
        launch!(
            self.sgd(values, &*gradient, velocity, &*len, &rate, &momentum),
            configure_thread_per_item(*len),
            [values.len(), gradient.len(), velocity.len()] == [*len; 3]
        )
    }

    fn advance_decay_powers(&self, decay_powers: &mut Self::Floats, config: AdamConfig) -> Result<()> {
        launch!(
            self.decay(decay_powers, &config),
            configure_grid(Dim2 { x: 1, y: 1 }, Dim2 { x: 1, y: 1 }),
            decay_powers.len() == 2
        )
    }

    fn apply_adam(
        &self,
        parameter: &mut Parameter<Self>,
        mean: &mut Self::Floats,
        square: &mut Self::Floats,
        decay_powers: &Self::Floats,
        config: AdamConfig,
    ) -> Result<()> {
        let Parameter { values, gradient, len } = parameter;
        launch!(
            self.adam(values, &*gradient, mean, square, &*len, decay_powers, &config),
            configure_thread_per_item(*len),
            [values.len(), gradient.len(), mean.len(), square.len()] == [*len; 4] && decay_powers.len() == 2
        )
    }
}
