//! Linking each operation to the call that launched it, and each call and span to the span around it.
//!
//! Operations are matched to calls by correlation id and never by time: a kernel can run long after its range has
//! closed, or carry a timestamp earlier than that of its own launch.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stepscope_format::ASYNC_TRACK_NAME;
use stepscope_model::{ApiCall, ApiCallKind, CorrelationId, GpuOperation, Interval, NestingStack, ThreadId};

use crate::{CallIndex, LinkedCall, LinkedOperation, Process, SpanIndex, Timeline};

/// The maximum length of a chain of parent spans, which bounds the work for each call.
const MAX_DEPTH: usize = 256;

/// A process's calls and operations, not yet joined by correlation id. String ids refer to the timeline's names.
#[derive(Default)]
pub(crate) struct GpuEvents {
    pub(crate) calls: Vec<ApiCall>,
    pub(crate) operations: Vec<GpuOperation>,
}

/// Each thread's spans of ranges that intersect a trace window, in nesting order.
pub(super) type SpansByThread = BTreeMap<ThreadId, Vec<SpanIndex>>;

/// Adds the operations of `events` to `timeline`, with the calls that launch, synchronize or allocate.
pub(crate) fn link_operations(timeline: &mut Timeline, GpuEvents { mut calls, operations }: GpuEvents) {
    let kinds_by_name: Vec<_> = timeline.names.iter().map(|name| ApiCallKind::from_function_name(name)).collect();
    let mut launch_calls: FxHashMap<CorrelationId, Option<CallIndex>> =
        operations.iter().map(|operation| (operation.correlation_id, None)).collect();
    let mut latest_calls = FxHashMap::<ThreadId, CallIndex>::default();
    calls.sort_unstable_by_key(|call| call.time.nesting_key());
    for call in calls {
        let launch_slot = launch_calls.get_mut(&call.correlation_id).filter(|slot| slot.is_none());
        // A function that we do not know is a launch if an operation has its id.
        let fallback_kind = launch_slot.is_some().then_some(ApiCallKind::Launch);
        let Some(kind) = kinds_by_name[call.name.index()].or(fallback_kind) else { continue };
        // A driver call inside a runtime call is merged into that.
        let enclosing_call = latest_calls.get(&call.thread).copied().filter(|&latest| {
            let latest_end = timeline.call(latest).time.end;
            call.time.start < latest_end && call.time.end <= latest_end
        });
        let index = enclosing_call.unwrap_or_else(|| {
            timeline.calls.push(LinkedCall { inner: call, kind, span: None, owner: None });
            timeline.calls.len() as CallIndex - 1
        });
        let handles = &mut timeline.calls[index as usize].inner.handles;
        handles.stream = handles.stream.or(call.handles.stream);
        handles.event = handles.event.or(call.handles.event);
        latest_calls.insert(call.thread, index);
        if let Some(slot) = launch_slot {
            *slot = Some(index);
        }
    }
    let linked =
        operations.into_iter().map(|inner| LinkedOperation { inner, call: launch_calls[&inner.correlation_id] });
    timeline.operations.extend(linked);
    timeline.operations.sort_by_key(|operation| operation.time);
}

/// Sets the parent of each traced span and the innermost span of each call. Returns the traced spans.
pub(super) fn link_spans(process: &mut Process) -> SpansByThread {
    let mut spans_by_thread = SpansByThread::new();
    let tracks = process.map_nodes_to_tracks();
    for (index, span) in (0..).zip(&process.timeline.spans) {
        let is_async = process.node(tracks[span.node.index()]).name == ASYNC_TRACK_NAME;
        if process.node(span.node).kind.is_range() && !is_async && process.timeline.is_traced(span.host) {
            spans_by_thread.entry(span.thread).or_default().push(index);
        }
    }
    let timeline = &mut process.timeline;
    let mut parents = vec![None; timeline.spans.len()];
    for spans in spans_by_thread.values_mut() {
        // Of two spans with equal intervals, the parent has the lower node id.
        spans.sort_unstable_by_key(|&index| (timeline.span(index).host.nesting_key(), timeline.span(index).node));
        // A range that a window truncated may also be present in full.
        spans.dedup_by_key(|index| (timeline.span(*index).host.start, timeline.span(*index).node));
        let mut stack = NestingStack::<SpanIndex>::default();
        for &index in spans.iter() {
            let time = timeline.span(index).host;
            stack.close_ended(time.start);
            parents[index as usize] = stack.innermost().map(|open| open.value);
            if stack.depth() < MAX_DEPTH {
                stack.push(time, index);
            }
        }
    }
    timeline.parents = parents;
    for index in 0..timeline.calls.len() {
        let ApiCall { thread, time, .. } = timeline.calls[index].inner;
        timeline.calls[index].span = find_innermost_span(timeline, &spans_by_thread, thread, time);
    }
    spans_by_thread
}

/// Returns the innermost traced span of `thread` that encloses `time`.
pub(super) fn find_innermost_span(
    timeline: &Timeline,
    spans_by_thread: &SpansByThread,
    thread: ThreadId,
    time: Interval,
) -> Option<SpanIndex> {
    let spans = spans_by_thread.get(&thread)?;
    let last_started = spans[..spans.partition_point(|&span| timeline.span(span).host.start <= time.start)].last();
    timeline.find_enclosing_spans(last_started.copied(), time).next()
}
