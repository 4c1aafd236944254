//! The steps in trace windows.
//!
//! The steps of one track form a sequence, whichever threads ran them. A step ends when the last of its host and GPU
//! work does. It starts at the end of the previous step, if that is of the same node and in the same window, and
//! otherwise when the GPU reaches the start of its own span. In a recording, consecutive step spans with the same node
//! and number are the *polls* of one async step, whose span is the last of them.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stepscope_format::{INITIAL_STEP_COUNT, InitialStepTotals, Number, Summary};
use stepscope_model::{DurationSum, Interval, NodeId};

use super::attribution::SpansByThread;
use super::completion::CompletionIndex;
use crate::process::MAX_SERIES_BUCKETS;
use crate::{Process, Span, SpanIndex, Step, Timeline, Tracer};

/// The traced spans of each track that has a traced step span, in nesting order.
pub(super) type SpansByTrack = BTreeMap<NodeId, Vec<SpanIndex>>;

/// Regroups the traced spans by track, and omits the tracks that have no step among them.
pub(super) fn group_by_stepping_track(process: &Process, spans_by_thread: &SpansByThread) -> SpansByTrack {
    let timeline = &process.timeline;
    let tracks = process.map_nodes_to_tracks();
    let mut spans_by_track = SpansByTrack::new();
    for &index in spans_by_thread.values().flatten() {
        spans_by_track.entry(tracks[timeline.span(index).node.index()]).or_default().push(index);
    }
    spans_by_track.retain(|_, spans| spans.iter().any(|&span| process.is_step_span(span)));
    for spans in spans_by_track.values_mut() {
        spans.sort_by_key(|&index| timeline.span(index).host.nesting_key());
    }
    spans_by_track
}

/// Adds the traced steps to the timeline. If the summary has no step times, adds theirs to it.
pub(super) fn derive_traced_steps(process: &mut Process, spans_by_track: &SpansByTrack, completions: &CompletionIndex) {
    let has_step_times = process.summary.steps.values().any(|stats| stats.times.count > 0);
    for spans in spans_by_track.values() {
        let steps = find_steps(process, spans, completions);
        if !has_step_times && !steps.is_empty() {
            add_steps_to_summary(&mut process.summary, &process.timeline, &steps, spans);
            process.steps_were_traced = !process.timeline.operations.is_empty();
        }
        process.timeline.steps.extend(steps);
    }
}

/// Returns the steps of those of one track's `spans` that are outermost step spans and lie wholly in a trace window.
fn find_steps(process: &Process, spans: &[SpanIndex], completions: &CompletionIndex) -> Vec<Step> {
    let timeline = &process.timeline;
    let mut steps = Vec::<Step>::new();
    let mut counts_by_node = FxHashMap::default();
    for &index in spans.iter().filter(|&&index| process.is_step_span(index)) {
        let Span { thread, node, host } = *timeline.span(index);
        let is_outermost = steps.last().is_none_or(|previous| previous.host.end <= host.start);
        let Some(window) = timeline.find_enclosing_window(host).filter(|_| is_outermost) else { continue };
        let explicit_number = match timeline.numbers.get(&index) {
            Some(&Number::Unsigned(number)) => Some(number),
            _ => None,
        };
        let completion_time = completions.get_completion_time(thread, host.end);
        let predecessor = steps
            .last_mut()
            .filter(|previous| previous.host.end >= window.start && timeline.span(previous.span).node == node);
        let (start, host_start) = match predecessor {
            // In another tool's trace, the number may be any payload.
            Some(step) if process.source.tracer == Tracer::Stepscope && explicit_number == Some(step.number) => {
                step.span = index;
                step.host.end = host.end;
                step.time.end = step.time.end.max(completion_time);
                continue;
            }
            Some(previous) => (previous.time.end, previous.host.end),
            None => (completions.get_completion_time(thread, host.start), host.start),
        };
        let count = counts_by_node.entry(node).or_insert(0);
        steps.push(Step {
            span: index,
            number: explicit_number.unwrap_or(*count),
            time: Interval { start, end: completion_time.max(start) },
            traced: true,
            host: Interval { start: host_start, end: host.end },
            is_truncated: false,
            is_estimated: false,
            weight: 1.0,
            items: None,
            cpu: None,
            scheduler_delay: None,
        });
        *count += 1;
    }
    for step in &mut steps {
        step.is_truncated = timeline.is_lossy(step.host);
    }
    steps
}

/// Adds what a recorder would have stored for one track's `steps`: their times, and each node's time within them.
///
/// A truncated step adds nothing, and leaves a gap in the series.
fn add_steps_to_summary(summary: &mut Summary, timeline: &Timeline, steps: &[Step], spans: &[SpanIndex]) {
    let is_training =
        |summary: &Summary, step: &Step| summary.nodes[timeline.span(step.span).node.index()].kind.is_training_step();
    let has_training_steps = steps.iter().any(|step| is_training(summary, step));
    let mut counts_by_node = FxHashMap::<NodeId, u64>::default();
    for step in steps {
        let node = timeline.span(step.span).node;
        let stats = summary.steps.entry(node).or_default();
        let count = counts_by_node.entry(node).or_default();
        let position = *count;
        *count += 1;
        if step.is_truncated {
            continue;
        }
        let is_contiguous = position == stats.times.count;
        stats.add(position, step.time.duration(), MAX_SERIES_BUCKETS, is_contiguous);
        stats.gpu_end_count += u64::from(!timeline.operations.is_empty());
        if is_training(summary, step) || !has_training_steps {
            let initial_position = (is_contiguous && position < INITIAL_STEP_COUNT as u64).then_some(position as u8);
            add_spans_in_step(summary, timeline, step, initial_position, spans);
        }
    }
}

/// Adds those of `spans` that lie in the host work of `step` to their nodes' `in_steps`.
///
/// `initial_position` is the step's position, if it is one of the initial steps.
fn add_spans_in_step(
    summary: &mut Summary,
    timeline: &Timeline,
    step: &Step,
    initial_position: Option<u8>,
    spans: &[SpanIndex],
) {
    let step_span = timeline.span(step.span);
    let first = spans.partition_point(|&span| timeline.span(span).host.start < step.host.start);
    for &index in spans[first..].iter().take_while(|&&span| timeline.span(span).host.start <= step.host.end) {
        let span = timeline.span(index);
        let is_around_step = span.host.encloses(step_span.host) && span.node < step_span.node;
        if span.host.end > step.host.end || is_around_step {
            continue;
        }
        // A range that overlaps the start of the step's span counts only up to there.
        let starts_before_step = span.host.start < step_span.host.start;
        let end = if starts_before_step { span.host.end.min(step_span.host.start) } else { span.host.end };
        let in_steps = DurationSum::from_duration(end - span.host.start);
        let totals = summary.totals.entry(span.node).or_default();
        totals.in_steps += in_steps;
        if let Some(position) = initial_position {
            let gpu = timeline.gpu_spans.get(&index).map_or_default(|time| DurationSum::from_duration(time.duration()));
            match totals.initial_steps.last_mut().filter(|entry| entry.step == position) {
                Some(entry) => {
                    entry.in_steps += in_steps;
                    entry.gpu += gpu;
                }
                None => totals.initial_steps.push(InitialStepTotals { step: position, in_steps, gpu }),
            }
        }
    }
}
