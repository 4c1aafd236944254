//! One worker's steps: from their boundaries to their statistics and timelines.

use std::sync::atomic::Ordering;

use stepscope_core::event_buffer::Resumption;
use stepscope_core::sampling::{self, SamplingRates, compute_sampling_level};
use stepscope_format::StepEnd;
use stepscope_model::{DurationSum, Nanoseconds, NodeId, ThreadId, Timestamp, WorkerId};

use super::budget::{Budget, RecentSteps};
use super::call_tree::GpuSample;
use super::gpu_events::{EventPair, GpuEventReader};
use super::retention::StepSegment;
use super::state::AggregationState;
use super::step_clock::{BoundaryTime, StepClock, StepTimes};
use super::step_queue::{Boundary, BoundaryKind, EndedStep, StepIdentity, StepQueue};
use super::step_stats::{StepSample, StepWork};
use crate::clock::RecordingClock;

pub(super) struct WorkerState {
    pub(super) track: NodeId,
    /// The thread that began its latest step.
    pub(super) thread: ThreadId,
    /// One more than the number of the latest training step that has ended on the host.
    pub(super) training_step_count: u64,
    /// When the previous training step ended on the host, or the first began.
    pub(super) current_step_start: Option<Timestamp>,
    pub(super) recent: RecentSteps,
    /// The latest live thread that ran one of its steps with a stream attached.
    pub(super) timed_thread: Option<ThreadId>,
    /// The latest training step of which a piece was slowed by tracing.
    pub(super) traced_step_number: Option<u64>,
    rates: Option<&'static SamplingRates>,
    /// The threshold that `rates` has for outliers.
    outlier_host_time: Nanoseconds,
    queue: StepQueue,
    clock: StepClock,
    /// The number that the next training step has, unless steps were dropped. `None` before the first.
    expected_number: Option<u64>,
    /// The inner steps that have ended since the previous training step.
    inner_step_count: u64,
    /// When the previous outermost step ended on the host.
    previous_end: Option<Timestamp>,
    /// The latest step, if its timeline was not retained.
    discarded_last_step: Option<StepSegment>,
}

impl WorkerState {
    pub(super) fn new(id: WorkerId, track: NodeId, thread: ThreadId) -> Self {
        Self {
            track,
            thread,
            training_step_count: 0,
            current_step_start: None,
            recent: RecentSteps::default(),
            timed_thread: None,
            traced_step_number: None,
            rates: sampling::get_sampling_rates(id),
            outlier_host_time: Nanoseconds::MAX,
            queue: StepQueue::default(),
            clock: StepClock::default(),
            expected_number: None,
            inner_step_count: 0,
            previous_end: None,
            discarded_last_step: None,
        }
    }

    /// Accounts for `boundary`, or queues it. `reader` is that of its thread.
    #[inline]
    pub(super) fn add_boundary(&mut self, boundary: Boundary, reader: &GpuEventReader, state: &mut AggregationState) {
        if self.queue.is_empty() && boundary.is_ready_at_once() {
            return self.process_boundary(boundary, reader, state);
        }
        let thread = boundary.thread;
        let now = boundary.host;
        self.queue.push(boundary, state.max_spans_per_thread);
        while self.queue.is_overfull(state.max_spans_per_thread)
            && let Some(boundary) = self.queue.pop(now, |_| false)
        {
            let reader = if boundary.thread == thread { reader } else { &GpuEventReader::default() };
            self.process_boundary(boundary, reader, state);
        }
    }

