//! The innermost span of a stepping thread at each instant.
//!
//! The thread's nested spans are flattened into a sorted list of *transitions*. Each gives the span that is innermost
//! from its timestamp until the next transition.

use stepscope_model::{Interval, Nanoseconds, NestingStack, ThreadId, Timestamp};
use stepscope_profile::{SpanIndex, Timeline, Worker};

struct Transition {
    timestamp: Timestamp,
    /// `None` while no span is open.
    innermost_span: Option<SpanIndex>,
}

/// The time during which one span, or none, was innermost.
pub(crate) struct SelfTime {
    pub(crate) span: Option<SpanIndex>,
    pub(crate) duration: Nanoseconds,
}

/// The transitions of one thread.
#[derive(Default)]
pub(crate) struct HostTrack {
    /// Sorted by start, with each span before those inside it.
    spans: Vec<SpanIndex>,
    transitions: Vec<Transition>,
}

impl HostTrack {
    /// Flattens the spans that `thread` has in the call tree of `worker`.
    pub(crate) fn new(worker: &Worker<'_>, thread: ThreadId) -> Self {
        let process = worker.process;
        let timeline = &process.timeline;
        let is_on_track = |&index: &SpanIndex| {
            let span = timeline.span(index);
            span.thread == thread && Some(process.find_track(span.node)) == worker.track()
        };
        Self::from_spans(timeline, (0..timeline.spans.len() as u32).filter(is_on_track).collect())
    }

    /// Flattens `spans`, which must nest, as those of one track do.
    pub(crate) fn from_spans(timeline: &Timeline, mut spans: Vec<SpanIndex>) -> Self {
        spans.retain(|&index| timeline.span(index).host.duration() > Nanoseconds::ZERO);
        spans.sort_unstable_by_key(|&index| timeline.span(index).host.nesting_key());
        let mut transitions = vec![Transition { timestamp: Timestamp::ORIGIN, innermost_span: None }];
        let mut open_spans = NestingStack::default();
        // The final `None` closes the spans that are still open.
        for next in spans.iter().copied().map(Some).chain([None]) {
            let start = next.map_or(Timestamp::MAX, |span| timeline.span(span).host.start);
            while let Some(closed) = open_spans.pop_ended(start) {
                let timestamp = closed.time.end.max(transitions[transitions.len() - 1].timestamp);
                transitions
                    .push(Transition { timestamp, innermost_span: open_spans.innermost().map(|open| open.value) });
            }
            if let Some(span) = next {
                open_spans.push(timeline.span(span).host, span);
            }
            transitions.push(Transition { timestamp: start, innermost_span: next });
        }
        Self { spans, transitions }
    }

    /// Returns its non-empty spans, by start.
    pub(crate) fn spans(&self) -> &[SpanIndex] {
        &self.spans
    }

    /// Returns those of its spans that lie wholly in `interval`, by start.
    pub(crate) fn find_spans_within(&self, timeline: &Timeline, interval: Interval) -> impl Iterator<Item = SpanIndex> {
        let first_index = self.spans.partition_point(|&span| timeline.span(span).host.start < interval.start);
        let later_spans = self.spans[first_index..].iter().copied();
        later_spans
            .take_while(move |&span| timeline.span(span).host.start < interval.end)
            .filter(move |&span| timeline.span(span).host.end <= interval.end)
    }

    /// Splits `interval` at each transition, and returns the non-empty parts in order.
    pub(crate) fn split(&self, interval: Interval) -> impl Iterator<Item = SelfTime> {
        let first = self.transitions.partition_point(|next| next.timestamp <= interval.start).saturating_sub(1);
        self.transitions[first..]
            .array_windows()
            .take_while(move |[current, _]| current.timestamp < interval.end)
            .map(move |[current, next]| SelfTime {
                span: current.innermost_span,
                duration: interval.overlap(Interval { start: current.timestamp, end: next.timestamp }),
            })
            .filter(|part| part.duration > Nanoseconds::ZERO)
    }
}
