//! Calibration of the tick clock against the system's monotonic clock.
//!
//! The rate is measured from the start of the recording to the present, and so keeps improving. Each new rate applies
//! from the present on, which keeps timestamps continuous.

use std::time::Instant;

use stepscope_core::Tick;
use stepscope_format::ClockPair;
use stepscope_model::{ClockSyncPoint, Nanoseconds, Timestamp, TimestampConverter};

use crate::system;

/// Converts ticks to timestamps since the start of the recording.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RecordingClock(TimestampConverter);

/// Readings of both clocks at the start of the recording.
#[derive(Clone, Copy, Debug)]
pub(crate) struct ClockOrigin {
    instant: Instant,
    sync_point: ClockSyncPoint,
}

impl ClockOrigin {
    pub(crate) fn now() -> Self {
        let instant = Instant::now();
        Self { instant, sync_point: read_clocks(instant) }
    }
}

/// Reads the tick clock and the nanoseconds since `epoch` at the same time.
fn read_clocks(epoch: Instant) -> ClockSyncPoint {
    // The tightest of a few attempts wins, in case the thread is preempted between the readings.
    const ATTEMPT_COUNT: usize = 4;
    let mut best = ClockSyncPoint::default();
    let mut min_spread = u64::MAX;
    for _ in 0..ATTEMPT_COUNT {
        let before = Tick::now();
        let elapsed = Nanoseconds::from(epoch.elapsed());
        let after = Tick::now();
        let spread = after.0.wrapping_sub(before.0);
        if spread <= min_spread {
            min_spread = spread;
            best = ClockSyncPoint { source: before.0.midpoint(after.0), target: elapsed.0 };
        }
    }
    best
}

impl RecordingClock {
    /// The clock for ticks that are timestamps already.
    #[cfg(test)]
    pub(crate) const IDENTITY: Self = Self(TimestampConverter::from_offset(ClockSyncPoint { source: 0, target: 0 }));

    /// Measures the tick rate since `origin`, which must be at least a few milliseconds ago.
    pub(crate) fn calibrate(origin: ClockOrigin) -> Self {
        Self(TimestampConverter::from_sync_points(origin.sync_point, read_clocks(origin.instant)))
    }

    /// Measures the rate again, without a jump in the timestamp of the present.
    pub(crate) fn recalibrate(&mut self, origin: ClockOrigin) {
        let now = Tick::now();
        let present = ClockSyncPoint { source: now.0, target: self.to_timestamp(now).0 };
        self.0 = Self::calibrate(origin).0.with_reference(present);
    }

    /// Returns how many ticks pass in `duration`.
    pub(crate) fn to_ticks(self, duration: Nanoseconds) -> u64 {
        self.0.to_source_units(duration.0)
    }

    /// Reads the host's monotonic clock and this one.
    pub(crate) fn read_pair(self) -> ClockPair {
        ClockPair { timestamp: self.to_timestamp(Tick::now()), monotonic_ns: system::read_monotonic_clock().0 }
    }

    #[inline]
    pub(crate) fn to_timestamp(self, tick: Tick) -> Timestamp {
        Timestamp(self.0.convert(tick.0))
    }
}
