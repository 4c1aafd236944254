//! Ranges without guards, for callers whose ranges do not follow Rust scopes. The macros' guards are built on these.
//!
//! ```
//! use stepscope_core::{Attributes, Callsite, is_enabled, raw};
//!
//! static FORWARD: Callsite = Callsite::new("forward", file!(), line!());
//!
//! let range = is_enabled().then(|| raw::push_range(&FORWARD, &Attributes::DEFAULT));
//! // The work of the range.
//! range.map(raw::pop_range);
//! ```

use crate::attributes::Attributes;
use crate::callsite::{Callsite, CallsiteId};
use crate::clock::Tick;
use crate::device;
use crate::event_buffer::{EncodedEvent, RangeToken, SlotTag, writer};
use crate::open_range::Nesting;
pub use crate::open_range::OpenRange;
use crate::sinks::{EnabledSinks, is_recording};

/// Begins a range nested in those that the calling thread has open. Pass the result to [`pop_range`] on this thread.
pub fn push_range(callsite: &'static Callsite, attributes: &Attributes) -> OpenRange {
    OpenRange::try_begin_fast(callsite, attributes).unwrap_or_else(|| push_range_slow(callsite, attributes))
}

#[inline(never)]
fn push_range_slow(callsite: &'static Callsite, attributes: &Attributes) -> OpenRange {
    let mut range = OpenRange::new();
    synchronize_if_required(&mut range, attributes);
    range.begin_in_nvtx(callsite, attributes, Nesting::Scoped);
    range.begin_in_recorder(callsite, attributes);
    range
}

/// Ends a range that [`push_range`] began. Ranges may be popped in any order.
pub fn pop_range(range: OpenRange) {
    if range.can_end_fast() { range.end_fast() } else { pop_range_slow(range) }
}

#[inline(never)]
fn pop_range_slow(range: OpenRange) {
    if range.syncs_at_end() && EnabledSinks::RANGE_SINKS.is_enabled() {
        device::synchronize();
    }
    range.end();
}

/// Waits for the device, and makes `range` wait again at its end, if `attributes` require that.
#[inline(always)]
pub(crate) fn synchronize_if_required(range: &mut OpenRange, attributes: &Attributes) {
    if attributes.needs_sync() && EnabledSinks::RANGE_SINKS.is_enabled() {
        device::synchronize();
        range.set_syncs_at_end();
    }
}

/// A range that is on no thread's stack. The recorder sees it only once, at its end.
#[derive(Debug)]
#[must_use]
pub struct OpenFreeRange {
    range: OpenRange,
    /// `None` if recording was disabled when it began.
    callsite: Option<CallsiteId>,
    start: Tick,
}

/// Begins a range that [`end_free_range`] may end on any thread.
pub fn start_free_range(callsite: &'static Callsite, attributes: &Attributes) -> OpenFreeRange {
    let mut range = OpenRange::new();
    synchronize_if_required(&mut range, attributes);
    range.begin_in_nvtx(callsite, attributes, Nesting::Free);
    let callsite = is_recording().then(|| CallsiteId::get_or_register(callsite, attributes.color));
    OpenFreeRange { range, callsite, start: callsite.map_or_default(|_| Tick::now()) }
}

/// Ends a range that [`start_free_range`] began.
pub fn end_free_range(OpenFreeRange { range, callsite, start }: OpenFreeRange) {
    pop_range_slow(range);
    if let Some(callsite) = callsite {
        let mut event = EncodedEvent::default();
        event.push_slot(SlotTag::Operand, 0, start.0);
        event.push_slot(SlotTag::FreeRange, RangeToken::new(callsite, start).0, Tick::now().0);
        writer::append_or_count_drop(&event);
    }
}
