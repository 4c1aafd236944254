//! Construction of an [`ExecutionGraph`] from the timeline.
//!
//! The calls that the stepping thread owns are visited in order, which includes those of a helper thread that runs its
//! backward pass. Each becomes the actions of its [`CallEffect`]. Operations of other threads, and those with no launch
//! record, cost the stepping thread nothing, and are submitted when its clock passes their anchor.

use std::iter::Peekable;
use std::slice;

use rustc_hash::FxHashMap;
use stepscope_model::{
    ApiCallKind, CallHandles, CopyDirection, GpuOperationKind, Interval, Nanoseconds, NodeId, SYNC_RANGE_NAME,
    ThreadId, Timestamp, median,
};
use stepscope_profile::{CallIndex, LinkedCall, LinkedOperation, Step, Worker};

use super::cause::{Cause, CauseId, CauseKind};
use super::graph::{Action, ExecutionGraph, PendingTask, Sequence};
use super::host_code::HostCodeClassifier;
use super::streams::Entry;
use super::submissions::{Submission, list_submissions};
use super::tasks::{TaskBuilder, TaskCost};
use crate::call_effect::{CallEffect, find_polling_loops};
use crate::config::AnalysisConfig;
use crate::metrics::is_communication;
use crate::numeric::subtract_signed_ns;

/// Builds the graph of `sequences`, each of which holds consecutive whole traced steps. A copy from pinned memory moves
/// `pinned_bytes_per_ns`. Returns `None` if the steps launch nothing.
pub(super) fn build_execution_graph(
    worker: &Worker<'_>,
    sequences: &[Vec<&Step>],
    pinned_bytes_per_ns: f64,
    config: &AnalysisConfig,
) -> Option<ExecutionGraph> {
    let timeline = &worker.process.timeline;
    let thread = timeline.get_step_thread(sequences.first()?.first()?);
    let submissions = list_submissions(worker, thread);
    let long_threshold = compute_long_threshold(&submissions, sequences, config)?;
    let mut builder = GraphBuilder {
        worker: *worker,
        config,
        thread,
        pinned_bytes_per_ns,
        polling_loops: find_polling_loops(timeline, config),
        submissions: submissions.iter().peekable(),
        graph: ExecutionGraph::default(),
        host_code: HostCodeClassifier::new(*worker, thread, long_threshold, config),
        tasks: TaskBuilder::new(config.max_launch_latency),
        host_time: Timestamp::ORIGIN,
        pending_operations: Vec::new(),
        last_launch_time: Nanoseconds::ZERO,
        last_pageable_upload: None,
        nodes_by_name: FxHashMap::default(),
    };
    for steps in sequences {
        builder.append_sequence(steps);
    }
    let GraphBuilder { mut graph, tasks, .. } = builder;
    tasks.finish(&mut graph);
    // A negligible part of the steps may be larger for another reason than their batch.
    graph.set_padding_factors(1.0 - config.min_cause_fraction);
    (graph.task_count > 0).then_some(graph)
}

/// Returns the duration from which host code between two calls is host work. See [`AnalysisConfig::host_work_ratio`].
fn compute_long_threshold(
    submissions: &[Submission<'_>],
    sequences: &[Vec<&Step>],
    config: &AnalysisConfig,
) -> Option<Nanoseconds> {
    let mut launch_times: Vec<_> =
        submissions.iter().filter(|next| next.own_call.is_some()).map(|next| next.anchor).collect();
    launch_times.dedup();
    let launch_interval = median(launch_times.array_windows().map(|&[previous, next]| next - previous));
    let step_time = median(sequences.iter().flatten().map(|step| step.time.duration()))?;
    let relative_threshold = launch_interval.unwrap_or(step_time).saturating_mul(config.host_work_ratio);
    Some(relative_threshold.min(step_time / config.host_work_ratio).max(config.min_blocking_time))
}

/// A call of the stepping thread.
struct HostCall<'a> {
    index: CallIndex,
    call: &'a LinkedCall,
    /// Its time, without any overlap with the previous call. That of a polling loop covers all its polls.
    time: Interval,
    /// The stepping thread's innermost range.
    node: Option<NodeId>,
    operations: &'a [&'a LinkedOperation],
}

#[derive(Clone, Copy)]
struct PageableUpload {
    node: Option<NodeId>,
    /// Its size, if it was too small to block and so is not yet part of a cause.
    uncounted_bytes: u64,
}

