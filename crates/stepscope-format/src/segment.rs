//! Segments: every span that closed on one thread during some interval.

use serde::{Deserialize, Serialize};
use stepscope_model::{CpuUsage, DurationSum, Interval, Nanoseconds, NodeId, SchedulerDelay, ThreadId};

/// One call of a range. A mark or a counter sample is a span of zero duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its call tree node.
    pub node: NodeId,
    /// From its opening to its closing, on the host.
    pub time: Interval,
}

/// When the GPU reached the two ends of a span, relative to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuSpan {
    /// An index into [`Segment::spans`].
    pub span_index: u32,
    /// From the span's start on the host to its start on the GPU.
    pub start_lag: Nanoseconds,
    /// From its start on the GPU to its end on the GPU.
    pub duration: Nanoseconds,
}

/// A range's payload, or a counter's value.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Number {
    /// An unsigned integer.
    Unsigned(u64),
    /// A signed integer.
    Signed(i64),
    /// A floating-point number.
    Float(f64),
}

/// A value that only some spans have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SpanAttribute<T> {
    /// An index into [`Segment::spans`].
    pub span_index: u32,
    /// The value.
    pub value: T,
}

/// The step with which a segment ends. Its own span is the segment's last.
///
/// [`StepStats`](crate::StepStats) defines a step's time, its host interval and a measured interval.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepEnd {
    /// Its number on its worker.
    pub number: u64,
    /// The measured interval that ends with it, and the number of steps that this covers. If that is 1, it is its time.
    pub measured: DurationSum,
    /// Its host interval.
    pub host_time: Nanoseconds,
    /// From the end of the previous step's span to the start of its own.
    pub gap_before: Nanoseconds,
    /// From its span's end on the host to its end on the GPU.
    pub gpu_end_lag: Nanoseconds,
    /// Whether the segment holds every span that closed since the previous step.
    pub is_complete: bool,
    /// The negated base-2 logarithm of the probability with which such a step was measured and retained.
    pub weight_log2: u8,
    /// The items that it processed.
    pub items: Option<f64>,
    /// Its thread's CPU time since the previous reading at the end of a step.
    pub cpu: Option<CpuUsage>,
    /// The operating system's delays of its thread, in the shortest sampled interval that encloses it.
    pub scheduler_delay: Option<SchedulerDelay>,
}

impl StepEnd {
    /// Returns the duration by which it is classed: its time if that was measured, and otherwise its host interval.
    #[inline]
    pub fn get_class_duration(&self) -> Nanoseconds {
        if self.measured.count == 1 { self.measured.total } else { self.host_time }
    }
}

/// Every span that closed on one thread during some interval.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    /// The thread.
    pub thread: ThreadId,
    /// The step that ends the interval, if one does.
    pub step: Option<StepEnd>,
    /// The spans, in the order in which they closed.
    #[serde(with = "delta_encoding")]
    pub spans: Vec<Span>,
    /// The GPU times of the spans that were timed there.
    pub gpu_spans: Vec<GpuSpan>,
    /// The thread's CPU time in the spans for which it was measured.
    pub cpu_times: Vec<SpanAttribute<Nanoseconds>>,
    /// Payloads and counter values.
    pub numbers: Vec<SpanAttribute<Number>>,
    /// The texts of the marks that have one besides their name.
    pub texts: Vec<SpanAttribute<String>>,
}

/// Serializes each span relative to the previous span's end, so that its integers are short varints.
///
/// A span's *anchor* is its start if it follows the previous span, and otherwise, as for a parent, its end.
pub(crate) mod delta_encoding {
    use serde::{Deserialize, Deserializer, Serialize, Serializer};
    use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp};

    use super::Span;

    #[derive(Serialize, Deserialize)]
    struct EncodedSpan {
        node: NodeId,
        /// The lowest bit is 1 if the anchor is the span's end. The others are the anchor minus the previous end.
        tagged_offset: i64,
        duration: Nanoseconds,
    }

    pub(super) fn serialize<S: Serializer>(spans: &[Span], serializer: S) -> Result<S::Ok, S::Error> {
        let mut previous_end = Timestamp::ORIGIN;
        serializer.collect_seq(spans.iter().map(|&Span { node, time }| {
            let anchor_is_end = time.start < previous_end;
            let anchor = if anchor_is_end { time.end } else { time.start };
            let offset = anchor.0.wrapping_sub(previous_end.0).cast_signed();
            previous_end = time.end;
            EncodedSpan { node, tagged_offset: offset << 1 | i64::from(anchor_is_end), duration: time.duration() }
        }))
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Span>, D::Error> {
        let mut previous_end = 0_u64;
        let decode = |EncodedSpan { node, tagged_offset, duration }| {
            let anchor = previous_end.checked_add_signed(tagged_offset >> 1)?;
            let start = if tagged_offset & 1 == 0 { anchor } else { anchor.checked_sub(duration.0)? };
            previous_end = start.checked_add(duration.0)?;
            Some(Span { node, time: Interval { start: Timestamp(start), end: Timestamp(previous_end) } })
        };
        let spans: Option<_> = Vec::deserialize(deserializer)?.into_iter().map(decode).collect();
        spans.ok_or_else(|| serde::de::Error::custom("a span's timestamp is out of range"))
    }
}
