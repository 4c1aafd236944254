//! The GPU side of a graph under construction: tasks, and the edges between streams.

use stepscope_model::{CallHandles, GpuOperationKind, Nanoseconds, Timestamp, median};
use stepscope_profile::LinkedOperation;

use super::cause::CauseId;
use super::graph::{Action, ExecutionGraph, StartBound, Task};
use super::platform::{LAUNCH_QUEUE_CAPACITY, STREAM_GAP_NS};
use super::streams::{Entry, TracedStreams};
use crate::numeric::subtract_signed_ns;

/// How a scenario can change a task. See the fields of [`Task`].
#[derive(Clone, Copy)]
pub(super) struct TaskCost {
    pub(super) cause: CauseId,
    pub(super) residual_ns: f64,
    pub(super) max_tracer_ns: f64,
    pub(super) is_background: bool,
}

impl TaskCost {
    /// Returns the cost of an `operation` whose duration no scenario changes.
    pub(super) fn new(operation: &LinkedOperation, cause: CauseId) -> Self {
        Self { cause, residual_ns: operation.time.duration().as_f64(), max_tracer_ns: 0.0, is_background: false }
    }
}

pub(super) struct TaskBuilder {
    pub(super) streams: TracedStreams,
    max_launch_latency: Nanoseconds,
}

impl TaskBuilder {
    pub(super) fn new(max_launch_latency: Nanoseconds) -> Self {
        Self { streams: TracedStreams::default(), max_launch_latency }
    }

    /// Appends a stream's wait for an event. If `handles` do not identify both, any stream may be waiting.
    pub(super) fn append_stream_wait(&mut self, graph: &mut ExecutionGraph, handles: CallHandles) {
        let entries = handles.event.and_then(|_| self.streams.resolve(handles));
        let (Some(stream), Some(entries)) = (self.streams.find_stream(handles), entries) else {
            self.streams.add_unresolved_wait();
            return;
        };
        for entry in entries {
            self.append_barrier(graph, stream, entry);
        }
    }

    fn append_barrier(&mut self, graph: &mut ExecutionGraph, stream: u32, entry: Entry) {
        if entry.stream != stream {
            graph.actions.push(Action::Barrier { stream, dependency: self.streams.create_dependency(entry) });
            self.streams.push(stream, entry.end);
        }
    }

    /// Appends the task of `operation`, which the host submitted at `submitted_at`. Returns its entry.
    pub(super) fn append_task(
        &mut self,
        graph: &mut ExecutionGraph,
        operation: &LinkedOperation,
        submitted_at: Timestamp,
        cost: TaskCost,
    ) -> Option<Entry> {
        let start = operation.time.start;
        let stream = self.streams.intern(operation.device, operation.stream);
        if !cost.is_background {
            for entry in self.streams.take_unresolved_wait(stream, start) {
                self.append_barrier(graph, stream, entry);
            }
        }
        // If neither its stream nor its launch explains a late start, it waited for the last entry to end before it.
        let earliest_start = self.get_ready_time(stream).max(submitted_at);
        if start > earliest_start + self.max_launch_latency
            && let Some(entry) = self.streams.find_last_ended_by(start).filter(|entry| entry.end > earliest_start)
        {
            self.append_barrier(graph, stream, entry);
        }

        let ready_at = self.get_ready_time(stream);
        let delay = start.saturating_since(ready_at.max(submitted_at));
        let bound = match delay > self.max_launch_latency {
            true if cost.is_background => StartBound::Launch,
            true if matches!(operation.kind, GpuOperationKind::Copy { pageable: true, .. }) => StartBound::Staging,
            true => StartBound::Unexplained,
            false if submitted_at >= ready_at => StartBound::Launch,
            false => StartBound::Stream,
        };
        let measure_delay_ns = |since| match bound {
            StartBound::Staging | StartBound::Unexplained => delay.as_f64() as f32,
            StartBound::Launch | StartBound::Stream => subtract_signed_ns(start, since) as f32,
        };
        graph.actions.push(Action::Submit(Task {
            stream,
            cause: cost.cause,
            duration_ns: operation.time.duration().as_f64() as f32,
            max_tracer_ns: cost.max_tracer_ns as f32,
            residual_ns: cost.residual_ns as f32,
            padding_factor: 1.0,
            gap_ns: measure_delay_ns(ready_at),
            latency_ns: measure_delay_ns(submitted_at),
            bound,
            is_background: cost.is_background,
        }));
        graph.task_count += 1;
        self.streams.push(stream, operation.time.end);
        self.streams.measure_queue_depth(stream, submitted_at);
        self.streams.get_tail(stream)
    }

    fn get_ready_time(&self, stream: u32) -> Timestamp {
        self.streams.get_tail(stream).map_or(Timestamp::ORIGIN, |entry| entry.end)
    }

    /// Completes the tasks of `graph`.
    ///
    /// The trace measures a task's gap only if its stream bound its start, and its latency only if its launch did. The
    /// other value is just an upper limit, and is lowered to the median of the measured ones.
    pub(super) fn finish(self, graph: &mut ExecutionGraph) {
        let list_tasks = |bound| {
            graph.actions.iter().filter_map(move |action| match action {
                Action::Submit(task) if task.bound == bound && !task.is_background => Some(task),
                _ => None,
            })
        };
        let gap_ns = median(list_tasks(StartBound::Stream).map(|task| task.gap_ns)).unwrap_or(STREAM_GAP_NS);
        let latency_ns = median(list_tasks(StartBound::Launch).map(|task| task.latency_ns)).unwrap_or(gap_ns);
        for action in &mut graph.actions {
            let Action::Submit(task) = action else { continue };
            match task.bound {
                StartBound::Launch => task.gap_ns = task.gap_ns.min(gap_ns.max(0.0)),
                StartBound::Stream => task.latency_ns = task.latency_ns.min(latency_ns),
                StartBound::Staging | StartBound::Unexplained => {}
            }
        }
        graph.stream_count = self.streams.count();
        graph.queue_capacity = LAUNCH_QUEUE_CAPACITY.max(self.streams.max_queue_depth);
    }
}
