//! The trainer's softmax with its loss and gradient. A size counts logits, in rows of ten.

use anyhow::Result;
use mlp::backend::{Backend, Cpu, Gpu, LogitsShape};
use stepscope_bench::Benchmark;

use crate::{Device, ensure_agreement, generate_values, list_sizes};

const CLASSES: usize = 10;

/// Returns the shape of a matrix of `size` logits.
fn compute_shape(size: usize) -> LogitsShape {
    LogitsShape { rows: size.div_ceil(CLASSES), classes: size.min(CLASSES) }
}

/// The operation's buffers on one device.
pub(crate) struct Softmax<'a, B: Backend> {
    backend: &'a B,
    shape: LogitsShape,
    logits: B::Floats,
    labels: B::Bytes,
    gradient: B::Floats,
    score_sums: B::Floats,
}

impl<'a, B: Backend> Softmax<'a, B> {
    fn new(backend: &'a B, logits: &[f32]) -> Result<Self> {
        let shape @ LogitsShape { rows, classes } = compute_shape(logits.len());
        let labels: Vec<u8> = (0..rows).map(|row| (row % classes) as u8).collect();
        let gradient = backend.alloc_zeros(logits.len())?;
        let score_sums = backend.alloc_zeros(2 * rows)?;
        Ok(Self {
            backend,
            shape,
            logits: backend.upload(logits)?,
            labels: backend.upload_bytes(&labels)?,
            gradient,
            score_sums,
        })
    }

    fn run(&mut self) -> Result<()> {
        self.backend.cross_entropy(&self.logits, &self.labels, self.shape, &mut self.gradient, &mut self.score_sums)
    }
}

/// Runs the operation once on each device, and fails if their outputs differ.
fn check_agreement(cpu: &mut Softmax<'_, Cpu>, gpu: &mut Softmax<'_, Gpu>) -> Result<()> {
    cpu.run()?;
    gpu.run()?;
    ensure_agreement("gradient", &cpu.gradient, &gpu.backend.download(&gpu.gradient)?)?;
    ensure_agreement("score_sums", &cpu.score_sums, &gpu.backend.download(&gpu.score_sums)?)
}

/// The data of both variants at one size.
pub(crate) struct SoftmaxData<'a> {
    cpu: Softmax<'a, Cpu>,
    gpu: Option<Softmax<'a, Gpu>>,
}

/// Returns the benchmark at each size, on the CPU and on `device` if there is one.
pub(crate) fn create_size_sweep(device: Option<&Device>) -> Benchmark<'_, usize, SoftmaxData<'_>> {
    let prepare = move |size| {
        let logits = generate_values(size);
        let mut cpu = Softmax::new(&Cpu, &logits)?;
        let mut gpu = device.map(|device| Softmax::new(&device.backend, &logits)).transpose()?;
        if let Some(gpu) = &mut gpu {
            check_agreement(&mut cpu, gpu)?;
        }
        Ok(SoftmaxData { cpu, gpu })
    };
    // It reads the logits and writes their gradient. Each row also has a label, and two totals to read and write.
    let bytes = |size| 2 * size * size_of::<f32>() + compute_shape(size).rows * (1 + 4 * size_of::<f32>());
    let benchmark = Benchmark::sizes("softmax-loss", list_sizes(), prepare)
        .bytes(bytes)
        .variant("cpu", &[], |data| Ok(data.cpu.run()?));
    let Some(device) = device else { return benchmark };
    benchmark.variant("gpu", &device.streams, |data| Ok(data.gpu.as_mut().map(Softmax::run).transpose()?))
}
