//! A log-linear histogram of durations, which yields any quantile to within 1%.
//!
//! Durations below 128 ns have a *bucket* each. Above that, each power of two is split into 64 buckets of equal width,
//! so a bucket's midpoint is within 0.8% of every duration in it. Buckets are indexed in ascending order from 0.

use serde::{Deserialize, Serialize};

use crate::Nanoseconds;

const PRECISION_BITS: u32 = 6;
const BUCKETS_PER_PAGE: usize = 1 << PRECISION_BITS;
const BUCKET_COUNT: u64 = (65 - PRECISION_BITS as u64) << PRECISION_BITS;
const COUNT_BITS: u32 = 52;
const MAX_COUNT: u64 = (1 << COUNT_BITS) - 1;

/// How often each duration occurred. Only the buckets in use take memory, since a run has thousands of histograms.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(into = "Vec<EncodedBucket>", try_from = "Vec<EncodedBucket>")]
pub struct Histogram {
    /// Sorted. Each entry has a bucket's count in its low `COUNT_BITS`, and the bucket's index above them.
    entries: Vec<u64>,
}

#[inline]
fn get_bucket_index(Nanoseconds(value): Nanoseconds) -> u64 {
    let width_log2 = (value | 1 << PRECISION_BITS).ilog2() - PRECISION_BITS;
    (u64::from(width_log2) << PRECISION_BITS) + (value >> width_log2)
}

fn get_bucket_midpoint(bucket_index: u64) -> Nanoseconds {
    let width_log2 = (bucket_index >> PRECISION_BITS).saturating_sub(1);
    let lower_bound = (bucket_index - (width_log2 << PRECISION_BITS)) << width_log2;
    Nanoseconds(lower_bound + ((1 << width_log2) >> 1))
}

impl Histogram {
    /// Counts one occurrence of `duration`.
    #[inline]
    pub fn add(&mut self, duration: Nanoseconds) {
        self.add_to_bucket(get_bucket_index(duration), 1);
    }

    /// Removes one occurrence of `duration`, if its bucket has any.
    pub fn remove(&mut self, duration: Nanoseconds) {
        if let Ok(position) = self.find_entry(get_bucket_index(duration)) {
            self.entries[position] -= u64::from(self.entries[position] & MAX_COUNT > 0);
        }
    }

    /// Adds all the counts of `other`.
    pub fn merge(&mut self, other: &Self) {
        for (bucket_index, count) in other.buckets() {
            self.add_to_bucket(bucket_index, count);
        }
    }

    /// Returns the midpoint and the count of each non-empty bucket, in ascending order.
    pub fn values(&self) -> impl DoubleEndedIterator<Item = (Nanoseconds, u64)> {
        self.buckets().filter(|&(_, count)| count > 0).map(|(index, count)| (get_bucket_midpoint(index), count))
    }

    /// Returns the smallest duration that `fraction` of all do not exceed, or `None` if the histogram is empty.
    pub fn quantile(&self, fraction: f64) -> Option<Nanoseconds> {
        let total_count: f64 = self.values().map(|(_, count)| count as f64).sum();
        let mut remaining = (fraction * total_count).ceil();
        for (duration, count) in self.values() {
            remaining -= count as f64;
            if remaining <= 0.0 {
                return Some(duration);
            }
        }
        None
    }

    /// Returns the index and the count of each stored bucket.
    fn buckets(&self) -> impl DoubleEndedIterator<Item = (u64, u64)> {
        self.entries.iter().map(|entry| (entry >> COUNT_BITS, entry & MAX_COUNT))
    }

    #[inline]
    fn find_entry(&self, bucket_index: u64) -> Result<usize, usize> {
        self.entries.binary_search_by_key(&bucket_index, |entry| entry >> COUNT_BITS)
    }

    /// Adds `count` to a bucket, saturating at `MAX_COUNT`.
    #[inline]
    fn add_to_bucket(&mut self, bucket_index: u64, count: u64) {
        match self.find_entry(bucket_index) {
            Ok(position) => self.entries[position] += count.min(MAX_COUNT - (self.entries[position] & MAX_COUNT)),
            Err(position) => self.entries.insert(position, bucket_index << COUNT_BITS | count.min(MAX_COUNT)),
        }
    }
}