struct GraphBuilder<'a> {
    worker: Worker<'a>,
    config: &'a AnalysisConfig,
    thread: ThreadId,
    pinned_bytes_per_ns: f64,
    polling_loops: FxHashMap<CallIndex, Timestamp>,
    /// The submissions that are not yet in the graph.
    submissions: Peekable<slice::Iter<'a, Submission<'a>>>,
    graph: ExecutionGraph,
    host_code: HostCodeClassifier<'a>,
    tasks: TaskBuilder,
    /// The time in the trace up to which the actions reach.
    host_time: Timestamp,
    /// The submitted operations that may not have ended by the start of the next sequence.
    pending_operations: Vec<&'a LinkedOperation>,
    /// The duration of the latest launch call that did not block.
    last_launch_time: Nanoseconds,
    /// The previous call, if that uploaded pageable memory.
    last_pageable_upload: Option<PageableUpload>,
    /// The first node seen with each name, so that a blocking call is one cause whatever its ancestors are.
    nodes_by_name: FxHashMap<&'a str, NodeId>,
}

impl<'a> GraphBuilder<'a> {
    /// Appends `steps`, which must be consecutive, not empty, and later than those in the graph.
    fn append_sequence(&mut self, steps: &[&Step]) {
        let timeline = &self.worker.process.timeline;
        let origin = steps[0].host.start;
        let first_action = self.graph.actions.len();
        let backlog = self.reset_streams(origin);
        self.host_time = origin;
        let first_call = timeline.calls.partition_point(|call| call.time.start < origin);
        let mut calls = (first_call as CallIndex..).zip(&timeline.calls[first_call..]).peekable();
        let mut operations = Vec::new();
        for step in steps {
            while let Some((index, call)) = calls.next_if(|(_, call)| call.time.start < step.host.end) {
                if call.owner.is_some_and(|owner| owner.thread == self.thread) {
                    self.append_call(index, &mut operations);
                }
            }
            self.append_host_code_until(step.host.end);
            self.append_background_tasks(step.host.end);
            self.graph.actions.push(Action::EndStep);
            self.graph.step_count += 1;
        }
        let traced_end = steps[steps.len() - 1].time.end;
        self.graph.sequences.push(Sequence {
            actions: first_action..self.graph.actions.len(),
            backlog,
            traced_ns: subtract_signed_ns(steps[0].time.start, origin)..subtract_signed_ns(traced_end, origin),
        });
    }

    /// Leaves only the operations that were submitted before `origin` and end after it in the streams, and returns them.
    fn reset_streams(&mut self, origin: Timestamp) -> Vec<PendingTask> {
        while let Some(submission) = self.submissions.next_if(|next| next.anchor < origin) {
            self.pending_operations.push(submission.operation);
        }
        self.pending_operations.retain(|operation| operation.time.end > origin);
        self.tasks.streams.clear();
        // Work that the trace lacks can occupy the stream of its first operation.
        let timeline = &self.worker.process.timeline;
        let unrecorded =
            timeline.operations.first().zip(timeline.find_unrecorded_backlog_end().filter(|&end| end > origin));
        let recorded = self.pending_operations.iter().map(|&operation| (operation, operation.time.end));
        let backlog = unrecorded.into_iter().chain(recorded).map(|(operation, end)| {
            let stream = self.tasks.streams.intern(operation.device, operation.stream);
            self.tasks.streams.push(stream, end);
            PendingTask { stream, end_ns: subtract_signed_ns(end, origin) }
        });
        backlog.collect()
    }

    fn append_host_code_until(&mut self, end: Timestamp) {
        if end > self.host_time {
            self.host_code.append_code(&mut self.graph, Interval { start: self.host_time, end });
            self.host_time = end;
        }
    }

    /// Appends the submissions of other threads, and those with no launch record, whose anchor is before `end`.
    fn append_background_tasks(&mut self, end: Timestamp) {
        while let Some(next) = self.submissions.next_if(|next| next.own_call.is_none() && next.anchor < end) {
            let cost = TaskCost { is_background: true, ..TaskCost::new(next.operation, CauseId::FIXED) };
            self.pending_operations.push(next.operation);
            self.tasks.append_task(&mut self.graph, next.operation, self.host_time, cost);
        }
    }

    /// Appends the host code before the call at `index`, and then the call. `operations` is a reusable buffer.
    fn append_call(&mut self, index: CallIndex, operations: &mut Vec<&'a LinkedOperation>) {
        let timeline = &self.worker.process.timeline;
        let call = timeline.call(index);
        let polling_end = self.polling_loops.get(&index).copied();
        if call.kind == ApiCallKind::Poll && polling_end.is_none() {
            return;
        }
        self.append_host_code_until(call.time.start);
        let time = Interval { start: self.host_time, end: polling_end.unwrap_or(call.time.end).max(self.host_time) };
        self.append_background_tasks(time.end.max(call.time.start + Nanoseconds(1)));
        operations.clear();
        while let Some(next) = self.submissions.next_if(|next| next.own_call == Some(index)) {
            operations.push(next.operation);
        }
        self.pending_operations.extend(&*operations);

        let node = call.owner.and_then(|owner| owner.span).map(|span| timeline.span(span).node);
        let next = HostCall { index, call, time, node, operations };
        let effect = match polling_end {
            Some(_) => CallEffect::Sync,
            None => CallEffect::new(timeline, call, operations.first().copied(), self.config.min_blocking_time),
        };
        self.append_effect(&next, effect);
        self.last_pageable_upload = operations.first().and_then(|first| match first.kind {
            GpuOperationKind::Copy { direction: CopyDirection::HostToDevice, pageable: true, bytes } => {
                let uncounted_bytes = if effect == CallEffect::Asynchronous { bytes } else { 0 };
                Some(PageableUpload { node, uncounted_bytes })
            }
            _ => None,
        });
        self.host_time = time.end;
    }

