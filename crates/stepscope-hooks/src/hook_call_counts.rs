//! Detects, at run time, a phase whose calls all bypass their hook.
//!
//! Each thread counts its hooked calls by phase. A training loop has all three phases, so a count that is still zero
//! after the other phases have run repeatedly causes a warning.

use std::cell::Cell;

use stepscope_core::warn_once;

/// A phase of a training step.
#[derive(Clone, Copy)]
pub(crate) enum Phase {
    Forward,
    Backward,
    Update,
}

/// The update count at which a missing forward or backward pass is reported.
const UPDATE_COUNT_AT_CHECK: u64 = 3;
/// The backward pass count at which a missing update is reported. It exceeds any practical gradient accumulation.
const BACKWARD_COUNT_AT_CHECK: u64 = 300;

#[derive(Clone, Copy)]
struct HookCallCounts {
    forward: u64,
    backward: u64,
    update: u64,
}

thread_local! {
    static COUNTS: Cell<HookCallCounts> = const { Cell::new(HookCallCounts { forward: 0, backward: 0, update: 0 }) };
}

/// Counts a hooked call of `phase` on this thread, and warns if the counts show that another phase is missing.
pub(crate) fn count_call(phase: Phase, has_optimizer: bool) {
    let mut counts = COUNTS.get();
    match phase {
        Phase::Forward => counts.forward += 1,
        Phase::Backward => counts.backward += 1,
        Phase::Update => counts.update += 1,
    }
    COUNTS.set(counts);
    let missing = match (phase, counts) {
        (Phase::Update, HookCallCounts { forward: 0, backward: 1.., update: UPDATE_COUNT_AT_CHECK }) => "forward",
        (Phase::Update, HookCallCounts { forward: 1.., backward: 0, update: UPDATE_COUNT_AT_CHECK }) => "backward",
        (Phase::Backward, HookCallCounts { backward: BACKWARD_COUNT_AT_CHECK, update: 0, .. }) if has_optimizer => {
            "update"
        }
        _ => return,
    };
    warn_once(format_args!(
        "a training loop has no `model.{missing}`; make that call through its wrapper, or inside `hooks::{missing}`"
    ));
}

/// Returns whether this thread has run a hooked update.
pub(crate) fn has_updated() -> bool {
    COUNTS.get().update > 0
}
