//! One thread's stack of open ranges, rebuilt from its events.
//!
//! Each range that ends is added to its call tree node, and becomes a span in the thread's buffer or in the open kernel
//! tracing window. `step_accounting` divides the ranges' time among training steps.

mod frame;
mod step_accounting;

use std::collections::BTreeMap;

use stepscope_core::event_buffer::{Event, Probe, RangeToken};
use stepscope_core::{CallsiteId, Payload};
use stepscope_format::{ASYNC_TRACK_NAME, NodeKind, OpenRange, Span, ThreadInfo};
use stepscope_model::{Interval, Nanoseconds, NodeId, ThreadId, Timestamp, WorkerId};

use self::frame::{BeginProbe, Frame, FrameKind, OpenStep};
use super::call_tree::GpuSample;
use super::gpu_events::{EventPair, GpuEventReader, PendingRange};
use super::span_buffer::SpanBuffer;
use super::state::AggregationState;
use super::step_stats::StepWork;
use super::worker::WorkerState;
use crate::clock::RecordingClock;

/// Ranges that open deeper than this are counted, but not pushed on the stack.
const MAX_STACK_DEPTH: usize = 256;
/// For how many polls an exited thread is kept, in case its thread-locals' destructors write events.
const POLLS_AFTER_EXIT: u8 = 1;
/// The same, if it still has open ranges, which those destructors may end.
const POLLS_AFTER_EXIT_WITH_OPEN_RANGES: u8 = 100;

pub(super) type Workers = BTreeMap<WorkerId, WorkerState>;

#[derive(Clone, Copy)]
struct CpuReading {
    at: Timestamp,
    cpu_time: Nanoseconds,
}

#[derive(Default)]
pub(super) struct ThreadState {
    pub(super) id: ThreadId,
    /// `None` until it has written to the event buffer, as opposed to only attaching a stream.
    pub(super) os_id: Option<u32>,
    name: String,
    track: Option<NodeId>,
    /// The worker of its latest step.
    pub(super) worker: Option<WorkerId>,
    /// Whether it has taken all the steps that are recorded, so that its later events are ignored.
    is_past_step_limit: bool,
    stack: Vec<Frame>,
    /// How many open ranges lie beyond [`MAX_STACK_DEPTH`].
    overflow_depth: u64,
    /// The steps among the open ranges, outermost first.
    open_steps: Vec<OpenStep>,
    last_boundary_time: Timestamp,
    /// The number of the current training step: the open one, or else the next.
    training_step_number: u64,
    /// From when ranges count towards that step. `None` before the thread's first.
    current_step_start: Option<Timestamp>,
    /// The nodes that have time in it.
    nodes_in_current_step: Vec<NodeId>,
    /// The total time so far in inner steps.
    inner_step_time: Nanoseconds,
    /// The sampling level that the latest training step's ranges needed, and the same for the innermost step's.
    training_range_level: u8,
    range_level: u8,
    latest_cpu_time: Nanoseconds,
    cpu_at_last_step: Option<CpuReading>,
    spans: Box<SpanBuffer>,
    /// Whether spans have left `spans` since the previous step, so that the current step's timeline is incomplete.
    has_flushed_mid_step: bool,
    step_work: StepWork,
    /// `None` until the thread exits.
    polls_since_exit: Option<u8>,
    pub(super) gpu_events: GpuEventReader,
}

impl ThreadState {
    pub(super) fn new(id: ThreadId) -> Self {
        Self { id, ..Self::default() }
    }

