//! Conversion between two clocks.
//!
//! Every pair of clocks is modelled as a linear map: an offset, fixed by one *sync point* at which both clocks were
//! read, and a rate. The source and target units are arbitrary, such as CPU ticks and nanoseconds.

use serde::{Deserialize, Serialize};

/// Simultaneous readings of two clocks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockSyncPoint {
    /// The reading of the clock that is converted from.
    pub source: u64,
    /// The reading of the clock that is converted to.
    pub target: u64,
}

/// The precision of a rate, which is off by under a nanosecond a day.
const RATE_FRACTION_BITS: u32 = 48;

/// A linear map from readings of a source clock to readings of a target clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TimestampConverter {
    reference: ClockSyncPoint,
    /// Target units per source unit, as a fixed-point number with [`RATE_FRACTION_BITS`].
    rate: i64,
}

impl TimestampConverter {
    /// Creates a converter between clocks that run at the same rate and coincide at `reference`.
    pub const fn from_offset(reference: ClockSyncPoint) -> Self {
        Self { reference, rate: 1 << RATE_FRACTION_BITS }
    }

    /// Creates the converter whose line passes through both sync points.
    pub fn from_sync_points(earlier: ClockSyncPoint, later: ClockSyncPoint) -> Self {
        let source_elapsed = later.source.saturating_sub(earlier.source).max(1);
        let target_elapsed = later.target.saturating_sub(earlier.target);
        let rate = (u128::from(target_elapsed) << RATE_FRACTION_BITS).div_ceil(source_elapsed.into());
        Self { reference: earlier, rate: rate.try_into().unwrap_or(i64::MAX) }
    }

    /// Returns a converter with the same rate whose line passes through `reference`.
    pub fn with_reference(self, reference: ClockSyncPoint) -> Self {
        Self { reference, ..self }
    }

    /// Returns how many source units pass in `target_units`.
    pub fn to_source_units(&self, target_units: u64) -> u64 {
        ((u128::from(target_units) << RATE_FRACTION_BITS) / self.rate.max(1) as u128).try_into().unwrap_or(u64::MAX)
    }

    /// Converts a reading of the source clock, which may precede the reference. The result saturates at zero.
    #[inline]
    pub fn convert(&self, source: u64) -> u64 {
        let source_offset = source.wrapping_sub(self.reference.source).cast_signed();
        let target_offset = (i128::from(source_offset) * i128::from(self.rate)) >> RATE_FRACTION_BITS;
        self.reference.target.saturating_add_signed(target_offset as i64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn readings_are_interpolated_extrapolated_and_clamped_at_zero() {
        let converter = TimestampConverter::from_sync_points(
            ClockSyncPoint { source: 1000, target: 100 },
            ClockSyncPoint { source: 3000, target: 1100 },
        );
        assert_eq!([2000, 5000, 900, 0].map(|source| converter.convert(source)), [600, 2100, 50, 0]);
        assert_eq!(converter.with_reference(ClockSyncPoint { source: 0, target: 7 }).convert(10), 12);
    }
}