    fn append_effect(&mut self, next: &HostCall<'_>, effect: CallEffect) {
        match effect {
            CallEffect::Asynchronous => self.append_asynchronous_call(next),
            CallEffect::Sync => {
                // Frameworks wait for a pageable upload, so that its memory may be reused. Pinning it removes the wait.
                let cause = match self.last_pageable_upload.filter(|upload| upload.node == next.node) {
                    Some(upload) => self.count_call(next, CauseKind::PageableCopy, upload.uncounted_bytes),
                    None => self.count_call(next, CauseKind::Sync, 0),
                };
                self.append_sync(next, cause);
            }
            CallEffect::Free => {
                let cause = self.count_call(next, CauseKind::Allocation, 0);
                let entries = self.find_awaited_entries(next.time.end, CallHandles::default());
                self.append_wait(next.time, &entries, cause);
            }
            CallEffect::Allocation => {
                let cause = self.count_call(next, CauseKind::Allocation, 0);
                self.append_wait(next.time, &[], cause);
            }
            CallEffect::Compilation => {
                let cause = self.count_call(next, CauseKind::Compilation, 0);
                self.append_wait(next.time, &[], cause);
            }
            CallEffect::BlockingCopy => {
                let cause = self.count_call(next, CauseKind::Sync, 0);
                let copy = self.append_launches(next, next.time.start);
                self.append_wait(next.time, copy.as_slice(), cause);
            }
            CallEffect::PageableCopy { bytes } => self.append_pageable_copy(next, bytes),
        }
    }

    /// Adds `next`, which copies `bytes`, to the totals of its cause of `kind`, and returns that cause.
    fn count_call(&mut self, next: &HostCall<'_>, kind: CauseKind, bytes: u64) -> CauseId {
        let process = self.worker.process;
        let name = next.node.map(|node| process.node(node).name.as_str());
        // The syncs that stepscope itself makes are simulated, but the program cannot remove them.
        if name == Some(SYNC_RANGE_NAME) {
            return CauseId::FIXED;
        }
        let node = name.zip(next.node).map(|(name, node)| *self.nodes_by_name.entry(name).or_insert(node));
        let id = self.graph.causes.intern(Cause { kind, node });
        let totals = self.graph.causes.add_occurrence(id, self.graph.step_count, next.time.duration());
        totals.bytes = totals.bytes.saturating_add(bytes);
        totals.call = Some(next.index);
        id
    }

    /// Appends a sync. If it returns long after its entries end, it also waited for something that the trace lacks.
    fn append_sync(&mut self, next: &HostCall<'_>, cause: CauseId) {
        let entries = self.find_awaited_entries(next.time.end, next.call.handles);
        let unblocked_at = entries.iter().map(|entry| entry.end).fold(next.time.start, Timestamp::max);
        let end = next.time.end.min(unblocked_at + self.config.min_blocking_time);
        self.append_wait(Interval { start: next.time.start, end }, &entries, cause);
        let unexplained = self.graph.causes.intern(Cause::UNEXPLAINED);
        self.graph.push_run((next.time.end - end).as_f64(), 0.0, unexplained);
    }

    /// Returns the entries that `handles` name or, if those had not ended by `return_time`, all that had.
    fn find_awaited_entries(&self, return_time: Timestamp, handles: CallHandles) -> Vec<Entry> {
        // The GPU's clock may be ahead of the host's.
        let latest_end = return_time + self.config.max_launch_latency;
        let streams = &self.tasks.streams;
        let resolved = streams.resolve(handles).filter(|entries| entries.iter().all(|entry| entry.end <= latest_end));
        resolved.unwrap_or_else(|| streams.list_ended_by(latest_end).collect())
    }

