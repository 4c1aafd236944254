//! The wrapper for optimizers.

use std::ops::{Deref, DerefMut};

use candle_core::backprop::GradStore;
use candle_core::{Result, Tensor, Var};
use stepscope::hooks;

/// Wraps an optimizer, so that its step is `model.update` and ends the iteration.
///
/// The wrapper's `backward_step` is `model.backward` followed by that step. If the optimizer has a `backward_step` of
/// its own that does more, call it through [`Optimizer::update_with`].
#[track_caller]
pub fn optimizer<T>(optimizer: T) -> Optimizer<T> {
    Optimizer(hooks::optimizer(optimizer))
}

/// An optimizer with a range around each phase that it runs. It dereferences to what it wraps.
#[derive(Clone, Debug)]
pub struct Optimizer<T>(hooks::Optimizer<T>);

impl<T> Optimizer<T> {
    /// Runs an update of any signature.
    pub fn update_with<'a, R>(&'a mut self, update: impl FnOnce(&'a mut T) -> R) -> R {
        self.0.update_with(update)
    }

    /// Returns the wrapped optimizer.
    pub fn into_inner(self) -> T {
        self.0.into_inner()
    }
}

impl<T: candle_nn::Optimizer> candle_nn::Optimizer for Optimizer<T> {
    type Config = T::Config;

    #[track_caller]
    fn new(variables: Vec<Var>, config: T::Config) -> Result<Self> {
        Ok(optimizer(T::new(variables, config)?))
    }

    fn step(&mut self, gradients: &GradStore) -> Result<()> {
        self.update_with(|inner| inner.step(gradients))
    }

    fn backward_step(&mut self, loss: &Tensor) -> Result<()> {
        self.step(&hooks::backward(|| loss.backward())?)
    }

    fn learning_rate(&self) -> f64 {
        self.0.learning_rate()
    }

    fn set_learning_rate(&mut self, rate: f64) {
        self.0.set_learning_rate(rate);
    }
}

impl<T> Deref for Optimizer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Optimizer<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}
