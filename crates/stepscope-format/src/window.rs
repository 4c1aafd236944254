//! Trace windows: the intervals in which API calls and GPU operations were traced.
//!
//! A window can be larger than the recorder's memory, so it is written while it is open, as a series of *parts*. Its
//! last part is a [`WindowEnd`], which counts the others, so that a reader can tell whether it has them all.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};
use stepscope_model::{ApiCall, ClockSyncPoint, CorrelationId, GpuOperation, Interval, Timestamp, TimestampConverter};

use crate::Segment;

/// One chunk of a window.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum WindowPart {
    /// Some of one thread's spans. Ranges that were open when the window closed are truncated there.
    Spans(Segment),
    /// Some API calls.
    Calls(#[serde(with = "delta_encoding")] Vec<ApiCall>),
    /// Some operations.
    Operations {
        /// Those that have timestamps, which are on the tracer's clock.
        #[serde(with = "delta_encoding")]
        timed: Vec<GpuOperation>,
        /// The correlation ids of those that have none.
        lost: Vec<CorrelationId>,
    },
    /// The last part. A window that was discarded, or that a kill interrupted, has none.
    End(WindowEnd),
}

/// What is known about a window once it has closed.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct WindowEnd {
    /// From when tracing had been enabled to when it began to be disabled.
    pub time: Interval,
    /// The number of parts before this one.
    pub part_count: u64,
    /// Readings of the tracer's clock (the source) and the recording's (the target) at the window's start.
    pub first_sync_point: ClockSyncPoint,
    /// The same at its end.
    pub last_sync_point: ClockSyncPoint,
    /// The intervals in which records were dropped.
    pub lossy_intervals: Vec<Interval>,
    /// The number of those records, as far as it is known.
    pub dropped_record_count: u64,
}

/// The activity of every thread and device while tracing was on.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TraceWindow {
    /// From when tracing had been enabled to when it began to be disabled. `None` if it holds only spans.
    pub time: Option<Interval>,
    /// The threads' spans.
    pub segments: Vec<Segment>,
    /// The API calls.
    pub calls: Vec<ApiCall>,
    /// The operations that the devices ran, on the recording's clock.
    pub operations: Vec<GpuOperation>,
    /// The intervals of host time in which a span, a call or the operation that it launched is missing.
    pub lossy_intervals: Vec<Interval>,
    /// The number of missing records, as far as it is known.
    pub lost_record_count: u64,
}

impl TraceWindow {
    /// Joins the `parts` of one window.
    pub(crate) fn assemble(parts: Vec<WindowPart>) -> Self {
        let part_count = parts.len() as u64;
        let mut window = Self::default();
        let mut lost_ids = Vec::new();
        let mut end = None;
        for part in parts {
            match part {
                WindowPart::Spans(segment) => window.segments.push(segment),
                WindowPart::Calls(calls) => window.calls.extend(calls),
                WindowPart::Operations { timed, lost } => {
                    window.operations.extend(timed);
                    lost_ids.extend(lost);
                }
                WindowPart::End(window_end) => end = Some(window_end),
            }
        }
        let Some(end) = end else { return Self { segments: window.segments, ..Self::default() } };

        let converter = TimestampConverter::from_sync_points(end.first_sync_point, end.last_sync_point);
        for operation in &mut window.operations {
            let start = Timestamp(converter.convert(operation.time.start.0));
            operation.time = Interval::starting_at(start, operation.time.duration());
        }
        window.time = Some(end.time);
        window.lost_record_count = end.dropped_record_count.saturating_add(lost_ids.len() as u64);
        window.lossy_intervals = end.lossy_intervals;
        if end.part_count != part_count - 1 {
            window.lossy_intervals.push(end.time);
        }
        // An operation without a recorded call was launched outside the window, or in an interval that is lossy already.
        let lost_ids: HashSet<_> = lost_ids.into_iter().collect();
        let lossy_calls = window.calls.iter().filter(|call| lost_ids.contains(&call.correlation_id));
        window.lossy_intervals.extend(lossy_calls.map(|call| call.time));
        window
    }
}

/// Serializes each record's start as a signed offset from the previous record's, so that it is a short varint.
mod delta_encoding {
    use serde::de::DeserializeOwned;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use stepscope_model::{ApiCall, GpuOperation, Interval, Nanoseconds, Timestamp};

    #[derive(Clone, Copy, Serialize, Deserialize)]
    pub(super) struct RelativeTime {
        start_offset: i64,
        duration: Nanoseconds,
    }

    impl RelativeTime {
        /// Returns `time` relative to `previous_start`, which it advances.
        fn encode(time: Interval, previous_start: &mut Timestamp) -> Self {
            let start_offset = time.start.0.wrapping_sub(previous_start.0).cast_signed();
            *previous_start = time.start;
            Self { start_offset, duration: time.duration() }
        }

        fn decode(self, previous_start: &mut Timestamp) -> Interval {
            previous_start.0 = previous_start.0.wrapping_add_signed(self.start_offset);
            Interval::starting_at(*previous_start, self.duration)
        }
    }

    /// A record that has a counterpart with a [`RelativeTime`].
    pub(super) trait TimedRecord: Copy {
        type Encoded: Serialize + DeserializeOwned;
        fn encode(self, previous_start: &mut Timestamp) -> Self::Encoded;
        fn decode(encoded: Self::Encoded, previous_start: &mut Timestamp) -> Self;
    }

    macro_rules! impl_timed_record {
        ($($record:ident),+) => {$(
            impl TimedRecord for $record {
                type Encoded = $record<RelativeTime>;

                fn encode(self, previous_start: &mut Timestamp) -> Self::Encoded {
                    self.with_time(RelativeTime::encode(self.time, previous_start))
                }

                fn decode(encoded: Self::Encoded, previous_start: &mut Timestamp) -> Self {
                    encoded.with_time(encoded.time.decode(previous_start))
                }
            }
        )+};
    }

    impl_timed_record!(ApiCall, GpuOperation);

    pub(super) fn serialize<T: TimedRecord, S: Serializer>(records: &[T], serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous_start = Timestamp::ORIGIN;
        serializer.collect_seq(records.iter().map(|record| record.encode(&mut previous_start)))
    }

    pub(super) fn deserialize<'de, T: TimedRecord, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<T>, D::Error> {
        let mut previous_start = Timestamp::ORIGIN;
        let encoded = Vec::<T::Encoded>::deserialize(deserializer)?;
        Ok(encoded.into_iter().map(|record| T::decode(record, &mut previous_start)).collect())
    }
}
