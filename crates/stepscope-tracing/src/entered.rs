//! The spans that this thread is inside, each with the range that its entry opened.
//!
//! The guards live here rather than in the span, because one span can be entered many times over, and by many
//! threads at once.

use std::cell::RefCell;

use stepscope_core::{Range, Step};
use tracing_core::span::Id;

/// One entry into a span. The fields drop in order, so the range closes inside its step.
pub(crate) struct EnteredSpan {
    pub(crate) span: Id,
    pub(crate) _range: Range,
    pub(crate) _step: Step,
}

struct EnteredSpans(RefCell<Vec<EnteredSpan>>);

impl Drop for EnteredSpans {
    fn drop(&mut self) {
        self.0.take().into_iter().rev().for_each(drop);
    }
}

thread_local!(static ENTERED_SPANS: EnteredSpans = const { EnteredSpans(RefCell::new(Vec::new())) });

#[inline]
pub(crate) fn push(entry: EnteredSpan) {
    let _ = ENTERED_SPANS.try_with(|entries| entries.0.borrow_mut().push(entry));
}

/// Ends the range of the latest entry into `span`, if there is one.
#[inline]
pub(crate) fn exit(span: &Id) {
    // Ending a range may sync through a user's device, which may enter spans, so it is dropped after the borrow.
    let _entry = ENTERED_SPANS.try_with(|entries| {
        let mut entries = entries.0.borrow_mut();
        entries.pop_if(|latest| latest.span == *span).or_else(|| {
            let position = entries.iter().rposition(|entry| entry.span == *span)?;
            Some(entries.remove(position))
        })
    });
}
