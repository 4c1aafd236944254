//! The collector thread's loop: drain the event buffer, poll the trace controller, and pass batches to the writer.

use std::sync::Arc;
use std::time::{Duration, Instant};

use stepscope_core::event_buffer::{Reader, measure_range_cost_ps};
use stepscope_core::kernel_tracing::get_open_window;
use stepscope_core::recorder_hooks::disable_recording;
use stepscope_core::{Tick, get_sync_level, get_thread_cpu_time, get_warnings, timing, warn_once};
use stepscope_format::RecordingEnd;
use stepscope_model::{DurationSum, Nanoseconds, Timestamp, median};

use crate::batch::BatchReason;
use crate::clock::{ClockOrigin, RecordingClock};
use crate::collect::{Collector, HostCosts};
use crate::config::RecorderConfig;
use crate::process_info;
use crate::scheduler::SchedulerSampler;
use crate::trace::{CompletedWindow, TraceController, WindowPlanner};
use crate::window_stream::WindowStream;
use crate::write::{Requests, WriteQueue};

/// How often the event buffer is drained.
const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How often it is drained while it is filling fast.
const BUSY_POLL_INTERVAL: Duration = Duration::from_micros(500);
/// It counts as filling fast if one drain reads a slot for each this many of its bytes, which is 1/32 of its slots.
const BUSY_BYTES_PER_SLOT: usize = 512;
/// How often a batch goes to the writer, which bounds what a kill can lose.
const WRITE_INTERVAL: Duration = Duration::from_millis(250);
/// How long the tick rate is measured before the first timestamp is converted.
const CALIBRATION_TIME: Duration = Duration::from_millis(2);
/// How long the end of the recording waits for the GPU to finish a traced window.
const TRACE_TIMEOUT: Duration = Duration::from_millis(1500);
/// How long it then waits for the GPU to reach the last timing events.
const GPU_EVENT_TIMEOUT: Duration = Duration::from_secs(1);

/// The sources that the collector reads.
pub(crate) struct CollectorInputs {
    pub(crate) reader: Reader,
    pub(crate) origin: ClockOrigin,
    pub(crate) window_stream: Arc<WindowStream>,
    pub(crate) scheduler_sampler: Arc<SchedulerSampler>,
}

struct CollectorThread<'a> {
    config: &'a RecorderConfig,
    inputs: CollectorInputs,
    collector: Collector,
    queue: &'a WriteQueue,
    trace_controller: Option<&'a TraceController>,
    planner: WindowPlanner,
    /// The program's requests, as of before the latest drain.
    requests: Requests,
    /// The count of dropped events after the latest drain, and when it was read.
    dropped_event_count: u64,
    dropped_count_read_at: Tick,
    /// A clock pair is stored each time that the recording doubles in length.
    next_clock_pair: Timestamp,
}

/// Collects until the recorder is stopped or has `config.max_steps` steps, then waits for the writer to finish.
pub(crate) fn run_collector(
    config: &RecorderConfig,
    inputs: CollectorInputs,
    queue: &WriteQueue,
    trace_controller: Option<&TraceController>,
) {
    std::thread::sleep(CALIBRATION_TIME);
    let clock = RecordingClock::calibrate(inputs.origin);
    let mut thread = CollectorThread {
        config,
        collector: Collector::new(config, clock, measure_host_costs(), Arc::clone(&inputs.window_stream)),
        inputs,
        queue,
        trace_controller,
        planner: WindowPlanner::default(),
        requests: Requests::default(),
        dropped_event_count: 0,
        dropped_count_read_at: Tick::default(),
        next_clock_pair: Timestamp::ORIGIN,
    };
    thread.collect_until_stopped();
    disable_recording();
    thread.finish_recording();
    // Dropping its stream timers would call the driver, which may be shutting down.
    std::mem::forget(thread);
}

fn measure_host_costs() -> HostCosts {
    const READING_COUNT: usize = 15;
    let time_reading = |_| {
        let start = Instant::now();
        get_thread_cpu_time();
        Nanoseconds::from(start.elapsed())
    };
    let cpu_clock_read = median((0..READING_COUNT).map(time_reading)).unwrap_or_default();
    HostCosts { range_ps: measure_range_cost_ps(), cpu_clock_read }
}

