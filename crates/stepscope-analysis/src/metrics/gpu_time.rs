//! The mean traced step's [buckets](crate::buckets), summed into GPU busy time, idle time, launch latency and the rest.

use std::cmp::Reverse;

use serde::Serialize;
use stepscope_model::{Interval, Nanoseconds, NodeId};
use stepscope_profile::Process;

use crate::buckets::{Activity, MeanBuckets, WorkerBuckets};
use crate::location::get_path;
use crate::numeric::round_ns;

/// The GPU's time in the mean traced step. The busy, idle, latency and unattributed times sum to `step_ns`.
#[derive(Clone, Debug, Serialize)]
pub struct GpuTimeBreakdown {
    /// The mean duration of a traced step.
    pub step_ns: Nanoseconds,
    /// The time in which at least one operation ran.
    pub busy_ns: Nanoseconds,
    /// The time from launches to the start of their operations, while none ran.
    pub latency_ns: Nanoseconds,
    /// The time in which a launched operation waited for longer than launch latency explains, while none ran.
    pub unattributed_ns: Nanoseconds,
    /// The part of `unattributed_ns` that lies between two operations of one graph launch.
    pub unattributed_in_graph_ns: Nanoseconds,
    /// The time in which nothing was queued, by the host's innermost range, longest first.
    #[serde(rename = "gaps")]
    pub idle_by_range: Vec<IdleTime>,
    /// Each idle interval of all the traced steps, in order.
    #[serde(skip)]
    pub idle_intervals: Vec<IdleInterval>,
}

/// The GPU's idle time while one range was the host's innermost.
#[derive(Clone, Debug, Serialize)]
pub struct IdleTime {
    /// The range's path. It is empty for time outside all ranges.
    pub path: Vec<String>,
    /// The idle time in the mean traced step.
    #[serde(rename = "ns")]
    pub idle_ns: Nanoseconds,
    /// The range's call tree node.
    #[serde(skip)]
    pub node: Option<NodeId>,
}

/// An interval in which the GPU had nothing queued.
#[derive(Clone, Copy, Debug)]
pub struct IdleInterval {
    /// Its start and end.
    pub time: Interval,
    /// The range that was the host's innermost for the longest uninterrupted part of it.
    pub node: Option<NodeId>,
}

impl GpuTimeBreakdown {
    /// Returns `None` if the worker has no traced step or no GPU operation.
    pub(crate) fn new(process: &Process, buckets: &WorkerBuckets<'_>) -> Option<Self> {
        if buckets.traced.is_empty() {
            return None;
        }
        let mean = MeanBuckets::new(buckets.traced.iter());
        let sum = |activities: &[Activity]| round_ns(mean.sum_ns(|bucket| activities.contains(&bucket.activity)));
        let mut idle_by_range = Vec::new();
        for (bucket, &idle_ns) in mean.times_ns.iter().filter(|(bucket, _)| bucket.activity == Activity::Host) {
            let path = bucket.node.map_or_default(|node| get_path(process, node));
            idle_by_range.push(IdleTime { path, idle_ns: round_ns(idle_ns), node: bucket.node });
        }
        idle_by_range.sort_by_key(|idle| Reverse(idle.idle_ns));
        Some(Self {
            step_ns: round_ns(mean.time_ns),
            busy_ns: sum(&[Activity::GpuBusy, Activity::Communication]),
            latency_ns: sum(&[Activity::LaunchLatency]),
            unattributed_ns: sum(&[Activity::Unattributed, Activity::UnattributedInGraph]),
            unattributed_in_graph_ns: sum(&[Activity::UnattributedInGraph]),
            idle_by_range,
            idle_intervals: collect_idle_intervals(process, buckets),
        })
    }
}

fn collect_idle_intervals(process: &Process, buckets: &WorkerBuckets<'_>) -> Vec<IdleInterval> {
    let traced_intervals = Interval::union(buckets.traced.iter().map(|traced| traced.step.time));
    let idle_times = traced_intervals.into_iter().flat_map(|traced| buckets.gpu_track.find_idle_intervals(traced));
    let attribute = |time| {
        let longest_part = buckets.host_track.split(time).max_by_key(|part| part.duration);
        let span = longest_part.and_then(|part| part.span);
        IdleInterval { time, node: span.map(|span| process.timeline.span(span).node) }
    };
    idle_times.map(attribute).collect()
}
