//! The points of a downsampled series.

use serde::Serialize;

/// The statistics of consecutive values of a series.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct SeriesPoint<V> {
    /// The position of the first value: a step index, or a time in milliseconds.
    pub first: u64,
    /// The number of values.
    pub count: u64,
    /// Their minimum.
    pub min: V,
    /// Their mean.
    pub mean: V,
    /// Their maximum.
    pub max: V,
}
