//! The wrapper for models and layers.

use std::fmt::Display;
use std::panic::Location;

use stepscope_core::{Attributes, Callsite, Level, Range, is_enabled};

use crate::bypass_detector::{BypassDetector, impl_wrapper_traits};
use crate::phase::{BACKWARD, FORWARD, Pass};
use crate::traits::{Backward, Forward};

const HOOK_METHODS: &str = "`forward` or `forward_with`";

/// Wraps a model, so that its passes are `model.forward` and `model.backward`.
#[track_caller]
pub fn model<T>(model: T) -> Module<T> {
    Module { inner: model, role: Role::Model, bypass_detector: BypassDetector::new("model", HOOK_METHODS) }
}

/// Wraps a layer, so that its passes are `<name>.forward` and `<name>.backward`.
#[track_caller]
pub fn layer<T>(name: impl Display, layer: T) -> Module<T> {
    let caller = Location::caller();
    let intern_callsite = |pass: &Pass| Callsite::at(caller, &format_args!("{name}.{}", pass.suffix));
    let role = if is_enabled() {
        Role::Layer { forward: intern_callsite(&FORWARD), backward: intern_callsite(&BACKWARD) }
    } else {
        Role::Disabled
    };
    Module { inner: layer, role, bypass_detector: BypassDetector::new("layer", HOOK_METHODS) }
}

/// A model or layer with a range around each pass. It dereferences to what it wraps.
#[derive(Clone)]
pub struct Module<T> {
    inner: T,
    role: Role,
    bypass_detector: BypassDetector,
}

/// Determines which range a module opens.
#[derive(Clone, Copy)]
enum Role {
    Model,
    /// A layer, with the callsites of its two passes.
    Layer {
        forward: &'static Callsite,
        backward: &'static Callsite,
    },
    /// A layer that was wrapped while profiling was disabled.
    Disabled,
}

impl Role {
    /// Opens the range of the pass in `direction`.
    #[inline]
    fn open_range(self, direction: Direction) -> Range {
        match (self, direction) {
            (Self::Model, Direction::Forward) => FORWARD.open_range(),
            (Self::Model, Direction::Backward) => BACKWARD.open_range(),
            (Self::Layer { forward, .. }, Direction::Forward) => {
                Range::open(forward, &Attributes::styled(FORWARD.argb, Level::Finest))
            }
            (Self::Layer { backward, .. }, Direction::Backward) => {
                Range::open(backward, &Attributes::styled(BACKWARD.argb, Level::Finest))
            }
            (Self::Disabled, _) => Range::default(),
        }
    }
}

#[derive(Clone, Copy)]
enum Direction {
    Forward,
    Backward,
}

impl_wrapper_traits!(Module);

impl<T> Module<T> {
    /// Runs the wrapped object's [`Forward::forward`] inside its range.
    #[inline]
    pub fn forward<Input, Output>(&mut self, input: Input) -> Output
    where
        T: Forward<Input, Output = Output>,
    {
        self.forward_with_mut(|inner| inner.forward(input))
    }

    /// Runs the wrapped object's [`Backward::backward`] inside its range.
    #[inline]
    pub fn backward<Input, Output>(&mut self, input: Input) -> Output
    where
        T: Backward<Input, Output = Output>,
    {
        self.backward_with_mut(|inner| inner.backward(input))
    }

    /// Runs a forward pass of any signature that takes `&self`.
    #[inline]
    pub fn forward_with<'a, R>(&'a self, pass: impl FnOnce(&'a T) -> R) -> R {
        let _range = self.open_range(Direction::Forward);
        pass(&self.inner)
    }

    /// Runs a forward pass of any signature that takes `&mut self`.
    #[inline]
    pub fn forward_with_mut<'a, R>(&'a mut self, pass: impl FnOnce(&'a mut T) -> R) -> R {
        let _range = self.open_range(Direction::Forward);
        pass(&mut self.inner)
    }

    /// Runs a backward pass of any signature that takes `&self`.
    #[inline]
    pub fn backward_with<'a, R>(&'a self, pass: impl FnOnce(&'a T) -> R) -> R {
        let _range = self.open_range(Direction::Backward);
        pass(&self.inner)
    }

    /// Runs a backward pass of any signature that takes `&mut self`.
    #[inline]
    pub fn backward_with_mut<'a, R>(&'a mut self, pass: impl FnOnce(&'a mut T) -> R) -> R {
        let _range = self.open_range(Direction::Backward);
        pass(&mut self.inner)
    }

    /// Returns a function that opens this layer's backward range, for an autograd engine, which has no per-layer call
    /// to wrap. Returns `None` for a model, or if profiling is disabled.
    #[doc(hidden)]
    pub fn backward_range_opener(&self) -> Option<Box<dyn Fn() -> Range + Send + Sync>> {
        let role = self.role;
        if !is_enabled() || !matches!(role, Role::Layer { .. }) {
            return None;
        }
        Some(Box::new(move || role.open_range(Direction::Backward)))
    }

    /// Records a hooked call and opens its range, if profiling is enabled.
    #[inline]
    fn open_range(&self, direction: Direction) -> Range {
        if !is_enabled() {
            return Range::default();
        }
        self.bypass_detector.record_hooked_call();
        self.role.open_range(direction)
    }
}

impl<Input, T: Forward<Input>> Forward<Input> for Module<T> {
    type Output = T::Output;

    fn forward(&mut self, input: Input) -> T::Output {
        Module::forward(self, input)
    }
}

impl<Input, T: Backward<Input>> Backward<Input> for Module<T> {
    type Output = T::Output;

    fn backward(&mut self, input: Input) -> T::Output {
        Module::backward(self, input)
    }
}
