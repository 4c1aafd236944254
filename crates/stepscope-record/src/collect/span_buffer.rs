//! The spans that one thread has completed, until they are retained as a segment or discarded.

use stepscope_core::Payload;
use stepscope_format::{GpuSpan, Number, Segment, Span, SpanAttribute, StepEnd};
use stepscope_model::{Nanoseconds, ThreadId};

use super::gpu_events::{EventPair, GpuEventReader};

/// A mark's text takes about as much memory as this many spans.
const TEXT_WEIGHT: usize = 7;

#[derive(Default)]
pub(super) struct SpanBuffer {
    segment: Segment,
    /// The timing events of the spans that have them.
    gpu_events: Vec<SpanAttribute<EventPair>>,
    /// The approximate memory of the attributes, in units of one span.
    attribute_weight: usize,
}

impl SpanBuffer {
    #[inline(always)]
    pub(super) fn push(&mut self, span: Span) {
        self.segment.spans.push(span);
    }

    /// Returns `value` as an attribute of the span that was pushed last, and charges `weight` for it.
    fn create_attribute<T>(&mut self, value: T, weight: usize) -> SpanAttribute<T> {
        self.attribute_weight += weight;
        SpanAttribute { span_index: self.segment.spans.len() as u32 - 1, value }
    }

    pub(super) fn set_last_payload(&mut self, payload: Payload) {
        let number = match payload {
            Payload::Unsigned(number) => Number::Unsigned(number),
            Payload::Signed(number) => Number::Signed(number),
            Payload::Float(number) => Number::Float(number),
        };
        let attribute = self.create_attribute(number, 1);
        self.segment.numbers.push(attribute);
    }

    pub(super) fn set_last_text(&mut self, text: &str) {
        let attribute = self.create_attribute(text.to_owned(), TEXT_WEIGHT);
        self.segment.texts.push(attribute);
    }

    pub(super) fn set_last_gpu_events(&mut self, events: EventPair) {
        let attribute = self.create_attribute(events, 1);
        self.gpu_events.push(attribute);
    }

    pub(super) fn set_last_cpu_time(&mut self, cpu_time: Nanoseconds) {
        let attribute = self.create_attribute(cpu_time, 1);
        self.segment.cpu_times.push(attribute);
    }

    /// Returns its approximate memory, in units of one span.
    #[inline]
    pub(super) fn weight(&self) -> usize {
        self.segment.spans.len() + self.attribute_weight
    }

    pub(super) fn is_empty(&self) -> bool {
        self.segment.spans.is_empty()
    }

    /// Returns the duration of its longest span.
    pub(super) fn find_max_duration(&self) -> Nanoseconds {
        self.segment.spans.iter().map(|span| span.time.duration()).max().unwrap_or_default()
    }

    /// Removes its contents, and keeps its capacity.
    #[inline]
    pub(super) fn clear(&mut self) {
        self.segment.spans.clear();
        if std::mem::take(&mut self.attribute_weight) > 0 {
            self.segment.cpu_times.clear();
            self.segment.numbers.clear();
            self.segment.texts.clear();
            self.gpu_events.clear();
        }
    }

    /// Appends the `later` piece of a step. Each piece ends with the step's own span, and those two become one.
    ///
    /// The result belongs to the later piece's thread, so unless that `is_same_thread`, its own timing events are lost.
    pub(super) fn append_step_piece(&mut self, later: Self, is_same_thread: bool) {
        fn append<T>(attributes: &mut Vec<SpanAttribute<T>>, later: Vec<SpanAttribute<T>>, offset: u32, end: u32) {
            attributes.pop_if(|attribute| attribute.span_index == offset);
            let shifted =
                later.into_iter().map(|later| SpanAttribute { span_index: later.span_index + offset, ..later });
            attributes.extend(shifted.filter(|attribute| attribute.span_index < end));
        }
        let Some(first_piece) = self.segment.spans.pop() else { return };
        let offset = self.segment.spans.len() as u32;
        self.segment.spans.extend(later.segment.spans);
        let step_index = self.segment.spans.len() - 1;
        self.segment.spans[step_index].time.start = first_piece.time.start;
        self.gpu_events.retain(|_| is_same_thread);
        append(&mut self.gpu_events, later.gpu_events, offset, step_index as u32);
        append(&mut self.segment.cpu_times, later.segment.cpu_times, offset, step_index as u32);
        append(&mut self.segment.numbers, later.segment.numbers, offset, step_index as u32);
        append(&mut self.segment.texts, later.segment.texts, offset, step_index as u32);
        self.attribute_weight += later.attribute_weight;
    }

    /// Returns its contents as a segment, with a GPU span for each span whose timing events `reader` has read.
    pub(super) fn to_segment(&self, thread: ThreadId, step: Option<StepEnd>, reader: &GpuEventReader) -> Segment {
        let resolve = |&SpanAttribute { span_index, value: events }: &SpanAttribute<EventPair>| {
            let gpu = reader.get_interval(events)?;
            let host_start = self.segment.spans[span_index as usize].time.start;
            Some(GpuSpan { span_index, start_lag: gpu.start.saturating_since(host_start), duration: gpu.duration })
        };
        let gpu_spans = self.gpu_events.iter().filter_map(resolve).collect();
        Segment { thread, step, gpu_spans, ..self.segment.clone() }
    }
}
