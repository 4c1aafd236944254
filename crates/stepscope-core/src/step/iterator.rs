//! The iterator adapter that makes each iteration of a loop a step.

use std::fmt::Display;
use std::panic::Location;

use stepscope_model::DATA_LOAD_RANGE_NAME;

use super::guard::{Step, StepCallsite};
use super::training_slot::StepOrigin;
use crate::attributes::Attributes;
use crate::callsite::Callsite;
use crate::range::Range;
use crate::startup::is_enabled;

/// Makes each iteration of a loop over `loader` an `iteration` step, and each `next()` a `data.load` range.
///
/// A step ends when the next item is requested, or when the iterator is dropped. Adapters such as `take` and `zip`
/// therefore belong on the loader, inside this call.
#[track_caller]
pub fn steps<I: IntoIterator>(loader: I) -> Steps<I::IntoIter> {
    let caller = Location::caller();
    Steps {
        load_callsite: is_enabled().then(|| Callsite::at(caller, &DATA_LOAD_RANGE_NAME)),
        current_step: Step::default(),
        loader: loader.into_iter(),
        step_callsite: StepCallsite::TRAINING,
    }
}

/// The iterator that [`steps`] returns.
#[derive(Debug)]
#[must_use = "iterators are lazy and do nothing unless consumed"]
pub struct Steps<I> {
    // Dropped first, so that the last step does not include the loader's shutdown.
    current_step: Step,
    loader: I,
    step_callsite: StepCallsite,
    /// `None` if no sink is enabled.
    load_callsite: Option<&'static Callsite>,
}

impl<I> Steps<I> {
    /// Makes the iterations steps of another kind, as [`step_named`](crate::step_named) does.
    #[track_caller]
    pub fn named(mut self, name: impl Display) -> Self {
        if self.load_callsite.is_some() {
            self.step_callsite = StepCallsite::at(Location::caller(), &name);
        }
        self
    }
}

impl<I: Iterator> Steps<I> {
    /// Ends the current step, begins the next and loads its item. If the loader is exhausted, that step is cancelled.
    fn next_with_step(&mut self, load_callsite: &'static Callsite) -> Option<I::Item> {
        self.current_step = Step::default();
        let is_item_guaranteed = match self.loader.size_hint() {
            (_, Some(0)) => return self.loader.next(),
            (min_remaining, _) => min_remaining > 0,
        };
        // NVTX cannot cancel a range, so it sees the step before the load only if an item is guaranteed.
        let mut step = if is_item_guaranteed {
            Step::open(self.step_callsite, StepOrigin::Iterator)
        } else {
            Step::open_tentative(self.step_callsite)
        };
        let item = {
            let _load = Range::open(load_callsite, &Attributes::DEFAULT);
            self.loader.next()
        };
        if item.is_none() {
            step.cancel();
            return None;
        }
        if !is_item_guaranteed {
            step.confirm();
        }
        self.current_step = step;
        item
    }
}

impl<I: Iterator> Iterator for Steps<I> {
    type Item = I::Item;

    #[inline]
    fn next(&mut self) -> Option<I::Item> {
        match self.load_callsite {
            Some(load_callsite) => self.next_with_step(load_callsite),
            None => self.loader.next(),
        }
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.loader.size_hint()
    }
}

impl<I: ExactSizeIterator> ExactSizeIterator for Steps<I> {}
