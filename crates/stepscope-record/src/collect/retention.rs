//! Selecting the segments whose timelines are retained.
//!
//! Segments are grouped into *classes* by category and duration. A class retains all of its first members, then every
//! second one, then every fourth, by raising the sampling level that it requires. Ordinary steps thus leave an ever
//! sparser sample, while a stall, being one of the first of its class, is retained whenever it occurs. So is any segment
//! that is the longest of its class so far.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use stepscope_core::sampling::compute_sampling_level;
use stepscope_format::{EncodedChunk, Priority, Segment, StepEnd, get_duration_class};
use stepscope_model::{Interval, Nanoseconds, NodeId, ThreadId};

use super::gpu_events::GpuEventReader;
use super::span_buffer::SpanBuffer;
use crate::config::RecorderConfig;
use crate::scheduler::SchedulerHistory;

/// How many segments a class retains before it halves its sampling rate.
const SEGMENTS_PER_LEVEL: usize = 256;
/// About what a span takes in a file.
const ENCODED_SPAN_BYTES: usize = 6;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Category {
    /// The steps of one node.
    Step(NodeId),
    /// What other threads did during a step that was retained.
    DuringStep,
    /// Any other segment.
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct ClassKey {
    category: Category,
    duration_class: u8,
}

#[derive(Default)]
struct Class {
    id: u32,
    min_sampling_level: u8,
    max_duration: Nanoseconds,
    /// What it has retained since it last raised `min_sampling_level`.
    segments_at_level: usize,
    bytes_at_level: usize,
}

/// The properties of a segment that decide whether it is retained.
#[derive(Clone, Copy)]
struct Candidate {
    category: Category,
    duration: Nanoseconds,
    sampling_level: u8,
}

/// A step's spans, with all that is needed to encode them.
pub(super) struct StepSegment {
    pub(super) spans: Box<SpanBuffer>,
    pub(super) thread: ThreadId,
    pub(super) node: NodeId,
    pub(super) end: StepEnd,
}

/// A retained step that is not yet encoded, because the scheduler's counters have not been sampled since it ended.
struct PendingStep {
    priority: Priority,
    segment: Segment,
}

pub(super) struct Retention {
    classes: FxHashMap<ClassKey, Class>,
    /// A class also halves its sampling rate after retaining this many bytes.
    bytes_per_level: usize,
    max_chunk_bytes: usize,
    /// How other threads' segments are classed: by the slowest step retained or running since the last batch.
    during_slowest_step: Option<Candidate>,
    /// Numbers the segments that have no step number, to derive their sampling levels.
    unnumbered_count: u64,
    pending_steps: VecDeque<PendingStep>,
    pending_span_count: usize,
    max_pending_span_count: usize,
    chunks: Vec<EncodedChunk>,
    chunk_bytes: usize,
}

impl Retention {
    pub(super) fn new(config: &RecorderConfig) -> Self {
        Self {
            classes: FxHashMap::default(),
            bytes_per_level: config.max_file_bytes / 128,
            max_chunk_bytes: config.max_queued_chunk_bytes(),
            during_slowest_step: None,
            unnumbered_count: 0,
            pending_steps: VecDeque::new(),
            pending_span_count: 0,
            max_pending_span_count: config.max_buffered_spans() / 2,
            chunks: Vec::new(),
            chunk_bytes: 0,
        }
    }

    /// Retains a step's segment if its class accepts it, and otherwise returns it.
    #[inline]
    pub(super) fn offer_step(&mut self, mut step: StepSegment, gpu_events: &GpuEventReader) -> Option<StepSegment> {
        let duration = step.end.get_class_duration();
        let sampling_level = compute_sampling_level(step.end.number);
        let candidate = Candidate { category: Category::Step(step.node), duration, sampling_level };
        let class = self.get_class(candidate);
        if sampling_level >= class.min_sampling_level {
            // The step's probes were selected by the same hash, so the higher of the two levels is the one that counts.
            step.end.weight_log2 = step.end.weight_log2.max(class.min_sampling_level);
        } else if duration > class.max_duration {
            step.end.weight_log2 = 0;
        } else {
            return Some(step);
        }
        self.note_slow_step(duration, step.end.number);
        self.retain_step(candidate, &step, gpu_events);
        None
    }

    /// Retains a worker's last step, which stands only for itself, and which compaction keeps.
    pub(super) fn retain_last_step(&mut self, mut step: StepSegment, gpu_events: &GpuEventReader) {
        step.end.weight_log2 = 0;
        let duration = step.end.get_class_duration();
        let candidate = Candidate { category: Category::Step(step.node), duration, sampling_level: u8::MAX };
        self.retain_step(candidate, &step, gpu_events);
    }

    fn retain_step(&mut self, candidate: Candidate, step: &StepSegment, gpu_events: &GpuEventReader) {
        let priority = self.charge_class(candidate, &step.spans);
        let segment = step.spans.to_segment(step.thread, Some(step.end), gpu_events);
        self.pending_span_count += segment.spans.len();
        self.pending_steps.push_back(PendingStep { priority, segment });
        while self.pending_span_count > self.max_pending_span_count {
            self.encode_first_pending_step();
        }
    }

    /// Encodes the pending steps that `history` covers, with their scheduler delays. If `is_forced`, encodes them all.
    pub(super) fn encode_pending_steps(&mut self, history: &SchedulerHistory, is_forced: bool) {
        while let Some(PendingStep { segment, .. }) = self.pending_steps.front_mut() {
            if let (Some(step), Some(span)) = (&mut segment.step, segment.spans.last()) {
                if !is_forced && !history.covers(span.time.end) {
                    return;
                }
                let host = Interval { start: span.time.start.saturating_sub(step.gap_before), end: span.time.end };
                step.scheduler_delay = history.get_delay(segment.thread, host);
            }
            self.encode_first_pending_step();
        }
    }

    fn encode_first_pending_step(&mut self) {
        if let Some(PendingStep { priority, segment }) = self.pending_steps.pop_front() {
            self.pending_span_count -= segment.spans.len();
            self.encode(priority, &segment);
        }
    }

    /// Retains spans that end with no step, if they overlap a retained step or their own class accepts them.
    pub(super) fn offer_spans(&mut self, spans: &SpanBuffer, thread: ThreadId, gpu_events: &GpuEventReader) {
        if spans.is_empty() {
            return;
        }
        self.unnumbered_count += 1;
        let sampling_level = compute_sampling_level(self.unnumbered_count);
        let own = Candidate { category: Category::Other, duration: spans.find_max_duration(), sampling_level };
        let candidates = [self.during_slowest_step, Some(own)];
        if let Some(candidate) = candidates.into_iter().flatten().find(|&candidate| self.accepts(candidate)) {
            self.retain_spans(candidate, spans, thread, gpu_events);
        }
    }

    /// Retains the spans that follow a thread's last step, which show where a failed run ended.
    pub(super) fn retain_final_spans(&mut self, spans: &SpanBuffer, thread: ThreadId, gpu_events: &GpuEventReader) {
        if !spans.is_empty() {
            let duration = spans.find_max_duration();
            let candidate = Candidate { category: Category::Other, duration, sampling_level: u8::MAX };
            self.retain_spans(candidate, spans, thread, gpu_events);
        }
    }

    fn retain_spans(
        &mut self,
        candidate: Candidate,
        spans: &SpanBuffer,
        thread: ThreadId,
        gpu_events: &GpuEventReader,
    ) {
        let priority = self.charge_class(candidate, spans);
        self.encode(priority, &spans.to_segment(thread, None, gpu_events));
    }

    /// Makes other threads' segments in this batch worth retaining, as context for step `number`.
    pub(super) fn note_slow_step(&mut self, duration: Nanoseconds, number: u64) {
        if self.during_slowest_step.is_none_or(|slowest| duration > slowest.duration) {
            let sampling_level = compute_sampling_level(number);
            self.during_slowest_step = Some(Candidate { category: Category::DuringStep, duration, sampling_level });
        }
    }

    /// Returns the chunks that have been encoded since the previous call.
    pub(super) fn take_chunks(&mut self) -> Vec<EncodedChunk> {
        self.during_slowest_step = None;
        self.chunk_bytes = 0;
        std::mem::take(&mut self.chunks)
    }

    #[inline]
    fn get_class(&mut self, candidate: Candidate) -> &mut Class {
        let id = self.classes.len() as u32;
        let key = ClassKey { category: candidate.category, duration_class: get_duration_class(candidate.duration) };
        self.classes.entry(key).or_insert(Class { id, ..Class::default() })
    }

    fn accepts(&mut self, candidate: Candidate) -> bool {
        let class = self.get_class(candidate);
        candidate.sampling_level >= class.min_sampling_level || candidate.duration > class.max_duration
    }

    /// Counts `spans` as retained by the class of `candidate`, and returns their priority.
    fn charge_class(&mut self, candidate: Candidate, spans: &SpanBuffer) -> Priority {
        let bytes_per_level = self.bytes_per_level;
        let class = self.get_class(candidate);
        let Candidate { duration, sampling_level, .. } = candidate;
        class.max_duration = class.max_duration.max(duration);
        class.segments_at_level += 1;
        class.bytes_at_level += spans.weight() * ENCODED_SPAN_BYTES;
        if class.segments_at_level >= SEGMENTS_PER_LEVEL || class.bytes_at_level >= bytes_per_level {
            class.min_sampling_level = class.min_sampling_level.saturating_add(1);
            class.segments_at_level = 0;
            class.bytes_at_level = 0;
        }
        Priority { class: class.id, sampling_level, duration_us: duration.0 / 1000 }
    }

    /// Encodes `segment`, and compacts the encoded chunks if they exceed their memory limit.
    fn encode(&mut self, priority: Priority, segment: &Segment) {
        let chunk = EncodedChunk::from_segment(priority, segment);
        self.chunk_bytes += chunk.size();
        self.chunks.push(chunk);
        if self.chunk_bytes > self.max_chunk_bytes {
            self.chunk_bytes = self.max_chunk_bytes / 4 * 3;
            EncodedChunk::compact(&mut self.chunks, self.chunk_bytes);
        }
    }
}
