//! Numeric helpers.

use stepscope_model::{Nanoseconds, Timestamp};

/// Rounds a nanosecond count to the nearest duration. Negative values and NaN become zero.
pub(crate) fn round_ns(nanoseconds: f64) -> Nanoseconds {
    Nanoseconds::from_f64(nanoseconds.round())
}

/// Returns `timestamp - origin` in nanoseconds, which is negative if `origin` is the later.
pub(crate) fn subtract_signed_ns(timestamp: Timestamp, origin: Timestamp) -> f64 {
    timestamp.0 as f64 - origin.0 as f64
}

/// Returns the largest value in `min..=1` that satisfies `predicate`, or `min` if none does.
///
/// `predicate` must be true up to some value and false above it. The result is within 1/128 of the interval's length.
pub(crate) fn bisect_max(min: f64, predicate: impl Fn(f64) -> bool) -> f64 {
    const ITERATION_COUNT: usize = 7;
    if predicate(1.0) {
        return 1.0;
    }
    let mut low = min;
    let mut high = 1.0;
    for _ in 0..ITERATION_COUNT {
        let middle = low.midpoint(high);
        if predicate(middle) {
            low = middle;
        } else {
            high = middle;
        }
    }
    low
}

/// Returns part `index` of `items` when they are split into `part_count` contiguous parts of nearly equal length.
pub(crate) fn get_part<T>(items: &[T], index: usize, part_count: usize) -> &[T] {
    &items[index * items.len() / part_count..(index + 1) * items.len() / part_count]
}
