//! Assigning each API call to the stepping thread on whose behalf it was made, its *owner*.
//!
//! A stepping thread owns its own calls. A framework may also run the backward pass on a *helper* thread while the
//! stepping thread waits. Unlike a data loader, a helper launches its kernels consecutively and outside any range of
//! its own. It works for the first stepping track with which it shares a stream, and the owner of each of its calls
//! is the thread that ran that track's latest step.

use std::collections::{BTreeMap, BTreeSet};

use rustc_hash::{FxHashMap, FxHashSet};
use stepscope_format::NodeKind;
use stepscope_model::{DeviceId, GpuOperationKind, Interval, Nanoseconds, StreamId, ThreadId};

use super::attribution::{SpansByThread, find_innermost_span};
use super::steps::SpansByTrack;
use crate::{CallOwner, Process, Role, Span};

/// Statistics of one thread's launches.
#[derive(Default)]
struct LaunchStats {
    streams: BTreeSet<(DeviceId, StreamId)>,
    kernel_count: usize,
    /// The kernels launched inside a range of the program's own, as opposed to a framework's operator.
    annotated_count: usize,
    /// The kernels whose predecessor on their device was launched by the same thread.
    consecutive_count: usize,
    /// The kernels launched during a range whose role is the backward pass, on any thread.
    backward_count: usize,
}

impl LaunchStats {
    /// Returns whether most kernels are outside the program's ranges, and at least half are consecutive or are launched
    /// during a backward pass.
    fn is_helper(&self) -> bool {
        self.kernel_count > 2 * self.annotated_count
            && 2 * self.consecutive_count.max(self.backward_count) >= self.kernel_count
    }
}

/// Sets the owner of each call, and `launches_deferred`.
pub(super) fn assign_owner_threads(
    process: &mut Process,
    spans_by_thread: &SpansByThread,
    spans_by_track: &SpansByTrack,
) {
    let launch_stats = collect_launch_stats(process);
    let mut step_spans_by_track: Vec<Vec<Span>> = (spans_by_track.values())
        .map(|spans| spans.iter().filter(|&&span| process.is_step_span(span)).map(|&span| *process.timeline.span(span)))
        .map(Iterator::collect)
        .collect();
    if step_spans_by_track.is_empty() {
        // Without steps, each launching thread that is no helper stands in for a stepping thread.
        let threads = launch_stats.iter().filter(|(_, stats)| !stats.is_helper()).map(|(thread, _)| thread);
        let first_spans = threads.filter_map(|thread| spans_by_thread.get(thread)?.first());
        step_spans_by_track.extend(first_spans.map(|&span| vec![*process.timeline.span(span)]));
    }
    let mut stepping_threads = FxHashSet::default();
    let mut tracks_by_stream = FxHashMap::<(DeviceId, StreamId), usize>::default();
    for (track_index, step_spans) in step_spans_by_track.iter().enumerate() {
        for span in step_spans.iter().filter(|span| stepping_threads.insert(span.thread)) {
            for &stream in launch_stats.get(&span.thread).into_iter().flat_map(|stats| &stats.streams) {
                tracks_by_stream.entry(stream).or_insert(track_index);
            }
        }
    }
    let find_track = |stats: &LaunchStats| stats.streams.iter().filter_map(|stream| tracks_by_stream.get(stream)).min();
    let step_spans_by_helper: FxHashMap<ThreadId, &[Span]> = (launch_stats.iter())
        .filter(|(_, stats)| stats.is_helper())
        .filter_map(|(&helper, stats)| Some((helper, &step_spans_by_track[*find_track(stats)?][..])))
        .collect();
    process.launches_deferred = !stepping_threads.is_empty() && !launch_stats.is_empty() && tracks_by_stream.is_empty();

    let timeline = &mut process.timeline;
    for index in 0..timeline.calls.len() {
        let call = timeline.calls[index];
        if stepping_threads.contains(&call.thread) {
            timeline.calls[index].owner = Some(CallOwner { thread: call.thread, span: call.span });
        } else if let Some(step_spans) = step_spans_by_helper.get(&call.thread) {
            let started_count = step_spans.partition_point(|span| span.host.start <= call.time.start);
            let thread = step_spans[started_count.saturating_sub(1)].thread;
            let span = find_innermost_span(timeline, spans_by_thread, thread, call.time);
            timeline.calls[index].owner = Some(CallOwner { thread, span });
        }
    }
}

/// Returns the statistics of each thread that launched an operation.
fn collect_launch_stats(process: &Process) -> BTreeMap<ThreadId, LaunchStats> {
    let timeline = &process.timeline;
    let is_annotation = |span| process.node(timeline.span(span).node).kind != NodeKind::Operator;
    let backward_passes = find_backward_passes(process);
    let mut launch_stats = BTreeMap::<ThreadId, LaunchStats>::new();
    let mut last_thread_by_device = FxHashMap::default();
    for operation in &timeline.operations {
        let Some(call) = timeline.get_launch_call(operation) else { continue };
        let stats = launch_stats.entry(call.thread).or_default();
        stats.streams.insert((operation.device, operation.stream));
        if let GpuOperationKind::Kernel(_) = operation.kind {
            let previous_thread = last_thread_by_device.insert(operation.device, call.thread);
            stats.kernel_count += 1;
            stats.annotated_count +=
                usize::from(timeline.find_enclosing_spans(call.span, call.time).any(is_annotation));
            stats.backward_count += usize::from(call.time.overlap_all(&backward_passes) > Nanoseconds::ZERO);
            stats.consecutive_count += usize::from(previous_thread == Some(call.thread));
        }
    }
    launch_stats
}

/// Returns the sorted, disjoint intervals in which any thread was in a range whose role is the backward pass.
fn find_backward_passes(process: &Process) -> Vec<Interval> {
    let is_backward_range =
        |id| process.node(id).kind == NodeKind::Range && process.get_role(id) == Some(Role::Backward);
    let is_backward: Vec<bool> = process.node_ids().map(is_backward_range).collect();
    let spans = process.timeline.spans.iter().filter(|span| is_backward[span.node.index()]);
    let mut intervals: Vec<_> = spans.map(|span| span.host).collect();
    intervals.sort_unstable();
    Interval::union(intervals)
}