    /// Accounts for the queued boundaries that need not wait. All threads' events before `drained_until` have been
    /// read. With [`Timestamp::MAX`], none waits.
    pub(super) fn process_queue<'a>(
        &mut self,
        drained_until: Timestamp,
        get_reader: impl Fn(ThreadId) -> Option<&'a GpuEventReader>,
        state: &mut AggregationState,
    ) {
        let is_awaiting_gpu = |boundary: &Boundary| {
            let unread = boundary.event.zip(get_reader(boundary.thread));
            drained_until != Timestamp::MAX && unread.is_some_and(|(event, reader)| !reader.has_read(event))
        };
        let no_reader = GpuEventReader::default();
        while let Some(boundary) = self.queue.pop(drained_until, is_awaiting_gpu) {
            let reader = get_reader(boundary.thread).unwrap_or(&no_reader);
            self.process_boundary(boundary, reader, state);
        }
    }

    #[inline]
    fn process_boundary(&mut self, boundary: Boundary, reader: &GpuEventReader, state: &mut AggregationState) {
        match &boundary.kind {
            BoundaryKind::Begin(step) if step.is_inner => {
                self.clock.begin_inner(step.node, boundary.get_time(step, reader))
            }
            BoundaryKind::Begin(step) if self.expected_number != Some(step.info.number) => {
                self.clock.restart_training(boundary.get_time(step, reader));
            }
            BoundaryKind::End(step, _) => {
                let time = boundary.get_time(step, reader);
                self.end_step(boundary, time, reader, state);
            }
            BoundaryKind::Cancel(step) if step.is_inner => self.clock.cancel_inner(step.node),
            BoundaryKind::Interrupted => {
                self.clock = StepClock::default();
                self.expected_number = None;
            }
            BoundaryKind::Begin(_) | BoundaryKind::Cancel(_) | BoundaryKind::Closed => {}
        }
    }

    /// Adds the step that ends at `boundary` to the statistics, and offers its timeline for retention.
    #[inline]
    fn end_step(
        &mut self,
        boundary: Boundary,
        time: BoundaryTime,
        reader: &GpuEventReader,
        state: &mut AggregationState,
    ) {
        let Boundary { kind: BoundaryKind::End(identity, mut step), thread, event, .. } = boundary else { return };
        let StepIdentity { node, info, is_inner } = identity;
        let mut inner_step_count = 0;
        let times = if is_inner {
            self.inner_step_count += 1;
            self.clock.end_inner(node, time)
        } else {
            inner_step_count = std::mem::take(&mut self.inner_step_count);
            self.expected_number = Some(info.number + 1);
            Some(self.clock.end_training(time, step.was_traced))
        };
        let mut gap_before = Nanoseconds::ZERO;
        if step.spans.is_some() {
            gap_before =
                self.previous_end.replace(step.span.end).map_or_default(|end| step.span.start.saturating_since(end));
        }
        if info.resumption != Resumption::Never {
            state.call_tree.add_call(node, step.span.duration());
        }
        let Some(times) = times.filter(|_| !step.was_traced) else {
            state.call_tree.skip_step(node);
            return state.offer_spans(step.spans, thread, reader);
        };
        add_own_span(identity, &step, event, reader, state);
        if !is_inner || self.expected_number.is_none() {
            self.recent.add(times, inner_step_count);
        }

        let sample = self.create_sample(identity, times, event.is_some());
        state.call_tree.add_step(node, &sample, if is_inner { StepWork::default() } else { step.work });
        let (Some(measured), Some(weight_log2)) = (times.measured, sample.class_weight_log2) else {
            return state.offer_spans(step.spans, thread, reader);
        };
        let Some(spans) = step.spans.take() else { return };
        let end = StepEnd {
            number: info.number,
            measured,
            host_time: times.host,
            gap_before,
            gpu_end_lag: time.completion.map_or_default(|completion| completion - time.host),
            is_complete: step.is_complete,
            weight_log2,
            items: step.work.items,
            cpu: step.cpu,
            scheduler_delay: None,
        };
        let discarded = state.retention.offer_step(StepSegment { spans, thread, node, end }, reader);
        if let Some(superseded) = std::mem::replace(&mut self.discarded_last_step, discarded) {
            state.recycle_spans(superseded.spans);
        }
    }

    /// Returns a step's times with their weights. A step that was measured only by chance has no known probability.
    #[inline]
    fn create_sample(&self, step: StepIdentity, times: StepTimes, has_gpu_end: bool) -> StepSample {
        let level = if step.info.has_timers { step.info.levels.step.min(step.info.levels.ranges) } else { 0 };
        let is_sampled = times.measured.is_some_and(|measured| measured.count == 1)
            && (level == 0 || step.is_inner || compute_sampling_level(step.info.number) >= level);
        let weight_log2 = is_sampled.then_some(level);
        let is_outlier = !step.is_inner && times.host > self.outlier_host_time && times.measured.is_some();
        StepSample {
            times,
            weight_log2,
            class_weight_log2: if is_outlier { Some(0) } else { weight_log2 },
            has_gpu_end,
        }
    }

    pub(super) fn may_resume_step(&self) -> bool {
        self.queue.may_resume_step()
    }

    /// Sets the worker's sampling rates from its recent steps. `reader` is that of its latest thread.
    pub(super) fn update_rates(&mut self, budget: &Budget, reader: &GpuEventReader, clock: RecordingClock) {
        let Some(rates) = self.rates else { return };
        let Some(plan) = self.recent.take_if_changed().and_then(|steps| budget.plan(steps, reader)) else { return };
        self.outlier_host_time = plan.outlier_host_time;
        rates.step_level.store(plan.levels.step, Ordering::Relaxed);
        rates.range_level.store(plan.levels.ranges, Ordering::Relaxed);
        rates.usual_inner_step_count.store(plan.usual_inner_step_count, Ordering::Relaxed);
        rates.outlier_ticks.store(clock.to_ticks(plan.outlier_host_time), Ordering::Relaxed);
        rates.max_gap_ticks.store(clock.to_ticks(plan.max_probe_gap), Ordering::Relaxed);
        rates.limiter.interval_ticks.store(clock.to_ticks(plan.probe_interval), Ordering::Relaxed);
    }

    /// Retains the timeline of the last step, which shows where the run ended.
    pub(super) fn retain_last_step(&mut self, reader: &GpuEventReader, state: &mut AggregationState) {
        if let Some(step) = self.discarded_last_step.take() {
            state.retention.retain_last_step(step, reader);
        }
    }
}

/// Adds the host time and the GPU span of a step's own range to its node.
#[inline]
fn add_own_span(
    identity: StepIdentity,
    step: &EndedStep,
    end_event: Option<u64>,
    reader: &GpuEventReader,
    state: &mut AggregationState,
) {
    let StepIdentity { node, info, is_inner } = identity;
    if !is_inner {
        let own_time = DurationSum::from_duration(step.span.duration().saturating_sub(step.inner_step_time));
        state.call_tree.add_host_time_in_step(node, info.number, own_time);
    }
    if let (Some(start), Some(end)) = (step.begin_event, end_event)
        && step.inner_step_time == Nanoseconds::ZERO
        && compute_sampling_level(info.number) >= info.levels.ranges
        && let Some(interval) = reader.get_interval(EventPair { start, end })
    {
        let sample = GpuSample { node, step: (!is_inner).then_some(info.number), weight_log2: info.levels.ranges };
        state.call_tree.add_gpu_span(sample, interval.duration, interval.end_lag);
    }
}
