//! Attribution of traced GPU work to calls, ranges and steps. Every input format's GPU events go through here.

mod attribution;
mod busy;
mod completion;
mod inference;
mod names;
mod owners;
mod steps;
#[cfg(test)]
mod tests;

use stepscope_model::{CorrelationId, Interval};

pub(crate) use self::attribution::GpuEvents;
pub(crate) use self::attribution::link_operations;
use self::completion::CompletionIndex;
pub(crate) use self::inference::{MIN_REPETITIONS, NamedRange, infer_steps, list_named_calls};
pub(crate) use self::names::demangle;
pub use self::names::shorten_kernel_name;
use crate::source_detection::detect_source;
use crate::{Process, Tracer};

/// The correlation id of a call that has none. It matches no operation.
pub(crate) const UNCORRELATED_CALL: CorrelationId = CorrelationId(u64::MAX);
/// The correlation id of an operation that has none. It matches no call.
pub(crate) const UNCORRELATED_OPERATION: CorrelationId = CorrelationId(u64::MAX - 1);

/// Adds `events` to the timeline of `process`, and derives the links, GPU metrics and steps of its trace windows.
pub(crate) fn attribute_events(process: &mut Process, events: GpuEvents) {
    link_operations(&mut process.timeline, events);
    derive_metrics(process);
}

/// Derives the links to spans, the GPU metrics and the steps of a process whose operations have been linked.
pub(crate) fn derive_metrics(process: &mut Process) {
    for intervals in [&mut process.timeline.windows, &mut process.timeline.lossy_intervals] {
        intervals.sort_unstable();
        *intervals = Interval::union(intervals.iter().copied());
    }
    detect_source(process);
    let mut spans_by_thread = attribution::link_spans(process);
    // An importer infers steps itself, before it builds the call tree.
    if process.source.tracer == Tracer::Stepscope && inference::recorded::add_inferred_steps(process, &spans_by_thread)
    {
        process.steps_were_inferred = true;
        spans_by_thread = attribution::link_spans(process);
    }
    let spans_by_track = steps::group_by_stepping_track(process, &spans_by_thread);
    owners::assign_owner_threads(process, &spans_by_thread, &spans_by_track);
    let completions = CompletionIndex::new(process);
    if !process.timeline.operations.is_empty() {
        process.gpu_busy = busy::compute_gpu_busy(process, &spans_by_thread, &spans_by_track);
        busy::derive_gpu_spans(process, &spans_by_thread, &completions);
    }
    steps::derive_traced_steps(process, &spans_by_track, &completions);
}
