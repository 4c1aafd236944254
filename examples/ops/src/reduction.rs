//! Sum, and sum of squares.

use std::sync::Arc;

use anyhow::{Context, Result};
use cudarc::driver::{CudaFunction, CudaSlice, CudaStream, LaunchConfig, PushKernelArg};
use mlp::backend::Backend;
use stepscope_bench::Benchmark;

use crate::{Device, ensure_agreement, generate_values, list_sizes};

const THREADS_PER_BLOCK: usize = 512;
const MAX_BLOCKS: usize = 1024;
/// The elements in the sweep of launch shapes.
const SHAPE_SWEEP_LEN: usize = 100_000_000;

/// One of the two operations.
#[derive(Clone, Copy)]
pub(crate) struct Reduction {
    name: &'static str,
    flops_per_element: usize,
    reduce_on_cpu: fn(&[f32]) -> f32,
    kernel: fn(&Kernels) -> &CudaFunction,
}

pub(crate) const SUM: Reduction = Reduction {
    name: "sum",
    flops_per_element: 1,
    reduce_on_cpu: |values| reduce(values, |x| x),
    kernel: |kernels| &kernels.sum,
};
pub(crate) const SQUARES: Reduction = Reduction {
    name: "sum-of-squares",
    flops_per_element: 2,
    reduce_on_cpu: |values| reduce(values, |x| x * x),
    kernel: |kernels| &kernels.squares,
};

/// Sums `term` over `values` in 16 lanes, which can be vectorized, and in blocks, since an `f32` sum saturates at 2²⁴.
fn reduce(values: &[f32], term: impl Fn(f32) -> f32) -> f32 {
    let sum_block = |block: &[f32]| {
        let (rows, rest) = block.as_chunks::<16>();
        let mut lanes = [0.0; 16];
        for row in rows {
            lanes.iter_mut().zip(row).for_each(|(lane, &value)| *lane += term(value));
        }
        f64::from(rest.iter().map(|&value| term(value)).chain(lanes).sum::<f32>())
    };
    values.chunks(1 << 14).map(sum_block).sum::<f64>() as f32
}

/// The compiled kernels of `reduction.cu`.
pub(crate) struct Kernels {
    stream: Arc<CudaStream>,
    sum: CudaFunction,
    squares: CudaFunction,
}

impl Kernels {
    pub(crate) fn new(stream: Arc<CudaStream>) -> Result<Self> {
        let ptx =
            cudarc::nvrtc::compile_ptx(include_str!("reduction.cu")).context("NVRTC could not compile reduction.cu")?;
        let module = stream.context().load_module(ptx)?;
        Ok(Self { sum: module.load_function("sum")?, squares: module.load_function("squares")?, stream })
    }
}

/// A reduction that is ready to launch.
pub(crate) struct Launch<'a> {
    stream: &'a CudaStream,
    kernel: &'a CudaFunction,
    config: LaunchConfig,
    values: CudaSlice<f32>,
    total: CudaSlice<f32>,
}

impl<'a> Launch<'a> {
    /// Uploads `values`, and checks the GPU's result against the CPU's. `shape` is `[blocks, threads]`.
    fn new_checked(device: &'a Device, reduction: Reduction, values: &[f32], shape: [usize; 2]) -> Result<Self> {
        let [grid_dim, block_dim] = shape.map(|count| (count as u32, 1, 1));
        let mut launch = Self {
            stream: &device.kernels.stream,
            kernel: (reduction.kernel)(&device.kernels),
            config: LaunchConfig { grid_dim, block_dim, shared_mem_bytes: 0 },
            values: device.backend.upload(values)?,
            total: device.backend.alloc_zeros(1)?,
        };
        launch.run()?;
        ensure_agreement("total", &[(reduction.reduce_on_cpu)(values)], &device.backend.download(&launch.total)?)?;
        Ok(launch)
    }

    #[expect(unsafe_code, reason = "a launch takes raw arguments")]
    fn run(&mut self) -> Result<()> {
        let len = self.values.len();
        let mut builder = self.stream.launch_builder(self.kernel);
        // SAFETY: the arguments match the kernel's parameters, and it reads `len` values and writes one.
        unsafe { builder.arg(&self.values).arg(&len).arg(&mut self.total).launch(self.config) }?;
        Ok(())
    }
}

/// The data of both variants at one size.
pub(crate) struct ReductionData<'a> {
    values: Vec<f32>,
    /// `None` without a GPU.
    launch: Option<Launch<'a>>,
}

/// Returns the benchmark of `reduction` at each size, on the CPU and on `device` if there is one.
pub(crate) fn create_size_sweep(
    reduction: Reduction,
    device: Option<&Device>,
) -> Benchmark<'_, usize, ReductionData<'_>> {
    let prepare = move |size: usize| {
        let values = generate_values(size);
        let shape = [size.div_ceil(4 * THREADS_PER_BLOCK).min(MAX_BLOCKS), THREADS_PER_BLOCK];
        let launch = device.map(|device| Launch::new_checked(device, reduction, &values, shape)).transpose()?;
        Ok(ReductionData { values, launch })
    };
    let benchmark = Benchmark::sizes(reduction.name, list_sizes(), prepare)
        .bytes(|size| size * size_of::<f32>())
        .flops(move |size| size * reduction.flops_per_element)
        .variant("cpu", &[], move |data| Ok((reduction.reduce_on_cpu)(&data.values)));
    let Some(device) = device else { return benchmark };
    benchmark.variant("gpu", &device.streams, |data| Ok(data.launch.as_mut().map(Launch::run).transpose()?))
}

/// Returns the benchmark of the sum at each launch shape, `[blocks, threads]`.
pub(crate) fn create_shape_sweep(device: &Device) -> Benchmark<'_, [usize; 2], Launch<'_>> {
    let shapes = [128, 1024, 8192].into_iter().flat_map(|blocks| [64, 256, 1024].map(|threads| [blocks, threads]));
    let values = std::cell::LazyCell::new(|| generate_values(SHAPE_SWEEP_LEN));
    Benchmark::shapes("sum-shapes", shapes, move |shape| Ok(Launch::new_checked(device, SUM, &values, shape)?))
        .bytes(|_| SHAPE_SWEEP_LEN * size_of::<f32>())
        .variant("gpu", &device.streams, |launch| Ok(launch.run()?))
}
