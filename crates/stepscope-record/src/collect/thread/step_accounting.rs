//! A thread's steps, and each range's time in them.
//!
//! Ranges accumulate time in the current training step, which is committed to their nodes when that step ends. Time in
//! *inner* steps, which are named steps and steps nested in another, is left out. Each step's boundaries go to its
//! worker, which measures the step itself.

use stepscope_core::event_buffer::{Probe, RangeToken, Resumption, StepInfo};
use stepscope_core::warn_once;
use stepscope_format::NodeKind;
use stepscope_model::{CpuUsage, Interval, StepKind, Timestamp, WorkerId};

use super::frame::{Frame, FrameKind, OpenStep};
use super::{CpuReading, ThreadState, Workers};
use crate::collect::state::AggregationState;
use crate::collect::step_queue::{Boundary, BoundaryKind, EndedStep, StepIdentity};
use crate::collect::worker::WorkerState;

impl ThreadState {
    /// Pushes a frame for a step that began at `start`, and passes the boundary to its worker.
    pub(super) fn begin_step(
        &mut self,
        token: RangeToken,
        start: Timestamp,
        probe: Probe,
        mut info: StepInfo,
        workers: &mut Workers,
        state: &mut AggregationState,
    ) {
        if info.kind == StepKind::Training && state.config.max_steps.is_some_and(|max| info.number >= max) {
            self.is_past_step_limit = true;
            return;
        }
        if self.is_stack_full() {
            return;
        }
        let worker = workers.entry(info.worker).or_insert_with(|| {
            let track = state.tracks.assign_stepping_track(&self.name, self.track, &mut state.call_tree);
            WorkerState::new(info.worker, track, self.id)
        });
        if self.worker != Some(info.worker) || info.has_moved || info.resumption == Resumption::Resumed {
            self.take_over_worker(info.worker, worker, start, probe, state);
        }
        if info.has_timers {
            worker.timed_thread = Some(self.id);
        } else if worker.timed_thread.is_some_and(|thread| thread != self.id) {
            // The loop's GPU work outlasts its host work, so the host's clock must not stand in for the missing events.
            info.has_timers = true;
            warn_once(
                "a step ran on a thread with no attached stream, so its own time is unknown; attach on each thread",
            );
        }
        let is_inner = info.kind == StepKind::Named || !self.open_steps.is_empty();
        if !is_inner {
            self.current_step_start.get_or_insert(start);
            worker.current_step_start.get_or_insert(start);
            self.training_step_number = info.number;
            self.training_range_level = info.levels.ranges;
        }
        self.range_level = info.levels.ranges;
        let node = state.call_tree.get_child(worker.track, NodeKind::Step(info.kind), token.callsite_id());
        let identity = StepIdentity { node, info, is_inner };
        self.open_steps.push(OpenStep { token, identity });
        self.push_frame(Frame::new(token, node, FrameKind::Step, start, is_inner), probe, None);
        self.add_boundary(worker, BoundaryKind::Begin(identity), start, probe, state);
    }

    /// Makes the thread the one that runs the steps of `worker` from `now` on. What it did before is in none of them.
    #[cold]
    fn take_over_worker(
        &mut self,
        id: WorkerId,
        worker: &mut WorkerState,
        now: Timestamp,
        probe: Probe,
        state: &mut AggregationState,
    ) {
        if self.worker.replace(id).is_some() {
            self.flush_spans(state);
        }
        worker.thread = self.id;
        self.has_flushed_mid_step = false;
        self.current_step_start = None;
        self.discard_current_step_times(state);
        self.cpu_at_last_step =
            (probe != Probe::None).then_some(CpuReading { at: now, cpu_time: self.latest_cpu_time });
        if self.track.replace(worker.track) != Some(worker.track) {
            let mut parent = worker.track;
            for frame in &mut self.stack {
                frame.node = state.call_tree.get_child(parent, NodeKind::Range, frame.token.callsite_id());
                parent = frame.node;
            }
        }
    }

