//! Detects a wrapper that was used, but never through its hook.
//!
//! A wrapper dereferences to what it wraps. Its own `forward`, `backward` and `update` shadow the wrapped object's,
//! so those calls cannot bypass the hook. A method with another name can, and so can a function that is passed the
//! inner object. No type can rule that out, so it is reported when the wrapper is dropped.
//!
//! The shadowing methods return a type parameter. If they returned `T::Output`, method resolution would skip them for a
//! `T` that lacks the trait, and silently select the wrapped object's method.

use std::panic::Location;
use std::sync::atomic::{AtomicU8, Ordering};

use stepscope_core::{is_enabled, warn_once};

// The states of a detector. Its state only ever increases.
const UNUSED: u8 = 0;
const BYPASSED: u8 = 1;
const HOOKED: u8 = 2;

/// Warns when it is dropped if its wrapper was dereferenced, but never called through a hook.
#[derive(Debug)]
pub(crate) struct BypassDetector {
    state: AtomicU8,
    /// `model`, `layer` or `optimizer`, for the warning.
    wrapped_kind: &'static str,
    /// The wrapper's methods that the warning recommends.
    hook_methods: &'static str,
    wrapped_at: &'static Location<'static>,
}

impl BypassDetector {
    #[track_caller]
    pub(crate) fn new(wrapped_kind: &'static str, hook_methods: &'static str) -> Self {
        Self { state: AtomicU8::new(UNUSED), wrapped_kind, hook_methods, wrapped_at: Location::caller() }
    }

    #[inline]
    pub(crate) fn record_hooked_call(&self) {
        self.advance_state(HOOKED);
    }

    #[inline]
    pub(crate) fn record_dereference(&self) {
        self.advance_state(BYPASSED);
    }

    /// Raises the state to at least `state`.
    #[inline]
    fn advance_state(&self, state: u8) {
        // Loading first avoids cache line contention between threads that share a model.
        if self.state.load(Ordering::Relaxed) < state {
            self.state.fetch_max(state, Ordering::Relaxed);
        }
    }
}

impl Clone for BypassDetector {
    fn clone(&self) -> Self {
        Self { state: AtomicU8::new(UNUSED), ..*self }
    }
}

impl Drop for BypassDetector {
    fn drop(&mut self) {
        if *self.state.get_mut() == BYPASSED && !std::thread::panicking() && is_enabled() {
            let Self { wrapped_kind, hook_methods, wrapped_at, .. } = self;
            warn_once(format_args!(
                "the {wrapped_kind} wrapped at {wrapped_at} was used, but no call went through its hook; \
                 call the wrapper's {hook_methods}"
            ));
        }
    }
}

/// Implements `into_inner`, `Deref`, `DerefMut` and `Debug` for a wrapper with fields `inner` and `bypass_detector`.
macro_rules! impl_wrapper_traits {
    ($wrapper:ident) => {
        impl<T> $wrapper<T> {
            /// Returns the wrapped object.
            pub fn into_inner(self) -> T {
                self.inner
            }
        }

        impl<T> std::ops::Deref for $wrapper<T> {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                self.bypass_detector.record_dereference();
                &self.inner
            }
        }

        impl<T> std::ops::DerefMut for $wrapper<T> {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                self.bypass_detector.record_dereference();
                &mut self.inner
            }
        }

        impl<T: std::fmt::Debug> std::fmt::Debug for $wrapper<T> {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                self.inner.fmt(f)
            }
        }
    };
}

pub(crate) use impl_wrapper_traits;
