//! The tracks of one step's timeline: host threads, API calls, GPU spans, streams and GPU idle time.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_model::{Interval, Nanoseconds};
use stepscope_profile::{Step, Worker};

use super::layout::Slice;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum TrackKind {
    Thread,
    ApiCalls,
    GpuSpans,
    Stream,
    GpuIdle,
}

/// A titled list of slices, which may overlap.
pub(super) struct Track<'a> {
    pub(super) title: String,
    pub(super) kind: TrackKind,
    pub(super) slices: Vec<Slice<'a>>,
}

impl Track<'_> {
    fn new(title: impl Into<String>, kind: TrackKind) -> Self {
        Self { title: title.into(), kind, slices: Vec::new() }
    }
}

/// One step of a worker, and the interval that is drawn for it.
pub(super) struct StepView<'a> {
    worker: Worker<'a>,
    step: &'a Step,
    /// From the earliest to the latest of the step's host and GPU work.
    pub(super) interval: Interval,
}

impl<'a> StepView<'a> {
    pub(super) fn new(worker: Worker<'a>, step: &'a Step) -> Self {
        let interval = Interval { start: step.host.start.min(step.time.start), end: step.host.end.max(step.time.end) };
        Self { worker, step, interval }
    }

    fn is_visible(&self, time: Interval) -> bool {
        self.interval.overlap(time) > Nanoseconds::ZERO
    }

    /// Returns whether `host_time` starts within the step's host interval.
    fn starts_in_step(&self, host_time: Interval) -> bool {
        (self.step.host.start..self.step.host.end).contains(&host_time.start)
    }

    /// Returns a track of ranges for each thread, starting with the stepping thread.
    pub(super) fn build_thread_tracks(&self) -> Vec<Track<'a>> {
        let process = self.worker.process;
        let stepping_thread = process.timeline.get_step_thread(self.step);
        let mut tracks = BTreeMap::new();
        for span in process.timeline.spans.iter().filter(|span| self.is_visible(span.host)) {
            let is_other_thread = span.thread != stepping_thread;
            let track = tracks.entry((is_other_thread, span.thread)).or_insert_with(|| {
                Track::new(format!("Host: {}", process.node(process.find_track(span.node)).name), TrackKind::Thread)
            });
            let in_step = is_other_thread || self.step.host.overlap(span.host) > Nanoseconds::ZERO;
            track.slices.push(Slice::new(span.host, &process.node(span.node).name, Some(span.node), in_step));
        }
        tracks.into_values().collect()
    }

    /// Returns the track of the API calls that were made for the stepping thread, or for no stepping thread.
    pub(super) fn build_api_call_track(&self) -> Track<'a> {
        let timeline = &self.worker.process.timeline;
        let stepping_thread = timeline.get_step_thread(self.step);
        let mut track = Track::new("CUDA calls", TrackKind::ApiCalls);
        for call in &timeline.calls {
            if self.is_visible(call.time) && call.owner.is_none_or(|owner| owner.thread == stepping_thread) {
                let name = timeline.name(call.name);
                track.slices.push(Slice::new(call.time, name, None, self.starts_in_step(call.time)));
            }
        }
        track
    }

    /// Returns the track of the GPU spans of the stepping thread's ranges.
    pub(super) fn build_gpu_span_track(&self) -> Track<'a> {
        let process = self.worker.process;
        let stepping_thread = process.timeline.get_step_thread(self.step);
        let mut track = Track::new("GPU: ranges", TrackKind::GpuSpans);
        for (&index, &gpu_time) in &process.timeline.gpu_spans {
            let span = process.timeline.span(index);
            if span.thread == stepping_thread && self.is_visible(gpu_time) {
                let name = &process.node(span.node).name;
                track.slices.push(Slice::new(gpu_time, name, Some(span.node), self.starts_in_step(span.host)));
            }
        }
        track
    }

    /// Returns a track of operations for each stream, starting with the busiest.
    pub(super) fn build_stream_tracks(&self) -> Vec<Track<'a>> {
        let timeline = &self.worker.process.timeline;
        let mut tracks = BTreeMap::new();
        for operation in
            self.worker.collect_operations().into_iter().filter(|operation| self.is_visible(operation.time))
        {
            let track = tracks.entry((operation.device, operation.stream)).or_insert_with(|| {
                Track::new(format!("GPU {}: stream {}", operation.device, operation.stream), TrackKind::Stream)
            });
            let launch = timeline.get_launch_call(operation);
            let in_step =
                launch.map_or(self.step.time.contains(operation.time.start), |call| self.starts_in_step(call.time));
            let slice = Slice::new(
                operation.time,
                timeline.get_operation_name(operation.kind),
                timeline.get_launch_node(operation),
                in_step,
            );
            track.slices.push(Slice { launched_at: launch.map(|call| call.time.start), ..slice });
        }
        let mut tracks: Vec<_> = tracks.into_values().collect();
        tracks.sort_by_cached_key(|track| {
            Reverse(track.slices.iter().map(|slice| slice.time.duration()).sum::<Nanoseconds>())
        });
        tracks
    }

    /// Returns the track of the GPU's idle intervals, each named for the range that the host was in.
    pub(super) fn build_gpu_idle_track(&self, metrics: &WorkerMetrics) -> Track<'a> {
        let mut track = Track::new("GPU idle, host in", TrackKind::GpuIdle);
        let idle_intervals = metrics.gpu_time.iter().flat_map(|gpu_time| &gpu_time.idle_intervals);
        for idle in idle_intervals.filter(|idle| self.is_visible(idle.time)) {
            let name = idle.node.map_or("no range", |node| &self.worker.process.node(node).name);
            track.slices.push(Slice::new(
                idle.time,
                name,
                idle.node,
                self.step.time.overlap(idle.time) > Nanoseconds::ZERO,
            ));
        }
        track
    }
}