/// Builds a [`Histogram`] in constant time per duration. It allocates a *page* of counts for each power of two in use.
#[derive(Debug, Default)]
pub struct HistogramBuilder {
    pages: Vec<Option<Box<[u32; BUCKETS_PER_PAGE]>>>,
}

impl HistogramBuilder {
    /// Counts one occurrence of `duration`. A bucket's count saturates at `u32::MAX`.
    #[inline]
    pub fn add(&mut self, duration: Nanoseconds) {
        self.add_weighted(duration, 1);
    }

    /// Counts `weight` occurrences of `duration`.
    #[inline(always)]
    pub fn add_weighted(&mut self, duration: Nanoseconds, weight: u32) {
        let bucket_index = get_bucket_index(duration) as usize;
        let page_index = bucket_index / BUCKETS_PER_PAGE;
        let page = match self.pages.get_mut(page_index) {
            Some(Some(page)) => page,
            _ => self.add_page(page_index),
        };
        let count = &mut page[bucket_index % BUCKETS_PER_PAGE];
        *count = count.saturating_add(weight);
    }

    #[cold]
    fn add_page(&mut self, page_index: usize) -> &mut [u32; BUCKETS_PER_PAGE] {
        self.pages.resize(self.pages.len().max(page_index + 1), None);
        self.pages[page_index].insert(Box::new([0; _]))
    }

    /// Returns the histogram of all that was added.
    pub fn finish(self) -> Histogram {
        let mut entries = Vec::new();
        for (page_index, page) in self.pages.into_iter().enumerate() {
            let Some(page) = page else { continue };
            let first_index = (page_index * BUCKETS_PER_PAGE) as u64;
            for (bucket_index, count) in (first_index..).zip(*page).filter(|&(_, count)| count > 0) {
                entries.push(bucket_index << COUNT_BITS | u64::from(count));
            }
        }
        Histogram { entries }
    }
}

/// The serialized form of a bucket.
#[derive(Serialize, Deserialize)]
struct EncodedBucket {
    /// Its index minus that of the previous bucket.
    index_delta: u16,
    count: u64,
}

impl From<Histogram> for Vec<EncodedBucket> {
    fn from(histogram: Histogram) -> Self {
        let mut previous_index = 0;
        let encode = |(index, count): (u64, u64)| {
            let index_delta = (index - previous_index) as u16;
            previous_index = index;
            EncodedBucket { index_delta, count }
        };
        histogram.buckets().map(encode).collect()
    }
}

impl TryFrom<Vec<EncodedBucket>> for Histogram {
    type Error = &'static str;

    fn try_from(buckets: Vec<EncodedBucket>) -> Result<Self, Self::Error> {
        let mut histogram = Self { entries: Vec::with_capacity(buckets.len()) };
        let mut bucket_index = 0;
        for EncodedBucket { index_delta, count } in buckets {
            bucket_index += u64::from(index_delta);
            if bucket_index >= BUCKET_COUNT {
                return Err("histogram bucket index out of range");
            }
            histogram.add_to_bucket(bucket_index, count);
        }
        Ok(histogram)
    }
}

impl FromIterator<Nanoseconds> for Histogram {
    fn from_iter<I: IntoIterator<Item = Nanoseconds>>(durations: I) -> Self {
        let mut histogram = Self::default();
        durations.into_iter().for_each(|duration| histogram.add(duration));
        histogram
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantiles_are_within_one_percent_at_every_scale_after_merging_and_encoding() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let min_shift = random.u32(..64);
            let mut values: Vec<u64> =
                (0..random.usize(1..500)).map(|_| random.u64(..) >> random.u32(min_shift..64)).collect();
            let mut histogram = Histogram::default();
            let mut builder = HistogramBuilder::default();
            for duration in values.iter().copied().map(Nanoseconds) {
                if random.bool() { histogram.add(duration) } else { builder.add(duration) }
            }
            histogram.merge(&Vec::<EncodedBucket>::from(builder.finish()).try_into().unwrap());
            values.sort_unstable();
            for fraction in [0.001, 0.5, 0.99, 1.0] {
                let expected = values[(fraction * values.len() as f64).ceil() as usize - 1];
                let actual = histogram.quantile(fraction).unwrap().0;
                assert!(actual.abs_diff(expected) <= expected / 100, "{fraction} of {values:?}");
            }
        }
    }
}
