//! The trace controller's state machine. It only makes decisions, and calls neither the tracer nor the driver.
//!
//! ```text
//!           attach          start             stop            GPU done
//! Detached ───────> Attached ─────> Collecting ─────> Draining ────────> Attached
//!     ^                 │
//!     └───── detach ────┘
//! ```
//!
//! Steps and timeouts make a window *due* to open, or mark the open one to stop. A thread then *claims* the phase,
//! which takes it out of the state, performs the transitions with no lock held, and puts the resulting phase back. A
//! thread that finds the phase claimed carries on training.
//!
//! A *step window* opens and stops between two *global steps*: global step n begins when the first worker begins its
//! training step n. A *timed window* is for a program without steps.

use std::time::{Duration, Instant};

use stepscope_core::Tick;
use stepscope_model::{Nanoseconds, WindowId, count_warm_up_steps};

use super::schedule::Schedule;

/// The length of a step window of [`Schedule::Auto`].
const AUTO_WINDOW_STEPS: u64 = 16;
/// It stops early after [`TARGET_WINDOW_DURATION`] or [`TARGET_WINDOW_BYTES`], once it has this many steps.
const MIN_AUTO_WINDOW_STEPS: u64 = 3;
/// A timed window stops this long after its first API call.
const TARGET_WINDOW_DURATION: Duration = Duration::from_secs(2);
const TARGET_WINDOW_BYTES: usize = 4 << 20;
/// A timed window also stops once it has more API calls than this.
const TARGET_WINDOW_CALLS: usize = 30_000;
/// A step window in which no step has begun for this long stops without one.
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// The window after warm-up opens once this many steps have followed it.
const MIN_STEADY_STEPS: usize = 2;

pub(super) enum Phase {
    Detached,
    /// Attached, and between windows.
    Attached,
    Collecting(OpenWindow),
    /// The window has stopped, and the GPU has yet to finish its operations.
    Draining(StoppedWindow),
}

/// The kind and length of a window.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum WindowPlan {
    /// A step window of this many steps.
    Steps(u64),
    /// A step window of [`Schedule::Auto`].
    Auto,
    /// A timed window that was requested.
    Timed,
    /// The timed window at the program's start. It is discarded if a step begins in it, as only set-up preceded that.
    Startup,
}

impl WindowPlan {
    /// Returns the length of a step window, or `None` for a timed one.
    fn step_count(self) -> Option<u64> {
        match self {
            Self::Steps(count) => Some(count),
            Self::Auto => Some(AUTO_WINDOW_STEPS),
            Self::Timed | Self::Startup => None,
        }
    }
}

pub(super) struct OpenWindow {
    id: WindowId,
    plan: WindowPlan,
    /// When it began to slow the program, and when it began to collect.
    opened_at: Tick,
    start: Tick,
    started_at: Instant,
    first_step: u64,
    latest_step: u64,
    /// The first global step after a step window.
    end_step: Option<u64>,
    /// When it first saw an API call, or last saw a step begin.
    last_activity: Option<Instant>,
    should_stop: bool,
    is_discarded: bool,
}

impl OpenWindow {
    /// Returns the window as stopped at the current tick.
    pub(super) fn stop(self) -> StoppedWindow {
        let Self { id, opened_at, start, is_discarded, .. } = self;
        let auto_step_count = (self.plan == WindowPlan::Auto).then_some(self.latest_step - self.first_step);
        StoppedWindow { id, opened_at, start, end: Tick::now(), is_discarded, auto_step_count }
    }

    /// Updates the window as global step `step` begins. `scheduled_length` is that of a window that starts there.
    fn on_step_begin(&mut self, step: u64, scheduled_length: Option<u64>, size: WindowSize) {
        self.latest_step = step;
        let Some(end_step) = self.end_step else {
            self.should_stop = true;
            self.is_discarded = self.plan == WindowPlan::Startup;
            return;
        };
        let has_run_long_enough = self.plan == WindowPlan::Auto
            && step >= self.first_step + MIN_AUTO_WINDOW_STEPS
            && (self.started_at.elapsed() > TARGET_WINDOW_DURATION || size.bytes > TARGET_WINDOW_BYTES);
        // The latest operations are not in its size yet, so it leaves room for two more steps.
        let projected_bytes = size.bytes + 2 * size.bytes / (step - self.first_step).max(1) as usize;
        if step >= end_step || has_run_long_enough || projected_bytes > size.max_bytes {
            self.should_stop = true;
        } else {
            // A scheduled window that starts inside this one merges with it.
            self.end_step = Some(end_step.max(step.saturating_add(scheduled_length.unwrap_or(0))));
            self.last_activity = Some(Instant::now());
        }
    }

