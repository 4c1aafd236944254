//! Sum, sum of squares and the trainer's softmax with loss, on the GPU compared with one CPU core.

mod reduction;
mod softmax;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Result, ensure};
use mlp::backend::{Backend, Gpu};
use stepscope_bench::{Stream, Suite};

use crate::reduction::{Kernels, SQUARES, SUM};

/// The trainer's GPU, with the benchmarks' kernels and timed stream.
struct Device {
    backend: Gpu,
    kernels: Kernels,
    streams: [Stream; 1],
}

impl Device {
    fn open() -> Result<Self> {
        let backend = Gpu::new(false)?;
        let stream = Arc::clone(backend.alloc_zeros(1)?.stream());
        Ok(Self { streams: [Stream::new(&stream)?], kernels: Kernels::new(stream)?, backend })
    }
}

/// Returns the powers of ten from 1 to 10⁸.
fn list_sizes() -> impl Iterator<Item = usize> {
    (0..=8).map(|power| 10_usize.pow(power))
}

/// Returns `len` deterministic pseudorandom values from 0 to 1.
fn generate_values(len: usize) -> Vec<f32> {
    let mut random = fastrand::Rng::with_seed(1);
    std::iter::repeat_with(|| random.f32()).take(len).collect()
}

/// Fails unless each of the GPU's results equals the CPU's, within a tolerance relative to the largest magnitude.
fn ensure_agreement(output_name: &str, cpu: &[f32], gpu: &[f32]) -> Result<()> {
    let tolerance = 1e-4 * cpu.iter().fold(0.0, |largest, value| value.abs().max(largest));
    ensure!(cpu.len() == gpu.len(), "{output_name} has {} values on the CPU, but {} on the GPU", cpu.len(), gpu.len());
    for (index, (cpu, gpu)) in cpu.iter().zip(gpu).enumerate() {
        ensure!((cpu - gpu).abs() <= tolerance, "{output_name}[{index}] is {cpu} on the CPU, but {gpu} on the GPU");
    }
    Ok(())
}

fn main() -> ExitCode {
    let device = Device::open().inspect_err(|error| eprintln!("ops: not using a GPU: {error:#}")).ok();
    let device = device.as_ref();
    let mut suite = Suite::new()
        .with(reduction::create_size_sweep(SUM, device))
        .with(reduction::create_size_sweep(SQUARES, device))
        .with(softmax::create_size_sweep(device));
    if let Some(device) = device {
        suite = suite.with(reduction::create_shape_sweep(device));
    }
    suite.main()
}

#[cfg(test)]
mod tests {
    use super::ensure_agreement;

    #[test]
    fn results_agree_only_if_they_differ_by_rounding() {
        assert!(ensure_agreement("x", &[1.0, 0.0], &[1.000_01, 1e-7]).is_ok());
        for wrong in [&[1.0, 0.01][..], &[1.0, f32::NAN], &[1.0]] {
            assert!(ensure_agreement("x", &[1.0, 0.0], wrong).is_err(), "{wrong:?}");
        }
    }
}
