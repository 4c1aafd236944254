//! Conversion of another tool's timestamps, and rejection of implausible ones.
//!
//! Tools write zeros or garbage for times that they failed to measure. A timestamp is *plausible* if it is near the
//! median start time of its process's events. The earliest plausible start becomes the origin.

use stepscope_model::{ClockSyncPoint, Interval, Nanoseconds, Timestamp, TimestampConverter, median};

const HOUR: Nanoseconds = Nanoseconds::from_secs(3600);
/// The maximum distance of a plausible timestamp from the median: 30 days.
const MAX_DISTANCE: Nanoseconds = Nanoseconds::from_secs(30 * 24 * 3600);

/// A timestamp of September 2001, which no clock that counts from a boot or from the start of a trace reaches.
const MIN_UNIX_TIME: Nanoseconds = Nanoseconds::from_secs(1_000_000_000);

/// Nanoseconds on another tool's clock, not yet validated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::read) struct RawInterval {
    pub(in crate::read) start: i64,
    /// `None` for a range that never closed.
    pub(in crate::read) end: Option<i64>,
}

impl RawInterval {
    fn is_plausible(self, median_start: i64) -> bool {
        let is_near = |time: i64| {
            // Zero is a real timestamp only on a clock that starts with the trace.
            let max_distance = if time == 0 { HOUR } else { MAX_DISTANCE };
            Nanoseconds(time.abs_diff(median_start)) < max_distance
        };
        is_near(self.start) && self.end.is_none_or(|end| end >= self.start && is_near(end))
    }
}

/// The clock of one imported process.
pub(super) struct ImportClock {
    median_start: i64,
    converter: TimestampConverter,
    /// The earliest plausible timestamp.
    first_timestamp: i64,
    /// The latest plausible timestamp.
    last_timestamp: i64,
}

impl ImportClock {
    /// Creates the clock for a process whose events have these `intervals`.
    pub(super) fn new(intervals: impl Iterator<Item = RawInterval> + Clone) -> Self {
        let median_start = median(intervals.clone().map(|interval| interval.start)).unwrap_or(0);
        let mut first_timestamp = median_start;
        let mut last_timestamp = median_start;
        for interval in intervals.filter(|interval| interval.is_plausible(median_start)) {
            first_timestamp = first_timestamp.min(interval.start);
            last_timestamp = last_timestamp.max(interval.end.unwrap_or(interval.start));
        }
        let origin = ClockSyncPoint { source: first_timestamp.cast_unsigned(), target: Timestamp::ORIGIN.0 };
        Self { median_start, converter: TimestampConverter::from_offset(origin), first_timestamp, last_timestamp }
    }

    /// Returns the end of the last event.
    pub(super) fn end(&self) -> Timestamp {
        self.convert_timestamp(self.last_timestamp)
    }

    /// Returns the interval of all events in Unix time, given the Unix time at which the tool's clock read zero.
    ///
    /// Without that, it returns `None` unless the timestamps are themselves Unix times.
    pub(super) fn to_unix_interval(&self, origin_unix_ns: Option<i64>) -> Option<Interval> {
        let start = u64::try_from(self.first_timestamp.checked_add(origin_unix_ns.unwrap_or(0))?).ok()?;
        (start >= MIN_UNIX_TIME.0).then(|| Interval::starting_at(Timestamp(start), self.end() - Timestamp::ORIGIN))
    }

    /// Converts `interval`, or returns `None` if it is implausible. A range that never closed lasts to the end.
    pub(super) fn convert(&self, interval: RawInterval) -> Option<Interval> {
        interval.is_plausible(self.median_start).then(|| Interval {
            start: self.convert_timestamp(interval.start),
            end: self.convert_timestamp(interval.end.unwrap_or(self.last_timestamp)),
        })
    }

    fn convert_timestamp(&self, raw: i64) -> Timestamp {
        Timestamp(self.converter.convert(raw.cast_unsigned()))
    }
}