    /// Marks the window to stop if it has timed out, or is a timed window with enough calls.
    fn check_timeouts(&mut self, api_call_count: usize) {
        if self.last_activity.is_none() && api_call_count > 0 {
            self.last_activity = Some(Instant::now());
        }
        let has_timed_out = |timeout| self.last_activity.is_some_and(|activity| activity.elapsed() > timeout);
        self.should_stop |= match self.end_step {
            Some(_) => has_timed_out(STEP_TIMEOUT),
            None => has_timed_out(TARGET_WINDOW_DURATION) || api_call_count > TARGET_WINDOW_CALLS,
        };
    }
}

/// A window and the ticks between which it collected.
#[derive(Clone, Copy)]
pub(super) struct StoppedWindow {
    pub(super) id: WindowId,
    pub(super) opened_at: Tick,
    pub(super) start: Tick,
    pub(super) end: Tick,
    pub(super) is_discarded: bool,
    /// The number of its steps, if it is a step window of [`Schedule::Auto`].
    pub(super) auto_step_count: Option<u64>,
}

/// The encoded size of the open window, and the limit past which its records would be dropped.
#[derive(Clone, Copy)]
pub(super) struct WindowSize {
    pub(super) bytes: usize,
    pub(super) max_bytes: usize,
}

/// Where a thread is when it drives the state machine.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Caller {
    /// On a stepping thread, just before a step.
    StepBoundary,
    /// On the collector, or at start-up.
    Background,
    /// On the collector, once the end of the recording can wait no longer for the GPU.
    Deadline,
}

pub(super) struct TraceState {
    /// `None` while a thread has claimed it.
    phase: Option<Phase>,
    schedule: Schedule,
    due_window: Option<WindowPlan>,
    next_window_id: WindowId,
    /// The latest global step that has been reported.
    latest_step: Option<u64>,
    /// The step from which the next window of [`Schedule::Auto`] after its first is due.
    pub(super) planned_auto_step: Option<u64>,
    /// When each global step began, while [`Schedule::Auto`] waits for the end of warm-up.
    warm_up_step_starts: Vec<Instant>,
    /// Whether detaching has been found unsafe for the rest of the process's life.
    pub(super) stays_attached: bool,
    /// No more windows open: tracing has failed, or the recording is ending.
    pub(super) is_finished: bool,
}

impl TraceState {
    /// Returns the state at the start of a process that may use `device_count` GPUs.
    pub(super) fn new(schedule: Schedule, device_count: usize) -> Self {
        // With several GPUs, start-up may be the only time at which the tracer can attach.
        let has_startup_window = device_count > 1 || (device_count == 1 && schedule == Schedule::Auto);
        Self {
            phase: Some(Phase::Detached),
            schedule,
            due_window: has_startup_window.then_some(WindowPlan::Startup),
            next_window_id: WindowId::default(),
            latest_step: None,
            planned_auto_step: None,
            warm_up_step_starts: Vec::new(),
            stays_attached: false,
            is_finished: false,
        }
    }

    /// Decides, as a worker begins its step `step`, whether the open window stops and whether another is due.
    pub(super) fn on_step_begin(&mut self, step: u64, size: WindowSize, take_request: impl FnOnce() -> Option<u64>) {
        if self.latest_step >= Some(step) {
            return;
        }
        self.latest_step = Some(step);
        let scheduled_length = self.schedule.get_window_length(step);
        if let Some(Phase::Collecting(window)) = &mut self.phase {
            window.on_step_begin(step, scheduled_length, size);
            if !window.should_stop {
                return;
            }
        }
        if self.schedule == Schedule::Auto && self.is_warm_up_over() {
            self.schedule = Schedule::Off;
            self.due_window = Some(WindowPlan::Auto);
        } else if self.due_window.and_then(WindowPlan::step_count).is_none() {
            let take_planned = || self.planned_auto_step.take_if(|first| step >= *first).map(|_| WindowPlan::Auto);
            self.due_window = scheduled_length.or_else(take_request).map(WindowPlan::Steps).or_else(take_planned);
        }
    }

