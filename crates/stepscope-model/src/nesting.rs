//! Nesting of intervals.
//!
//! Intervals are visited in *nesting order*: by start, and of those that start together the longest first, so that
//! each comes before all that it encloses. An interval is *open* from its visit until it is closed. The open ones form
//! a stack whose top is the *innermost*. A *track* is one row of a timeline, with a stack of its own.

use std::cmp::Reverse;

use crate::{Interval, Timestamp};

impl Interval {
    /// Returns the sort key for nesting order: by start, and then longest first.
    #[inline]
    pub fn nesting_key(self) -> (Timestamp, Reverse<Timestamp>) {
        (self.start, Reverse(self.end))
    }
}

/// An entry of a [`NestingStack`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenInterval<T> {
    /// The interval.
    pub time: Interval,
    /// The caller's data for it.
    pub value: T,
}

/// The open intervals of a sweep in [nesting order](Interval::nesting_key).
///
/// ```
/// use stepscope_model::{Interval, NestingStack, Timestamp};
///
/// let mut stack = NestingStack::default();
/// let mut parents = Vec::new();
/// for (name, start, end) in [("step", 0, 9), ("forward", 1, 4), ("backward", 4, 8)] {
///     let time = Interval { start: Timestamp(start), end: Timestamp(end) };
///     stack.close_ended(time.start);
///     parents.push(stack.innermost().map(|open| open.value));
///     stack.push(time, name);
/// }
/// assert_eq!(parents, [None, Some("step"), Some("step")]);
/// ```
#[derive(Clone, Debug)]
pub struct NestingStack<T>(Vec<OpenInterval<T>>);

impl<T> Default for NestingStack<T> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T> NestingStack<T> {
    /// Opens `time` as the innermost interval.
    #[inline]
    pub fn push(&mut self, time: Interval, value: T) {
        self.0.push(OpenInterval { time, value });
    }

    /// Returns the innermost open interval.
    #[inline]
    pub fn innermost(&self) -> Option<&OpenInterval<T>> {
        self.0.last()
    }

    /// Returns the number of open intervals.
    #[inline]
    pub fn depth(&self) -> usize {
        self.0.len()
    }

    /// Closes and returns the innermost interval, if it ends at or before `timestamp`.
    #[inline]
    pub fn pop_ended(&mut self, timestamp: Timestamp) -> Option<OpenInterval<T>> {
        self.0.pop_if(|open| open.time.end <= timestamp)
    }

    /// Closes intervals until the innermost ends after `timestamp`.
    #[inline]
    pub fn close_ended(&mut self, timestamp: Timestamp) {
        while self.pop_ended(timestamp).is_some() {}
    }

    /// Closes intervals until the innermost encloses `next`.
    ///
    /// An empty `next` at the very end of an interval follows that interval, unless that is empty too.
    #[inline]
    pub fn close_non_enclosing(&mut self, next: Interval) {
        let is_parent = |open: Interval| next.end <= open.end && (next.start < open.end || next.start == open.start);
        while self.0.pop_if(|open| !is_parent(open.time)).is_some() {}
    }
}

/// How the intervals on one track may relate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrackLayout {
    /// No two overlap.
    Flat,
    /// One may enclose another, but no two overlap partially.
    Nested,
}

/// Assigns each interval, in [nesting order](Interval::nesting_key), to the first track on which it fits.
#[derive(Clone, Debug)]
pub struct TrackAllocator {
    layout: TrackLayout,
    max_track_count: usize,
    tracks: Vec<NestingStack<()>>,
}

impl TrackAllocator {
    /// Creates an allocator that adds tracks as they are needed, up to `max_track_count`.
    pub fn new(layout: TrackLayout, max_track_count: usize) -> Self {
        Self { layout, max_track_count, tracks: Vec::new() }
    }

    /// Returns the index of the track for `time`, or `None` if it fits on none and no more may be added.
    pub fn allocate(&mut self, time: Interval) -> Option<usize> {
        let fits = |track: &mut NestingStack<()>| {
            track.close_ended(time.start);
            track.innermost().is_none_or(|open| self.layout == TrackLayout::Nested && time.end <= open.time.end)
        };
        let index = self.tracks.iter_mut().position(fits).unwrap_or(self.tracks.len());
        if index == self.max_track_count {
            return None;
        }
        if index == self.tracks.len() {
            self.tracks.push(NestingStack::default());
        }
        self.tracks[index].push(time, ());
        Some(index)
    }

    /// Returns the number of tracks in use.
    pub fn track_count(&self) -> usize {
        self.tracks.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn to_interval((start, end): (u64, u64)) -> Interval {
        Interval { start: Timestamp(start), end: Timestamp(end) }
    }

    #[test]
    fn a_partial_overlap_needs_a_new_track_and_an_enclosed_interval_only_in_a_flat_layout() {
        let intervals = [(0, 10), (2, 5), (4, 12), (10, 11)].map(to_interval);
        let allocate_all = |layout, max_track_count| {
            let mut allocator = TrackAllocator::new(layout, max_track_count);
            intervals.map(|time| allocator.allocate(time))
        };
        assert_eq!(allocate_all(TrackLayout::Nested, 8), [0, 0, 1, 0].map(Some));
        assert_eq!(allocate_all(TrackLayout::Flat, 8), [0, 1, 2, 0].map(Some));
        assert_eq!(allocate_all(TrackLayout::Flat, 2), [Some(0), Some(1), None, Some(0)]);
    }

    #[test]
    fn the_parent_is_the_innermost_interval_that_encloses_the_whole_child() {
        let mut stack = NestingStack::default();
        let mut parents = Vec::new();
        for (index, time) in [(0, 20), (2, 5), (4, 12), (12, 12), (12, 12)].map(to_interval).into_iter().enumerate() {
            stack.close_non_enclosing(time);
            parents.push(stack.innermost().map(|open| open.value));
            stack.push(time, index);
        }
        assert_eq!(parents, [None, Some(0), Some(0), Some(0), Some(3)]);
    }
}
