//! The collector, which routes each thread's events to that thread's state and assembles batches for the writer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use stepscope_core::Tick;
use stepscope_core::event_buffer::{Event, EventVisitor};
use stepscope_core::timing::Attachment;
use stepscope_format::{DEVICE_MEMORY_COUNTER_PREFIX, DeviceInfo, NodeKind, Status, Tables};
use stepscope_model::{DeviceId, Interval, Nanoseconds, NodeId, SchedulerDelay, ThreadId, Timestamp, WindowId};

use super::budget::{Budget, HostCosts};
use super::gpu_events::GpuEventReader;
use super::state::AggregationState;
use super::thread::{ThreadState, Workers};
use super::worker::WorkerState;
use crate::batch::{Batch, BatchReason};
use crate::clock::RecordingClock;
use crate::config::RecorderConfig;
use crate::scheduler::{SchedulerHistory, SchedulerSampler, WatchedThread};
use crate::trace::{CompletedWindow, Progress};
use crate::window_stream::WindowStream;

const MEMORY_SAMPLE_INTERVAL: Nanoseconds = Nanoseconds::from_secs(1);
/// At the step limit, a worker that has ended no step for this long is not waited for.
const STEP_IDLE_TIMEOUT: Nanoseconds = Nanoseconds::from_secs(1);
/// Once a step has been running this long, other threads' timelines are retained as its context.
const LONG_STEP_TIME: Nanoseconds = Nanoseconds::from_millis(250);
/// The limit on the open ranges that a status lists.
const MAX_LISTED_OPEN_RANGES: usize = 512;
/// The limit on the stepping threads whose run-queue delay is sampled.
const MAX_WATCHED_THREADS: usize = 64;
/// However many threads there are, each may buffer this many spans.
const MIN_SPANS_PER_THREAD: usize = 64;

pub(crate) struct Collector {
    pub(crate) clock: RecordingClock,
    state: AggregationState,
    threads: BTreeMap<ThreadId, ThreadState>,
    workers: Workers,
    budget: Budget,
    scheduler_history: SchedulerHistory,
    /// By track, since the previous batch.
    scheduler_delays: BTreeMap<NodeId, SchedulerDelay>,
    known_devices: BTreeSet<DeviceId>,
    next_memory_sample: Timestamp,
}

/// Applies one thread's events to the collector.
pub(crate) struct ThreadEventVisitor<'a> {
    thread: &'a mut ThreadState,
    clock: RecordingClock,
    workers: &'a mut Workers,
    state: &'a mut AggregationState,
}

impl EventVisitor for ThreadEventVisitor<'_> {
    /// Inlined into the decoder, so that an event is never built in memory only to be destructured.
    #[inline(always)]
    fn visit(&mut self, event: Event<'_>) {
        self.thread.process_event(event, self.clock, self.workers, self.state);
    }
}

impl Collector {
    pub(crate) fn new(
        config: &RecorderConfig,
        clock: RecordingClock,
        costs: HostCosts,
        windows: Arc<WindowStream>,
    ) -> Self {
        Self {
            clock,
            state: AggregationState::new(config, costs.range_ps, windows),
            threads: BTreeMap::new(),
            workers: Workers::new(),
            budget: Budget::new(config.max_overhead, costs),
            scheduler_history: SchedulerHistory::default(),
            scheduler_delays: BTreeMap::new(),
            known_devices: BTreeSet::new(),
            next_memory_sample: Timestamp::ORIGIN,
        }
    }

