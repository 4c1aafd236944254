//! Queries over a worker's *detailed* steps, which are those whose ranges are all in the timeline.
//!
//! A detailed step is *traced* if its API calls and GPU operations are in the timeline too.

use std::collections::BTreeMap;

use stepscope_model::{Nanoseconds, count_warm_up_steps};
use stepscope_profile::{Step, Worker};

/// Returns the number of the step at index 0 of the worker's series. An imported trace may start at any step.
pub fn get_first_step_number(worker: &Worker<'_>) -> u64 {
    let steps = worker.collect_steps();
    let all_are_detailed = worker.step_stats().is_some_and(|summary| summary.times.count == steps.len() as u64);
    steps.first().filter(|step| step.traced && all_are_detailed).map_or(0, |step| step.number)
}

/// Returns the detailed steps that contribute to the worker's step statistics.
///
/// That excludes the first `warm_up_count` steps, truncated steps, and the traced steps unless there are no others.
pub fn select_measured_steps<'a>(worker: &Worker<'a>, warm_up_count: u64) -> Vec<&'a Step> {
    let first_steady_number = get_first_step_number(worker).saturating_add(warm_up_count);
    let mut steps = worker.collect_steps();
    let all_are_traced = steps.iter().all(|step| step.traced);
    steps.retain(|step| step.number >= first_steady_number && !step.is_truncated && (all_are_traced || !step.traced));
    steps
}

/// Returns the sequences of consecutive whole traced steps, each without its own warm-up. No sequence is empty.
pub fn select_traced_sequences<'a>(worker: &Worker<'a>) -> Vec<Vec<&'a Step>> {
    let mut traced_steps = worker.collect_steps();
    traced_steps.retain(|step| step.traced && !step.is_truncated);
    let mut sequences = Vec::new();
    for sequence in traced_steps.chunk_by(|previous, next| previous.host.end == next.host.start) {
        let durations: Vec<_> = sequence.iter().map(|step| step.time.duration()).collect();
        let histogram = durations.iter().copied().collect();
        let steady_steps = &sequence[count_warm_up_steps(&durations, &histogram)..];
        if !steady_steps.is_empty() {
            sequences.push(steady_steps.to_vec());
        }
    }
    sequences
}

/// Returns the host time of the stepping thread's range at `path` in each detailed step, keyed by step number.
pub fn sum_host_time_by_step(worker: &Worker<'_>, path: &[&str]) -> BTreeMap<u64, Nanoseconds> {
    let process = worker.process;
    let steps = worker.collect_steps();
    let node = worker
        .collect_nodes()
        .into_iter()
        .find(|&node| Some(process.find_track(node)) == worker.track() && process.get_name_path(node) == path);
    let mut totals: BTreeMap<_, _> = steps.iter().map(|step| (step.number, Nanoseconds::ZERO)).collect();
    for span in process.timeline.spans.iter().filter(|span| Some(span.node) == node) {
        if let Some(step) = process.timeline.find_enclosing_step(span, &steps) {
            let total = totals.entry(step.number).or_default();
            *total = total.saturating_add(span.host.duration());
        }
    }
    totals
}
