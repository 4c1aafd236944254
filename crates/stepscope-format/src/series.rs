//! A value over a whole run, downsampled into a bounded number of buckets.
//!
//! Each value has a *position*: a step's number, or a millisecond. Positions that are equal after dropping their low
//! `shift` bits share a bucket. To *coarsen* a series is to raise `shift` and merge the buckets that then coincide.

use serde::{Deserialize, Serialize};
use stepscope_model::Nanoseconds;

/// A type that a [`Series`] can hold.
pub trait SeriesValue: Copy + PartialOrd {
    /// Returns `self + other`, without panicking on overflow.
    fn saturating_add(self, other: Self) -> Self;
}

impl SeriesValue for Nanoseconds {
    fn saturating_add(self, other: Self) -> Self {
        Nanoseconds::saturating_add(self, other)
    }
}

impl SeriesValue for f64 {
    fn saturating_add(self, other: Self) -> Self {
        self + other
    }
}

/// Statistics of the values at some adjacent positions.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Bucket<V> {
    /// The position of the first value.
    pub first_position: u64,
    /// The number of values.
    pub count: u64,
    /// The smallest value.
    pub min: V,
    /// The largest value.
    pub max: V,
    /// The sum of the values.
    pub sum: V,
}

impl<V: SeriesValue> Bucket<V> {
    /// Adds the values of `later`.
    pub fn merge(&mut self, later: &Self) {
        self.count = self.count.saturating_add(later.count);
        self.min = if later.min < self.min { later.min } else { self.min };
        self.max = if later.max > self.max { later.max } else { self.max };
        self.sum = self.sum.saturating_add(later.sum);
    }
}

/// Values by position, in buckets of 2^`shift` positions.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Series<V> {
    shift: u8,
    buckets: Vec<Bucket<V>>,
}

impl<V: SeriesValue> Series<V> {
    /// Appends `value`, first coarsening so that the positions from 0 to `position` need at most `max_buckets`.
    pub fn add(&mut self, position: u64, value: V, max_buckets: u64) {
        self.add_bucket(Bucket { first_position: position, count: 1, min: value, max: value, sum: value }, max_buckets);
    }

    /// Like [`Self::add`], for the values at several adjacent positions.
    #[inline]
    pub fn add_bucket(&mut self, bucket: Bucket<V>, max_buckets: u64) {
        if bucket.first_position.unbounded_shr(self.shift.into()) >= max_buckets {
            self.coarsen_to((bucket.first_position / max_buckets).bit_width() as u8);
        }
        self.push(bucket);
    }

    /// Appends the buckets of `later`, at the coarser resolution of the two.
    pub fn merge(&mut self, later: Self) {
        self.coarsen_to(later.shift);
        later.buckets.into_iter().for_each(|bucket| self.push(bucket));
    }

    /// Returns the buckets, by position.
    pub fn buckets(&self) -> &[Bucket<V>] {
        &self.buckets
    }

    /// Coarsens until there are at most `max_buckets` buckets, or two if that is more.
    pub fn limit_buckets(&mut self, max_buckets: usize) {
        while self.buckets.len() > max_buckets.max(2) {
            self.coarsen_to(self.shift.saturating_add(1));
        }
    }

    fn coarsen_to(&mut self, shift: u8) {
        if shift > self.shift {
            self.shift = shift;
            std::mem::take(&mut self.buckets).into_iter().for_each(|bucket| self.push(bucket));
        }
    }

    /// Appends `bucket`, or merges it into the last one if its position is not past that one's.
    fn push(&mut self, bucket: Bucket<V>) {
        let get_index = |bucket: &Bucket<V>| bucket.first_position.unbounded_shr(self.shift.into());
        match self.buckets.last_mut() {
            Some(last) if get_index(&bucket) <= get_index(last) => last.merge(&bucket),
            _ => self.buckets.push(bucket),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bucket_has_the_minimum_maximum_and_sum_of_its_positions() {
        let mut random = fastrand::Rng::with_seed(2);
        let values: Vec<_> = (0..10_000).map(|_| Nanoseconds(random.u64(..1000))).collect();
        let mut merged = Series::default();
        let mut pending = Series::default();
        for (position, &value) in values.iter().enumerate() {
            pending.add(position as u64, value, 100);
            if random.u8(..) == 0 || position + 1 == values.len() {
                merged.merge(std::mem::take(&mut pending));
            }
        }
        assert!((50..=100).contains(&merged.buckets().len()));
        assert_eq!(merged.buckets().iter().map(|bucket| bucket.count).sum::<u64>(), 10_000);
        for bucket in merged.buckets() {
            let members = values[bucket.first_position as usize..][..bucket.count as usize].iter().copied();
            let expected = (members.clone().min(), members.clone().max(), members.sum());
            assert_eq!((Some(bucket.min), Some(bucket.max), bucket.sum), expected);
        }
    }
}