    /// Returns the visitor for the events of thread `id`.
    pub(crate) fn get_visitor(&mut self, id: ThreadId) -> ThreadEventVisitor<'_> {
        let equal_share = self.state.config.max_buffered_spans() / self.threads.len().max(1);
        self.state.max_spans_per_thread = equal_share.max(MIN_SPANS_PER_THREAD);
        let thread = self.threads.entry(id).or_insert_with(|| ThreadState::new(id));
        ThreadEventVisitor { thread, clock: self.clock, workers: &mut self.workers, state: &mut self.state }
    }

    /// Registers the streams that a thread has attached.
    pub(crate) fn add_attachment(&mut self, attachment: Attachment) {
        for timer in &attachment.timers {
            let (ordinal, name) = timer.device();
            if self.known_devices.insert(DeviceId(ordinal)) {
                let info = DeviceInfo { id: DeviceId(ordinal), name: name.to_owned(), uuid: timer.device_uuid() };
                self.state.tables.devices.push(info);
            }
        }
        let id = attachment.thread;
        self.threads.entry(id).or_insert_with(|| ThreadState::new(id)).gpu_events.add_attachment(attachment);
    }

    /// Notes that window `id` opened at `at`, which other threads' events may show before its own event is read.
    pub(crate) fn note_window_opening(&mut self, id: WindowId, at: Tick) {
        self.state.windows.set_opened(id, self.clock.to_timestamp(at));
    }

    /// Notes that `count` events were dropped from the event buffer between the ticks `start` and `end`.
    pub(crate) fn note_dropped_events(&mut self, start: Tick, end: Tick, count: u64) {
        let time = Interval { start: self.clock.to_timestamp(start), end: self.clock.to_timestamp(end) };
        self.state.windows.add_dropped_events(time, count);
    }

    /// Reads the timing events that the GPU has reached, finishes the steps that awaited them, sets the sampling rates
    /// and retires exited threads. All threads' events before the tick `drained_until` have been visited.
    pub(crate) fn poll(&mut self, drained_until: Tick) {
        let now = self.clock.to_timestamp(drained_until);
        if now >= self.next_memory_sample {
            self.sample_device_memory(now);
        }
        for thread in self.threads.values_mut() {
            thread.gpu_events.poll(self.clock, &mut self.state.call_tree, &mut self.state.overhead);
            thread
                .gpu_events
                .set_probe_interval(self.clock.to_ticks(self.budget.get_probe_interval(&thread.gpu_events)));
            thread.count_poll();
        }
        let get_reader = |id| self.threads.get(&id).map(|thread: &ThreadState| &thread.gpu_events);
        for worker in self.workers.values_mut() {
            worker.process_queue(now, get_reader, &mut self.state);
            if let Some(reader) = get_reader(worker.thread) {
                worker.update_rates(&self.budget, reader, self.clock);
            }
        }
        for (_, mut thread) in self.threads.extract_if(.., |_, thread| thread.can_retire()) {
            // The GPU spans of its last step go with its timers.
            let worker = thread.worker.and_then(|id| self.workers.get_mut(&id));
            if let Some(worker) =
                worker.filter(|worker| worker.thread == thread.id && !thread.gpu_events.timers().is_empty())
            {
                worker.retain_last_step(&thread.gpu_events, &mut self.state);
            }
            if let Some(worker) = thread.worker.and_then(|id| self.workers.get_mut(&id)) {
                worker.timed_thread.take_if(|timed| *timed == thread.id);
            }
            thread.finish(&mut self.state);
        }
    }

    /// Takes the samples of `sampler`, and has it watch the threads that take steps.
    pub(crate) fn exchange_scheduler_samples(&mut self, sampler: &SchedulerSampler) {
        let stepping_threads = self.threads.values().filter(|thread| thread.worker.is_some() && !thread.has_exited());
        let watched = stepping_threads.filter_map(|thread| Some(WatchedThread { id: thread.id, os_id: thread.os_id? }));
        for sample in sampler.exchange(watched.take(MAX_WATCHED_THREADS).collect()) {
            self.scheduler_history.add(sample, self.clock, |thread, delay| {
                let worker = self.threads.get(&thread).and_then(|thread| self.workers.get(&thread.worker?));
                if let Some(worker) = worker.filter(|worker| worker.thread == thread) {
                    *self.scheduler_delays.entry(worker.track).or_default() += delay;
                }
            });
        }
        self.state.retention.encode_pending_steps(&self.scheduler_history, false);
        self.scheduler_history.retain_threads(|thread| self.threads.contains_key(&thread));
    }

    /// Adds the memory in use on each device that has an attached stream to that device's counter.
    fn sample_device_memory(&mut self, now: Timestamp) {
        let timers = self.threads.values().flat_map(|thread| thread.gpu_events.timers());
        let timer_by_device: BTreeMap<_, _> = timers.map(|timer| (timer.device().0, timer)).collect();
        for (device, timer) in timer_by_device {
            self.next_memory_sample = now + MEMORY_SAMPLE_INTERVAL;
            if let Ok(bytes) = timer.memory_used() {
                let call_tree = &mut self.state.call_tree;
                let track = self.state.tracks.get_shared_track("(devices)", call_tree);
                let name = format!("{DEVICE_MEMORY_COUNTER_PREFIX} {device}");
                let counter = call_tree.get_child_by_name(track, NodeKind::Counter, &name, None);
                call_tree.add_counter_value(counter, now, bytes as f64);
            }
        }
    }

    /// Writes the rest of a completed window, whose host events must have been drained.
    pub(crate) fn finish_window(&mut self, completed: &CompletedWindow) {
        let open_ranges = self.threads.values().flat_map(ThreadState::open_ranges);
        self.state.windows.finish(completed, open_ranges, self.clock);
    }

    /// Returns the progress of the worker that has taken the most training steps, if any has taken one.
    pub(crate) fn get_progress(&self, now: Tick) -> Option<Progress<'_>> {
        let workers = self.workers.values().filter(|worker| worker.training_step_count > 0);
        // The first of equals, so that the choice does not alternate between workers that keep in step.
        let worker = workers.rev().max_by_key(|worker| worker.training_step_count.bit_width())?;
        Some(Progress {
            now: self.clock.to_timestamp(now),
            step_count: worker.training_step_count,
            recent_intervals: &worker.recent.intervals,
            interval_count: worker.recent.interval_count,
        })
    }

    pub(crate) fn has_unread_gpu_events(&self) -> bool {
        self.threads.values().any(|thread| thread.gpu_events.has_unread_events())
    }

    /// Returns whether a worker has taken `max_steps` steps, and every other has too or has stopped stepping.
    pub(crate) fn has_reached_step_limit(&self, now: Tick) -> bool {
        let Some(max_steps) = self.state.config.max_steps else { return false };
        let now = self.clock.to_timestamp(now);
        let is_at_limit = |worker: &WorkerState| worker.training_step_count >= max_steps && !worker.may_resume_step();
        let is_stepping = |worker: &WorkerState| {
            self.get_live_step_start(worker).is_some_and(|start| start + STEP_IDLE_TIMEOUT > now)
        };
        self.workers.values().any(is_at_limit)
            && self.workers.values().all(|worker| is_at_limit(worker) || !is_stepping(worker))
    }

    /// Returns when the current training step of `worker` started, unless its thread has exited.
    fn get_live_step_start(&self, worker: &WorkerState) -> Option<Timestamp> {
        worker
            .current_step_start
            .filter(|_| self.threads.get(&worker.thread).is_some_and(|thread| !thread.has_exited()))
    }

    /// Returns all that has been collected since the previous call. The last batch includes the steps still held back.
    pub(crate) fn take_batch(&mut self, now: Tick, reason: BatchReason) -> Batch {
        let now = self.clock.to_timestamp(now);
        let open_ranges =
            self.threads.values().flat_map(ThreadState::open_ranges).take(MAX_LISTED_OPEN_RANGES).collect();
        for worker in self.workers.values() {
            if let Some(start) = self.get_live_step_start(worker).filter(|&start| now > start + LONG_STEP_TIME) {
                self.state.retention.note_slow_step(now - start, worker.training_step_count);
            }
        }
        if reason == BatchReason::End {
            self.finish_workers();
            self.threads.values_mut().for_each(|thread| thread.finish(&mut self.state));
        } else {
            self.threads.values_mut().for_each(|thread| thread.flush(&mut self.state));
        }
        self.state.retention.encode_pending_steps(&self.scheduler_history, reason != BatchReason::Periodic);

        let mut summary = self.state.call_tree.take_summary();
        summary.scheduler_delays = std::mem::take(&mut self.scheduler_delays);
        summary.status = Status {
            timestamp: now,
            open_ranges,
            dropped_event_count: self.state.dropped_range_count,
            overhead: self.state.overhead,
            ..Status::default()
        };
        let (strings, window_parts) = self.state.windows.stream.take();
        let tables = Tables { strings, ..std::mem::take(&mut self.state.tables) };
        Batch { tables, summary, segments: self.state.retention.take_chunks(), window_parts, ..Batch::default() }
    }

    /// Accounts for every step that is still queued, and retains each worker's last.
    fn finish_workers(&mut self) {
        let get_reader = |id| self.threads.get(&id).map(|thread: &ThreadState| &thread.gpu_events);
        let no_reader = GpuEventReader::default();
        for worker in self.workers.values_mut() {
            worker.process_queue(Timestamp::MAX, get_reader, &mut self.state);
            worker.retain_last_step(get_reader(worker.thread).unwrap_or(&no_reader), &mut self.state);
        }
    }
}
