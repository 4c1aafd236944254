//! The three phases of a step, and the closures that run in them.

use stepscope_core::{Attributes, Callsite, Level, Range, implicit, is_enabled};

use crate::hook_call_counts::{self, Phase};
use crate::iteration::{self, OptimizerId, StepBoundaryGuard};

/// The colour and names of the forward or the backward pass through the model.
pub(crate) struct Pass {
    pub(crate) suffix: &'static str,
    pub(crate) argb: u32,
    phase: Phase,
    callsite: Callsite,
}

pub(crate) static FORWARD: Pass = Pass {
    suffix: "forward",
    argb: 0xFF76B900,
    phase: Phase::Forward,
    callsite: Callsite::new("model.forward", "", 0),
};
pub(crate) static BACKWARD: Pass = Pass {
    suffix: "backward",
    argb: 0xFF7FDBFF,
    phase: Phase::Backward,
    callsite: Callsite::new("model.backward", "", 0),
};
const UPDATE_ARGB: u32 = 0xFFE60012;

impl Pass {
    /// Opens the whole model's range, and an iteration if none is open.
    pub(crate) fn open_range(&'static self) -> Range {
        let has_optimizer = iteration::has_optimizer();
        hook_call_counts::count_call(self.phase, has_optimizer);
        implicit::begin(has_optimizer || hook_call_counts::has_updated());
        Range::open(&self.callsite, &Attributes::styled(self.argb, Level::Second))
    }

    /// Runs `pass` inside the whole model's range.
    #[inline]
    fn run_in_range<R>(&'static self, pass: impl FnOnce() -> R) -> R {
        let _range = is_enabled().then(|| self.open_range());
        pass()
    }
}

/// Runs `pass` as `model.forward`.
#[inline]
pub fn forward<R>(pass: impl FnOnce() -> R) -> R {
    FORWARD.run_in_range(pass)
}

/// Runs `pass` as `model.backward`.
#[inline]
pub fn backward<R>(pass: impl FnOnce() -> R) -> R {
    BACKWARD.run_in_range(pass)
}

/// Runs `update` as `model.update`, and then ends the iteration that hooks opened.
#[inline]
pub fn update<R>(update: impl FnOnce() -> R) -> R {
    let _guard = is_enabled().then(|| UpdateGuard::open(None));
    update()
}

/// An update in progress. The fields drop in order, so the range closes before the iteration does.
pub(crate) struct UpdateGuard {
    _range: Range,
    _step_boundary: StepBoundaryGuard,
}

impl UpdateGuard {
    /// Opens `model.update`. `optimizer_id` is `None` for a `hooks::update` closure.
    pub(crate) fn open(optimizer_id: Option<OptimizerId>) -> Self {
        static CALLSITE: Callsite = Callsite::new("model.update", "", 0);
        hook_call_counts::count_call(Phase::Update, optimizer_id.is_some());
        let step_boundary = StepBoundaryGuard::begin_update(optimizer_id);
        implicit::resume();
        let range = Range::open(&CALLSITE, &Attributes::styled(UPDATE_ARGB, Level::Second));
        Self { _range: range, _step_boundary: step_boundary }
    }
}
