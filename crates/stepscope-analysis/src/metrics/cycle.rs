//! A cycle of steps, as in gradient accumulation or a GAN's schedule.
//!
//! A *training call* is a call of an outermost backward or optimizer range. Those are work that the job needs, so steps
//! that have more of them are no slow steps. If such steps recur at a fixed distance, that is the cycle's *period*.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stepscope_model::{Nanoseconds, NodeId};
use stepscope_profile::{NodeKind, Process, Role};

use crate::buckets::StepBuckets;

/// A sequence of steps that repeats, in which one step has an update or a backward pass that the others lack.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Cycle {
    /// The name of the range that recurs once a cycle.
    pub range: String,
    /// The number of steps in a cycle.
    pub steps: u64,
    /// The mean duration of a cycle. With gradient accumulation, that is the time for each update.
    pub cycle_ns: Nanoseconds,
}

impl Cycle {
    /// Returns the cycle in `steps`, whose mean time is `step_time`. An optimizer's is preferred to a backward pass's.
    pub(crate) fn detect(process: &Process, steps: &[StepBuckets<'_>], step_time: Nanoseconds) -> Option<Self> {
        let mut nodes = Vec::from_iter(find_training_nodes(process, steps));
        nodes.sort_by_key(|&node| process.get_role(node) != Some(Role::Optimizer));
        nodes.into_iter().find_map(|node| {
            let get_call_count = |step: &StepBuckets<'_>| step.call_counts.get(&node).copied().unwrap_or(0);
            let min_call_count = steps.iter().map(get_call_count).min()?;
            let extra_steps = steps.iter().filter(|step| get_call_count(step) > min_call_count);
            let period = find_period(&Vec::from_iter(extra_steps.map(|buckets| buckets.step.number)))?;
            Some(Self {
                range: process.node(node).name.clone(),
                steps: period,
                cycle_ns: step_time.saturating_mul(period),
            })
        })
    }
}

/// Returns the number of training calls in each of `steps`.
pub(crate) fn count_training_calls(process: &Process, steps: &[StepBuckets<'_>]) -> Vec<u32> {
    let nodes = find_training_nodes(process, steps);
    let count_calls = |step: &StepBuckets<'_>| {
        step.call_counts.iter().filter(|(node, _)| nodes.contains(node)).map(|(_, call_count)| call_count).sum()
    };
    steps.iter().map(count_calls).collect()
}

/// Returns the outermost backward and optimizer ranges that `steps` call.
fn find_training_nodes(process: &Process, steps: &[StepBuckets<'_>]) -> BTreeSet<NodeId> {
    let has_training_role = |node| matches!(process.get_role(node), Some(Role::Backward | Role::Optimizer));
    let mut nodes: BTreeSet<_> = steps.iter().flat_map(|step| step.call_counts.keys().copied()).collect();
    nodes.retain(|&node| {
        process.node(node).kind == NodeKind::Range
            && has_training_role(node)
            && !process.ancestors(node).skip(1).any(has_training_role)
    });
    nodes
}

/// Returns the period of the ascending `step_numbers`, which may be a sample of the steps that recur.
///
/// That is the distance between neighbours which divides most of the other distances, beyond those that it would divide
/// by chance. It is `None` unless it divides at least three quarters of them.
fn find_period(step_numbers: &[u64]) -> Option<u64> {
    let mut counts_by_distance = BTreeMap::<u64, f64>::new();
    for [number, next] in step_numbers.array_windows() {
        *counts_by_distance.entry(next.abs_diff(*number)).or_default() += 1.0;
    }
    let distance_count: f64 = counts_by_distance.values().sum();
    let compute_divided_fraction = |period: u64| {
        let multiples = counts_by_distance.range(period..).filter(|(distance, _)| distance.is_multiple_of(period));
        multiples.map(|(_, count)| count).sum::<f64>() / distance_count
    };
    let compute_score = |period: u64| compute_divided_fraction(period) - 1.0 / period as f64;
    let candidates = counts_by_distance.range(2..).map(|(&period, _)| period);
    let period = candidates.max_by(|&a, &b| compute_score(a).total_cmp(&compute_score(b)))?;
    (compute_divided_fraction(period) >= 0.75).then_some(period)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_period_survives_sampling_and_a_short_last_cycle() {
        assert_eq!(find_period(&[3, 7, 11, 27, 35, 39, 63]), Some(4));
        assert_eq!(find_period(&[7, 15, 23, 31, 33, 41, 49, 57]), Some(8));
        assert_eq!(find_period(&[0, 1, 2, 4, 5, 6, 7]), None);
        assert_eq!(find_period(&[5]), None);
    }
}
