//! The guards that the range macros return.

use std::marker::PhantomData;

use crate::attributes::Attributes;
use crate::callsite::Callsite;
use crate::raw::{self, OpenFreeRange, OpenRange};

/// A range that ends when this guard is dropped. It belongs to its thread, and so is not `Send`.
#[derive(Debug, Default)]
#[must_use = "the range ends when its guard is dropped; bind it with `let _range = …`"]
pub struct Range(Option<OpenRange>, PhantomData<*const ()>);

impl Range {
    #[doc(hidden)]
    #[inline]
    pub fn open(callsite: &'static Callsite, attributes: &Attributes) -> Self {
        Self(Some(raw::push_range(callsite, attributes)), PhantomData)
    }
}

impl Drop for Range {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(range) = self.0.take() {
            raw::pop_range(range);
        }
    }
}

/// A range that ends when this guard is dropped, on any thread.
#[derive(Debug, Default)]
#[must_use = "the range ends when its guard is dropped; bind it with `let _range = …`"]
pub struct FreeRange(Option<OpenFreeRange>);

impl FreeRange {
    #[doc(hidden)]
    #[inline]
    pub fn open(callsite: &'static Callsite, attributes: &Attributes) -> Self {
        Self(Some(raw::start_free_range(callsite, attributes)))
    }
}

impl Drop for FreeRange {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some(range) = self.0.take() {
            raw::end_free_range(range);
        }
    }
}
