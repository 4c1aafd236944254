//! The command line.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};

/// Trains a decoder-only transformer to predict the next byte of a text.
#[derive(Parser)]
pub(crate) struct Options {
    /// Where to train. `auto` is CUDA if the program was built with `--features cuda`.
    #[arg(long, value_enum, default_value = "auto")]
    pub(crate) device: DeviceKind,
    /// The file to train on, instead of a generated text.
    #[arg(long, value_name = "FILE")]
    pub(crate) text: Option<PathBuf>,
    /// Optimizer updates.
    #[arg(long, default_value = "200")]
    pub(crate) steps: NonZeroUsize,
    /// Seeds the weights, the generated text and the batches.
    #[arg(long, default_value = "0")]
    pub(crate) seed: u64,
    /// The learning rate.
    #[arg(long, default_value = "0.0005")]
    pub(crate) rate: f64,

    /// Transformer blocks.
    #[arg(long, default_value = "6")]
    pub(crate) blocks: NonZeroUsize,
    /// The embedding size.
    #[arg(long, default_value = "512")]
    pub(crate) width: NonZeroUsize,
    /// Attention heads in a block.
    #[arg(long, default_value = "8")]
    pub(crate) heads: NonZeroUsize,

    /// Sequences in a micro-batch.
    #[arg(long, default_value = "16")]
    pub(crate) batch: NonZeroUsize,
    /// Micro-batches whose gradients are accumulated in a step.
    #[arg(long, default_value = "4")]
    pub(crate) micro_batches: NonZeroUsize,
    /// The minimum sequence length of a step. [default: a quarter of --max-length]
    #[arg(long, value_name = "TOKENS")]
    min_length: Option<NonZeroUsize>,
    /// The maximum sequence length of a step.
    #[arg(long, default_value = "256", value_name = "TOKENS")]
    pub(crate) max_length: NonZeroUsize,
    /// Steps that the loader thread may queue. With 0 there is no loader thread.
    #[arg(long, default_value = "2", value_name = "STEPS")]
    pub(crate) prefetch: u8,

    /// How the gradient norm is clipped.
    #[arg(long, value_enum, default_value = "per-parameter")]
    pub(crate) clip: ClipMethod,
    /// Use TF32 tensor cores for matrix products.
    #[arg(long)]
    pub(crate) tf32: bool,
    /// Read the losses back, and print the last, once every STEPS steps.
    #[arg(long, default_value = "1", value_name = "STEPS")]
    pub(crate) log_every: NonZeroUsize,
    /// Evaluate on held-out text once every STEPS steps. 0 disables evaluation.
    #[arg(long, default_value = "50", value_name = "STEPS")]
    pub(crate) eval_every: usize,
    /// Save the weights once every STEPS steps. 0 disables checkpoints.
    #[arg(long, default_value = "100", value_name = "STEPS")]
    pub(crate) checkpoint_every: usize,
    /// The checkpoint file, which each checkpoint overwrites.
    #[arg(long, default_value = "candle-gpt.safetensors", value_name = "FILE")]
    pub(crate) checkpoint: PathBuf,
    /// Download and write checkpoints on a background thread.
    #[arg(long)]
    pub(crate) background_checkpoint: bool,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum DeviceKind {
    Auto,
    Cpu,
    Gpu,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum ClipMethod {
    /// Read each parameter's norm back to the host.
    PerParameter,
    /// Sum the norms on the device, and read the total back.
    Total,
    /// Compute the scale on the device, with no read-back.
    OnDevice,
    /// Do not clip.
    Off,
}

impl Options {
    /// Returns `--min-length`, or its default.
    pub(crate) fn min_length(&self) -> usize {
        self.min_length.map_or(self.max_length.get().div_ceil(4), NonZeroUsize::get)
    }

    /// Checks the constraints that clap does not.
    pub(crate) fn validate(&self) -> Result<()> {
        let Self { width, heads, max_length, rate, .. } = *self;
        let min_length = self.min_length();
        ensure!(width.get() % heads == 0, "--width ({width}) is not a multiple of --heads ({heads})");
        ensure!(min_length <= max_length.get(), "--min-length ({min_length}) exceeds --max-length ({max_length})");
        ensure!(rate.is_finite() && rate > 0.0, "--rate ({rate}) is not a positive number");
        Ok(())
    }
}
