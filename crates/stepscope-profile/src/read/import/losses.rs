//! Detection of the records that another tool lost or mistimed. No trace format marks them.
//!
//! Two facts of CUDA expose them. The kernels of one stream end in order, so a kernel that outlasts its successor is
//! *overlong*: its end is wrong. And every kernel or graph launch outside a stream capture produces an operation, so a
//! launch without one is *lost*.

use rustc_hash::FxHashMap;
use stepscope_model::{ApiCall, ApiCallKind, GpuOperation, GpuOperationKind, Interval, ThreadId, Timestamp};

use super::RawInterval;
use crate::Timeline;
use crate::gpu::{UNCORRELATED_CALL, UNCORRELATED_OPERATION};

/// The error of an end time whose start and duration were each rounded to a microsecond, as older tools round them.
const MAX_ROUNDING_ERROR_NS: i64 = 2_000;

/// Removes the overlong kernels from `operations`, and reorders the rest.
pub(super) fn remove_overlong_kernels(operations: &mut Vec<GpuOperation<RawInterval>>) {
    operations.sort_by_key(|operation| operation.time.start);
    let mut is_overlong = vec![false; operations.len()];
    let mut latest_by_stream = FxHashMap::default();
    for (index, operation) in operations.iter().enumerate() {
        let is_linked_kernel =
            matches!(operation.kind, GpuOperationKind::Kernel(_)) && operation.correlation_id != UNCORRELATED_OPERATION;
        let Some(end) = operation.time.end.filter(|&end| is_linked_kernel && end >= operation.time.start) else {
            continue;
        };
        if let Some(previous_index) = latest_by_stream.insert((operation.device, operation.stream), index) {
            let previous = &operations[previous_index];
            // The nodes of one graph launch may run concurrently, and be reported on one stream.
            is_overlong[previous_index] = previous.correlation_id != operation.correlation_id
                && previous.time.end > Some(end.saturating_add(MAX_ROUNDING_ERROR_NS));
        }
    }
    let mut is_overlong = is_overlong.into_iter();
    operations.retain(|_| is_overlong.next() == Some(false));
}

/// Returns the sorted, disjoint intervals in which a stream was being captured into a graph.
pub(super) fn find_captures(calls: &[ApiCall], names: &[String]) -> Vec<Interval> {
    let find_times = |function: &str| {
        let is_function: Vec<bool> = names.iter().map(|name| name.contains(function)).collect();
        let mut times: Vec<_> =
            calls.iter().filter(|call| is_function[call.name.index()]).map(|call| call.time).collect();
        times.sort_unstable();
        times
    };
    let mut begins = find_times("BeginCapture").into_iter().peekable();
    let mut captures = Vec::new();
    for end in find_times("EndCapture") {
        // A capture may have begun before the trace did, or last until after its end.
        let start = begins.next_if(|begin| begin.start <= end.start).map_or(Timestamp::ORIGIN, |begin| begin.start);
        captures.push(Interval { start, end: end.end });
    }
    captures.extend(begins.map(|begin| Interval { start: begin.start, end: Timestamp::MAX }));
    captures.sort_unstable();
    Interval::union(captures)
}

/// Returns an interval for each lost launch in `timeline`, whose operations have been linked to their calls.
///
/// The interval lasts until the thread's next sync or recorded launch, since the GPU's progress is unknown until then.
pub(super) fn find_lost_launches(timeline: &Timeline, captures: &[Interval]) -> Vec<Interval> {
    let mut has_operation = vec![false; timeline.calls.len()];
    for call in timeline.operations.iter().filter_map(|operation| operation.call) {
        has_operation[call as usize] = true;
    }
    // A memset or a copy of zero bytes has no operation, so only these functions are checked.
    let needs_operation: Vec<bool> = (timeline.names.iter())
        .map(|name| name.contains("Launch") && (name.contains("Kernel") || name.contains("Graph")))
        .collect();
    let is_captured = |time: Timestamp| {
        let candidate = captures.get(captures.partition_point(|capture| capture.end < time));
        candidate.is_some_and(|capture| capture.contains(time))
    };
    let mut intervals = Vec::<Interval>::new();
    let mut open_intervals = FxHashMap::<ThreadId, usize>::default();
    for (call, has_operation) in timeline.calls.iter().zip(has_operation) {
        if has_operation || call.kind == ApiCallKind::Synchronize {
            if let Some(index) = open_intervals.remove(&call.thread) {
                intervals[index].end = intervals[index].end.max(call.time.end);
            }
        } else if needs_operation[call.name.index()]
            && call.correlation_id != UNCORRELATED_CALL
            && !is_captured(call.time.start)
        {
            if let Some(previous) = open_intervals.insert(call.thread, intervals.len()) {
                intervals[previous].end = intervals[previous].end.max(call.time.start);
            }
            intervals.push(call.time);
        }
    }
    intervals
}
