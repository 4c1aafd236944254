//! The GPU metrics of ranges in trace windows.
//!
//! A span's *busy time* is the length of the union of the operations launched inside it. Its *GPU span* runs from when
//! the GPU had completed the work launched before its start to when it had completed the work launched before its end.
//! A span that overlaps a lossy interval has neither.

use std::collections::{BTreeMap, BTreeSet};

use stepscope_model::{DurationSum, GpuOperationKind, Interval, NodeId, Timestamp};

use super::attribution::SpansByThread;
use super::completion::CompletionIndex;
use super::steps::SpansByTrack;
use crate::{GpuBusy, Number, Process, SpanIndex};

/// Adds a GPU span for each traced span of a thread that has launches, and adds its duration to the node's totals.
pub(super) fn derive_gpu_spans(process: &mut Process, spans_by_thread: &SpansByThread, completions: &CompletionIndex) {
    // Totals from CUDA events are kept where a recording has them: they come from steps that tracing did not slow.
    let event_timed_nodes: BTreeSet<NodeId> =
        process.summary.totals.iter().filter(|(_, totals)| totals.gpu.count > 0).map(|(&node, _)| node).collect();
    let mut gpu_spans = Vec::new();
    for (&thread, spans) in spans_by_thread.iter().filter(|(thread, _)| completions.has_launches(**thread)) {
        for &index in spans {
            let span = *process.timeline.span(index);
            if process.timeline.is_lossy(span.host) {
                continue;
            }
            let gpu_time = Interval {
                start: completions.get_completion_time(thread, span.host.start),
                end: completions.get_completion_time(thread, span.host.end),
            };
            gpu_spans.push((index, gpu_time));
            if !event_timed_nodes.contains(&span.node) {
                let totals = process.summary.totals.entry(span.node).or_default();
                totals.add_gpu_span(gpu_time.duration(), gpu_time.end - span.host.end, 1);
            }
        }
    }
    process.timeline.gpu_spans.append(&mut gpu_spans.into_iter().collect());
}

/// Returns the GPU work of each traced node. An operation counts for every span around its launch, on the launching
/// thread and on the owner thread.
pub(super) fn compute_gpu_busy(
    process: &Process,
    spans_by_thread: &SpansByThread,
    spans_by_track: &SpansByTrack,
) -> BTreeMap<NodeId, GpuBusy> {
    let timeline = &process.timeline;
    let is_step = |&span: &SpanIndex| process.is_step_span(span);
    let is_intact = |&span: &SpanIndex| !timeline.is_lossy(timeline.span(span).host);
    // Deferred launches can be matched to the stepping thread only by time, for which only steps are long enough.
    let deferring_spans = spans_by_track.values().next().filter(|_| process.launches_deferred);
    let deferring_steps: Vec<_> = deferring_spans.into_iter().flatten().copied().filter(is_step).collect();
    let launching_spans =
        spans_by_thread.values().filter(|spans| !(process.launches_deferred && spans.iter().any(is_step))).flatten();
    let mut busy_by_node = BTreeMap::<NodeId, GpuBusy>::new();
    let mut counted_steps = BTreeSet::new();
    for span in launching_spans.chain(&deferring_steps).copied().filter(is_intact) {
        let node = timeline.span(span).node;
        // The polls of an async step are one call.
        let is_later_poll = match timeline.numbers.get(&span) {
            Some(&Number::Unsigned(number)) if is_step(&span) => !counted_steps.insert((node, number)),
            _ => false,
        };
        busy_by_node.entry(node).or_default().call_count += u64::from(!is_later_poll);
    }
    let find_deferring_step = |timestamp| {
        let started_count = deferring_steps.partition_point(|&span| timeline.span(span).host.start <= timestamp);
        deferring_steps[..started_count].last().copied()
    };

    // Operations are sorted by start, so each span's union grows only at its end.
    let mut union_ends = vec![Timestamp::ORIGIN; timeline.spans.len()];
    for operation in &timeline.operations {
        let Some(call) = timeline.get_launch_call(operation) else { continue };
        let owner_span = call.owner.filter(|owner| owner.thread != call.thread).and_then(|owner| owner.span);
        let spans = timeline
            .find_enclosing_spans(call.span, call.time)
            .chain(timeline.find_enclosing_spans(owner_span, call.time))
            .chain(find_deferring_step(call.time.start));
        for span in spans.filter(is_intact) {
            let busy = busy_by_node.entry(timeline.span(span).node).or_default();
            let union_end = &mut union_ends[span as usize];
            let added_time = operation.time.end.saturating_since(operation.time.start.max(*union_end));
            busy.busy_time = busy.busy_time.saturating_add(added_time);
            *union_end = operation.time.end.max(*union_end);
            if let GpuOperationKind::Kernel(_) = operation.kind {
                busy.kernels += DurationSum::from_duration(operation.time.duration());
            }
        }
    }
    busy_by_node
}
