//! The NVTX sink: sends ranges, marks and thread names to a tool, in the default domain.

mod message;
mod range;
mod stack;

use std::cell::Cell;
use std::fmt::Display;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use nvtx::sys;

use self::message::Message;
pub(crate) use self::range::{Nesting, RangeHandle};
use crate::attributes::Attributes;
use crate::suppression::suppress_annotations;

/// The NVTX sink's state for one callsite.
#[derive(Debug)]
pub(crate) struct CallsiteState {
    message: OnceLock<Message>,
    /// Set once one of its ranges has outlived the enclosing range. From then on it uses start/end ranges.
    uses_start_end: AtomicBool,
}

impl CallsiteState {
    pub(crate) const fn new() -> Self {
        Self { message: OnceLock::new(), uses_start_end: AtomicBool::new(false) }
    }

    /// Returns the callsite's message, registering `name` with the tool on first use.
    #[inline]
    fn get_message(&self, name: &str) -> &Message {
        self.message.get_or_init(|| suppress_annotations(|| Message::register(&name)))
    }
}

thread_local!(static IS_THREAD_NAMED: Cell<bool> = const { Cell::new(false) });

pub(crate) fn is_tool_attached() -> bool {
    /// What a push returns when no tool handles it.
    const NO_PUSH_POP_TRACKING: i32 = -2;
    // Registering a string leaves nothing on a timeline, so the probe range is only for tools that cannot register.
    Message::register(&"stepscope").is_registered() || {
        let depth = sys::range_push_ascii(c"stepscope");
        sys::range_pop();
        depth != NO_PUSH_POP_TRACKING
    }
}

/// Begins a range: a push/pop range if it can be expected to nest, and otherwise a start/end range.
#[inline]
pub(crate) fn begin_range(
    callsite: &'static CallsiteState,
    name: &str,
    attributes: &Attributes,
    nesting: Nesting,
) -> RangeHandle {
    name_thread_on_first_use();
    let message = callsite.get_message(name);
    if nesting != Nesting::Free
        && !callsite.uses_start_end.load(Ordering::Relaxed)
        && let Some(serial) = stack::try_push(message, attributes, &callsite.uses_start_end, nesting)
    {
        return RangeHandle { id: serial, is_on_stack: true };
    }
    RangeHandle { id: sys::range_start_ex(&message.to_event(attributes)), is_on_stack: false }
}

/// Ends a range. An unscoped one stays open in the tool until the ranges that began inside it have ended.
#[inline]
pub(crate) fn end_range(range: RangeHandle) {
    if range.is_on_stack { stack::pop(range.id, true) } else { sys::range_end(range.id) }
}

/// Ends a range immediately, even an unscoped one.
pub(crate) fn cancel_range(range: RangeHandle) {
    if range.is_on_stack { stack::pop(range.id, false) } else { sys::range_end(range.id) }
}

/// Emits a mark that is labelled `text`, or else with the callsite's `name`.
pub(crate) fn mark(callsite: &'static CallsiteState, name: &str, text: Option<&str>, attributes: &Attributes) {
    name_thread_on_first_use();
    match text {
        // Log lines seldom repeat, and a tool keeps every registered string.
        Some(text) => suppress_annotations(|| sys::mark_ex(&Message::unregistered(&text).to_event(attributes))),
        None => sys::mark_ex(&callsite.get_message(name).to_event(attributes)),
    }
}

#[cold]
pub(crate) fn name_thread(name: &dyn Display) {
    IS_THREAD_NAMED.set(true);
    nvtx::name_current_thread(message::to_c_string(message::sanitize_name(name)));
}

#[inline]
fn name_thread_on_first_use() {
    if !IS_THREAD_NAMED.replace(true)
        && let Some(name) = std::thread::current().name()
    {
        name_thread(&name);
    }
}
