//! Classes of comparable steps, and the mean of each class's normal steps.

use stepscope_model::{HistogramBuilder, Nanoseconds, compute_outlier_threshold};

use crate::buckets::{MeanBuckets, StepBuckets};
use crate::statistics::Moments;

/// What the steps of one class have in common.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ClassKey {
    /// The number of backward passes and updates in the step.
    pub(super) training_call_count: u32,
    pub(super) is_after_slowdown: bool,
}

/// The normal steps of one class.
pub(super) struct Baseline {
    pub(super) mean: MeanBuckets,
    /// The variance of their times, in square nanoseconds.
    pub(super) variance: f64,
    /// The time above which a step of the class is slow.
    pub(super) slow_above_ns: f64,
}

impl Baseline {
    /// Summarizes those of `steps` that are not outliers by `margin`. Returns `None` if there are no steps.
    pub(super) fn new(steps: &[&StepBuckets<'_>], margin: f64) -> Option<Self> {
        let mut histogram = HistogramBuilder::default();
        for buckets in steps {
            histogram.add_weighted(buckets.step.time.duration(), (buckets.step.weight.round() as u32).max(1));
        }
        let slow_above_ns = compute_outlier_threshold(&histogram.finish(), margin).map(Nanoseconds::as_f64)?;
        let normal_steps = steps.iter().copied().filter(|step| step.time_ns() <= slow_above_ns);
        let variance = Moments::new(normal_steps.clone().map(|step| step.weigh(step.time_ns()))).variance;
        Some(Self { mean: MeanBuckets::new(normal_steps), variance, slow_above_ns })
    }
}
