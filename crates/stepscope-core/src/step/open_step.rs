//! The life cycle of one step: numbering it, emitting it to the sinks, and completing or cancelling it.

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepscope_model::StepKind;

use crate::attributes::Attributes;
use crate::callsite::Callsite;
use crate::event_buffer::{Resumption, StepInfo};
use crate::level::Level;
use crate::open_range::{Nesting, OpenRange};
use crate::recorder_hooks::get_active_hooks;
use crate::sinks::is_recording;
use crate::worker::Worker;
use crate::{capture_range, raw, sampling, timing};

pub(super) static TRAINING_STEP_CALLSITE: Callsite = Callsite::new(StepKind::TRAINING_NAME, "", 0);

/// How many named steps are open, on all threads.
static OPEN_NAMED_STEP_COUNT: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    /// How many steps of either kind the thread has open. While it has any, it holds their worker.
    static DEPTH: Cell<u32> = const { Cell::new(0) };
}

/// Returns whether the calling thread has a step of either kind open.
pub(super) fn is_inside_step() -> bool {
    DEPTH.get() > 0
}

/// Returns whether any thread has a named step open.
pub(super) fn is_any_named_step_open() -> bool {
    OPEN_NAMED_STEP_COUNT.load(Ordering::Relaxed) > 0
}

/// A step that has its number, and must be completed or cancelled once.
#[derive(Debug)]
pub(super) struct OpenStep {
    range: OpenRange,
    callsite: &'static Callsite,
    pub(super) worker: &'static Worker,
    pub(super) number: u64,
    pub(super) kind: StepKind,
    pub(super) resumption: Resumption,
    is_outermost: bool,
}

impl OpenStep {
    /// Takes a worker, unless the thread holds one, and its next number for a step of `kind`. No sink sees the step yet.
    #[inline]
    pub(super) fn new(callsite: &'static Callsite, kind: StepKind) -> Self {
        let held_worker = Worker::get_last_held().filter(|_| is_inside_step());
        let worker = held_worker.unwrap_or_else(|| Worker::acquire_for_step(kind));
        let number = worker.take_number(kind);
        let is_outermost = held_worker.is_none();
        if kind == StepKind::Named {
            OPEN_NAMED_STEP_COUNT.fetch_add(1, Ordering::Relaxed);
        } else if is_outermost && let Some(hooks) = get_active_hooks() {
            hooks.on_step_begin(number);
        }
        DEPTH.set(DEPTH.get() + 1);
        Self { range: OpenRange::new(), callsite, worker, number, kind, resumption: Resumption::Never, is_outermost }
    }

    /// Opens training step `number` of `worker` again, unless the worker is held or has begun a later step.
    pub(super) fn try_resume(worker: &'static Worker, number: u64) -> Option<Self> {
        (!is_inside_step() && worker.try_acquire_at_step(number)).then(|| {
            DEPTH.set(1);
            Self {
                range: OpenRange::new(),
                callsite: &TRAINING_STEP_CALLSITE,
                worker,
                number,
                kind: StepKind::Training,
                resumption: Resumption::Resumed,
                is_outermost: true,
            }
        })
    }

    #[inline]
    fn attributes(&self) -> Attributes {
        let payload = (self.kind == StepKind::Training).then(|| self.number.into());
        Attributes { payload, ..Attributes::styled(self.kind.argb(), Level::Coarsest) }
    }

    /// Does the part of beginning a step that cannot be undone: the capture range, the sync and the NVTX range.
    #[inline]
    pub(super) fn begin_in_external_tools(&mut self, nesting: Nesting) {
        if self.kind == StepKind::Training {
            capture_range::on_step_begin(self.number);
        }
        let attributes = self.attributes();
        raw::synchronize_if_required(&mut self.range, &attributes);
        self.range.begin_in_nvtx(self.callsite, &attributes, nesting);
    }

    /// Decides how the step is sampled, and writes its beginning to the event buffer.
    #[inline]
    pub(super) fn begin_in_recorder(&mut self) {
        if !is_recording() {
            return;
        }
        let mut levels = sampling::get_levels(self.worker, self.number);
        sampling::set_current_step(self.number, levels);
        let has_moved = self.worker.take_has_moved();
        let is_outermost_training = self.is_outermost && self.kind == StepKind::Training;
        let probe = match is_outermost_training {
            true => sampling::probe_training_step_begin(has_moved),
            false => {
                let training_number = get_training_number(self.worker, !self.is_outermost);
                sampling::probe_inner_step_begin(self.worker, self.kind, training_number, &mut levels)
            }
        };
        let info = StepInfo {
            kind: self.kind,
            number: self.number,
            worker: self.worker.id,
            levels,
            resumption: self.resumption,
            has_moved,
            has_timers: timing::has_timers(),
        };
        self.range.begin_step_in_recorder(self.callsite, info, probe, is_outermost_training);
    }

    /// Ends the step, which is counted.
    #[inline]
    pub(super) fn complete(self) {
        raw::pop_range(self.range);
        if self.kind == StepKind::Training {
            capture_range::on_step_end(self.number);
        }
        leave_step(self.worker, self.kind);
    }

    /// Ends the step without counting it. The next step of its kind reuses its number, unless a later one has begun.
    pub(super) fn cancel(self) {
        self.range.cancel();
        self.worker.return_number(self.kind, self.number);
        leave_step(self.worker, self.kind);
    }
}

/// Returns the number of the current training step of `worker`: the enclosing one if `is_enclosed`, or else the next.
#[inline]
fn get_training_number(worker: &Worker, is_enclosed: bool) -> u64 {
    worker.get_next_number(StepKind::Training).saturating_sub(is_enclosed.into())
}

/// Updates the counters after a step of `kind`. What follows is sampled with the enclosing training step, or the next.
#[inline]
fn leave_step(worker: &Worker, kind: StepKind) {
    if kind == StepKind::Named {
        OPEN_NAMED_STEP_COUNT.fetch_sub(1, Ordering::Relaxed);
    }
    DEPTH.set(DEPTH.get() - 1);
    let number = get_training_number(worker, is_inside_step());
    sampling::set_current_step(number, sampling::get_levels(worker, number));
    if !is_inside_step() {
        worker.release();
    }
}
