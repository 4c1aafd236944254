//! Steps that the program opens itself, and their guard.

use std::fmt::Display;
use std::marker::PhantomData;
use std::panic::Location;

use stepscope_model::StepKind;

use super::implicit;
use super::open_step::{OpenStep, TRAINING_STEP_CALLSITE, is_inside_step};
use super::training_slot::{self, Serial, StepOrigin, WAS_INTERRUPTED};
use crate::callsite::Callsite;
use crate::open_range::Nesting;
use crate::startup::is_enabled;
use crate::warning::warn_once;

/// Opens one training step, a range called `iteration`, which ends when the guard is dropped.
///
/// Training steps do not nest: this one ends any other that the thread has open.
#[inline]
pub fn step() -> Step {
    if is_enabled() { Step::open(StepCallsite::TRAINING, StepOrigin::Guard) } else { Step::default() }
}

/// Like [`step`], but opens nothing if the thread is inside a step that the program opened.
pub fn step_unless_nested() -> Step {
    implicit::cancel();
    if is_inside_step() { Step::default() } else { step() }
}

/// Opens a step of another kind, such as `eval`. It is not counted as a training step, nor in the time of one.
#[inline]
#[track_caller]
pub fn step_named(name: impl Display) -> Step {
    if is_enabled() {
        Step::open(StepCallsite::at(Location::caller(), &name), StepOrigin::Guard)
    } else {
        Step::default()
    }
}

/// The name, source location and kind of a step.
#[derive(Clone, Copy, Debug)]
pub(super) struct StepCallsite {
    callsite: &'static Callsite,
    kind: StepKind,
}

impl StepCallsite {
    pub(super) const TRAINING: Self = Self { callsite: &TRAINING_STEP_CALLSITE, kind: StepKind::Training };

    pub(super) fn at(caller: &'static Location<'static>, name: &dyn Display) -> Self {
        let callsite = Callsite::at(caller, name);
        Self { callsite, kind: StepKind::from_name(callsite.name()) }
    }
}

/// Where a guard's step is stored.
#[derive(Debug)]
enum StepStorage {
    Owned(OpenStep),
    /// In the thread's training slot, unless a later step has ended it.
    InTrainingSlot(Serial),
}

/// A step that ends when this guard is dropped. It belongs to its thread, and so is not `Send`.
#[derive(Debug, Default)]
#[must_use = "the step ends when its guard is dropped; bind it with `let _step = …`"]
pub struct Step(Option<StepStorage>, PhantomData<*const ()>);

impl Step {
    /// Begins a step in every sink.
    pub(super) fn open(StepCallsite { callsite, kind }: StepCallsite, origin: StepOrigin) -> Self {
        end_superseded_step(kind);
        Self::begin(OpenStep::new(callsite, kind), origin)
    }

    /// Emits the beginning of `step` to every sink, and returns its guard.
    #[inline]
    pub(super) fn begin(mut step: OpenStep, origin: StepOrigin) -> Self {
        step.begin_in_external_tools(Nesting::Scoped);
        step.begin_in_recorder();
        Self::from_open_step(step, origin)
    }

    /// Begins an iterator's step in the recorder only, which alone can undo that. Confirm or cancel it next.
    pub(super) fn open_tentative(StepCallsite { callsite, kind }: StepCallsite) -> Self {
        end_superseded_step(kind);
        let mut step = OpenStep::new(callsite, kind);
        step.begin_in_recorder();
        Self::from_open_step(step, StepOrigin::Iterator)
    }

    /// Begins a tentative step in the other sinks too.
    pub(super) fn confirm(&mut self) {
        if let Some(mut step) = self.take_open_step() {
            step.begin_in_external_tools(Nesting::Scoped);
            *self = Self::from_open_step(step, StepOrigin::Iterator);
        }
    }

    pub(super) fn cancel(mut self) {
        if let Some(step) = self.take_open_step() {
            step.cancel();
        }
    }

    fn from_open_step(step: OpenStep, origin: StepOrigin) -> Self {
        let storage = match step.kind {
            StepKind::Training => {
                training_slot::store(step, origin).map_or_else(StepStorage::Owned, StepStorage::InTrainingSlot)
            }
            StepKind::Named => StepStorage::Owned(step),
        };
        Self(Some(storage), PhantomData)
    }

    /// Returns the guard's step, unless it has already ended, and leaves the guard empty.
    fn take_open_step(&mut self) -> Option<OpenStep> {
        match self.0.take()? {
            StepStorage::Owned(step) => Some(step),
            StepStorage::InTrainingSlot(serial) => {
                training_slot::take_if(|occupant| occupant.serial == serial).map(|occupant| occupant.step)
            }
        }
    }
}

impl Drop for Step {
    #[inline]
    fn drop(&mut self) {
        if self.0.is_some()
            && let Some(step) = self.take_open_step()
        {
            step.complete();
        }
    }
}

/// Ends the thread's open training step if a new step of `new_kind` supersedes it.
///
/// A training step supersedes any other. A named step supersedes only an implicit one, and nests in the rest.
fn end_superseded_step(new_kind: StepKind) {
    let superseded =
        training_slot::take_if(|occupant| new_kind == StepKind::Training || occupant.origin == StepOrigin::Hooks);
    let Some(superseded) = superseded else { return };
    match superseded.origin {
        StepOrigin::Guard => superseded.step.complete(),
        StepOrigin::Iterator => {
            warn_once("a training step opened inside an iteration of `steps`, so only the inner one counts");
            superseded.step.cancel();
        }
        StepOrigin::Hooks => {
            superseded.step.cancel();
            WAS_INTERRUPTED.set(new_kind == StepKind::Named);
        }
    }
}
