//! Checks on decoded frames, after which ids can be used as indices and a few times can be added without overflow.

use stepscope_model::{GpuOperationKind, Interval, Nanoseconds, StringId, Timestamp};

use crate::{NodeKind, Segment, Summary, TraceWindow};

/// Every timestamp and duration is below this many nanoseconds.
pub const TIME_LIMIT_NS: u64 = 1 << 61;
/// The maximum depth of the call tree, tracks included.
const MAX_DEPTH: usize = 256;

/// Appends the depths of the nodes that `summary` defines to `node_depths`. Returns whether those nodes extend the
/// tree, and all its metrics belong to defined nodes of the right kind.
pub(crate) fn validate_summary(summary: &Summary, node_depths: &mut Vec<usize>) -> bool {
    for node in &summary.nodes {
        let depth = match node.parent.map(|parent| node_depths.get(parent.index())) {
            None => 0,
            Some(Some(parent_depth)) => parent_depth + 1,
            Some(None) => return false,
        };
        if depth >= MAX_DEPTH || (depth == 0) != (node.kind == NodeKind::Track) {
            return false;
        }
        node_depths.push(depth);
    }
    let open_nodes = summary.status.open_ranges.iter().map(|range| &range.node);
    let mut used = summary.totals.keys().chain(summary.steps.keys()).chain(summary.counters.keys()).chain(open_nodes);
    used.all(|node| node_depths.get(node.index()).is_some_and(|&depth| depth > 0))
        && summary.scheduler_delays.keys().all(|track| node_depths.get(track.index()) == Some(&0))
}

/// Returns whether the node ids of `segment` are below `node_count`, and its span indices and times are in range.
pub(crate) fn is_valid_segment(segment: &Segment, node_count: usize) -> bool {
    let is_span = |index: u32| (index as usize) < segment.spans.len();
    segment.spans.iter().all(|span| span.node.index() < node_count && is_valid_timestamp(span.time.end))
        && segment.numbers.iter().all(|number| is_span(number.span_index))
        && segment.cpu_times.iter().all(|cpu| is_span(cpu.span_index) && is_valid_duration(cpu.value))
        && segment.texts.iter().all(|text| is_span(text.span_index))
        && segment
            .gpu_spans
            .iter()
            .all(|gpu| is_span(gpu.span_index) && is_valid_duration(gpu.start_lag) && is_valid_duration(gpu.duration))
        && segment.step.is_none_or(|step| {
            [step.gpu_end_lag, step.measured.total, step.host_time].into_iter().all(is_valid_duration)
                && step.measured.count > 0
                && !segment.spans.is_empty()
        })
}

/// Returns whether the segments of `window` are valid, and its string ids and times are in range.
pub(crate) fn is_valid_window(window: &TraceWindow, node_count: usize, string_count: usize) -> bool {
    let is_name = |name: StringId| name.index() < string_count;
    let has_valid_name = |kind| if let GpuOperationKind::Kernel(name) = kind { is_name(name) } else { true };
    window.time.iter().chain(&window.lossy_intervals).all(|&time| is_valid_interval(time))
        && window.segments.iter().all(|segment| is_valid_segment(segment, node_count))
        && window.calls.iter().all(|call| is_name(call.name) && is_valid_interval(call.time))
        && window.operations.iter().all(|operation| has_valid_name(operation.kind) && is_valid_interval(operation.time))
}

fn is_valid_timestamp(timestamp: Timestamp) -> bool {
    timestamp.0 < TIME_LIMIT_NS
}

fn is_valid_duration(duration: Nanoseconds) -> bool {
    duration.0 < TIME_LIMIT_NS
}

fn is_valid_interval(interval: Interval) -> bool {
    is_valid_timestamp(interval.start) && is_valid_duration(interval.duration())
}
