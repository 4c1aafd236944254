//! The statistics of one kind of step.

use serde::Serialize;
use stepscope_model::{Nanoseconds, NodeId, SchedulerDelay};
use stepscope_profile::{Process, StepStats, WorkSum};

use super::series::SeriesPoint;
use crate::numeric::round_ns;
use crate::warm_up::{SteadyState, WarmUp};

/// The statistics of one kind of step.
///
/// All but `count` and `series` exclude warm-up. All but `count` exclude traced steps, unless there are no others.
#[derive(Clone, Debug, Default, Serialize)]
pub struct StepMetrics {
    /// The step's range name.
    pub name: Option<String>,
    /// Whether the input names no steps, and they were inferred from the repetition in its launches.
    pub inferred: bool,
    /// The number of steps.
    pub count: u64,
    /// The number of steps from which the mean is computed.
    pub measured: u64,
    /// The number of steps whose own time was measured, from which the percentiles are computed.
    pub sampled: u64,
    /// The mean duration.
    pub mean_ns: Option<Nanoseconds>,
    /// The median duration, within 1%.
    pub median_ns: Option<Nanoseconds>,
    /// The 99th percentile, within 1%.
    pub p99_ns: Option<Nanoseconds>,
    /// The maximum duration, within 1%.
    pub max_ns: Option<Nanoseconds>,
    /// Whether that is an estimate, for a stall whose start was not timed on the GPU.
    pub max_is_estimated: bool,
    /// The median of the steps' host intervals, within 1%. Each is measured, but only a recording has them.
    pub host_median_ns: Option<Nanoseconds>,
    /// The longest of those, within 1%, warm-up included.
    pub host_max_ns: Option<Nanoseconds>,
    /// The duration above which a step is slow.
    pub slow_above_ns: Option<Nanoseconds>,
    /// Steps per second.
    pub per_second: Option<f64>,
    /// Items per second, if the program reported item counts.
    pub items_per_second: Option<f64>,
    /// Floating-point operations per second, if the program reported them.
    pub flops_per_second: Option<f64>,
    /// The leading steps whose durations are outliers.
    pub warm_up: WarmUp,
    /// The number of steps whose end was timed on the GPU.
    pub gpu_ends: u64,
    /// How long the operating system kept the stepping thread from running, warm-up included.
    pub scheduler_delay: Option<SchedulerDelayMetrics>,
    /// Step time over the whole run, by step index.
    pub series: Vec<SeriesPoint<Nanoseconds>>,
}

/// A [`SchedulerDelay`], under the names that the JSON report has.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SchedulerDelayMetrics {
    /// The time that the samples cover.
    pub elapsed_ns: Nanoseconds,
    /// The time in which the thread was runnable but had no core.
    pub run_queue_ns: Nanoseconds,
    /// The time in which its cgroup was throttled.
    pub throttled_ns: Nanoseconds,
    /// The time in which the process was stopped.
    pub stopped_ns: Nanoseconds,
}

impl From<SchedulerDelay> for SchedulerDelayMetrics {
    fn from(SchedulerDelay { elapsed, run_queue, throttled, stopped }: SchedulerDelay) -> Self {
        Self { elapsed_ns: elapsed, run_queue_ns: run_queue, throttled_ns: throttled, stopped_ns: stopped }
    }
}

impl StepMetrics {
    /// Computes the statistics of the steps at `node`, with a series of at most `max_points`.
    pub(super) fn new(process: &Process, node: NodeId, max_points: usize) -> Self {
        let steps = &process.summary.steps[&node];
        let steady = SteadyState::new(steps);
        let per_second = steady.total.mean_ns().filter(|&mean| mean > 0.0).map(|mean| 1e9 / mean);
        let compute_rate = |work: WorkSum| {
            per_second.filter(|_| work.step_count > 0).map(|rate| rate * work.sum / work.step_count as f64)
        };
        let mut series = Self::downsample(steps, max_points);
        // A histogram returns the middle of a bucket, which may lie outside the range of the actual durations.
        let min = series.iter().map(|point| point.min).min().unwrap_or(Nanoseconds::ZERO);
        let max = series.iter().map(|point| point.max).max().unwrap_or(Nanoseconds::MAX);
        let quantile = |fraction| steady.histogram.quantile(fraction).map(|ns| ns.max(min).min(max));
        let mut estimated_max = None;
        let timeline = &process.timeline;
        for step in timeline.steps.iter().filter(|step| step.is_estimated && timeline.span(step.span).node == node) {
            // A measured interval spreads a stall over all its steps.
            let point_count = series.partition_point(|point| point.first <= step.number);
            if let Some(point) = series[..point_count].last_mut() {
                point.max = point.max.max(step.time.duration());
            }
            estimated_max = estimated_max.max(Some(step.time.duration()));
        }
        let scheduler_delay = process.summary.scheduler_delays.get(&process.find_track(node));
        Self {
            name: Some(process.node(node).name.clone()),
            inferred: process.steps_were_inferred,
            count: process.step_count(node),
            measured: steady.total.count,
            sampled: steps.sampled_count.saturating_sub(steady.warm_up.count),
            mean_ns: steady.total.mean_ns().map(round_ns),
            median_ns: quantile(0.5),
            p99_ns: quantile(0.99),
            max_ns: quantile(1.0).max(estimated_max),
            max_is_estimated: estimated_max > quantile(1.0),
            host_median_ns: steps.host_histogram.quantile(0.5),
            host_max_ns: steps.host_histogram.quantile(1.0),
            slow_above_ns: steady.slow_step_threshold(),
            per_second,
            items_per_second: compute_rate(steps.items),
            flops_per_second: compute_rate(steps.flops),
            warm_up: steady.warm_up,
            gpu_ends: steps.gpu_end_count,
            scheduler_delay: scheduler_delay.copied().map(Into::into),
            series,
        }
    }

    /// Returns the durations of `steps` as a series of at most `max_points`.
    pub fn downsample(steps: &StepStats, max_points: usize) -> Vec<SeriesPoint<Nanoseconds>> {
        let mut series = steps.series.clone();
        series.limit_buckets(max_points);
        let points = series.buckets().iter().map(|bucket| SeriesPoint {
            first: bucket.first_position,
            count: bucket.count,
            min: bucket.min,
            mean: bucket.sum / bucket.count.max(1),
            max: bucket.max,
        });
        points.collect()
    }

    /// Returns the points of `series` that start after warm-up.
    pub(crate) fn steady_series(&self) -> impl Iterator<Item = &SeriesPoint<Nanoseconds>> {
        self.series.iter().filter(|point| point.first >= self.warm_up.count)
    }
}
