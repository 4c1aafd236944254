//! The training step that the hooks infer where the program opens none itself. A thread has at most one.

use stepscope_model::StepKind;

use super::open_step::{OpenStep, TRAINING_STEP_CALLSITE, is_any_named_step_open, is_inside_step};
use super::training_slot::{self, StepOrigin, WAS_INTERRUPTED};
use crate::open_range::Nesting;
use crate::warning::warn_once;

/// Opens an implicit step, unless the calling thread is inside a step already.
///
/// A thread that runs no optimizer updates is a helper thread, and gets none, if the program opens training steps
/// itself or has a named step open.
pub fn begin(runs_updates: bool) {
    let is_helper_thread = || !runs_updates && (training_slot::has_explicit_steps() || is_any_named_step_open());
    if is_inside_step() || is_helper_thread() {
        return;
    }
    let mut step = OpenStep::new(&TRAINING_STEP_CALLSITE, StepKind::Training);
    step.begin_in_external_tools(Nesting::Unscoped);
    step.begin_in_recorder();
    if let Err(step) = training_slot::store(step, StepOrigin::Hooks) {
        step.cancel();
    }
}

/// Opens an implicit step for an update, if a named step cancelled the one that held its forward and backward passes.
pub fn resume() {
    if WAS_INTERRUPTED.get() && !is_inside_step() {
        warn_once(
            "a named step came between a pass and its update, so those passes count as between steps; \
             open the iteration with `stepscope::step()`",
        );
        begin(true);
    }
}

/// Completes the calling thread's implicit step, if it has one.
pub fn end() {
    if let Some(step) = take_implicit_step() {
        step.complete();
    }
}

/// Completes the calling thread's implicit step, if it has one, and then opens the next.
pub fn split() {
    if let Some(step) = take_implicit_step() {
        step.complete();
        begin(true);
    }
}

/// Cancels the calling thread's implicit step, if it has one. Call it when no update is going to complete the step.
pub fn cancel() {
    if let Some(step) = take_implicit_step() {
        step.cancel();
    }
}

fn take_implicit_step() -> Option<OpenStep> {
    training_slot::take_if(|occupant| occupant.origin == StepOrigin::Hooks).map(|occupant| occupant.step)
}
