//! The GPU's totals while kernels were traced.

use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_model::{CopyDirection, GpuOperationKind, Interval, Nanoseconds};
use stepscope_profile::{LinkedOperation, Timeline, Worker};

use crate::step_selection::select_traced_sequences;

/// The GPU's totals while kernels were traced. Values per step exclude the warm-up of each kernel window.
#[derive(Clone, Debug, Serialize)]
pub struct TracedMetrics {
    /// The number of kernel windows, without any that a recording dropped to stay within its size limit.
    pub windows: usize,
    /// The number of steps that were traced whole.
    pub steps: u64,
    /// The number of traced steps that lost records, and are not used.
    pub truncated_steps: u64,
    /// The whole steps' mean duration.
    pub step_ns: Option<Nanoseconds>,
    /// Whether the worker's step statistics come from traced steps, because it has no others.
    #[serde(rename = "sets_pace")]
    pub all_steps_traced: bool,
    /// The GPU's busy time per traced step.
    pub busy_ns: Option<Nanoseconds>,
    /// The fraction of the traced steps, or else of the windows from their first operation on, in which the GPU was busy.
    pub utilisation: f64,
    /// The time per traced step in which only communication kernels ran, if any ran at all.
    pub exposed_communication_ns: Option<Nanoseconds>,
    /// The copies and memsets.
    pub transfers: Vec<TransferMetrics>,
    /// The number of operations whose launch call is not in the trace.
    #[serde(rename = "unlaunched")]
    pub uncorrelated_operations: u64,
    /// Whether another thread launches the work asynchronously, so that steps have GPU metrics but ranges do not.
    pub launches_deferred: bool,
    /// Whether the tool timed whole graph launches rather than their nodes.
    pub opaque_graphs: bool,
}

/// A direction of copy, or a memset.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TransferKind {
    /// A memset.
    Memset,
    /// A copy from host to device.
    ToDevice,
    /// A copy from device to host.
    ToHost,
    /// A copy from device to device, or from host to host.
    #[serde(rename = "within")]
    SameSide,
}

/// The copies or memsets of one kind.
#[derive(Clone, Debug, Serialize)]
pub struct TransferMetrics {
    /// Their kind.
    pub kind: TransferKind,
    /// Whether their host memory was pageable.
    pub pageable: bool,
    /// The number of operations.
    pub calls: u64,
    /// Their total size.
    pub bytes: u64,
    /// Their total duration.
    pub total_ns: Nanoseconds,
}

impl TracedMetrics {
    /// Computes the totals of `operations`, which are the worker's, sorted by start.
    pub(super) fn new(worker: &Worker<'_>, operations: &[&LinkedOperation]) -> Self {
        let process = worker.process;
        let mut step_intervals: Vec<_> =
            select_traced_sequences(worker).concat().iter().map(|step| step.time).collect();
        step_intervals.sort_unstable();
        let step_count = step_intervals.len() as u64;
        let per_step = |total: Nanoseconds| (step_count > 0).then(|| total / step_count);
        let measured =
            if step_count == 0 { trim_windows(&process.timeline, operations) } else { Interval::union(step_intervals) };
        let measured_time: Nanoseconds = measured.iter().map(|interval| interval.duration()).sum();
        let busy_time = compute_busy_time(operations, &measured);

        let mut compute_operations = operations.to_vec();
        compute_operations.retain(|operation| !is_communication(&process.timeline, operation));
        let has_communication = compute_operations.len() < operations.len();
        let exposed_time = has_communication.then(|| busy_time - compute_busy_time(&compute_operations, &measured));
        Self {
            windows: process.timeline.windows.len(),
            steps: worker.collect_steps().iter().filter(|step| step.traced && !step.is_truncated).count() as u64,
            truncated_steps: worker.collect_steps().iter().filter(|step| step.is_truncated).count() as u64,
            step_ns: per_step(measured_time),
            all_steps_traced: process.steps_were_traced,
            busy_ns: per_step(busy_time),
            utilisation: busy_time.as_f64() / measured_time.as_f64().max(1.0),
            exposed_communication_ns: exposed_time.and_then(per_step),
            transfers: collect_transfers(operations),
            uncorrelated_operations: operations.iter().filter(|operation| operation.call.is_none()).count() as u64,
            launches_deferred: process.launches_deferred,
            opaque_graphs: operations.iter().any(|operation| operation.kind == GpuOperationKind::Graph),
        }
    }
}

/// Returns whether `operation` is an NCCL kernel, which moves data between ranks.
pub(crate) fn is_communication(timeline: &Timeline, operation: &LinkedOperation) -> bool {
    let GpuOperationKind::Kernel(name) = operation.kind else { return false };
    is_communication_kernel(timeline.name(name))
}

/// Returns whether the kernel called `name` is one of NCCL's.
pub(crate) fn is_communication_kernel(name: &str) -> bool {
    name.trim_start_matches("void ").starts_with("nccl")
}

/// Returns each trace window from the start of the first of `operations` that ends in it. Until then, the GPU may have
/// run work that was launched before the window opened, and that the trace lacks.
fn trim_windows(timeline: &Timeline, operations: &[&LinkedOperation]) -> Vec<Interval> {
    let mut remaining = operations.iter().peekable();
    let trim = |window: &Interval| {
        while remaining.next_if(|operation| operation.time.end <= window.start).is_some() {}
        let start = remaining.peek()?.time.start.max(window.start);
        (start < window.end).then_some(Interval { start, end: window.end })
    };
    timeline.windows.iter().filter_map(trim).collect()
}

/// Returns the time within `intervals` during which at least one of `operations` ran.
fn compute_busy_time(operations: &[&LinkedOperation], intervals: &[Interval]) -> Nanoseconds {
    let busy_intervals = Interval::union(operations.iter().map(|operation| operation.time));
    intervals.iter().map(|interval| interval.overlap_all(&busy_intervals)).sum()
}

/// Sums the copies and memsets among `operations` by kind and by whether they are pageable.
fn collect_transfers(operations: &[&LinkedOperation]) -> Vec<TransferMetrics> {
    let mut totals = BTreeMap::new();
    for operation in operations {
        let (kind, pageable, bytes) = match operation.kind {
            GpuOperationKind::Copy { direction, pageable, bytes } => (classify_copy(direction), pageable, bytes),
            GpuOperationKind::Memset { bytes } => (TransferKind::Memset, false, bytes),
            GpuOperationKind::Kernel(_) | GpuOperationKind::Graph => continue,
        };
        let empty = TransferMetrics { kind, pageable, calls: 0, bytes: 0, total_ns: Nanoseconds::ZERO };
        let total = totals.entry((kind, pageable)).or_insert(empty);
        total.calls += 1;
        total.bytes = total.bytes.saturating_add(bytes);
        total.total_ns = total.total_ns.saturating_add(operation.time.duration());
    }
    totals.into_values().collect()
}

fn classify_copy(direction: CopyDirection) -> TransferKind {
    match direction {
        CopyDirection::HostToDevice => TransferKind::ToDevice,
        CopyDirection::DeviceToHost => TransferKind::ToHost,
        CopyDirection::SameSide => TransferKind::SameSide,
    }
}
