//! The trace controller, which performs the state machine's transitions on the tracer.
//!
//! It holds no lock across a call into the tracer, and no training thread waits in it for another. The only wait is for
//! the GPU to finish a window, and a stepping thread makes it only if the process has one worker, on one
//! GPU. Otherwise the collector completes the window in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use stepscope_core::kernel_tracing::{
    DetachBlocker, KernelTracer, TraceSummary, record_window_closed, record_window_opening,
};
use stepscope_core::{DeviceError, Tick, has_several_training_workers, suppress_annotations, warn_once};
use stepscope_model::WindowId;

use super::schedule::Schedule;
use super::state::{Caller, Phase, StoppedWindow, TraceState, WindowPlan, WindowSize};
use crate::config::RecorderConfig;
use crate::window_stream::WindowStream;

/// How long a stepping thread waits for the GPU to finish a window, before it leaves that to the collector.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(10);
const DRAIN_POLL_INTERVAL: Duration = Duration::from_micros(100);
const BACKOFF_WARNING: &str =
    "kernel windows grow rarer from here, because CUPTI keeps memory for each; a `repeat` above 0 skips none";

/// A window that no longer slows the program.
pub(crate) struct CompletedWindow {
    pub(crate) id: WindowId,
    pub(crate) opened_at: Tick,
    pub(crate) closed_at: Tick,
    /// The number of its steps, if it is a step window of [`Schedule::Auto`].
    pub(crate) auto_step_count: Option<u64>,
    /// `None` if the window was discarded, or failed to open.
    pub(crate) trace: Option<WindowTrace>,
}

/// The ticks between which the tracer collected, and its summary.
#[derive(Clone, Copy)]
pub(crate) struct WindowTrace {
    pub(crate) start: Tick,
    pub(crate) end: Tick,
    pub(crate) summary: TraceSummary,
}

pub(crate) struct TraceController {
    tracer: &'static dyn KernelTracer,
    stream: Arc<WindowStream>,
    max_window_bytes: usize,
    state: Mutex<TraceState>,
    completed: Mutex<Vec<CompletedWindow>>,
    /// A copy of [`TraceState::get_first_needed_step`], so that other steps take no lock.
    first_needed_step: AtomicU64,
    /// The length of a requested window, or 0.
    requested_steps: AtomicU64,
}

impl TraceController {
    pub(crate) fn new(tracer: &'static dyn KernelTracer, config: &RecorderConfig, stream: Arc<WindowStream>) -> Self {
        let schedule = config.trace_schedule;
        let device_count = if schedule == Schedule::Off { None } else { tracer.count_devices() };
        let state = match (schedule, device_count) {
            // `stepscope run` sets `auto` on machines without a driver too, where that deserves no warning.
            (Schedule::Auto, None) => TraceState::new(Schedule::Off, 0),
            _ => TraceState::new(schedule, device_count.unwrap_or(0)),
        };
        Self {
            tracer,
            stream,
            max_window_bytes: config.max_window_bytes(),
            first_needed_step: AtomicU64::new(state.get_first_needed_step()),
            state: Mutex::new(state),
            completed: Mutex::default(),
            requested_steps: AtomicU64::new(0),
        }
    }

    /// Requests a window of `steps` steps. Requests that wait together get one window.
    pub(crate) fn request_window(&self, steps: u64) {
        self.requested_steps.fetch_max(steps, Ordering::Relaxed);
    }

    /// Makes a window of [`Schedule::Auto`] due at `first_step`, in place of any that was planned.
    pub(crate) fn plan_auto_window(&self, first_step: u64) {
        let mut state = self.state.lock();
        state.planned_auto_step = Some(first_step);
        self.first_needed_step.store(state.get_first_needed_step(), Ordering::Relaxed);
    }

    fn take_request(&self) -> Option<u64> {
        Some(self.requested_steps.swap(0, Ordering::Relaxed)).filter(|&steps| steps > 0)
    }

    /// Called on a stepping thread just before training step `step` begins. It may stop one window and open the next.
    #[inline]
    pub(crate) fn on_step_begin(&self, step: u64) {
        if step >= self.first_needed_step.load(Ordering::Relaxed) || self.requested_steps.load(Ordering::Relaxed) > 0 {
            suppress_annotations(|| self.count_step(step));
        }
    }

    #[cold]
    fn count_step(&self, step: u64) {
        let size = WindowSize { bytes: self.stream.get_open_window_bytes(), max_bytes: self.max_window_bytes };
        let mut state = self.state.lock();
        state.on_step_begin(step, size, || self.take_request());
        let is_backing_off = state.is_backing_off(step) && !state.is_backing_off(step.saturating_sub(1));
        self.advance(state, Caller::StepBoundary);
        if is_backing_off {
            warn_once(BACKOFF_WARNING);
        }
    }

    /// Called on a stepping thread in place of [`Self::on_step_begin`] once the recording has all its steps.
    pub(crate) fn on_step_limit(&self) {
        let mut state = self.state.lock();
        state.is_finished = true;
        suppress_annotations(|| self.advance(state, Caller::StepBoundary));
    }

    /// Opens the start-up window, if the schedule has one.
    pub(crate) fn open_startup_window(&self) {
        self.advance(self.state.lock(), Caller::Background);
    }

    /// Called periodically by the collector, to make the transitions that no stepping thread will.
    pub(crate) fn poll_timeouts(&self, has_steps: bool) {
        let api_call_count = self.tracer.count_api_calls();
        let mut state = self.state.lock();
        state.on_poll(api_call_count, || !has_steps && self.take_request().is_some());
        self.advance(state, Caller::Background);
    }