impl CollectorThread<'_> {
    fn collect_until_stopped(&mut self) {
        let mut next_write = Instant::now();
        let mut poll_interval = Duration::ZERO;
        loop {
            let served_flush = self.requests.flush;
            self.requests = self.queue.wait_for_requests(served_flush, poll_interval);
            let is_flush = self.requests.flush != served_flush;
            if is_flush {
                self.inputs.scheduler_sampler.sample_now();
            }
            let slot_count = self.drain_events();
            self.process_writer_messages();
            if self.requests.should_stop || self.collector.has_reached_step_limit(Tick::now()) {
                return;
            }
            if is_flush || Instant::now() >= next_write || self.inputs.window_stream.needs_write() {
                next_write = Instant::now() + WRITE_INTERVAL;
                self.collector.clock.recalibrate(self.inputs.origin);
                self.enqueue_batch(if is_flush { BatchReason::Flush } else { BatchReason::Periodic });
            }
            self.poll_trace_controller();
            let is_busy = slot_count * BUSY_BYTES_PER_SLOT >= self.config.event_buffer_bytes();
            poll_interval = if is_busy { BUSY_POLL_INTERVAL } else { POLL_INTERVAL };
        }
    }

    /// Plans the next window of the automatic schedule, and makes the transitions that no stepping thread will.
    fn poll_trace_controller(&mut self) {
        let Some(controller) = self.trace_controller else { return };
        let progress = self.collector.get_progress(Tick::now());
        if let Some(first_step) = progress.as_ref().and_then(|progress| self.planner.poll(progress)) {
            controller.plan_auto_window(first_step);
        }
        controller.poll_timeouts(progress.is_some());
    }

    /// Closes any open window, waits a bounded time for the GPU, and has the last batch written.
    fn finish_recording(&mut self) {
        if let Some(controller) = self.trace_controller {
            // A call into the tracer may never return if the GPU hangs, so everything else is written first.
            if controller.is_active() {
                self.enqueue_batch(BatchReason::Flush);
            }
            controller.finish(Instant::now() + TRACE_TIMEOUT);
        }
        self.inputs.scheduler_sampler.sample_now();
        self.drain_events();
        self.inputs.scheduler_sampler.stop();
        let deadline = Instant::now() + GPU_EVENT_TIMEOUT;
        while self.collector.has_unread_gpu_events() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
            self.collector.poll(Tick::now());
        }
        self.enqueue_batch(BatchReason::End);
        let is_written = self.queue.wait_for_writer_exit();
        self.process_writer_messages();
        if !is_written
            && let Some(max_steps) = self.config.max_steps
            && self.collector.has_reached_step_limit(Tick::now())
        {
            warn_once(format_args!("the recording ended after {max_steps} steps, but could not be written in full"));
        }
        self.queue.set_stopped();
    }

    /// Collects all that has happened since the previous call, and returns how many event buffer slots that took.
    fn drain_events(&mut self) -> usize {
        // Taken first, so that the drain includes every event that these windows cover.
        let completed_windows = self.trace_controller.map_or_default(TraceController::take_completed);
        let drain_start = Tick::now();
        let collector = &mut self.collector;
        let slot_count = self.inputs.reader.drain(|thread, block| {
            if let Some((id, opened_at)) = get_open_window() {
                collector.note_window_opening(id, opened_at);
            }
            block.read_events(&mut collector.get_visitor(thread));
        });
        self.note_dropped_events();
        for attachment in timing::take_attachments() {
            self.collector.add_attachment(attachment);
        }
        self.collector.poll(drain_start);
        self.collector.exchange_scheduler_samples(&self.inputs.scheduler_sampler);
        completed_windows.iter().for_each(|window| self.finish_window(window));
        slot_count
    }

    /// Tells the collector of any events that have been dropped since the previous call.
    fn note_dropped_events(&mut self) {
        let read_at = Tick::now();
        let total_count = self.inputs.reader.dropped_event_count();
        let new_count = total_count - std::mem::replace(&mut self.dropped_event_count, total_count);
        let previous_read_at = std::mem::replace(&mut self.dropped_count_read_at, read_at);
        if new_count > 0 {
            self.collector.note_dropped_events(previous_read_at, Tick::now(), new_count);
        }
    }

    fn finish_window(&mut self, window: &CompletedWindow) {
        self.collector.finish_window(window);
        if let Some(count) = window.auto_step_count
            && let Some(progress) = self.collector.get_progress(window.closed_at)
        {
            let total = progress.now.saturating_since(self.collector.clock.to_timestamp(window.opened_at));
            self.planner.add_window(DurationSum { count, total }, &progress);
        }
    }

    /// Prints the writer's warnings, which it cannot do itself, and forwards any trace request that it has read.
    fn process_writer_messages(&self) {
        let messages = self.queue.take_writer_messages();
        messages.warnings.into_iter().for_each(warn_once);
        if let Some((controller, steps)) = self.trace_controller.zip(messages.requested_trace_steps) {
            controller.request_window(steps);
        }
    }

    /// Passes what has been collected since the previous batch to the writer, with the process's current status.
    fn enqueue_batch(&mut self, reason: BatchReason) {
        let mut batch = self.collector.take_batch(Tick::now(), reason);
        batch.end = (reason == BatchReason::End).then_some(RecordingEnd { exit_code: self.requests.exit_code });
        let clock_pair = self.collector.clock.read_pair();
        if clock_pair.timestamp >= self.next_clock_pair || batch.end.is_some() {
            self.next_clock_pair = Timestamp(clock_pair.timestamp.0 * 2);
            batch.tables.clock_pairs.push(clock_pair);
        }
        let rank_info = process_info::get_rank_info();
        let status = &mut batch.summary.status;
        status.rank = rank_info.rank;
        status.world_size = rank_info.world_size;
        status.reached_step_limit = batch.end.is_some() && self.collector.has_reached_step_limit(Tick::now());
        status.sync_level = get_sync_level().map_or(0, |level| level as u8);
        status.dropped_event_count += self.inputs.reader.dropped_event_count();
        status.overhead.background_cpu_time = get_thread_cpu_time();
        status.warnings = get_warnings();
        self.queue.push_batch(batch, self.requests.flush, self.config);
    }
}