    #[inline]
    fn add_boundary(
        &mut self,
        worker: &mut WorkerState,
        kind: BoundaryKind,
        host: Timestamp,
        probe: Probe,
        state: &mut AggregationState,
    ) {
        self.last_boundary_time = host;
        let boundary = Boundary { kind, thread: self.id, host, event: self.get_event(probe) };
        worker.add_boundary(boundary, &self.gpu_events, state);
    }

    /// Adds the time of `frame` up to `end` to the current training step, if it began in that step.
    #[inline(always)]
    pub(super) fn add_to_current_step(&mut self, frame: &Frame, end: Timestamp, state: &mut AggregationState) {
        if !frame.is_in_inner_step && self.current_step_start.is_some_and(|step_start| frame.start >= step_start) {
            let inner_step_time = self.inner_step_time - frame.inner_step_time_at_start;
            let duration = end.saturating_since(frame.start).saturating_sub(inner_step_time);
            if state.call_tree.add_to_current_step(frame.node, duration) {
                self.nodes_in_current_step.push(frame.node);
            }
        }
    }

    /// Removes the step `token` from the open ones, and returns it with the number of steps around it.
    #[inline]
    fn remove_open_step(&mut self, token: RangeToken) -> Option<(StepIdentity, usize)> {
        let index = self.open_steps.iter().rposition(|step| step.token == token)?;
        let identity = self.open_steps.remove(index).identity;
        self.range_level =
            self.open_steps.last().map_or(self.training_range_level, |step| step.identity.info.levels.ranges);
        Some((identity, index))
    }

    /// Accounts for the step of `frame`, which was at index `depth` of the stack, and passes its end to its worker.
    pub(super) fn end_step(
        &mut self,
        frame: &Frame,
        depth: usize,
        time: Interval,
        probe: Probe,
        workers: &mut Workers,
        state: &mut AggregationState,
    ) {
        let Some((identity, outer_step_count)) = self.remove_open_step(frame.token) else { return };
        let StepIdentity { node, info, is_inner } = identity;
        let Some(worker) = workers.get_mut(&info.worker) else { return };
        // The worker counts a resumable step, once it has all its pieces.
        if info.resumption == Resumption::Never {
            state.call_tree.add_call(node, time.duration());
        }
        let was_traced = self.was_slowed_by_tracing(frame, time.end, state)
            || (!is_inner && worker.traced_step_number == Some(info.number));
        let is_in_window = self.buffer_span(frame, time, probe, state, |spans, is_in_window| {
            // A step's own segment holds its number, but a window has many steps.
            if is_in_window {
                spans.set_last_payload(info.number.into());
            }
        });
        let inner_step_time = self.inner_step_time - frame.inner_step_time_at_start;
        if is_inner {
            self.inner_step_time = self.inner_step_time.max(frame.inner_step_time_at_start + time.duration());
        } else {
            worker.recent.range_count = self.commit_current_step(depth, time.end, was_traced, state);
            worker.traced_step_number = was_traced.then_some(info.number);
            worker.current_step_start = Some(time.end);
            self.training_step_number = info.number + 1;
        }
        if info.kind == StepKind::Training {
            worker.training_step_count = worker.training_step_count.max(info.number + 1);
            self.is_past_step_limit =
                info.resumption == Resumption::Never && state.config.max_steps == Some(info.number + 1);
        }
        let begin_event = frame.begin_probe.and_then(|probe| probe.event);
        if let Some((first, last)) = begin_event.zip(self.get_event(probe)).filter(|(first, last)| last - first > 1) {
            worker.recent.event_count = Some(last - first + 1);
        }

        let is_outermost = outer_step_count == 0;
        let step = EndedStep {
            span: time,
            begin_event,
            inner_step_time,
            work: self.step_work.or(state.latest_step_work),
            cpu: if is_outermost && probe != Probe::None { self.take_cpu_usage(time.end) } else { None },
            spans: is_outermost.then(|| std::mem::replace(&mut self.spans, state.take_empty_spans())),
            is_complete: is_outermost && !std::mem::take(&mut self.has_flushed_mid_step),
            // A window times only outermost steps, so skipping those inside a named one could leave them with no times.
            was_traced: (was_traced || is_in_window)
                && !self.open_steps[..outer_step_count].iter().any(|outer| outer.identity.is_inner),
        };
        self.add_boundary(worker, BoundaryKind::End(identity, step), time.end, probe, state);
    }

