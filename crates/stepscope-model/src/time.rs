//! Durations, timestamps and intervals, all with nanosecond resolution.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Div, Mul, Sub, SubAssign};
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// A duration. It serializes as a plain integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Nanoseconds(pub u64);

impl Nanoseconds {
    /// The empty duration.
    pub const ZERO: Self = Self(0);
    /// The longest duration.
    pub const MAX: Self = Self(u64::MAX);

    /// Converts from microseconds.
    pub const fn from_micros(microseconds: u64) -> Self {
        Self(microseconds * 1_000)
    }

    /// Converts from milliseconds.
    pub const fn from_millis(milliseconds: u64) -> Self {
        Self(milliseconds * 1_000_000)
    }

    /// Converts from seconds.
    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds * 1_000_000_000)
    }

    /// Converts from a nanosecond count, rounding towards zero. Negative values and NaN become zero.
    #[inline]
    pub fn from_f64(nanoseconds: f64) -> Self {
        Self(nanoseconds as u64)
    }

    /// Returns the nanosecond count as a float.
    #[inline]
    pub fn as_f64(self) -> f64 {
        self.0 as f64
    }

    /// Returns `self + other`, or [`Self::MAX`] on overflow.
    #[inline]
    pub fn saturating_add(self, other: Self) -> Self {
        Self(self.0.saturating_add(other.0))
    }

    /// Returns `self * factor`, or [`Self::MAX`] on overflow.
    #[inline]
    pub fn saturating_mul(self, factor: u64) -> Self {
        Self(self.0.saturating_mul(factor))
    }

    /// Returns `self - other`, or zero if `other` is longer.
    #[inline]
    pub fn saturating_sub(self, other: Self) -> Self {
        Self(self.0.saturating_sub(other.0))
    }
}

impl From<Duration> for Nanoseconds {
    #[inline]
    fn from(duration: Duration) -> Self {
        Self(duration.as_nanos().try_into().unwrap_or(u64::MAX))
    }
}

impl Sum for Nanoseconds {
    fn sum<I: Iterator<Item = Self>>(durations: I) -> Self {
        durations.fold(Self::ZERO, Self::saturating_add)
    }
}

/// A point in time, in nanoseconds since the origin of its process's clock. It serializes as a plain integer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timestamp(pub u64);

impl Timestamp {
    /// The start of the recording or trace.
    pub const ORIGIN: Self = Self(0);
    /// The latest timestamp.
    pub const MAX: Self = Self(u64::MAX);

    /// Returns the time from `earlier` to `self`, or zero if `earlier` is later.
    #[inline]
    pub fn saturating_since(self, earlier: Self) -> Nanoseconds {
        Nanoseconds(self.0.saturating_sub(earlier.0))
    }

    /// Returns the timestamp `duration` before `self`, or [`Self::ORIGIN`] if that would precede it.
    #[inline]
    pub fn saturating_sub(self, duration: Nanoseconds) -> Self {
        Self(self.0.saturating_sub(duration.0))
    }
}

/// Implements a binary operator on the wrapped integers.
macro_rules! impl_operators {
    ($($operator:ident::$method:ident($left:ident, $right:ident) -> $output:ident;)+) => {$(
        impl $operator<$right> for $left {
            type Output = $output;

            #[inline]
            fn $method(self, other: $right) -> $output {
                $output(self.0.$method(other.0))
            }
        }
    )+};
}

impl_operators! {
    Add::add(Nanoseconds, Nanoseconds) -> Nanoseconds;
    Sub::sub(Nanoseconds, Nanoseconds) -> Nanoseconds;
    Add::add(Timestamp, Nanoseconds) -> Timestamp;
    Sub::sub(Timestamp, Nanoseconds) -> Timestamp;
    Sub::sub(Timestamp, Timestamp) -> Nanoseconds;
}

impl AddAssign for Nanoseconds {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl SubAssign for Nanoseconds {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.0 -= other.0;
    }
}

impl Mul<u64> for Nanoseconds {
    type Output = Self;

    #[inline]
    fn mul(self, factor: u64) -> Self {
        Self(self.0 * factor)
    }
}

impl Div<u64> for Nanoseconds {
    type Output = Self;

    #[inline]
    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

/// The time from `start` to `end`. It serializes as its start and its duration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(into = "(Timestamp, Nanoseconds)", from = "(Timestamp, Nanoseconds)")]
pub struct Interval {
    /// When it begins.
    pub start: Timestamp,
    /// When it ends. Never before `start`.
    pub end: Timestamp,
}

impl Interval {
    /// Creates the interval that begins at `start` and lasts `duration`. The end saturates.
    #[inline]
    pub fn starting_at(start: Timestamp, duration: Nanoseconds) -> Self {
        Self { start, end: Timestamp(start.0.saturating_add(duration.0)) }
    }

    /// Returns its length.
    #[inline]
    pub fn duration(self) -> Nanoseconds {
        self.end - self.start
    }

    /// Returns whether `timestamp` lies in it, both ends included.
    #[inline]
    pub fn contains(self, timestamp: Timestamp) -> bool {
        self.start <= timestamp && timestamp <= self.end
    }

    /// Returns whether all of `other` lies in it, both ends included.
    #[inline]
    pub fn encloses(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Merges `intervals`, which must be sorted by start, into the sorted, disjoint intervals that they cover.
    pub fn union(intervals: impl IntoIterator<Item = Self>) -> Vec<Self> {
        let mut union: Vec<Self> = Vec::new();
        for next in intervals {
            match union.last_mut() {
                Some(last) if next.start <= last.end => last.end = last.end.max(next.end),
                _ => union.push(next),
            }
        }
        union
    }

    /// Returns the length of its intersection with `other`.
    pub fn overlap(self, other: Self) -> Nanoseconds {
        self.end.min(other.end).saturating_since(self.start.max(other.start))
    }

    /// Returns the total length of its intersection with `union`, a result of [`Self::union`].
    pub fn overlap_all(self, union: &[Self]) -> Nanoseconds {
        let first = union.partition_point(|other| other.end <= self.start);
        union[first..].iter().take_while(|other| other.start < self.end).map(|&other| self.overlap(other)).sum()
    }
}

impl From<Interval> for (Timestamp, Nanoseconds) {
    fn from(interval: Interval) -> Self {
        (interval.start, interval.duration())
    }
}

impl From<(Timestamp, Nanoseconds)> for Interval {
    fn from((start, duration): (Timestamp, Nanoseconds)) -> Self {
        Self::starting_at(start, duration)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlap_with_a_union_counts_each_covered_nanosecond_once() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut generate = || Interval::starting_at(Timestamp(random.u64(..200)), Nanoseconds(random.u64(..30)));
        for _ in 0..200 {
            let probe = generate();
            let mut intervals: Vec<_> = (0..10).map(|_| generate()).collect();
            intervals.sort_unstable();
            let is_covered = |ns: &u64| intervals.iter().any(|other| (other.start.0..other.end.0).contains(ns));
            let expected = (probe.start.0..probe.end.0).filter(is_covered).count() as u64;
            assert_eq!(probe.overlap_all(&Interval::union(intervals.iter().copied())), Nanoseconds(expected));
        }
    }
}
