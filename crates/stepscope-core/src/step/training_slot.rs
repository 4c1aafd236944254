//! The thread-local slot that holds the open training step.
//!
//! Training steps do not nest: opening one ends the previous one. The step therefore lives here, where its successor
//! can reach it, and its guard holds only a [`Serial`] that identifies it.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

use super::open_step::OpenStep;

/// What opened a training step, which determines what becomes of it if another begins before it ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StepOrigin {
    /// A `step()` guard. It is completed, because a loop has assigned its next guard over the previous one.
    Guard,
    /// The `steps` iterator. It is cancelled, because that iterator was an outer loop, such as one over epochs.
    Iterator,
    /// The hooks, which inferred it. It is cancelled.
    Hooks,
}

/// Identifies an occupant of the slot. Unlike a step's number, it is never reused.
pub(super) type Serial = u64;

pub(super) struct TrainingStep {
    pub(super) step: OpenStep,
    pub(super) origin: StepOrigin,
    pub(super) serial: Serial,
}

struct Slot {
    occupant: Cell<Option<TrainingStep>>,
    next_serial: Cell<Serial>,
}

impl Drop for Slot {
    fn drop(&mut self) {
        if let Some(occupant) = self.occupant.take() {
            occupant.step.cancel();
        }
    }
}

thread_local! {
    static SLOT: Slot = const { Slot { occupant: Cell::new(None), next_serial: Cell::new(0) } };
    /// Whether a named step cancelled the thread's latest training step.
    pub(super) static WAS_INTERRUPTED: Cell<bool> = const { Cell::new(false) };
}

/// Whether the program has opened a training step itself, on any thread.
static HAS_EXPLICIT_STEPS: AtomicBool = AtomicBool::new(false);

pub(super) fn has_explicit_steps() -> bool {
    HAS_EXPLICIT_STEPS.load(Ordering::Relaxed)
}

/// Stores `step` in the slot and returns its serial number. Returns `step` itself if thread-locals are destroyed.
pub(super) fn store(step: OpenStep, origin: StepOrigin) -> Result<Serial, OpenStep> {
    WAS_INTERRUPTED.set(false);
    // Read first, so that stepping threads do not contend for the cache line.
    if origin != StepOrigin::Hooks && !has_explicit_steps() {
        HAS_EXPLICIT_STEPS.store(true, Ordering::Relaxed);
    }
    let Ok(serial) = SLOT.try_with(|slot| slot.next_serial.replace(slot.next_serial.get() + 1)) else {
        return Err(step);
    };
    SLOT.with(|slot| slot.occupant.set(Some(TrainingStep { step, origin, serial })));
    Ok(serial)
}

/// Removes and returns the slot's step, if it has one that `predicate` accepts.
pub(super) fn take_if(predicate: impl FnOnce(&TrainingStep) -> bool) -> Option<TrainingStep> {
    let take = |slot: &Slot| {
        let mut occupant = slot.occupant.take();
        let taken = occupant.take_if(|occupant| predicate(occupant));
        slot.occupant.set(occupant);
        taken
    };
    SLOT.try_with(take).ok()?
}
