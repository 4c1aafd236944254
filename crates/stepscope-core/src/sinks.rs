//! The set of enabled sinks, held in one byte so that a disabled annotation costs one load.

use std::sync::atomic::{AtomicBool, AtomicU8, Ordering};

/// A bit set of the consumers of annotations.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct EnabledSinks(u8);

/// Non-zero at first, so that the first annotation leaves the fast path and initializes stepscope.
static ENABLED: AtomicU8 = AtomicU8::new(EnabledSinks::UNINITIALIZED.0);
static IS_FORKED_CHILD: AtomicBool = AtomicBool::new(false);

impl EnabledSinks {
    pub(crate) const NONE: Self = Self(0);
    /// Not a sink: the next annotation must run the one-time set-up for this process.
    pub(crate) const UNINITIALIZED: Self = Self(1);
    /// An NVTX tool, such as nsys.
    pub(crate) const NVTX: Self = Self(2);
    /// A capture range, which needs steps to be counted even if no sink consumes ranges.
    pub(crate) const CAPTURE_RANGE: Self = Self(4);
    /// The recorder, which reads the event buffer.
    pub(crate) const RECORDER: Self = Self(8);
    /// The sinks that consume ranges.
    pub(crate) const RANGE_SINKS: Self = Self(Self::NVTX.0 | Self::RECORDER.0);

    /// Returns the current set, synchronizing with the threads that enabled its members.
    #[inline]
    pub(crate) fn load() -> Self {
        Self(ENABLED.load(Ordering::Acquire))
    }

    #[inline(always)]
    pub(crate) fn load_relaxed() -> Self {
        Self(ENABLED.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// Returns whether any sink in `self` is enabled.
    #[inline]
    pub(crate) fn is_enabled(self) -> bool {
        Self::load().intersects(self)
    }

    /// Adds `self` to the process's set.
    pub(crate) fn enable(self) {
        ENABLED.fetch_or(self.0, Ordering::Release);
    }

    /// Removes `self` from the process's set, and returns whether it was there.
    pub(crate) fn disable(self) -> bool {
        Self(ENABLED.fetch_and(!self.0, Ordering::Release)).intersects(self)
    }
}

/// Returns whether the recorder is enabled.
#[inline]
pub fn is_recording() -> bool {
    EnabledSinks::RECORDER.is_enabled()
}

/// Returns whether this process was forked after stepscope was initialized. Such a process must not call CUDA.
pub fn is_forked_child() -> bool {
    IS_FORKED_CHILD.load(Ordering::Relaxed)
}

/// Disables every sink in a forked child, which has no recorder threads. Async-signal-safe.
///
/// If the parent was recording, `UNINITIALIZED` is left set, so that the child's first annotation can print a warning.
pub(crate) extern "C" fn disable_after_fork() {
    let warning_is_due = is_recording() || (is_forked_child() && EnabledSinks::UNINITIALIZED.is_enabled());
    IS_FORKED_CHILD.store(true, Ordering::Relaxed);
    let remaining = if warning_is_due { EnabledSinks::UNINITIALIZED } else { EnabledSinks::NONE };
    ENABLED.store(remaining.0, Ordering::Release);
}
