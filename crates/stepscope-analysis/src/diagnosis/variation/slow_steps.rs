//! The findings of slow steps: one for each range that grows in them, with the sum of that growth as its gain.

use std::collections::BTreeMap;

use stepscope_model::{Nanoseconds, NodeId};
use stepscope_profile::Role;

use super::baseline::Baseline;
use super::growth::{Growth, GrowthKind, find_growths};
use crate::buckets::StepBuckets;
use crate::diagnosis::bucket_context::{BucketContext, Gain, StepGain};
use crate::evidence::{Evidence, SlowStepCause, SlowSteps};
use crate::finding::Finding;
use crate::metrics::SeriesPoint;
use crate::numeric::round_ns;
use crate::statistics::{Moments, Sample};

/// One range's growth in one slow step.
struct Occurrence {
    kind: GrowthKind,
    gain: StepGain,
    step_ns: f64,
    baseline_ns: f64,
    /// Whether the step's measurements cannot tell this growth from a wait for a larger batch.
    may_be_gpu_wait: bool,
}

/// The causes of one worker's slow steps.
#[derive(Default)]
pub(super) struct SlowStepCauses {
    /// Keyed by range, or by `None` for code in no range.
    occurrences: BTreeMap<Option<NodeId>, Vec<Occurrence>>,
}

impl SlowStepCauses {
    /// Adds the causes of the excess of `step` over `baseline`, apart from the `explained_ns` that have another cause.
    pub(super) fn add_step(
        &mut self,
        context: &BucketContext<'_>,
        step: &StepBuckets<'_>,
        baseline: &Baseline,
        explained_ns: f64,
    ) {
        let excess_ns = step.time_ns() - baseline.mean.time_ns - explained_ns;
        if excess_ns <= 0.0 {
            return;
        }
        for Growth { node, kind, growth_ns } in find_growths(context, step, &baseline.mean, excess_ns) {
            let is_routine = node.is_none_or(|node| baseline.mean.call_counts.contains_key(&node));
            let is_loading = node.is_some_and(|node| context.worker.process.get_role(node) == Some(Role::Loading));
            self.occurrences.entry(node).or_default().push(Occurrence {
                kind,
                gain: StepGain { gain_ns: growth_ns, weight: step.step.weight, variance: baseline.variance },
                step_ns: step.time_ns(),
                baseline_ns: baseline.mean.time_ns,
                may_be_gpu_wait: kind == GrowthKind::HostTime && is_routine && !is_loading && !step.step.traced,
            });
        }
    }

    pub(super) fn create_findings(&self, context: &BucketContext<'_>) -> Vec<Finding> {
        self.occurrences.iter().filter_map(|(&node, occurrences)| create_finding(context, node, occurrences)).collect()
    }
}

/// Creates the finding for the range `node`, whose largest growth decides the kind of cause.
fn create_finding(context: &BucketContext<'_>, node: Option<NodeId>, occurrences: &[Occurrence]) -> Option<Finding> {
    let largest = occurrences.iter().max_by(|a, b| a.gain.gain_ns.total_cmp(&b.gain.gain_ns))?;
    let compute_moments = |get_value: fn(&Occurrence) -> f64| {
        Moments::new(occurrences.iter().map(|next| Sample { value: get_value(next), weight: next.gain.weight }))
    };
    let role = node.and_then(|node| context.worker.process.find_enclosing_role(node));
    let location = context.locate(node);
    let cause = match largest.kind {
        _ if node.is_none() => SlowStepCause::Unattributed,
        GrowthKind::ExtraCalls => SlowStepCause::ExtraCalls(location),
        GrowthKind::GpuWork => SlowStepCause::GpuWork(location),
        GrowthKind::HostTime if role.is_some_and(Role::is_model_computation) => SlowStepCause::ModelHostTime(location),
        GrowthKind::HostTime if role == Some(Role::Loading) => SlowStepCause::Loading(location),
        GrowthKind::HostTime => SlowStepCause::HostTime(location),
    };
    let step_times = compute_moments(|occurrence| occurrence.step_ns);
    let evidence = Evidence::SlowSteps(SlowSteps {
        slow_step_count: step_times.total_weight.round() as u64,
        step_count: context.metrics.steps.measured,
        slow_step_ns: round_ns(step_times.mean),
        normal_step_ns: round_ns(compute_moments(|occurrence| occurrence.baseline_ns).mean),
        growth_ns: round_ns(compute_moments(|occurrence| occurrence.gain.gain_ns).mean),
        cause,
        may_be_gpu_wait: largest.may_be_gpu_wait,
    });
    let gain = context.estimate_gain(occurrences.iter().map(|occurrence| occurrence.gain));
    Some(context.create_finding(evidence, node, context.limit_host_gain(gain)))
}

/// Returns a finding for the slow steps that are longer than any in the timeline, as in a partial export.
pub(super) fn find_slow_steps_without_detail(context: &BucketContext<'_>) -> Option<Finding> {
    let steps = &context.metrics.steps;
    let slow_above = steps.slow_above_ns?;
    let unseen_above = context.steps().iter().map(|buckets| buckets.step.time.duration()).fold(slow_above, Ord::max);
    let get_sample =
        |point: &SeriesPoint<Nanoseconds>| Sample { value: point.mean.as_f64(), weight: point.count as f64 };
    let slow = Moments::new(steps.steady_series().filter(|point| point.mean > unseen_above).map(get_sample));
    let normal = Moments::new(steps.steady_series().filter(|point| point.mean <= slow_above).map(get_sample));
    if slow.count == 0 || normal.count == 0 {
        return None;
    }
    let evidence = Evidence::SlowSteps(SlowSteps {
        slow_step_count: slow.total_weight as u64,
        step_count: steps.measured,
        slow_step_ns: round_ns(slow.mean),
        normal_step_ns: round_ns(normal.mean),
        growth_ns: round_ns(slow.mean - normal.mean),
        cause: SlowStepCause::Unknown,
        may_be_gpu_wait: false,
    });
    let slow_fraction = slow.total_weight / steps.measured.max(1) as f64;
    let gain = Gain {
        mean_ns: slow_fraction * (slow.mean - normal.mean),
        margin_ns: slow_fraction * normal.compute_margin(context.config.confidence_level),
        step_count: steps.measured as usize,
    };
    Some(context.create_finding(evidence, None, context.limit_host_gain(gain)))
}
