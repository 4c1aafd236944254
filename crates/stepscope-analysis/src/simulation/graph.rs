//! The execution graph of traced steps.
//!
//! The graph is the stepping thread's *actions*, in program order. Each stream is a queue of *entries*: tasks, which
//! are GPU operations, and barriers, which are waits for another stream. An entry ends no earlier than the one before
//! it. Every other edge is a [`Dependency`], which names an entry by its distance from the tail of its stream, so that
//! the actions can be repeated and a step can wait for the work of an earlier one.
//!
//! Durations are `f32` nanoseconds, which halves the memory of a graph with millions of actions.

use std::ops::Range;

use super::cause::{CauseId, CauseTable};
use crate::statistics::{Sample, compute_quantile};

/// An edge from the end of a stream's entry.
#[derive(Clone, Copy, Debug)]
pub(super) struct Dependency {
    pub(super) stream: u32,
    /// The number of entries that were submitted to the stream after that one.
    pub(super) lag: u32,
}

/// One action of the stepping thread.
#[derive(Clone, Copy, Debug)]
pub(super) enum Action {
    /// Runs host code, of which up to `max_tracer_ns` may be the tracer's own.
    Run { duration_ns: f32, max_tracer_ns: f32, cause: CauseId },
    /// Appends a task to its stream.
    Submit(Task),
    /// Appends a barrier to `stream`.
    Barrier { stream: u32, dependency: Dependency },
    /// Blocks until `offset_ns`, which may be negative, after the end of an entry.
    Wait { dependency: Dependency, offset_ns: f32, cause: CauseId },
    /// Ends a step.
    EndStep,
}

/// What determined when a task started in the trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StartBound {
    /// Its launch, because its stream was idle.
    Launch,
    /// The previous entry of its stream.
    Stream,
    /// The driver, which first staged its pageable memory.
    Staging,
    /// None of these. The GPU may have been running work that the trace lacks, so the delay occupies the stream.
    Unexplained,
}

/// One GPU operation. It starts when both `gap_ns` and `latency_ns` have elapsed.
#[derive(Clone, Copy, Debug)]
pub(super) struct Task {
    pub(super) stream: u32,
    pub(super) cause: CauseId,
    pub(super) duration_ns: f32,
    /// The part of `duration_ns` that an untraced step may not have.
    pub(super) max_tracer_ns: f32,
    /// Its duration once its cause is removed.
    pub(super) residual_ns: f32,
    /// The factor on `residual_ns` that padding its step's batch to a fixed shape would add.
    pub(super) padding_factor: f32,
    /// The minimum time from the end of the previous entry of its stream to its start.
    pub(super) gap_ns: f32,
    /// The minimum time from its submission to its start.
    pub(super) latency_ns: f32,
    pub(super) bound: StartBound,
    /// Whether another thread launched it, or its launch has no record. A step does not last until such a task ends.
    pub(super) is_background: bool,
}

/// An operation that was launched before a sequence, and had not ended when the sequence began.
pub(super) struct PendingTask {
    pub(super) stream: u32,
    pub(super) end_ns: f64,
}

/// Consecutive steps of the graph. Its times are nanoseconds since the host began the first of them.
pub(super) struct Sequence {
    pub(super) actions: Range<usize>,
    pub(super) backlog: Vec<PendingTask>,
    /// From the end of the earlier steps' GPU work to the end of its own, in the trace.
    pub(super) traced_ns: Range<f64>,
}

/// The actions of all whole traced steps.
#[derive(Default)]
pub(crate) struct ExecutionGraph {
    pub(super) actions: Vec<Action>,
    pub(super) sequences: Vec<Sequence>,
    pub(crate) stream_count: usize,
    pub(crate) step_count: usize,
    pub(crate) task_count: usize,
    /// The number of unfinished entries that a stream can hold before a launch blocks.
    pub(super) queue_capacity: usize,
    pub(crate) causes: CauseTable,
}

impl ExecutionGraph {
    /// Converts a `total` over all the graph's steps to a mean per step.
    pub(crate) fn per_step(&self, total: f64) -> f64 {
        total / self.step_count as f64
    }

    /// Returns the duration of each task in nanoseconds.
    pub(crate) fn list_task_durations_ns(&self) -> impl Iterator<Item = f32> {
        self.actions.iter().filter_map(|action| match action {
            Action::Submit(task) => Some(task.duration_ns),
            _ => None,
        })
    }

    /// Sets each task's padding factor, which raises its step's GPU work to the given `quantile` of all steps'.
    ///
    /// Only tasks that a CUDA graph leaves at their length count, which excludes communication and pageable copies.
    pub(super) fn set_padding_factors(&mut self, quantile: f64) {
        fn list_tasks(step: &mut [Action]) -> impl Iterator<Item = &mut Task> {
            step.iter_mut().filter_map(|action| match action {
                Action::Submit(task) if !task.is_background && task.residual_ns == task.duration_ns => Some(task),
                _ => None,
            })
        }
        let sum_work_ns = |step: &mut [Action]| list_tasks(step).map(|task| f64::from(task.duration_ns)).sum::<f64>();
        let mut steps: Vec<_> = self.actions.split_inclusive_mut(|action| matches!(action, Action::EndStep)).collect();
        let samples = steps.iter_mut().map(|step| Sample { value: sum_work_ns(step), weight: 1.0 });
        let padded_work_ns = compute_quantile(samples, quantile);
        for step in steps {
            let padding_factor = (padded_work_ns / sum_work_ns(step).max(1.0)).max(1.0) as f32;
            list_tasks(step).for_each(|task| task.padding_factor = padding_factor);
        }
    }

    /// Appends host code, and merges it into the last action if that is host code of the same cause.
    pub(super) fn push_run(&mut self, duration_ns: f64, max_tracer_ns: f64, cause: CauseId) {
        match self.actions.last_mut() {
            Some(Action::Run { duration_ns: last_ns, max_tracer_ns: last_tracer_ns, cause: last_cause })
                if *last_cause == cause =>
            {
                *last_ns += duration_ns as f32;
                *last_tracer_ns += max_tracer_ns as f32;
            }
            _ if duration_ns > 0.0 => {
                let run = Action::Run { duration_ns: duration_ns as f32, max_tracer_ns: max_tracer_ns as f32, cause };
                self.actions.push(run);
            }
            _ => {}
        }
    }
}
