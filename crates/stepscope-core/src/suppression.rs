//! Per-thread suppression of annotations, which makes stepscope safe to re-enter.
//!
//! A program may annotate its global allocator, so any allocation that stepscope makes can call back into stepscope.
//! Code that allocates during one-time initialization, or while it holds a lock, therefore suppresses annotations.

use std::cell::Cell;

thread_local!(static IS_SUPPRESSED: Cell<bool> = const { Cell::new(false) });

/// Runs `action`, during which [`is_enabled`](crate::is_enabled) returns `false` on the calling thread.
#[inline]
pub fn suppress_annotations<R>(action: impl FnOnce() -> R) -> R {
    struct Restore(bool);

    impl Drop for Restore {
        #[inline]
        fn drop(&mut self) {
            IS_SUPPRESSED.set(self.0);
        }
    }

    let _restore = Restore(IS_SUPPRESSED.replace(true));
    action()
}

#[inline(always)]
pub(crate) fn is_suppressed() -> bool {
    IS_SUPPRESSED.get()
}
