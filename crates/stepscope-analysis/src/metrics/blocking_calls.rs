//! The traced calls in which the host waits for the GPU: syncs, polling loops, blocking copies and frees.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_model::{DurationSum, GpuOperationKind, Nanoseconds, NodeId};
use stepscope_profile::{CallIndex, LinkedOperation, Process, Timeline, Worker};

use crate::call_effect::{CallEffect, find_polling_loops};
use crate::config::AnalysisConfig;
use crate::location::{get_path, get_source_location};

/// The blocking calls of one function in one range, over all the traced time.
#[derive(Clone, Debug, Serialize)]
pub struct BlockingCallMetrics {
    /// The API function, without a suffix such as `_v2`.
    pub function: String,
    /// The path of the innermost range. It is empty for calls outside all ranges.
    pub path: Vec<String>,
    /// The location of the calling Python function, or else of that range, as `file:line`.
    pub source: Option<String>,
    /// The number of calls. A polling loop counts as one.
    pub calls: u64,
    /// Their total duration.
    pub wait_ns: Nanoseconds,
}

/// Returns the blocking calls of `worker`, whose operations are `operations`, by descending wait.
pub(super) fn collect_blocking_calls(
    worker: &Worker<'_>,
    operations: &[&LinkedOperation],
    config: &AnalysisConfig,
) -> Vec<BlockingCallMetrics> {
    let process = worker.process;
    let timeline = &process.timeline;
    let mut first_operations = vec![None; timeline.calls.len()];
    for &operation in operations.iter().rev() {
        if let Some(call) = operation.call {
            first_operations[call as usize] = Some(operation);
        }
    }
    let polling_loops = find_polling_loops(timeline, config);
    let owns_call = worker.create_call_filter();
    let mut sums = BTreeMap::<_, DurationSum>::new();
    for ((index, call), operation) in (0..).zip(&timeline.calls).zip(first_operations) {
        let polling_end = polling_loops.get(&index).copied();
        let is_blocking = polling_end.is_some()
            || CallEffect::new(timeline, call, operation, config.min_blocking_time).waits_for_gpu();
        if is_blocking && owns_call(Some(index)) {
            let node = call.owner.and_then(|owner| owner.span).or(call.span).map(|span| timeline.span(span).node);
            let duration = polling_end.unwrap_or(call.time.end).saturating_since(call.time.start);
            let source = find_call_source(process, index, node);
            *sums.entry((get_base_name(timeline.name(call.name)), node, source)).or_default() +=
                DurationSum::from_duration(duration);
        }
    }
    let rows = sums.into_iter().map(|((function, node, source), sum)| BlockingCallMetrics {
        function: function.to_owned(),
        path: node.map_or_default(|node| get_path(process, node)),
        source,
        calls: sum.count,
        wait_ns: sum.total,
    });
    let mut rows: Vec<_> = rows.collect();
    rows.sort_by_key(|row| Reverse(row.wait_ns));
    rows
}

/// Returns the location of the Python function that made `call`, or else that of its range `node`.
fn find_call_source(process: &Process, call: CallIndex, node: Option<NodeId>) -> Option<String> {
    let python_source = process.timeline.find_python_caller(call).map(|caller| caller.source.to_string());
    python_source.or_else(|| get_source_location(process.node(node?)))
}

/// Returns the name of an API function without suffixes such as `_v2`.
pub(crate) fn get_base_name(function: &str) -> &str {
    function.split('_').next().unwrap_or(function)
}

/// Returns whether most of the kernel time of `operations` passed inside the calls that launched them, as it does under
/// `CUDA_LAUNCH_BLOCKING`.
pub(super) fn detect_blocking_launches(timeline: &Timeline, operations: &[&LinkedOperation]) -> bool {
    let mut kernel_time = Nanoseconds::ZERO;
    let mut awaited_time = Nanoseconds::ZERO;
    for kernel in operations.iter().filter(|operation| matches!(operation.kind, GpuOperationKind::Kernel(_))) {
        let launch = timeline.get_launch_call(kernel);
        kernel_time = kernel_time.saturating_add(kernel.time.duration());
        // ROCm submits a graph's kernels one by one, so they run during its launch in any case.
        if launch.is_some_and(|call| call.time.encloses(kernel.time) && !timeline.name(call.name).contains("Graph")) {
            awaited_time = awaited_time.saturating_add(kernel.time.duration());
        }
    }
    awaited_time > kernel_time / 2
}
