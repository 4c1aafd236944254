//! A lasting slowdown: the step time rises at one step, and stays there.
//!
//! The step times are smoothed by a running median, which removes stalls and keeps edges. The *level shift* is the
//! split of that series into two constant parts with the least squared error. It is a slowdown if the interquartile
//! ranges of the two parts are disjoint, the medians differ by [`AnalysisConfig::min_slowdown_fraction`], most of the
//! rise happens at the split, and the run does not recover.

use std::collections::BTreeMap;

use stepscope_model::{NodeId, median};

use super::baseline::{Baseline, ClassKey};
use super::contention::estimate_delay_ns;
use crate::buckets::{Activity, Bucket, StepBuckets};
use crate::config::AnalysisConfig;
use crate::diagnosis::bucket_context::{BucketContext, Gain};
use crate::evidence::{Evidence, Slowdown};
use crate::finding::Finding;
use crate::numeric::round_ns;
use crate::statistics::{Moments, Sample, compute_margin, compute_quantile};
use crate::step_selection::get_first_step_number;

/// Returns the index in `steps` of the first step of a slowdown, if there is one.
///
/// Only steps with the median of `training_call_counts` are searched, so that a cycle does not affect the result.
pub(super) fn find_level_shift(
    steps: &[StepBuckets<'_>],
    training_call_counts: &[u32],
    config: &AnalysisConfig,
) -> Option<usize> {
    let typical_count = median(training_call_counts.iter().copied())?;
    let indices: Vec<_> = (0..steps.len()).filter(|&index| training_call_counts[index] == typical_count).collect();
    let samples: Vec<_> = indices.iter().map(|&index| steps[index].weigh(steps[index].time_ns())).collect();
    let window_len = config.min_slowdown_steps.max(1);
    let smoothed = compute_running_median(&samples, window_len / 2);
    let split_index = find_least_squares_split(&smoothed)?;

    let (earlier, later) = samples.split_at(split_index);
    if earlier.len().min(later.len()) < window_len {
        return None;
    }
    let get_quantile = |samples: &[Sample], fraction| compute_quantile(samples.iter().copied(), fraction);
    let earlier_ns = get_quantile(earlier, 0.5);
    let later_ns = get_quantile(later, 0.5);
    let is_large = later_ns >= (1.0 + config.min_slowdown_fraction) * earlier_ns;
    let is_distinct = get_quantile(later, 0.25) > get_quantile(earlier, 0.75);
    let jump_ns = get_quantile(&later[..window_len], 0.5) - get_quantile(&earlier[earlier.len() - window_len..], 0.5);
    let is_sudden = jump_ns > (later_ns - earlier_ns) / 2.0;
    let is_lasting = get_quantile(&later[later.len() - window_len..], 0.5) > earlier_ns.midpoint(later_ns);
    (is_large && is_distinct && is_sudden && is_lasting).then(|| indices[split_index])
}

/// Replaces each value of `samples` with the median of those within `radius` positions of it.
fn compute_running_median(samples: &[Sample], radius: usize) -> Vec<Sample> {
    let smooth = |(index, sample): (usize, &Sample)| {
        let window = &samples[index.saturating_sub(radius)..samples.len().min(index + radius + 1)];
        Sample { value: median(window.iter().map(|other| other.value)).unwrap_or(sample.value), ..*sample }
    };
    samples.iter().enumerate().map(smooth).collect()
}

/// Returns the index at which splitting `samples` maximizes the variance between the two parts.
fn find_least_squares_split(samples: &[Sample]) -> Option<usize> {
    let all = Moments::new(samples.iter().copied());
    let mut earlier_weight = 0.0;
    let mut deviation_sum = 0.0;
    let mut best_score = 0.0;
    let mut best_index = None;
    for (index, sample) in samples.split_last()?.1.iter().enumerate() {
        earlier_weight += sample.weight;
        deviation_sum += sample.weight * (sample.value - all.mean);
        let score = deviation_sum.powi(2) / (earlier_weight * (all.total_weight - earlier_weight));
        if score > best_score {
            best_score = score;
            best_index = Some(index + 1);
        }
    }
    best_index
}

/// The difference between the later and the earlier normal steps, weighted by the later ones.
#[derive(Default)]
struct LevelDifference {
    total_weight: f64,
    earlier_ns: f64,
    later_ns: f64,
    /// The growth of the operating system's delays.
    delay_growth_ns: f64,
    bucket_growths_ns: BTreeMap<Bucket, f64>,
    /// The variance of `earlier_ns`.
    earlier_variance: f64,
}

/// Creates the finding for a slowdown from `first_step` on. Returns `None` if CPU contention explains most of it.
pub(super) fn create_finding(
    context: &BucketContext<'_>,
    first_step: &StepBuckets<'_>,
    classes: &BTreeMap<ClassKey, Vec<&StepBuckets<'_>>>,
    baselines: &BTreeMap<ClassKey, Baseline>,
) -> Option<Finding> {
    let difference = compare_levels(classes, baselines);
    let growth_ns = difference.later_ns - difference.earlier_ns;
    if difference.delay_growth_ns >= growth_ns / 2.0 {
        return None;
    }
    let mut range_growths_ns = BTreeMap::<Option<NodeId>, f64>::new();
    for (bucket, growth_ns) in &difference.bucket_growths_ns {
        *range_growths_ns.entry(bucket.node).or_default() += growth_ns;
    }
    let mut ranges = Vec::from_iter(range_growths_ns);
    ranges.retain(|&(_, range_growth_ns)| range_growth_ns >= context.config.min_cause_fraction * growth_ns);
    ranges.sort_by(|a, b| b.1.total_cmp(&a.1));
    let host_growths = difference.bucket_growths_ns.iter().filter(|(bucket, _)| bucket.activity == Activity::Host);
    let evidence = Evidence::Slowdown(Slowdown {
        first_step: first_step.step.number,
        earlier_step_ns: round_ns(difference.earlier_ns / difference.total_weight),
        later_step_ns: round_ns(difference.later_ns / difference.total_weight),
        locations: ranges.iter().map(|&(node, _)| context.locate(node)).collect(),
        is_on_host: host_growths.map(|(_, growth_ns)| growth_ns).sum::<f64>() >= growth_ns / 2.0,
    });
    let node = ranges.first().and_then(|&(node, _)| node).filter(|&node| Some(node) != context.worker.step);
    let scale = compute_later_fraction(context, first_step) / difference.total_weight;
    let step_count = context.steps().len();
    let margin_ns = scale * compute_margin(difference.earlier_variance, step_count, context.config.confidence_level);
    Some(context.create_finding(evidence, node, Gain { mean_ns: scale * growth_ns, margin_ns, step_count }))
}

/// Returns the fraction of the run's steps after warm-up that are `first_step` or later.
fn compute_later_fraction(context: &BucketContext<'_>, first_step: &StepBuckets<'_>) -> f64 {
    let steps = &context.metrics.steps;
    let earlier_count = first_step.step.number.saturating_sub(get_first_step_number(&context.worker));
    let steady_count = steps.count.saturating_sub(steps.warm_up.count).max(1);
    (steps.count.saturating_sub(earlier_count) as f64 / steady_count as f64).min(1.0)
}

/// Compares the baseline of each class after the slowdown with that of the same class before it.
fn compare_levels(
    classes: &BTreeMap<ClassKey, Vec<&StepBuckets<'_>>>,
    baselines: &BTreeMap<ClassKey, Baseline>,
) -> LevelDifference {
    let compute_delays = |key| Moments::new(classes[key].iter().map(|step| step.weigh(estimate_delay_ns(step))));
    let mut difference = LevelDifference::default();
    for (later_key, later) in baselines.iter().filter(|(key, _)| key.is_after_slowdown) {
        let earlier_key = ClassKey { is_after_slowdown: false, ..*later_key };
        let Some((earlier_key, earlier)) = baselines.get_key_value(&earlier_key) else { continue };
        let later_delays = compute_delays(later_key);
        let weight = later_delays.total_weight;
        difference.total_weight += weight;
        difference.earlier_ns += weight * earlier.mean.time_ns;
        difference.later_ns += weight * later.mean.time_ns;
        difference.delay_growth_ns += weight * (later_delays.mean - compute_delays(earlier_key).mean);
        for (baseline, factor) in [(later, weight), (earlier, -weight)] {
            for (&bucket, time_ns) in &baseline.mean.times_ns {
                *difference.bucket_growths_ns.entry(bucket).or_default() += factor * time_ns;
            }
        }
        difference.earlier_variance += weight.powi(2) * earlier.variance / classes[earlier_key].len() as f64;
    }
    difference
}
