//! The wrapper for optimizers.

use stepscope_core::is_enabled;

use crate::bypass_detector::{BypassDetector, impl_wrapper_traits};
use crate::iteration::OptimizerRegistration;
use crate::phase::UpdateGuard;
use crate::traits::Update;

/// Wraps an optimizer, so that its update is `model.update` and ends the iteration.
#[track_caller]
pub fn optimizer<T>(optimizer: T) -> Optimizer<T> {
    let bypass_detector = BypassDetector::new("optimizer", "`update` or `update_with`");
    Optimizer { inner: optimizer, registration: OptimizerRegistration::new(), bypass_detector }
}

/// An optimizer with a range around each update. It dereferences to what it wraps.
#[derive(Clone)]
pub struct Optimizer<T> {
    inner: T,
    registration: OptimizerRegistration,
    bypass_detector: BypassDetector,
}

impl_wrapper_traits!(Optimizer);

impl<T> Optimizer<T> {
    /// Runs the wrapped object's [`Update::update`] inside its range.
    #[inline]
    pub fn update<Input, Output>(&mut self, input: Input) -> Output
    where
        T: Update<Input, Output = Output>,
    {
        self.update_with(|inner| inner.update(input))
    }

    /// Runs an update of any signature.
    #[inline]
    pub fn update_with<'a, R>(&'a mut self, update: impl FnOnce(&'a mut T) -> R) -> R {
        let _guard = is_enabled().then(|| {
            self.bypass_detector.record_hooked_call();
            UpdateGuard::open(Some(self.registration.id))
        });
        update(&mut self.inner)
    }
}

impl<Input, T: Update<Input>> Update<Input> for Optimizer<T> {
    type Output = T::Output;

    fn update(&mut self, input: Input) -> T::Output {
        Optimizer::update(self, input)
    }
}