    /// Applies the open window's timeouts. If there is none, `has_request` may make a timed window due.
    pub(super) fn on_poll(&mut self, api_call_count: usize, has_request: impl Fn() -> bool) {
        match &mut self.phase {
            Some(Phase::Collecting(window)) => window.check_timeouts(api_call_count),
            Some(Phase::Detached | Phase::Attached) if self.due_window.is_none() && has_request() => {
                self.due_window = Some(WindowPlan::Timed);
            }
            _ => {}
        }
    }

    /// Claims the phase if it is unclaimed and `caller` has a transition to make.
    pub(super) fn claim_phase(&mut self, caller: Caller) -> Option<Phase> {
        let is_background = caller == Caller::Background;
        let has_transition = match self.phase.as_ref()? {
            Phase::Detached => self.can_open_window(caller),
            Phase::Attached => self.can_open_window(caller) || (is_background && !self.stays_attached),
            Phase::Collecting(window) => window.should_stop || self.is_finished,
            Phase::Draining(_) => caller != Caller::StepBoundary,
        };
        self.phase.take_if(|_| has_transition)
    }

    pub(super) fn release_phase(&mut self, phase: Phase) {
        self.phase = Some(phase);
    }

    /// Returns whether a window is due, and of the kind that `caller` opens.
    fn can_open_window(&self, caller: Caller) -> bool {
        let is_step_boundary = caller == Caller::StepBoundary;
        !self.is_finished && self.due_window.is_some_and(|plan| plan.step_count().is_some() == is_step_boundary)
    }

    /// Takes the due window, if `caller` can open it, and assigns its id.
    pub(super) fn take_due_window(&mut self, caller: Caller) -> Option<(WindowId, WindowPlan)> {
        let can_open = self.can_open_window(caller);
        let plan = self.due_window.take_if(|_| can_open)?;
        let id = self.next_window_id;
        self.next_window_id.0 += 1;
        Some((id, plan))
    }

    /// Returns a window that starts collecting at the current tick and global step.
    pub(super) fn start_window(&self, id: WindowId, plan: WindowPlan, opened_at: Tick) -> OpenWindow {
        let first_step = self.latest_step.unwrap_or(0);
        OpenWindow {
            id,
            plan,
            start: Tick::now(),
            opened_at,
            started_at: Instant::now(),
            first_step,
            latest_step: first_step,
            end_step: plan.step_count().map(|count| first_step.saturating_add(count)),
            last_activity: None,
            should_stop: false,
            is_discarded: false,
        }
    }

    /// Returns whether a window is opening, open or draining.
    pub(super) fn has_window(&self) -> bool {
        !matches!(self.phase, Some(Phase::Detached | Phase::Attached))
    }

    /// Returns the first step that has to be reported to the state machine.
    pub(super) fn get_first_needed_step(&self) -> u64 {
        let expects_window = self.due_window.is_some() || !self.schedule.has_ended(self.latest_step.unwrap_or(0));
        if self.has_window() || (expects_window && !self.is_finished) {
            return 0;
        }
        self.planned_auto_step.filter(|_| !self.is_finished).unwrap_or(u64::MAX)
    }

    /// Returns whether an endless schedule skips the window of the cycle that holds `step`.
    pub(super) fn is_backing_off(&self, step: u64) -> bool {
        !self.is_finished && self.schedule.is_backing_off(step)
    }

    /// Notes that a step begins, and returns whether the steps so far include enough that follow warm-up.
    fn is_warm_up_over(&mut self) -> bool {
        self.warm_up_step_starts.push(Instant::now());
        let starts = self.warm_up_step_starts.array_windows();
        let durations: Vec<_> = starts.map(|&[start, end]| Nanoseconds::from(end - start)).collect();
        durations.len() - count_warm_up_steps(&durations, &durations.iter().copied().collect()) >= MIN_STEADY_STEPS
    }
}
