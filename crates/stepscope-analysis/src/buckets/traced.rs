//! The breakdown of a traced step.
//!
//! While operations run, the time belongs to the one that started first, and to a communication kernel only if nothing
//! else runs. A *gap* is a maximal interval in which none runs. It is split at the return of the call that launched the
//! next operation. Before that the GPU waits for the host. After it comes launch latency, up to
//! [`AnalysisConfig::max_launch_latency`]; the GPU then waits for something that the trace does not show.

use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp};
use stepscope_profile::{LinkedOperation, Process, Step, Timeline, Worker};

use super::step::{Activity, StepBuckets};
use crate::config::AnalysisConfig;
use crate::host_track::HostTrack;
use crate::metrics::is_communication;

/// The part of an operation during which no earlier operation of its kind runs.
struct BusySlice {
    time: Interval,
    launch_node: Option<NodeId>,
}

struct Gap {
    time: Interval,
    /// When the launch of the next operation returned, clamped to `time`.
    launched_at: Timestamp,
    /// The range that launched the next operation.
    launch_node: Option<NodeId>,
    /// Whether one call launched the operations on both sides.
    is_inside_graph: bool,
}

/// What one worker's GPU does at each instant. Each list is sorted and disjoint.
#[derive(Default)]
pub(crate) struct GpuTrack {
    compute: Vec<BusySlice>,
    /// The union of `compute`.
    compute_intervals: Vec<Interval>,
    communication: Vec<BusySlice>,
    gaps: Vec<Gap>,
}

impl GpuTrack {
    pub(super) fn new(worker: &Worker<'_>) -> Self {
        let timeline = &worker.process.timeline;
        let operations = if timeline.operations.is_empty() { Vec::new() } else { worker.collect_operations() };
        let mut track = Self { gaps: find_gaps(timeline, &operations), ..Self::default() };
        for operation in operations {
            let slices =
                if is_communication(timeline, operation) { &mut track.communication } else { &mut track.compute };
            let start = slices.last().map_or(operation.time.start, |last| last.time.end.max(operation.time.start));
            if start < operation.time.end {
                let time = Interval { start, end: operation.time.end };
                slices.push(BusySlice { time, launch_node: timeline.get_launch_node(operation) });
            }
        }
        track.compute_intervals = Interval::union(track.compute.iter().map(|slice| slice.time));
        track
    }

    /// Returns whether the worker has no GPU operation.
    pub(super) fn is_empty(&self) -> bool {
        self.compute.is_empty() && self.communication.is_empty()
    }

    /// Returns the time in which any operation other than communication runs.
    pub(crate) fn sum_compute_time(&self) -> Nanoseconds {
        self.compute_intervals.iter().map(|interval| interval.duration()).sum()
    }

    /// Returns the non-empty parts of `interval` in which the GPU has nothing queued, in order.
    pub(crate) fn find_idle_intervals(&self, interval: Interval) -> impl Iterator<Item = Interval> {
        find_overlapping(&self.gaps, interval, |gap| gap.time)
            .map(move |gap| clip(Interval { start: gap.time.start, end: gap.launched_at }, interval))
            .filter(|idle| idle.start < idle.end)
    }

    /// Returns the breakdown of the traced `step`.
    pub(super) fn split_step<'a>(
        &self,
        step: &'a Step,
        process: &Process,
        host_track: &HostTrack,
        config: &AnalysisConfig,
    ) -> StepBuckets<'a> {
        let mut buckets = StepBuckets::new(step, step.host, process, host_track);
        for slice in find_overlapping(&self.compute, step.time, |slice| slice.time) {
            buckets.add(slice.launch_node, Activity::GpuBusy, slice.time.overlap(step.time));
        }
        for slice in find_overlapping(&self.communication, step.time, |slice| slice.time) {
            let time = clip(slice.time, step.time);
            let exposed = time.duration() - time.overlap_all(&self.compute_intervals);
            buckets.add(slice.launch_node, Activity::Communication, exposed);
        }
        for part in self.find_idle_intervals(step.time).flat_map(|idle| host_track.split(idle)) {
            buckets.add(part.span.map(|span| process.timeline.span(span).node), Activity::Host, part.duration);
        }
        for gap in find_overlapping(&self.gaps, step.time, |gap| gap.time) {
            let queued = Interval { start: gap.launched_at, end: gap.time.end };
            let latency = Interval::starting_at(queued.start, queued.duration().min(config.max_launch_latency));
            buckets.add(gap.launch_node, Activity::LaunchLatency, latency.overlap(step.time));
            let activity = if gap.is_inside_graph { Activity::UnattributedInGraph } else { Activity::Unattributed };
            buckets.add(gap.launch_node, activity, queued.overlap(step.time) - latency.overlap(step.time));
        }
        buckets.finish()
    }
}

/// Returns the gaps before, between and after `operations`, which must be sorted by start.
fn find_gaps(timeline: &Timeline, operations: &[&LinkedOperation]) -> Vec<Gap> {
    let mut gaps = Vec::new();
    let mut busy_until = Timestamp::ORIGIN;
    let mut last_call = None;
    for operation in operations {
        if operation.time.start > busy_until {
            let launch_end = timeline.get_launch_call(operation).map_or(Timestamp::ORIGIN, |call| call.time.end);
            gaps.push(Gap {
                time: Interval { start: busy_until, end: operation.time.start },
                launched_at: launch_end.clamp(busy_until, operation.time.start),
                launch_node: timeline.get_launch_node(operation),
                is_inside_graph: operation.call.is_some() && operation.call == last_call,
            });
        }
        if operation.time.end >= busy_until {
            busy_until = operation.time.end;
            last_call = operation.call;
        }
    }
    let time = Interval { start: busy_until, end: Timestamp::MAX };
    gaps.push(Gap { time, launched_at: Timestamp::MAX, launch_node: None, is_inside_graph: false });
    gaps
}

/// Returns those of `items`, whose times must be sorted and disjoint, that overlap `interval`.
fn find_overlapping<T>(items: &[T], interval: Interval, get_time: fn(&T) -> Interval) -> impl Iterator<Item = &T> {
    let first_index = items.partition_point(|item| get_time(item).end <= interval.start);
    items[first_index..].iter().take_while(move |item| get_time(item).start < interval.end)
}

/// Returns the part of `interval` that lies in `bounds`.
fn clip(interval: Interval, bounds: Interval) -> Interval {
    Interval {
        start: interval.start.clamp(bounds.start, bounds.end),
        end: interval.end.clamp(bounds.start, bounds.end),
    }
}
