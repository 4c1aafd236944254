//! The metrics of each range over the whole input, and the ranges in which the input ends.

use serde::Serialize;
use stepscope_model::{Nanoseconds, NodeId, SYNC_RANGE_NAME, ThreadId};
use stepscope_profile::{NodeTotals, Process, Worker};

use crate::location::{get_path, get_source_location, get_thread_name};

/// The metrics of one call tree node. They include its children, and warm-up.
#[derive(Clone, Debug, Serialize)]
pub struct RangeMetrics {
    /// The names of the ranges from the outermost to this one. A step is always outermost.
    pub path: Vec<String>,
    /// The name of its thread, or group of threads.
    pub thread: String,
    /// Whether that is the worker's stepping thread.
    #[serde(rename = "stepping")]
    pub on_stepping_thread: bool,
    /// Its source location, as `file:line`.
    pub source: Option<String>,
    /// Its color, as ARGB.
    pub color: Option<u32>,
    /// The number of completed calls.
    pub calls: u64,
    /// The total host time of those calls.
    pub host_ns: Nanoseconds,
    /// The median host time of one call, within 1%.
    pub host_median_ns: Option<Nanoseconds>,
    /// The 99th percentile, within 1%.
    pub host_p99_ns: Option<Nanoseconds>,
    /// The maximum, within 1%.
    pub host_max_ns: Option<Nanoseconds>,
    /// The time from the GPU reaching a call's start to reaching its end, summed over `gpu_span_calls`.
    pub gpu_span_ns: Option<Nanoseconds>,
    /// The number of calls whose GPU span was measured.
    pub gpu_span_calls: u64,
    /// The mean GPU span without warm-up. Each measured call is weighted by the inverse of its probability.
    pub gpu_span_mean_ns: Option<Nanoseconds>,
    /// How long after the host the GPU reached a call's end, summed over `gpu_span_calls`.
    pub queue_lag_ns: Option<Nanoseconds>,
    /// The union of the GPU operations that a call launched, summed over `gpu_busy_calls`.
    pub gpu_busy_ns: Option<Nanoseconds>,
    /// The number of calls whose kernels were traced.
    pub gpu_busy_calls: u64,
    /// The number of kernels that those calls launched.
    pub kernels: Option<u64>,
    /// The total duration of those kernels.
    pub kernel_ns: Option<Nanoseconds>,
    /// Its call tree node.
    #[serde(skip)]
    pub node: NodeId,
}

impl RangeMetrics {
    /// Returns the range's own name, which is the last in its path.
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }

    /// Returns the mean GPU busy time of one traced call, in nanoseconds.
    pub fn gpu_busy_ns_per_call(&self) -> Option<f64> {
        self.gpu_busy_ns.map(|busy| busy.as_f64() / self.gpu_busy_calls.max(1) as f64)
    }

    /// Returns the mean number of kernels that one traced call launched.
    pub fn kernels_per_call(&self) -> Option<f64> {
        self.kernels.map(|kernel_count| kernel_count as f64 / self.gpu_busy_calls.max(1) as f64)
    }
}

/// A range that was open at the end of the recording or trace.
#[derive(Clone, Debug, Serialize)]
pub struct OpenRange {
    /// The names of the ranges from the outermost to this one.
    pub path: Vec<String>,
    /// Its thread's name.
    pub thread: String,
    /// Its thread's id, which distinguishes threads of the same name.
    pub thread_id: ThreadId,
    /// How long it had been open.
    pub age_ns: Nanoseconds,
}

/// One range in the chain that leads to the last range that a thread entered.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct LastRange {
    /// Its name.
    pub name: String,
    /// Its source location, as `file:line`.
    pub source: Option<String>,
}

/// Returns the metrics of those `nodes` that are ranges. The first `warm_up_count` steps are warm-up.
pub(super) fn collect_ranges(worker: &Worker<'_>, nodes: &[NodeId], warm_up_count: u64) -> Vec<RangeMetrics> {
    let process = worker.process;
    let empty_totals = NodeTotals::default();
    let compute_metrics = |&id: &NodeId| {
        let node = process.node(id);
        let totals = process.totals(id).unwrap_or(&empty_totals);
        let has_gpu_spans = totals.gpu.count > 0;
        let busy = process.gpu_busy.get(&id);
        let mut steady_gpu_spans = totals.gpu;
        steady_gpu_spans -= totals.sum_initial_steps(warm_up_count).gpu;
        RangeMetrics {
            path: get_path(process, id),
            thread: get_thread_name(process, id),
            on_stepping_thread: Some(process.find_track(id)) == worker.track(),
            source: get_source_location(node),
            color: node.argb,
            calls: totals.host.count,
            host_ns: totals.host.total,
            host_median_ns: totals.histogram.quantile(0.5),
            host_p99_ns: totals.histogram.quantile(0.99),
            host_max_ns: totals.histogram.quantile(1.0),
            gpu_span_ns: has_gpu_spans.then_some(totals.gpu_samples.total),
            gpu_span_calls: totals.gpu_samples.count,
            gpu_span_mean_ns: steady_gpu_spans.mean_ns().or(totals.gpu.mean_ns()).map(Nanoseconds::from_f64),
            queue_lag_ns: has_gpu_spans.then_some(totals.gpu_end_lag),
            gpu_busy_ns: busy.map(|busy| busy.busy_time),
            gpu_busy_calls: busy.map_or(0, |busy| busy.call_count),
            kernels: busy.map(|busy| busy.kernels.count),
            kernel_ns: busy.map(|busy| busy.kernels.total),
            node: id,
        }
    };
    nodes.iter().filter(|&&id| process.node(id).kind.is_range()).map(compute_metrics).collect()
}

/// Returns the ranges among `nodes`, which must be sorted, that were open at the end of the recording or trace.
pub(super) fn collect_open_ranges(process: &Process, nodes: &[NodeId]) -> Vec<OpenRange> {
    let status = &process.summary.status;
    let open_ranges = status.open_ranges.iter().filter(|range| nodes.binary_search(&range.node).is_ok());
    open_ranges
        .map(|range| OpenRange {
            path: get_path(process, range.node),
            thread: get_thread_name(process, range.node),
            thread_id: range.thread,
            age_ns: status.timestamp.saturating_since(range.start),
        })
        .collect()
}

/// Returns the latest range in the stepping thread's timeline and its ancestors, outermost first.
///
/// A worker without steps has no stepping thread, so all threads are searched.
pub(super) fn find_last_ranges(worker: &Worker<'_>) -> Vec<LastRange> {
    let process = worker.process;
    let stepping_root = worker.track();
    let is_user_range_of_worker = |id: NodeId| {
        let node = process.node(id);
        node.kind.is_range()
            && node.name != SYNC_RANGE_NAME
            && stepping_root.is_none_or(|root| root == process.find_track(id))
    };
    let is_candidate: Vec<bool> = process.node_ids().map(is_user_range_of_worker).collect();
    let spans = process.timeline.spans.iter().filter(|span| is_candidate[span.node.index()]);
    // A child's id exceeds its parent's, so the inner of two ranges that start together is selected.
    let Some(last_span) = spans.max_by_key(|span| (span.host.start, span.node)) else { return Vec::new() };
    let ranges = process.ancestors(last_span.node).map(|id| process.node(id)).filter(|node| node.kind.is_range());
    let mut chain: Vec<_> =
        ranges.map(|node| LastRange { name: node.name.clone(), source: get_source_location(node) }).collect();
    chain.reverse();
    chain
}