    #[inline(always)]
    pub(super) fn process_event(
        &mut self,
        event: Event<'_>,
        clock: RecordingClock,
        workers: &mut Workers,
        state: &mut AggregationState,
    ) {
        let outlives_limit = matches!(event, Event::WindowOpening { .. } | Event::WindowClosed { .. });
        if self.is_past_step_limit && !outlives_limit {
            return;
        }
        let to_interval = |start, end| {
            let end = clock.to_timestamp(end);
            Interval { start: clock.to_timestamp(start).min(end), end }
        };
        match event {
            Event::Begin { token, at, probe, payload } => {
                self.begin_range(token, clock.to_timestamp(at), probe, payload, state);
            }
            Event::BeginStep { token, at, probe, step } => {
                self.begin_step(token, clock.to_timestamp(at), probe, step, workers, state);
            }
            Event::End { token, at, probe } => self.end_range(token, clock.to_timestamp(at), probe, workers, state),
            Event::StepClosed { worker, at } => self.close_step(worker, clock.to_timestamp(at), workers, state),
            Event::Cancel { token } => self.cancel_step(token, workers, state),
            Event::FreeRange { callsite, start, end } => self.add_free_range(callsite, to_interval(start, end), state),
            Event::Mark { callsite, at, text, payload } => {
                self.add_instant(NodeKind::Mark, callsite, clock.to_timestamp(at), payload, text, state);
            }
            Event::Counter { callsite, at, value } => {
                let at = clock.to_timestamp(at);
                let node = self.add_instant(NodeKind::Counter, callsite, at, Some(value.into()), "", state);
                state.call_tree.add_counter_value(node, at, value);
            }
            Event::ItemsPerStep(items) => {
                self.step_work.items = Some(items);
                state.latest_step_work.items = Some(items);
            }
            Event::FlopsPerStep(flops) => {
                self.step_work.flops = Some(flops);
                state.latest_step_work.flops = Some(flops);
            }
            Event::GpuEvent { at } => self.gpu_events.push_event(clock.to_timestamp(at)),
            Event::CpuTime(cpu_time) => self.latest_cpu_time = cpu_time,
            Event::ApiCall { function, start, end, correlation_id, handles } => {
                state.windows.add_call(self.id, function, to_interval(start, end), correlation_id, handles);
            }
            Event::WindowOpening { id, at } => state.windows.set_opened(id, clock.to_timestamp(at)),
            Event::WindowClosed { id, at } => state.windows.set_closed(id, clock.to_timestamp(at)),
            Event::ThreadName { name, os_id } => self.rename(name, os_id, state),
            Event::EndDropped => self.discard_open_ranges(workers, state),
            Event::ThreadExit => self.polls_since_exit = Some(0),
        }
    }

    /// Returns the thread's track, assigning it a shared one if it has none.
    fn get_track(&mut self, state: &mut AggregationState) -> NodeId {
        *self.track.get_or_insert_with(|| state.tracks.get_shared_track(&self.name, &mut state.call_tree))
    }

    /// Sets the thread's name. Unless it takes steps, its later ranges go to the track for that name.
    fn rename(&mut self, name: &str, os_id: u32, state: &mut AggregationState) {
        let has_changed = self.os_id.replace(os_id).is_none() || self.name != name;
        if has_changed && let Some(remaining) = state.remaining_thread_entries.checked_sub(1) {
            state.remaining_thread_entries = remaining;
            state.tables.threads.push(ThreadInfo { id: self.id, os_id, name: name.to_owned() });
        }
        self.name = name.to_owned();
        if self.worker.is_none() {
            self.track = None;
        }
    }

    /// Returns whether the stack has no room for another frame, and if so counts one more range beyond it.
    #[inline(always)]
    fn is_stack_full(&mut self) -> bool {
        let is_full = self.stack.len() == MAX_STACK_DEPTH;
        self.overflow_depth += u64::from(is_full);
        is_full
    }

    /// Pushes a frame for a range that began at `start`.
    #[inline(always)]
    fn begin_range(
        &mut self,
        token: RangeToken,
        start: Timestamp,
        probe: Probe,
        payload: Option<Payload>,
        state: &mut AggregationState,
    ) {
        if self.is_stack_full() {
            return;
        }
        let (parent, is_in_inner_step) = match self.stack.last() {
            Some(top) => (top.node, top.is_in_inner_step),
            None => (self.get_track(state), false),
        };
        let node = state.call_tree.get_child(parent, NodeKind::Range, token.callsite_id());
        let kind = if node == parent { FrameKind::Merged } else { FrameKind::Range };
        self.push_frame(Frame::new(token, node, kind, start, is_in_inner_step), probe, payload);
    }

    #[inline(always)]
    fn push_frame(&mut self, frame: Frame, probe: Probe, payload: Option<Payload>) {
        let begin_probe = (probe != Probe::None).then(|| BeginProbe {
            event: self.get_event(probe),
            cpu_time: self.latest_cpu_time,
            // No step reaches the initial level, so this probe is one of a stream that was attached during the step.
            weight_log2: if self.range_level == u8::MAX { 0 } else { self.range_level },
        });
        self.stack.push(Frame { inner_step_time_at_start: self.inner_step_time, begin_probe, payload, ..frame });
    }

    /// Returns the number of the timing event that belongs to `probe`, which is the thread's latest.
    #[inline(always)]
    fn get_event(&self, probe: Probe) -> Option<u64> {
        if probe == Probe::Gpu { self.gpu_events.latest_event() } else { None }
    }

