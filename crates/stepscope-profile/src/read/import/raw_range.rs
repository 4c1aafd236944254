//! A range as an importer reads it, before it has a node in the call tree.

use stepscope_format::Number;
use stepscope_model::{Interval, StringId, ThreadId};

use super::clock::RawInterval;

/// The thread of the ranges on the async track.
pub(super) const ASYNC_THREAD: ThreadId = ThreadId(u32::MAX);

/// What a [`RawRange`] stands for. Of two ranges with equal intervals, that with the lesser kind is the outer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(in crate::read) enum RawKind {
    Step,
    /// A range that the program or one of its libraries opened.
    Range,
    /// A forward or backward pass that was derived from operators.
    Phase,
    /// A call of a Python function.
    Frame,
    /// A framework's own operator.
    Operator,
    Mark,
    Counter,
}

impl RawKind {
    /// Returns whether a range of this kind has a duration.
    pub(super) fn has_duration(self) -> bool {
        !matches!(self, Self::Mark | Self::Counter)
    }
}

/// What the format guarantees about a range's position among the others of its thread.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::read) enum Nesting {
    /// It is on the thread's main stack.
    Stacked,
    /// It may overlap others partially, as a start/end range or a range of another NVTX domain may.
    Unstacked,
    /// It ended on another thread.
    CrossThread,
}

/// A range, operator, mark or counter sample, as another tool recorded it.
#[derive(Clone, Copy, Debug)]
pub(in crate::read) struct RawRange<Time = RawInterval> {
    /// The thread on which it began.
    pub(in crate::read) thread: ThreadId,
    /// An id in the builder's `range_names`.
    pub(in crate::read) name: StringId,
    pub(in crate::read) kind: RawKind,
    pub(in crate::read) nesting: Nesting,
    pub(in crate::read) time: Time,
    pub(in crate::read) argb: Option<u32>,
    /// A payload, a counter's value or a step's number.
    pub(in crate::read) number: Option<Number>,
}

/// A range whose times have been validated and converted.
pub(super) type TimedRange = RawRange<Interval>;

impl RawRange {
    /// Returns the same range with `time` in place of its own. A step that never closed becomes a plain range.
    pub(super) fn with_time(self, time: Interval) -> TimedRange {
        let Self { thread, name, kind, nesting, argb, number, .. } = self;
        let kind = if kind == RawKind::Step && self.time.end.is_none() { RawKind::Range } else { kind };
        RawRange { thread, name, kind, nesting, time, argb, number }
    }
}

impl TimedRange {
    /// Creates a range that the trace implies but does not hold.
    pub(super) fn create_derived(thread: ThreadId, name: StringId, kind: RawKind, time: Interval) -> Self {
        Self { thread, name, kind, nesting: Nesting::Stacked, time, argb: None, number: None }
    }
}

/// Sorts `ranges` by thread, and those of each thread in nesting order.
pub(super) fn sort_ranges(ranges: &mut [TimedRange]) {
    ranges.sort_by_key(|range| (range.thread, range.time.nesting_key(), range.kind));
}

/// Splits sorted `ranges` into those of each thread.
pub(super) fn split_by_thread(ranges: &[TimedRange]) -> impl Iterator<Item = &[TimedRange]> {
    ranges.chunk_by(|range, next| range.thread == next.thread)
}
