//! The NVTX sink without the `nvtx` feature. No tool is ever attached, so the other functions are never called.

mod range;

use std::fmt::Display;

pub(crate) use self::range::{Nesting, RangeHandle};
use crate::attributes::Attributes;

#[derive(Debug)]
pub(crate) struct CallsiteState;

impl CallsiteState {
    pub(crate) const fn new() -> Self {
        Self
    }
}

pub(crate) fn is_tool_attached() -> bool {
    false
}

pub(crate) fn begin_range(_: &'static CallsiteState, _name: &str, _: &Attributes, _: Nesting) -> RangeHandle {
    RangeHandle { id: 0, is_on_stack: false }
}

pub(crate) fn end_range(_: RangeHandle) {}

pub(crate) fn cancel_range(_: RangeHandle) {}

pub(crate) fn mark(_: &'static CallsiteState, _name: &str, _text: Option<&str>, _: &Attributes) {}

pub(crate) fn name_thread(_: &dyn Display) {}
