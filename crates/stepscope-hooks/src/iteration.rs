//! Infers where a training step ends from the hooked calls that a thread makes.
//!
//! Each thread has a list of *registered* optimizers: those that were wrapped on it or have updated on it. Each is at
//! first *awaited*. Two rules place the boundaries:
//!
//! 1. A step ends after an update, once every awaited optimizer has updated in it. Passes with no update after them, as
//!    in gradient accumulation, therefore belong to the step of the next update.
//! 2. A step holds at most one update by each optimizer, so it also ends before a second one. That optimizer is awaited
//!    from then on, and those that the step waited for in vain are not.
//!
//! There are thus as many steps as the most frequent optimizer has updates. A less frequent one, such as a WGAN's
//! generator, is part of whichever step is open.

use std::cell::RefCell;
use std::sync::atomic::{AtomicU64, Ordering};

use stepscope_core::{implicit, is_enabled};

/// Identifies a wrapped optimizer within the process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct OptimizerId(u64);

impl OptimizerId {
    fn allocate() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self(NEXT_ID.fetch_add(1, Ordering::Relaxed))
    }
}

struct RegisteredOptimizer {
    id: OptimizerId,
    /// Whether it has updated in the current step.
    has_updated: bool,
    /// Whether a step stays open until it has updated.
    is_awaited: bool,
}

impl RegisteredOptimizer {
    fn new(id: OptimizerId) -> Self {
        Self { id, has_updated: false, is_awaited: true }
    }
}

thread_local! {
    static OPTIMIZERS: RefCell<Vec<RegisteredOptimizer>> = const { RefCell::new(Vec::new()) };
}

/// Applies `action` to this thread's registered optimizers. Returns `true` if the thread-local has been destroyed.
fn with_optimizers(action: impl FnOnce(&mut Vec<RegisteredOptimizer>) -> bool) -> bool {
    OPTIMIZERS.try_with(|optimizers| action(&mut optimizers.borrow_mut())).unwrap_or(true)
}

/// Returns whether this thread has a registered optimizer.
pub(crate) fn has_optimizer() -> bool {
    with_optimizers(|optimizers| !optimizers.is_empty())
}

/// Keeps an optimizer registered. Dropping a thread's last registration abandons its open step.
#[derive(Debug)]
pub(crate) struct OptimizerRegistration {
    pub(crate) id: OptimizerId,
}

impl OptimizerRegistration {
    /// Registers a new optimizer on this thread, if profiling is enabled.
    pub(crate) fn new() -> Self {
        let id = OptimizerId::allocate();
        if is_enabled() {
            let _ = OPTIMIZERS.try_with(|optimizers| optimizers.borrow_mut().push(RegisteredOptimizer::new(id)));
        }
        Self { id }
    }
}

impl Clone for OptimizerRegistration {
    /// A clone is often a checkpoint, so it is not registered until its first update.
    fn clone(&self) -> Self {
        Self { id: OptimizerId::allocate() }
    }
}

impl Drop for OptimizerRegistration {
    fn drop(&mut self) {
        if !is_enabled() {
            return;
        }
        let was_last = with_optimizers(|optimizers| {
            let removed_count = optimizers.extract_if(.., |optimizer| optimizer.id == self.id).count();
            removed_count > 0 && optimizers.is_empty()
        });
        if was_last {
            implicit::cancel();
        }
    }
}

/// Applies rule 2 when an update begins, and rule 1 when it is dropped.
pub(crate) struct StepBoundaryGuard {
    /// The optimizer that is updating, or `None` for a `hooks::update` closure.
    optimizer_id: Option<OptimizerId>,
}

impl StepBoundaryGuard {
    /// Begins an update by `optimizer_id`, in a new step if the open one already has an update by that optimizer.
    pub(crate) fn begin_update(optimizer_id: Option<OptimizerId>) -> Self {
        if let Some(id) = optimizer_id
            && with_optimizers(|optimizers| reset_if_repeated(optimizers, id))
        {
            implicit::split();
        }
        Self { optimizer_id }
    }
}

impl Drop for StepBoundaryGuard {
    fn drop(&mut self) {
        if with_optimizers(|optimizers| record_update(optimizers, self.optimizer_id)) {
            implicit::end();
        }
    }
}

/// Returns whether optimizer `id` has updated in the current step, and if so resets `optimizers` for the next step.
fn reset_if_repeated(optimizers: &mut [RegisteredOptimizer], id: OptimizerId) -> bool {
    let is_repeated = optimizers.iter().any(|optimizer| optimizer.id == id && optimizer.has_updated);
    if is_repeated {
        for optimizer in optimizers {
            optimizer.is_awaited = optimizer.id == id || (optimizer.is_awaited && optimizer.has_updated);
            optimizer.has_updated = false;
        }
    }
    is_repeated
}

/// Records an update by `optimizer_id`, and returns whether it completes the step. One by a closure always does.
fn record_update(optimizers: &mut Vec<RegisteredOptimizer>, optimizer_id: Option<OptimizerId>) -> bool {
    if let Some(id) = optimizer_id {
        match optimizers.iter_mut().find(|optimizer| optimizer.id == id) {
            Some(optimizer) => optimizer.has_updated = true,
            None => optimizers.push(RegisteredOptimizer { has_updated: true, ..RegisteredOptimizer::new(id) }),
        }
    }
    let is_step_complete =
        optimizer_id.is_none() || optimizers.iter().all(|optimizer| optimizer.has_updated || !optimizer.is_awaited);
    if is_step_complete {
        for optimizer in optimizers {
            optimizer.has_updated = false;
        }
    }
    is_step_complete
}
