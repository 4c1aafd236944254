//! The wrapper for models and layers.

use std::fmt::Display;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

use candle_core::{ModuleT, Result, Tensor};
use stepscope::hooks;

use crate::autograd;

/// Wraps a model, so that its pass is `model.forward`. The wrapper is a [`candle_core::Module`] if the model is.
#[track_caller]
pub fn model<T>(model: T) -> Module<T> {
    Module::new(hooks::model(model))
}

/// [`model`], for a wrapper that has to be a [`ModuleT`] itself.
#[track_caller]
pub fn model_t<T: ModuleT>(model: T) -> Module<T, WithTrainFlag> {
    Module::new(hooks::model(model))
}

/// Wraps a layer, so that its pass is `<name>.forward`. The wrapper is a [`candle_core::Module`] if the layer is.
#[track_caller]
pub fn layer<T>(name: impl Display, layer: T) -> Module<T> {
    Module::new(hooks::layer(name, layer))
}

/// [`layer`], for a wrapper that has to be a [`ModuleT`] itself.
#[track_caller]
pub fn layer_t<T: ModuleT>(name: impl Display, layer: T) -> Module<T, WithTrainFlag> {
    Module::new(hooks::layer(name, layer))
}

/// A model or layer with a range around each pass. It dereferences to what it wraps.
///
/// candle makes every `Module` a `ModuleT`, so one type cannot forward both traits: `Kind` selects one.
///
/// `forward` and `forward_t` shadow the wrapped object's methods, so such a call is hooked or does not compile:
///
/// ```compile_fail,E0277
/// struct NoModule;
///
/// impl NoModule {
///     fn forward(&self, _: &candle_core::Tensor) {}
/// }
///
/// fn run(input: &candle_core::Tensor) {
///     stepscope_candle::model(NoModule).forward(input); // use `forward_with`
/// }
/// ```
#[derive(Clone, Debug)]
pub struct Module<T, Kind = Plain> {
    hooked: hooks::Module<T>,
    with_backward: bool,
    kind: PhantomData<Kind>,
}

/// The kind of [`Module`] that implements [`candle_core::Module`].
#[derive(Clone, Copy, Debug)]
pub enum Plain {}

/// The kind of [`Module`] that implements [`ModuleT`].
#[derive(Clone, Copy, Debug)]
pub enum WithTrainFlag {}

impl<T, Kind> Module<T, Kind> {
    fn new(hooked: hooks::Module<T>) -> Self {
        Self { hooked, with_backward: false, kind: PhantomData }
    }

    /// Adds a `<name>.backward` range to a layer, for passes through [`Self::forward`] and [`Self::forward_t`].
    ///
    /// While profiling is enabled, this copies the layer's input and output, and their gradients.
    #[must_use]
    pub fn with_backward(self) -> Self {
        Self { with_backward: true, ..self }
    }

    /// Runs the wrapped [`candle_core::Module`] inside its range.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor>
    where
        T: candle_core::Module,
    {
        self.run_forward(input, T::forward)
    }

    /// Runs the wrapped [`ModuleT`] inside its range.
    pub fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor>
    where
        T: ModuleT,
    {
        self.run_forward(input, |inner, input| inner.forward_t(input, train))
    }

    /// Runs a forward pass of any signature that takes `&self`.
    pub fn forward_with<'a, R>(&'a self, pass: impl FnOnce(&'a T) -> R) -> R {
        self.hooked.forward_with(pass)
    }

    /// Runs a forward pass of any signature that takes `&mut self`, as one with a key-value cache does.
    pub fn forward_with_mut<'a, R>(&'a mut self, pass: impl FnOnce(&'a mut T) -> R) -> R {
        self.hooked.forward_with_mut(pass)
    }

    /// Returns the wrapped object.
    pub fn into_inner(self) -> T {
        self.hooked.into_inner()
    }

    /// Runs `pass` inside the forward range, and sets up the backward range if `with_backward` is set.
    fn run_forward(&self, input: &Tensor, pass: impl FnOnce(&T, &Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let forward = |input: &Tensor| self.forward_with(|inner| pass(inner, input));
        if self.with_backward
            && let Some(opener) = self.hooked.backward_range_opener()
        {
            return autograd::forward_with_backward_range(opener, input, forward);
        }
        forward(input)
    }
}

impl<T: candle_core::Module> candle_core::Module for Module<T, Plain> {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        Module::forward(self, input)
    }
}

impl<T: ModuleT> ModuleT for Module<T, WithTrainFlag> {
    fn forward_t(&self, input: &Tensor, train: bool) -> Result<Tensor> {
        Module::forward_t(self, input, train)
    }
}

impl<T, Kind> Deref for Module<T, Kind> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.hooked
    }
}

impl<T, Kind> DerefMut for Module<T, Kind> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.hooked
    }
}
