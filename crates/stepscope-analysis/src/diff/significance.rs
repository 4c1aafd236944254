//! The test of whether a time differs between two runs: Student's t-test on batch means.
//!
//! Consecutive steps are correlated, so a run's steps are split into a few contiguous *batches*, whose means are taken
//! to be independent. The *noise* is the half-width of the confidence interval of the difference of the runs' means.
//!
//! Its variance comes from the faster run alone. If nothing has changed, both runs have that variance; and if something
//! has, the change is not counted as its own noise. Where batches vary, [`Design`] gives two ways to remove that
//! variation. The design with the least noise is used.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::config::AnalysisConfig;
use crate::numeric::get_part;
use crate::statistics::{Moments, Sample, compute_margin};

/// How the steps of two runs are compared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Design {
    /// As two independent samples.
    Unpaired,
    /// By the differences between steps of equal number, which cancel a batch that both runs have.
    Paired,
    /// By time per item. The later run's time is scaled to the earlier run's mean number of items.
    PerItem,
}

/// One time in one step, or its mean in several adjacent steps.
#[derive(Clone, Copy)]
pub(super) struct Observation {
    pub(super) step_number: u64,
    /// The time in nanoseconds, weighted by the number of steps that it stands for.
    pub(super) sample: Sample,
    pub(super) items: Option<f64>,
}

/// One run's mean time, with its uncertainty.
#[derive(Clone, Copy, Default)]
pub(super) struct Estimate {
    pub(super) mean_ns: f64,
    /// The variance of `mean_ns`.
    pub(super) variance: f64,
    /// The number of independent values from which that was estimated.
    pub(super) independent_count: usize,
    /// The total weight of the values that are in the mean.
    pub(super) size: f64,
}

impl Estimate {
    /// Estimates the mean of `samples`, which must be in order, from at most `max_batch_count` batches.
    fn from_batches(samples: &[Sample], max_batch_count: usize) -> Self {
        let batch_count = max_batch_count.min(samples.len());
        let batches = (0..batch_count).map(|index| Moments::new(get_part(samples, index, batch_count).iter().copied()));
        let means = Moments::new(batches.map(|batch| Sample { value: batch.mean, weight: batch.total_weight }));
        Self {
            mean_ns: means.mean,
            variance: means.variance / means.count.max(1) as f64,
            independent_count: means.count,
            size: means.total_weight,
        }
    }
}

/// The result of the test.
#[derive(Clone, Copy)]
pub(super) struct Comparison {
    pub(super) before_ns: f64,
    pub(super) after_ns: f64,
    /// It is infinite if the faster run has a single value.
    pub(super) noise_ns: f64,
    pub(super) design: Design,
    /// The variance of the difference of the means.
    variance: f64,
}

/// The parameters of the test.
#[derive(Clone, Copy)]
pub(super) struct TTest {
    confidence_level: f64,
    batch_count: usize,
}

impl TTest {
    /// Creates one of `test_count` tests that together have the configured confidence, by Bonferroni's correction.
    pub(super) fn new(config: &AnalysisConfig, test_count: usize) -> Self {
        let error_rate = (1.0 - config.confidence_level) / test_count.max(1) as f64;
        Self { confidence_level: 1.0 - error_rate, batch_count: config.diff_batch_count }
    }

    /// Compares two independent estimates, with the variance of the faster one.
    pub(super) fn compare_estimates(self, before: Estimate, after: Estimate) -> Comparison {
        let (faster, slower) = if before.mean_ns <= after.mean_ns { (before, after) } else { (after, before) };
        let variance = faster.variance * (1.0 + faster.size / slower.size.max(f64::MIN_POSITIVE));
        Comparison {
            before_ns: before.mean_ns,
            after_ns: after.mean_ns,
            noise_ns: compute_margin(variance, faster.independent_count, self.confidence_level),
            design: Design::Unpaired,
            variance,
        }
    }

    /// Compares two runs' observations, which must be in order, by the design that has the least noise.
    pub(super) fn compare(self, before: &[Observation], after: &[Observation]) -> Comparison {
        let estimate = |run: &[Observation]| {
            Estimate::from_batches(&Vec::from_iter(run.iter().map(|next| next.sample)), self.batch_count)
        };
        let unpaired = self.compare_estimates(estimate(before), estimate(after));
        let others = [self.compare_pairs(before, after, unpaired), self.compare_per_item(before, after)];
        others.into_iter().flatten().fold(unpaired, Comparison::select_less_noisy)
    }

    /// Replaces the variance of `unpaired` with that of the paired differences, for the steps that both runs have.
    fn compare_pairs(self, before: &[Observation], after: &[Observation], unpaired: Comparison) -> Option<Comparison> {
        let earlier: BTreeMap<_, _> = before.iter().map(|next| (next.step_number, next.sample)).collect();
        let subtract = |later: &Observation| {
            let earlier = earlier.get(&later.step_number)?;
            Some(Sample { value: later.sample.value - earlier.value, weight: later.sample.weight.min(earlier.weight) })
        };
        let differences = Estimate::from_batches(&Vec::from_iter(after.iter().filter_map(subtract)), self.batch_count);
        let total_weight: f64 = before.iter().chain(after).map(|next| next.sample.weight).sum();
        let paired_fraction = 2.0 * differences.size / total_weight;
        let variance = paired_fraction * differences.variance + (1.0 - paired_fraction).max(0.0) * unpaired.variance;
        let noise_ns = compute_margin(variance, differences.independent_count, self.confidence_level);
        unpaired.noise_ns.is_finite().then_some(Comparison { noise_ns, design: Design::Paired, variance, ..unpaired })
    }

    /// Compares the times per item. Returns `None` unless every step has items, and their number varies in both runs.
    pub(super) fn compare_per_item(self, before: &[Observation], after: &[Observation]) -> Option<Comparison> {
        let summarize_items = |run: &[Observation]| {
            let get_sample = |next: &Observation| {
                Some(Sample { value: next.items.filter(|&items| items > 0.0)?, weight: next.sample.weight })
            };
            Some(Moments::new(run.iter().map(get_sample).collect::<Option<Vec<_>>>()?))
                .filter(|items| items.variance > 0.0)
        };
        let reference_items = summarize_items(before)?.mean;
        summarize_items(after)?;
        let estimate = |run: &[Observation]| {
            let scale = |next: &Observation| {
                let batch_factor = next.items.unwrap_or(reference_items) / reference_items;
                Sample { value: next.sample.value / batch_factor, weight: next.sample.weight * batch_factor }
            };
            Estimate::from_batches(&Vec::from_iter(run.iter().map(scale)), self.batch_count)
        };
        Some(Comparison { design: Design::PerItem, ..self.compare_estimates(estimate(before), estimate(after)) })
    }
}

impl Comparison {
    /// Returns `other` if it has less noise, and otherwise `self`.
    pub(super) fn select_less_noisy(self, other: Self) -> Self {
        if other.noise_ns < self.noise_ns { other } else { self }
    }
}
