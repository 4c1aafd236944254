//! The trainer's own record of its losses and step times.

use std::hash::{DefaultHasher, Hasher};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use candle_core::Tensor;

/// The first steps load kernels and grow memory pools, so the step times exclude them.
const WARM_UP_STEPS: usize = 10;

/// The training loss of every step.
#[derive(Default)]
pub(crate) struct LossHistory {
    /// Scalars that are still on the device.
    pending: Vec<Tensor>,
    values: Vec<f32>,
}

impl LossHistory {
    pub(crate) fn push(&mut self, loss: Tensor) {
        self.pending.push(loss);
    }

    /// Reads the pending losses back in one copy, and returns the last. At least one must be pending.
    pub(crate) fn read_back(&mut self) -> Result<f32> {
        self.values.extend(Tensor::stack(&self.pending, 0)?.to_vec1::<f32>()?);
        self.pending.clear();
        let loss = self.values[self.values.len() - 1];
        ensure!(loss.is_finite(), "training diverged with a loss of {loss}; lower --rate");
        Ok(loss)
    }

    /// Hashes the bits of every loss that has been read back.
    pub(crate) fn compute_digest(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        for loss in &self.values {
            hasher.write_u32(loss.to_bits());
        }
        hasher.finish()
    }
}

/// Measures the host time from the end of one step to the end of the next, evaluation and checkpoints included.
pub(crate) struct StepTimer {
    previous_end: Instant,
    durations: Vec<Duration>,
}

pub(crate) struct StepTimes {
    pub(crate) median_us: f64,
    pub(crate) mean_us: f64,
}

impl StepTimer {
    pub(crate) fn start() -> Self {
        Self { previous_end: Instant::now(), durations: Vec::new() }
    }

    pub(crate) fn end_step(&mut self) {
        let now = Instant::now();
        self.durations.push(now - self.previous_end);
        self.previous_end = now;
    }

    /// Summarizes the steps after the warm-up, which is at most half of them. At least one step must have ended.
    pub(crate) fn summarize_steps(mut self) -> StepTimes {
        let mut durations = self.durations.split_off(WARM_UP_STEPS.min(self.durations.len() / 2));
        durations.sort();
        StepTimes {
            median_us: durations[durations.len() / 2].as_secs_f64() * 1e6,
            mean_us: durations.iter().sum::<Duration>().as_secs_f64() * 1e6 / durations.len() as f64,
        }
    }
}
