//! Accumulating one step node's [`StepStats`] between batches.

use std::mem::take;

use stepscope_format::{Bucket, INITIAL_STEP_COUNT, StepStats, WorkSum, get_duration_class};
use stepscope_model::{DurationSum, HistogramBuilder};

use super::step_clock::StepTimes;

/// Returns 2 to the power of `weight_log2`, saturating.
#[inline]
pub(super) fn to_weight(weight_log2: u8) -> u32 {
    1_u32.checked_shl(weight_log2.into()).unwrap_or(u32::MAX)
}

/// The work in one training step, as far as the program has declared it.
#[derive(Clone, Copy, Default)]
pub(super) struct StepWork {
    pub(super) items: Option<f64>,
    pub(super) flops: Option<f64>,
}

impl StepWork {
    /// Returns it with each undeclared amount taken from `fallback`.
    pub(super) fn or(self, fallback: Self) -> Self {
        Self { items: self.items.or(fallback.items), flops: self.flops.or(fallback.flops) }
    }
}

/// A step's times, with the negated base-2 logarithm of the probability of each of its uses.
pub(super) struct StepSample {
    pub(super) times: StepTimes,
    /// Set if it is in the random sample of steps whose own time is measured.
    pub(super) weight_log2: Option<u8>,
    /// Set if it may be in the timeline: it is in that sample, or its host interval is an outlier.
    pub(super) class_weight_log2: Option<u8>,
    pub(super) has_gpu_end: bool,
}

#[derive(Default)]
pub(super) struct StepStatsBuilder {
    /// `None` if there has been no step since the previous batch. Its histograms are filled when it is taken.
    stats: Option<StepStats>,
    host_histogram: HistogramBuilder,
    histogram: HistogramBuilder,
    /// How many steps the node has had, including skipped ones.
    step_count: u64,
    /// How many of those are initial steps, which ends at the first that is not sampled.
    initial_step_count: u64,
}

impl StepStatsBuilder {
    /// Adds the next step. The series is limited to `max_buckets`.
    #[inline]
    pub(super) fn add(&mut self, sample: &StepSample, work: StepWork, max_buckets: u64) {
        let index = self.step_count;
        self.step_count += 1;
        let stats = self.stats.get_or_insert_default();
        stats.host += DurationSum::from_duration(sample.times.host);
        self.host_histogram.add(sample.times.host);
        stats.gpu_end_count += u64::from(sample.has_gpu_end);
        stats.items += work.items.map_or_default(|sum| WorkSum { step_count: 1, sum });
        stats.flops += work.flops.map_or_default(|sum| WorkSum { step_count: 1, sum });

        let Some(interval @ DurationSum { count, total }) = sample.times.measured else { return };
        stats.times += interval;
        let mean = if count == 1 { total } else { total / count };
        let first_position = self.step_count.saturating_sub(count);
        stats.series.add_bucket(Bucket { first_position, count, min: mean, max: mean, sum: total }, max_buckets);
        if let Some(weight_log2) = sample.class_weight_log2 {
            let class = get_duration_class(if count == 1 { total } else { sample.times.host });
            *stats.class_weights.entry(class).or_default() += u64::from(to_weight(weight_log2));
        }
        if let Some(weight_log2) = sample.weight_log2 {
            self.histogram.add_weighted(total, to_weight(weight_log2));
            stats.sampled_count += 1;
            if index == self.initial_step_count && index < INITIAL_STEP_COUNT as u64 {
                self.initial_step_count += 1;
                stats.initial_times.push(total);
            }
        }
    }

    /// Counts a step that is excluded from the statistics.
    pub(super) fn skip(&mut self) {
        self.stats.get_or_insert_default();
        self.step_count += 1;
    }

    /// Returns the statistics since the previous call, if there has been a step.
    pub(super) fn take_stats(&mut self) -> Option<StepStats> {
        let stats = self.stats.take()?;
        let host_histogram = take(&mut self.host_histogram).finish();
        Some(StepStats { host_histogram, histogram: take(&mut self.histogram).finish(), ..stats })
    }
}
