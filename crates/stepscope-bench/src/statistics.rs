//! Summary statistics of one clock's samples.
//!
//! Each sample contributes one value: its duration divided by its call count. The variance is computed online with
//! Welford's algorithm and the median comes from a histogram, so memory does not grow with the sample count.

use std::time::Duration;

use serde::Serialize;
use stepscope_model::{Histogram, Nanoseconds};

/// The time per call on one clock. Calls that are too short to time individually count as their sample's mean.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Statistics {
    /// The mean over all timed calls.
    pub mean_ns: f64,
    /// The median of the samples, within 1%.
    pub median_ns: f64,
    /// The standard deviation of the samples.
    pub deviation_ns: f64,
    /// The time per call in the fastest sample.
    pub min_ns: f64,
    /// The time per call in the slowest sample.
    pub max_ns: f64,
}

/// The histogram holds the time of this many calls, because one call can take less than a nanosecond.
const CALLS_PER_HISTOGRAM_VALUE: f64 = 1e3;

/// Consecutive calls that were timed together.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Sample {
    pub(crate) call_count: u64,
    pub(crate) duration: Duration,
}

impl Sample {
    /// Returns the mean time per call, or `None` if there were no calls.
    pub(crate) fn ns_per_call(self) -> Option<f64> {
        (self.call_count > 0).then(|| self.duration.as_nanos() as f64 / self.call_count as f64)
    }
}

/// Running statistics of the time per call in one clock's samples.
#[derive(Debug, Default)]
pub(crate) struct SampleAccumulator {
    pub(crate) sample_count: u64,
    /// The sum of all samples.
    pub(crate) total: Sample,
    histogram: Histogram,
    min_ns: f64,
    max_ns: f64,
    /// The mean over samples, not weighted by their call counts.
    sample_mean_ns: f64,
    /// The sum of squared deviations from `sample_mean_ns`.
    squared_deviation_sum: f64,
}

impl SampleAccumulator {
    /// Adds `sample`, unless it has no calls.
    pub(crate) fn add(&mut self, sample: Sample) {
        let Some(call_ns) = sample.ns_per_call() else { return };
        self.min_ns = if self.sample_count == 0 { call_ns } else { self.min_ns.min(call_ns) };
        self.max_ns = self.max_ns.max(call_ns);
        self.sample_count += 1;
        self.total.call_count = self.total.call_count.saturating_add(sample.call_count);
        self.total.duration = self.total.duration.saturating_add(sample.duration);
        self.histogram.add(Nanoseconds::from_f64((call_ns * CALLS_PER_HISTOGRAM_VALUE).round()));

        let previous_mean_ns = self.sample_mean_ns;
        self.sample_mean_ns += (call_ns - previous_mean_ns) / self.sample_count as f64;
        self.squared_deviation_sum += (call_ns - previous_mean_ns) * (call_ns - self.sample_mean_ns);
    }

    /// Returns whether the standard error of the mean is at most `fraction` of the mean.
    pub(crate) fn has_relative_error_within(&self, fraction: f64) -> bool {
        self.standard_deviation_ns() / (self.sample_count as f64).sqrt() <= fraction * self.sample_mean_ns
    }

    /// Returns the statistics, or `None` if there are no samples.
    pub(crate) fn to_statistics(&self) -> Option<Statistics> {
        let mean_ns = self.total.ns_per_call()?;
        let median_ns = self.histogram.quantile(0.5)?.as_f64() / CALLS_PER_HISTOGRAM_VALUE;
        Some(Statistics {
            mean_ns,
            median_ns: median_ns.clamp(self.min_ns, self.max_ns),
            deviation_ns: self.standard_deviation_ns(),
            min_ns: self.min_ns,
            max_ns: self.max_ns,
        })
    }

    /// Returns the sample standard deviation, which is zero for fewer than two samples.
    fn standard_deviation_ns(&self) -> f64 {
        (self.squared_deviation_sum / (self.sample_count.max(2) - 1) as f64).sqrt()
    }
}
