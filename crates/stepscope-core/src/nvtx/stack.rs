//! A mirror of the thread's NVTX range stack, which keeps ranges correct when they end out of order.
//!
//! Tools nest only push/pop ranges, but a pop ends whichever range was pushed last. So when a range ends below the top
//! of the stack, those above it are popped too and immediately *resumed* as start/end ranges, and their callsites use
//! start/end ranges from then on.
//!
//! An unscoped range is pushed only onto an empty stack. If it ends below the top, its pop is *deferred* until the
//! ranges above it have ended, which keeps those whole.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};

use nvtx::sys;

use super::message::Message;
use super::range::Nesting;
use crate::attributes::Attributes;

/// Identifies a range on its thread. Serial numbers increase from the bottom of the stack.
type Serial = u64;

struct Frame {
    serial: Serial,
    event: sys::EventAttributes,
    callsite_uses_start_end: &'static AtomicBool,
    is_unscoped: bool,
}

struct RangeStack {
    frames: Vec<Frame>,
    /// The tool's ids of the ranges that were resumed as start/end ranges.
    resumed: BTreeMap<Serial, sys::RangeId>,
    next_serial: Serial,
    /// Whether the bottom frame has ended and its pop is deferred.
    has_deferred_pop: bool,
}

thread_local! {
    static STACK: RefCell<RangeStack> = const {
        RefCell::new(RangeStack { frames: Vec::new(), resumed: BTreeMap::new(), next_serial: 0, has_deferred_pop: false })
    };
}

/// Runs `action` on the thread's stack. Returns `None` if that is destroyed, or an annotated allocator has re-entered.
#[inline]
fn with_stack<R>(action: impl FnOnce(&mut RangeStack) -> Option<R>) -> Option<R> {
    STACK.try_with(|stack| action(&mut *stack.try_borrow_mut().ok()?)).ok()?
}

/// Pushes a range and returns its serial number, or returns `None` if it has to be a start/end range.
#[inline]
pub(super) fn try_push(
    message: &'static Message,
    attributes: &Attributes,
    callsite_uses_start_end: &'static AtomicBool,
    nesting: Nesting,
) -> Option<Serial> {
    let is_unscoped = nesting == Nesting::Unscoped;
    with_stack(|stack| {
        if is_unscoped && stack.has_deferred_pop {
            stack.pop_and_resume_above(0);
        }
        // An unscoped range is likely to outlive whatever is open.
        if is_unscoped && !stack.frames.is_empty() {
            return None;
        }
        let serial = stack.next_serial;
        stack.next_serial += 1;
        let event = message.to_event(attributes);
        let frame = stack.frames.push_mut(Frame { serial, event, callsite_uses_start_end, is_unscoped });
        sys::range_push_ex(&frame.event);
        Some(serial)
    })
}

/// Ends the range `serial`, wherever it is. If `may_defer`, an unscoped range's pop waits for the ranges above it.
#[inline]
pub(super) fn pop(serial: Serial, may_defer: bool) {
    with_stack(|stack| {
        if stack.frames.pop_if(|top| top.serial == serial).is_some() {
            sys::range_pop();
        } else {
            stack.end_out_of_order(serial, may_defer);
        }
        if stack.has_deferred_pop && stack.frames.len() == 1 {
            stack.pop_and_resume_above(0);
        }
        Some(())
    });
}

impl RangeStack {
    /// Ends a range that is below the top of the stack, or that has been resumed as a start/end range.
    #[cold]
    fn end_out_of_order(&mut self, serial: Serial, may_defer: bool) {
        match self.frames.binary_search_by_key(&serial, |frame| frame.serial) {
            Ok(depth) if may_defer && self.frames[depth].is_unscoped => self.has_deferred_pop = true,
            Ok(depth) => self.pop_and_resume_above(depth),
            Err(_) => {
                if let Some(id) = self.resumed.remove(&serial) {
                    sys::range_end(id);
                }
            }
        }
    }

    /// Pops the frame at `depth` and all above it, and resumes the latter as start/end ranges.
    #[cold]
    fn pop_and_resume_above(&mut self, depth: usize) {
        if depth == 0 {
            self.has_deferred_pop = false;
        }
        for _ in depth..self.frames.len() {
            sys::range_pop();
        }
        for frame in self.frames.drain(depth..).skip(1) {
            frame.callsite_uses_start_end.store(true, Ordering::Relaxed);
            self.resumed.insert(frame.serial, sys::range_start_ex(&frame.event));
        }
    }
}

impl Drop for RangeStack {
    /// Ends the ranges whose guards were leaked, or live in other thread-locals.
    fn drop(&mut self) {
        for _ in &self.frames {
            sys::range_pop();
        }
        self.resumed.values().copied().for_each(sys::range_end);
    }
}
