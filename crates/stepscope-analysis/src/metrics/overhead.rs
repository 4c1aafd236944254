//! The recorder's own cost.

use serde::Serialize;
use stepscope_model::Nanoseconds;
use stepscope_profile::Worker;

use crate::location::get_source_location;

/// The recorder's cost to a process, over the whole input. Only the process's first worker has it.
#[derive(Clone, Debug, Serialize)]
pub struct Overhead {
    /// The time that the program's threads spent recording ranges: their count times the measured cost of one.
    pub ranges_ns: Nanoseconds,
    /// The number of GPU timing events that those threads enqueued.
    pub gpu_events: u64,
    /// The time that they spent enqueuing them.
    pub gpu_events_ns: Nanoseconds,
    /// The CPU time of the recorder's own threads.
    pub writer_ns: Nanoseconds,
    /// The name of the range that has the most calls.
    #[serde(rename = "costliest")]
    pub most_called_range: Option<String>,
    /// That range's source location, as `file:line`.
    #[serde(rename = "costliest_source")]
    pub most_called_source: Option<String>,
    /// The number of timeline segments that were dropped because the disk was too slow.
    pub lost_timelines: u64,
}

impl Overhead {
    /// Returns `None` for an imported trace, and for all but the first worker of a process.
    pub(super) fn new(worker: &Worker<'_>) -> Option<Self> {
        let process = worker.process;
        let status = &process.summary.status;
        if !worker.is_first || status.overhead.range_ps == 0 {
            return None;
        }
        let totals = &process.summary.totals;
        let call_count: f64 = totals.values().map(|totals| totals.host.count as f64).sum();
        let most_called =
            totals.iter().max_by_key(|(_, totals)| totals.host.count).map(|(&node, _)| process.node(node));
        Some(Self {
            ranges_ns: Nanoseconds::from_f64(call_count * status.overhead.range_ps as f64 / 1e3),
            gpu_events: status.overhead.gpu_events.count,
            gpu_events_ns: status.overhead.gpu_events.total,
            writer_ns: status.overhead.background_cpu_time,
            most_called_range: most_called.map(|range| range.name.clone()),
            most_called_source: most_called.and_then(get_source_location),
            lost_timelines: status.lost_chunk_count,
        })
    }
}
