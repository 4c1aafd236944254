//! The ranges that make a slow step longer than its baseline.
//!
//! A range has *extra calls* if the step calls it far more often than the baseline does, which includes any range that
//! normal steps lack. All that grows in it, or in the ranges inside it, is a cause.
//!
//! Any other range is *routine*. A larger batch gives routine ranges more GPU work and, in proportion, more host time;
//! neither is a fault. So only a routine range's host time can be a cause, and only if it grows by far more than the
//! *batch factor*: the ratio by which a quarter of the rest of the step has grown.

use std::collections::BTreeMap;

use stepscope_model::NodeId;

use crate::buckets::{Activity, Bucket, MeanBuckets, StepBuckets};
use crate::diagnosis::bucket_context::BucketContext;
use crate::statistics::{Sample, compute_quantile};

/// How a range lengthens a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum GrowthKind {
    /// Host time, during which the GPU has no earlier work.
    HostTime,
    /// GPU work of a range that normal steps lack.
    GpuWork,
    /// More calls of a range that normal steps call too.
    ExtraCalls,
}

/// One range's part of a slow step's excess time.
pub(super) struct Growth {
    /// The range, or `None` for code in no range.
    pub(super) node: Option<NodeId>,
    pub(super) kind: GrowthKind,
    pub(super) growth_ns: f64,
}

/// One range's buckets in the slow step and in the baseline.
#[derive(Clone, Copy, Default)]
struct RangeComparison {
    has_extra_calls: bool,
    slow_ns: f64,
    baseline_ns: f64,
    /// The difference of its [`Activity::Host`] buckets.
    host_growth_ns: f64,
}

/// Returns the causes of the slow `step`. Their growths sum to at most `excess_ns`.
pub(super) fn find_growths(
    context: &BucketContext<'_>,
    step: &StepBuckets<'_>,
    baseline: &MeanBuckets,
    excess_ns: f64,
) -> Vec<Growth> {
    let config = context.config;
    let ranges = compare_ranges(context, step, baseline);
    let min_growth_ns = config.min_cause_fraction * excess_ns;
    let mut growths = Vec::new();
    for (&node, range) in ranges.iter().filter(|(_, range)| range.slow_ns - range.baseline_ns >= min_growth_ns) {
        let growth_ns = range.slow_ns - range.baseline_ns;
        if range.has_extra_calls {
            let normal_call_count = node.and_then(|node| baseline.call_counts.get(&node)).copied().unwrap_or(0.0);
            let kind = if normal_call_count.round() >= 1.0 {
                GrowthKind::ExtraCalls
            } else if range.host_growth_ns >= growth_ns / 2.0 {
                GrowthKind::HostTime
            } else {
                GrowthKind::GpuWork
            };
            growths.push(Growth { node, kind, growth_ns });
        } else if range.host_growth_ns >= min_growth_ns {
            let batch_factor = compute_batch_factor(&ranges, node, config.min_cause_fraction * baseline.time_ns);
            let expected_ns = batch_factor * range.baseline_ns;
            if range.slow_ns > (1.0 + config.slow_step_margin) * expected_ns {
                let growth_ns = range.host_growth_ns.min(range.slow_ns - expected_ns);
                growths.push(Growth { node, kind: GrowthKind::HostTime, growth_ns });
            }
        }
    }
    // Other buckets may have shrunk, as when the stall overlaps work that is normally exposed.
    let scale = (excess_ns / growths.iter().map(|growth| growth.growth_ns).sum::<f64>()).min(1.0);
    for growth in &mut growths {
        growth.growth_ns *= scale;
    }
    growths
}

/// Sums the buckets of `step` and `baseline` by range. The outermost range with extra calls gets those inside it too.
fn compare_ranges(
    context: &BucketContext<'_>,
    step: &StepBuckets<'_>,
    baseline: &MeanBuckets,
) -> BTreeMap<Option<NodeId>, RangeComparison> {
    let has_extra_calls = |node: &NodeId| {
        let call_count = step.call_counts.get(node).copied().unwrap_or(0);
        let normal_call_count = baseline.call_counts.get(node).copied().unwrap_or(0.0);
        f64::from(call_count) > (1.0 + context.config.slow_step_margin) * normal_call_count
    };
    let mut ranges = BTreeMap::<_, RangeComparison>::new();
    let mut add = |bucket: &Bucket, slow_ns: f64, baseline_ns: f64| {
        let node = bucket.node.filter(|&node| Some(node) != context.worker.step);
        let ancestors = node.into_iter().flat_map(|node| context.worker.process.ancestors(node));
        let extra_node = ancestors.filter(has_extra_calls).last();
        let range = ranges.entry(extra_node.or(node)).or_default();
        range.has_extra_calls = extra_node.is_some();
        range.slow_ns += slow_ns;
        range.baseline_ns += baseline_ns;
        if bucket.activity == Activity::Host {
            range.host_growth_ns += slow_ns - baseline_ns;
        }
    };
    for (bucket, time) in &step.times {
        add(bucket, time.as_f64(), 0.0);
    }
    for (bucket, &time_ns) in &baseline.times_ns {
        add(bucket, 0.0, time_ns);
    }
    ranges
}

/// Returns the upper quartile, by baseline time, of the growth ratios of the routine `ranges` other than `node`.
///
/// `prior_ns` of unchanged time is added to them, so that ranges of negligible length do not decide. It is at least 1.
fn compute_batch_factor(
    ranges: &BTreeMap<Option<NodeId>, RangeComparison>,
    node: Option<NodeId>,
    prior_ns: f64,
) -> f64 {
    let ratios = ranges
        .iter()
        .filter(|&(&other, range)| other != node && !range.has_extra_calls && range.baseline_ns > 0.0)
        .map(|(_, range)| Sample { value: range.slow_ns / range.baseline_ns, weight: range.baseline_ns });
    compute_quantile(ratios.chain([Sample { value: 1.0, weight: prior_ns }]), 0.75).max(1.0)
}