    /// Removes the range `token` from the stack, and returns its frame and the index that it had.
    #[inline(always)]
    fn remove_frame(&mut self, token: RangeToken) -> Option<(Frame, usize)> {
        if let Some(top) = self.stack.pop_if(|top| top.token == token) {
            return Some((top, self.stack.len()));
        }
        let depth = self.stack.iter().rposition(|frame| frame.token == token)?;
        Some((self.stack.remove(depth), depth))
    }

    /// Ends the range or step `token`: counts it, buffers its span, and adds its time to the current training step.
    #[inline(always)]
    fn end_range(
        &mut self,
        token: RangeToken,
        end: Timestamp,
        probe: Probe,
        workers: &mut Workers,
        state: &mut AggregationState,
    ) {
        let Some((frame, depth)) = self.remove_frame(token) else {
            if self.overflow_depth > 0
                && let Some(top) = self.stack.last()
            {
                self.overflow_depth -= 1;
                state.call_tree.add_untimed_call(top.node);
            }
            return;
        };
        let time = Interval { start: frame.start, end: end.max(frame.start) };
        match frame.kind {
            FrameKind::Merged => return state.call_tree.add_untimed_call(frame.node),
            FrameKind::Step => return self.end_step(&frame, depth, time, probe, workers, state),
            FrameKind::Range => {}
        }
        state.call_tree.add_call(frame.node, time.duration());
        self.buffer_span(&frame, time, probe, state, |_, _| {});
        if probe == Probe::Gpu {
            self.await_gpu_span(&frame, time.end, state);
        }
        // If the hooks opened a step inside this range and it is still open, the time from there on is that step's.
        let inner_step = self.stack[depth..].iter().find(|inner| inner.kind == FrameKind::Step);
        let own_end = inner_step.map_or(time.end, |step| step.start.clamp(time.start, time.end));
        self.add_to_current_step(&frame, own_end, state);
    }

    /// Buffers the span of `frame`, whose end had `probe`, and lets `annotate` add to it. Returns as `push_span` does.
    #[inline(always)]
    fn buffer_span(
        &mut self,
        frame: &Frame,
        time: Interval,
        probe: Probe,
        state: &mut AggregationState,
        annotate: impl FnOnce(&mut SpanBuffer, bool),
    ) -> bool {
        let begin_probe = frame.begin_probe.filter(|_| probe != Probe::None);
        let events = begin_probe.and_then(|begin| begin.event).zip(self.get_event(probe));
        let cpu_time =
            begin_probe.map(|begin| self.latest_cpu_time.saturating_sub(begin.cpu_time).min(time.duration()));
        self.push_span(Span { node: frame.node, time }, state, |spans, is_in_window| {
            if let Some(payload) = frame.payload {
                spans.set_last_payload(payload);
            }
            if let Some((start, end)) = events {
                spans.set_last_gpu_events(EventPair { start, end });
            }
            if let Some(cpu_time) = cpu_time {
                spans.set_last_cpu_time(cpu_time);
            }
            annotate(spans, is_in_window);
        })
    }

    /// Pushes `span` to the window that was open at its end, or else to the thread's buffer, and calls `annotate` on
    /// that buffer. Returns whether it was a window's, which `annotate` is told too.
    #[inline(always)]
    fn push_span(
        &mut self,
        span: Span,
        state: &mut AggregationState,
        annotate: impl FnOnce(&mut SpanBuffer, bool),
    ) -> bool {
        if self.spans.weight() >= state.max_spans_per_thread {
            self.flush_spans(state);
        }
        let window_spans =
            if state.windows.is_empty() { None } else { state.windows.reserve_span(self.id, span.time.end) };
        let is_in_window = window_spans.is_some();
        let spans = window_spans.unwrap_or(&mut self.spans);
        spans.push(span);
        annotate(spans, is_in_window);
        is_in_window
    }

    /// Has the GPU span of `frame` added to its node once its events are read, if it is typical of the steps that count.
    fn await_gpu_span(&mut self, frame: &Frame, end: Timestamp, state: &AggregationState) {
        if let Some(BeginProbe { event: Some(start_event), weight_log2, .. }) = frame.begin_probe
            && let Some(end_event) = self.gpu_events.latest_event()
            && self.inner_step_time == frame.inner_step_time_at_start
            && !self.was_slowed_by_tracing(frame, end, state)
        {
            let step = (self.worker.is_some() && !frame.is_in_inner_step).then_some(self.training_step_number);
            let sample = GpuSample { node: frame.node, step, weight_log2 };
            self.gpu_events
                .push_pending_range(PendingRange { sample, events: EventPair { start: start_event, end: end_event } });
        }
    }

