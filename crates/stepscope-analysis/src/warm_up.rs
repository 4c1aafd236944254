//! The *steady state*: the steps that follow warm-up.

use serde::Serialize;
use stepscope_model::{DurationSum, Histogram, Nanoseconds, compute_outlier_threshold, count_warm_up_steps};
use stepscope_profile::StepStats;

use crate::config::AnalysisConfig;

/// The leading steps whose durations are outliers.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct WarmUp {
    /// The number of steps.
    pub count: u64,
    /// The sum of their durations.
    pub total_ns: Nanoseconds,
}

/// The durations of the steps after warm-up.
pub(crate) struct SteadyState {
    /// The steps that were excluded.
    pub(crate) warm_up: WarmUp,
    pub(crate) total: DurationSum,
    pub(crate) histogram: Histogram,
}

impl SteadyState {
    pub(crate) fn new(steps: &StepStats) -> Self {
        let warm_up_durations = &steps.initial_times[..count_warm_up_steps(&steps.initial_times, &steps.histogram)];
        let mut total = steps.times;
        let mut histogram = steps.histogram.clone();
        for &duration in warm_up_durations {
            total -= DurationSum::from_duration(duration);
            histogram.remove(duration);
        }
        let total_ns = warm_up_durations.iter().copied().sum();
        Self { warm_up: WarmUp { count: warm_up_durations.len() as u64, total_ns }, total, histogram }
    }

    /// Returns the duration above which a step is slow, or `None` if there are no steps.
    pub(crate) fn slow_step_threshold(&self) -> Option<Nanoseconds> {
        compute_outlier_threshold(&self.histogram, AnalysisConfig::DEFAULT.slow_step_margin)
    }
}