    /// Stops any open window and opens no more. Operations that the GPU has not finished by `deadline` are lost.
    pub(crate) fn finish(&self, deadline: Instant) {
        self.state.lock().is_finished = true;
        loop {
            let is_overdue = Instant::now() >= deadline;
            self.advance(self.state.lock(), if is_overdue { Caller::Deadline } else { Caller::Background });
            if is_overdue || !self.is_active() {
                return;
            }
            std::thread::sleep(DRAIN_POLL_INTERVAL);
        }
    }

    /// Returns whether a window is opening, open or draining.
    pub(crate) fn is_active(&self) -> bool {
        self.state.lock().has_window()
    }

    /// Returns the windows that have completed since the previous call, oldest first.
    pub(crate) fn take_completed(&self) -> Vec<CompletedWindow> {
        std::mem::take(&mut self.completed.lock())
    }

    /// Makes every transition that is due, unless another thread is doing so. It unlocks `state` first.
    fn advance(&self, mut state: MutexGuard<'_, TraceState>, caller: Caller) {
        let claimed = state.claim_phase(caller);
        self.first_needed_step.store(state.get_first_needed_step(), Ordering::Relaxed);
        drop(state);
        let Some(mut phase) = claimed else { return };

        if let Phase::Collecting(window) = phase {
            let window = window.stop();
            self.tracer.stop_collecting();
            phase = Phase::Draining(window);
        }
        if let Phase::Draining(window) = phase {
            if caller == Caller::Deadline || self.wait_for_gpu(caller) {
                phase = self.complete_window(window, caller);
            }
        } else {
            let due_window = self.state.lock().take_due_window(caller);
            phase = match due_window {
                Some((id, plan)) => self.open_window(phase, id, plan),
                None if matches!(phase, Phase::Attached) => self.detach_if_safe(),
                None => phase,
            };
        }

        let mut state = self.state.lock();
        state.release_phase(phase);
        self.first_needed_step.store(state.get_first_needed_step(), Ordering::Relaxed);
    }

    /// Returns whether the GPU has finished the stopped window, after waiting for that if `caller` may.
    ///
    /// Waiting lets the tracer detach before the next step. It is not allowed where the GPU's work could depend on a
    /// launch by another of the process's threads.
    fn wait_for_gpu(&self, caller: Caller) -> bool {
        let may_wait = caller == Caller::StepBoundary
            && !has_several_training_workers()
            && !matches!(self.tracer.get_detach_blocker(), Some(DetachBlocker::Permanent(_)));
        let deadline = Instant::now() + if may_wait { DRAIN_TIMEOUT } else { Duration::ZERO };
        while !self.tracer.is_trace_complete() {
            if Instant::now() >= deadline {
                return false;
            }
            std::thread::sleep(DRAIN_POLL_INTERVAL);
        }
        true
    }

    /// Passes a drained window to the collector. Then opens the next window if one is due, or else detaches.
    fn complete_window(&self, window: StoppedWindow, caller: Caller) -> Phase {
        let StoppedWindow { id, opened_at, start, end, is_discarded, auto_step_count } = window;
        let summary = self.tracer.finish_window();
        let trace = (!is_discarded).then_some(WindowTrace { start, end, summary });
        let due_window = self.state.lock().take_due_window(caller);
        // Detaching comes first, because it is part of the time for which the window slows the program.
        let should_detach = due_window.is_none() && caller != Caller::Deadline;
        let phase = if should_detach { self.detach_if_safe() } else { Phase::Attached };
        let closed_at = record_window_closed(id);
        self.completed.lock().push(CompletedWindow { id, opened_at, closed_at, auto_step_count, trace });
        match due_window {
            Some((id, plan)) => self.open_window(phase, id, plan),
            None => phase,
        }
    }

    /// Attaches the tracer if `phase` is `Detached`, and starts collecting. A failure ends tracing, with a warning.
    fn open_window(&self, phase: Phase, id: WindowId, plan: WindowPlan) -> Phase {
        let opened_at = record_window_opening(id);
        let fail = |error: DeviceError, phase| {
            warn_once(format_args!("kernels are not traced: {error}"));
            self.state.lock().is_finished = true;
            let closed_at = record_window_closed(id);
            self.completed.lock().push(CompletedWindow {
                id,
                opened_at,
                closed_at,
                auto_step_count: None,
                trace: None,
            });
            phase
        };
        if matches!(phase, Phase::Detached)
            && let Err(error) = self.tracer.attach()
        {
            return fail(error, Phase::Detached);
        }
        match self.tracer.start_collecting(self.stream.create_sink(id)) {
            Ok(()) => Phase::Collecting(self.state.lock().start_window(id, plan, opened_at)),
            Err(error) => fail(error, Phase::Attached),
        }
    }

    /// Detaches the tracer unless that is unsafe now, and returns the resulting phase.
    fn detach_if_safe(&self) -> Phase {
        match self.tracer.get_detach_blocker() {
            None => {
                self.tracer.detach();
                Phase::Detached
            }
            Some(DetachBlocker::GraphCapture) => Phase::Attached,
            Some(DetachBlocker::Permanent(reason)) => {
                warn_once(format_args!("the kernel tracer stays attached, which slows each launch a little: {reason}"));
                self.state.lock().stays_attached = true;
                Phase::Attached
            }
        }
    }
}