    /// Returns whether a window overlaps `frame` up to `end`, or the earlier part of the training step that it is in.
    #[inline]
    fn was_slowed_by_tracing(&self, frame: &Frame, end: Timestamp, state: &AggregationState) -> bool {
        let start = self.current_step_start.filter(|_| !frame.is_in_inner_step).unwrap_or(frame.start);
        state.windows.was_traced(Interval { start: start.min(end), end })
    }

    /// Counts a range that may have begun on another thread, on the track that all such ranges share.
    fn add_free_range(&mut self, callsite: CallsiteId, time: Interval, state: &mut AggregationState) {
        let create_track = || state.tracks.get_shared_track(ASYNC_TRACK_NAME, &mut state.call_tree);
        let track = *state.async_track.get_or_insert_with(create_track);
        let node = state.call_tree.get_child(track, NodeKind::Range, callsite);
        state.call_tree.add_call(node, time.duration());
        self.push_span(Span { node, time }, state, |_, _| {});
    }

    /// Counts a mark or a counter value, buffers it as a span of no length, and returns its node.
    fn add_instant(
        &mut self,
        kind: NodeKind,
        callsite: CallsiteId,
        at: Timestamp,
        payload: Option<Payload>,
        text: &str,
        state: &mut AggregationState,
    ) -> NodeId {
        let track = self.get_track(state);
        let node = state.call_tree.get_child(track, kind, callsite);
        state.call_tree.add_untimed_call(node);
        self.push_span(Span { node, time: Interval { start: at, end: at } }, state, |spans, _| {
            if let Some(payload) = payload {
                spans.set_last_payload(payload);
            }
            if !text.is_empty() {
                spans.set_last_text(text);
            }
        });
        node
    }

    /// Forgets the open ranges and counts them as dropped, because it is unknown which of them have ended.
    fn discard_open_ranges(&mut self, workers: &mut Workers, state: &mut AggregationState) {
        state.dropped_range_count += self.stack.len() as u64 + self.overflow_depth;
        self.stack.clear();
        self.overflow_depth = 0;
        self.interrupt_steps(workers, state);
    }

    /// Offers the buffered spans for retention, as a segment that ends with no step.
    #[cold]
    fn flush_spans(&mut self, state: &mut AggregationState) {
        self.has_flushed_mid_step |= self.worker.is_some();
        state.retention.offer_spans(&self.spans, self.id, &self.gpu_events);
        *self.spans = SpanBuffer::default();
    }

    /// Counts one poll towards the retirement of an exited thread.
    pub(super) fn count_poll(&mut self) {
        if let Some(polls) = &mut self.polls_since_exit {
            *polls = polls.saturating_add(1);
        } else if self.os_id.is_none() && self.gpu_events.has_thread_exited() {
            // A thread that never wrote an event writes no exit event either.
            self.polls_since_exit = Some(0);
        }
    }

    pub(super) fn has_exited(&self) -> bool {
        self.polls_since_exit.is_some()
    }

    /// Returns whether the thread has exited, and nothing more is expected from its destructors or its streams.
    pub(super) fn can_retire(&self) -> bool {
        let grace_polls = if self.stack.is_empty() { POLLS_AFTER_EXIT } else { POLLS_AFTER_EXIT_WITH_OPEN_RANGES };
        self.polls_since_exit.is_some_and(|polls| polls > grace_polls) && !self.gpu_events.has_unread_events()
    }

    /// Ends the thread's segment for a batch. A stepping thread's segments end with its steps instead.
    pub(super) fn flush(&mut self, state: &mut AggregationState) {
        if self.worker.is_none() {
            self.flush_spans(state);
        }
    }

    /// Finishes all that the thread holds back. A stepping thread's last spans are retained, to show where it ended.
    pub(super) fn finish(&mut self, state: &mut AggregationState) {
        if self.worker.is_some() {
            state.retention.retain_final_spans(&std::mem::take(&mut self.spans), self.id, &self.gpu_events);
        } else {
            self.flush_spans(state);
        }
        self.discard_current_step_times(state);
    }

    /// Returns its open ranges, outermost first.
    pub(super) fn open_ranges(&self) -> impl Iterator<Item = OpenRange> {
        let frames = self.stack.iter().filter(|frame| frame.kind != FrameKind::Merged);
        frames.map(|frame| OpenRange { thread: self.id, node: frame.node, start: frame.start })
    }
}
