//! A count of durations, and their total.

use std::iter::Sum;
use std::ops::{AddAssign, SubAssign};

use serde::{Deserialize, Serialize};

use crate::Nanoseconds;

/// A count of durations, and their total. All its arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct DurationSum {
    /// The number of durations.
    pub count: u64,
    /// Their sum.
    pub total: Nanoseconds,
}

impl DurationSum {
    /// Creates the sum of a single `duration`.
    #[inline]
    pub fn from_duration(duration: Nanoseconds) -> Self {
        Self { count: 1, total: duration }
    }

    /// Creates the sum of `count` durations that all equal `duration`.
    #[inline]
    pub fn from_repeated(duration: Nanoseconds, count: u64) -> Self {
        Self { count, total: duration.saturating_mul(count) }
    }

    /// Returns the mean in nanoseconds, or `None` if the count is zero.
    pub fn mean_ns(self) -> Option<f64> {
        (self.count > 0).then(|| self.total.as_f64() / self.count as f64)
    }
}

impl AddAssign for DurationSum {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.total = self.total.saturating_add(other.total);
    }
}

impl SubAssign for DurationSum {
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.saturating_sub(other.count);
        self.total = self.total.saturating_sub(other.total);
    }
}

impl Sum for DurationSum {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}