    /// Appends a call that waits for `entries`, and spends the rest of `time` on the host.
    fn append_wait(&mut self, time: Interval, entries: &[Entry], cause: CauseId) {
        let mut unblocked_at = time.start;
        for &entry in entries {
            let offset_ns = subtract_signed_ns(time.end, entry.end).min(0.0) as f32;
            let dependency = self.tasks.streams.create_dependency(entry);
            self.graph.actions.push(Action::Wait { dependency, offset_ns, cause });
            unblocked_at = unblocked_at.max(entry.end);
        }
        self.graph.push_run(time.end.saturating_since(unblocked_at).as_f64(), 0.0, cause);
    }

    /// Appends a large pageable copy. Removing its cause makes it an asynchronous copy from pinned memory.
    fn append_pageable_copy(&mut self, next: &HostCall<'_>, bytes: u64) {
        let cause = self.count_call(next, CauseKind::PageableCopy, bytes);
        let mut blocking_copies = Vec::new();
        for operation in next.operations {
            let duration_ns = operation.time.duration().as_f64();
            let residual_ns = duration_ns.min(bytes as f64 / self.pinned_bytes_per_ns);
            // The host stages such a copy, so it is as variable as host code. Only a recording measures by how much.
            let variable_ns = if self.worker.process.steps_were_traced { 0.0 } else { duration_ns - residual_ns };
            let max_tracer_ns = self.config.max_tracer_fraction * variable_ns;
            let cost = TaskCost { cause, residual_ns, max_tracer_ns, is_background: false };
            let copy = self.tasks.append_task(&mut self.graph, operation, next.time.start, cost);
            blocking_copies.extend(copy.filter(|_| operation.time.start < next.time.end));
        }
        self.append_wait(next.time, &blocking_copies, cause);
    }

    /// Appends a call that does not wait, unless the launch queue is full.
    fn append_asynchronous_call(&mut self, next: &HostCall<'_>) {
        let HostCall { call, time, node, operations, .. } = *next;
        let cause = self.host_code.get_launch_cause(node);
        match call.kind {
            ApiCallKind::RecordEvent => self.tasks.streams.record_event(call.handles),
            ApiCallKind::WaitEvent => self.tasks.append_stream_wait(&mut self.graph, call.handles),
            _ => {}
        }
        if let Some(entry) = self.find_back_pressure(next) {
            self.host_code.append_overhead(&mut self.graph, cause, self.last_launch_time);
            let offset_ns = subtract_signed_ns(time.end, entry.end) as f32;
            let dependency = self.tasks.streams.create_dependency(entry);
            let cause = self.graph.causes.intern(cause);
            self.graph.actions.push(Action::Wait { dependency, offset_ns, cause });
            self.append_launches(next, time.end);
            return;
        }
        // An operation can start before its launch returns.
        let submitted_at = operations.first().map_or(time.end, |first| first.time.start.clamp(time.start, time.end));
        self.host_code.append_overhead(&mut self.graph, cause, submitted_at - time.start);
        self.append_launches(next, submitted_at);
        self.host_code.append_overhead(&mut self.graph, cause, time.end - submitted_at);
        if !operations.is_empty() && time.duration() < self.config.min_blocking_time {
            self.last_launch_time = time.duration();
        }
    }

    /// Returns the entry whose end released `next`, if the call blocked because one of the driver's queues was full.
    ///
    /// Such a call is long, an entry ends during it, and the GPU still has work when it returns.
    fn find_back_pressure(&self, next: &HostCall<'_>) -> Option<Entry> {
        if next.time.duration() < self.config.min_blocking_time {
            return None;
        }
        let latency = self.config.max_launch_latency;
        let entry = self.tasks.streams.find_last_ended_by(next.time.end)?;
        let is_queued = next.operations.first().is_some_and(|first| first.time.start > next.time.end + latency);
        (entry.end > next.time.start && (is_queued || entry.end + latency >= next.time.end)).then_some(entry)
    }

    /// Appends the tasks that `next` submitted at `submitted_at`, and returns the entry of the last.
    fn append_launches(&mut self, next: &HostCall<'_>, submitted_at: Timestamp) -> Option<Entry> {
        let launch_cause = self.graph.causes.intern(self.host_code.get_launch_cause(next.node));
        let step_index = self.graph.step_count;
        let mut last_entry = None;
        for operation in next.operations {
            self.graph.causes.add_occurrence(launch_cause, step_index, Nanoseconds::ZERO);
            let mut cost = TaskCost::new(operation, launch_cause);
            if is_communication(&self.worker.process.timeline, operation) {
                let range_cause = self.graph.causes.intern(Cause { kind: CauseKind::Communication, node: next.node });
                self.graph.causes.add_occurrence(range_cause, step_index, operation.time.duration());
                cost.cause = self.graph.causes.intern(Cause::ALL_COMMUNICATION);
                cost.residual_ns = 0.0;
            }
            last_entry = self.tasks.append_task(&mut self.graph, operation, submitted_at, cost);
        }
        last_entry
    }
}