    /// Returns the thread's CPU time from the previous reading at a step's end to the one that it took at `now`.
    fn take_cpu_usage(&mut self, now: Timestamp) -> Option<CpuUsage> {
        let previous = self.cpu_at_last_step.replace(CpuReading { at: now, cpu_time: self.latest_cpu_time })?;
        let elapsed = now.saturating_since(previous.at);
        Some(CpuUsage { elapsed, cpu_time: self.latest_cpu_time.saturating_sub(previous.cpu_time).min(elapsed) })
    }

    /// Commits each node's time in the training step that ended at `end`, or discards it if the step `was_traced`.
    /// Returns the number of its ranges.
    ///
    /// The frames from index `depth` on began in the step and outlive it. They count up to `end`.
    #[inline]
    fn commit_current_step(
        &mut self,
        depth: usize,
        end: Timestamp,
        was_traced: bool,
        state: &mut AggregationState,
    ) -> u64 {
        for index in depth..self.stack.len() {
            let frame = self.stack[index];
            if frame.kind == FrameKind::Range {
                self.add_to_current_step(&frame, end, state);
            }
        }
        self.current_step_start = Some(end);
        let mut range_count = 0;
        for node in self.nodes_in_current_step.drain(..) {
            let time = state.call_tree.take_current_step_time(node);
            range_count += time.count;
            if !was_traced {
                state.call_tree.add_host_time_in_step(node, self.training_step_number, time);
            }
        }
        range_count
    }

    pub(super) fn discard_current_step_times(&mut self, state: &mut AggregationState) {
        for node in self.nodes_in_current_step.drain(..) {
            state.call_tree.take_current_step_time(node);
        }
    }

    /// Removes the step `token` without counting it. The ranges inside it stay counted, but in no step.
    pub(super) fn cancel_step(&mut self, token: RangeToken, workers: &mut Workers, state: &mut AggregationState) {
        self.remove_frame(token);
        let Some((identity, _)) = self.remove_open_step(token) else { return };
        self.nodes_in_current_step.retain(|&node| {
            let is_inside_step = state.call_tree.is_in_subtree(node, identity.node);
            if is_inside_step {
                state.call_tree.take_current_step_time(node);
            }
            !is_inside_step
        });
        if let Some(worker) = workers.get_mut(&identity.info.worker) {
            self.add_boundary(worker, BoundaryKind::Cancel(identity), self.last_boundary_time, Probe::None, state);
        }
    }

    /// Tells worker `id` that its latest step will not be resumed.
    pub(super) fn close_step(&self, id: WorkerId, at: Timestamp, workers: &mut Workers, state: &mut AggregationState) {
        if let Some(worker) = workers.get_mut(&id) {
            let boundary = Boundary { kind: BoundaryKind::Closed, thread: self.id, host: at, event: None };
            worker.add_boundary(boundary, &self.gpu_events, state);
        }
    }

    /// Forgets the open steps, whose ends may have been dropped.
    pub(super) fn interrupt_steps(&mut self, workers: &mut Workers, state: &mut AggregationState) {
        self.open_steps.clear();
        self.has_flushed_mid_step = true;
        if let Some(worker) = self.worker.and_then(|id| workers.get_mut(&id)) {
            self.add_boundary(worker, BoundaryKind::Interrupted, self.last_boundary_time, Probe::None, state);
        }
    }
}
