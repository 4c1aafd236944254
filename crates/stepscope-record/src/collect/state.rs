//! The aggregates to which all threads' events add.

use std::sync::Arc;

use stepscope_format::{RecorderOverhead, Tables};
use stepscope_model::{NodeId, ThreadId};

use super::call_tree::CallTree;
use super::gpu_events::GpuEventReader;
use super::retention::Retention;
use super::span_buffer::SpanBuffer;
use super::step_stats::StepWork;
use super::tracks::Tracks;
use super::windows::PendingWindows;
use crate::config::RecorderConfig;
use crate::window_stream::WindowStream;

/// Buffers with more weight than this are freed rather than reused.
const MAX_SPARE_WEIGHT: usize = 4096;

pub(super) struct AggregationState {
    pub(super) config: RecorderConfig,
    pub(super) call_tree: CallTree,
    pub(super) tracks: Tracks,
    pub(super) retention: Retention,
    pub(super) windows: PendingWindows,
    /// The entries since the previous batch, but for strings.
    pub(super) tables: Tables,
    /// How many more threads the thread table may list.
    pub(super) remaining_thread_entries: usize,
    /// How many spans one thread may buffer.
    pub(super) max_spans_per_thread: usize,
    /// The track of the ranges that may end on any thread, once there is one.
    pub(super) async_track: Option<NodeId>,
    /// The open ranges that were lost with a dropped end event.
    pub(super) dropped_range_count: u64,
    /// The latest declaration by any thread, which stands for threads that make none.
    pub(super) latest_step_work: StepWork,
    pub(super) overhead: RecorderOverhead,
    /// An empty buffer, so that a step whose timeline is discarded costs no allocation.
    spare_spans: Option<Box<SpanBuffer>>,
}

impl AggregationState {
    /// `range_cost_ps` is what one recorded range costs its thread, in picoseconds.
    pub(super) fn new(config: &RecorderConfig, range_cost_ps: u64, window_stream: Arc<WindowStream>) -> Self {
        Self {
            config: config.clone(),
            call_tree: CallTree::new(config),
            tracks: Tracks::default(),
            retention: Retention::new(config),
            windows: PendingWindows::new(window_stream),
            tables: Tables::default(),
            remaining_thread_entries: config.max_nodes(),
            max_spans_per_thread: config.max_buffered_spans(),
            async_track: None,
            dropped_range_count: 0,
            latest_step_work: StepWork::default(),
            overhead: RecorderOverhead { range_ps: range_cost_ps, ..RecorderOverhead::default() },
            spare_spans: None,
        }
    }

    #[inline]
    pub(super) fn take_empty_spans(&mut self) -> Box<SpanBuffer> {
        self.spare_spans.take().unwrap_or_default()
    }

    #[inline]
    pub(super) fn recycle_spans(&mut self, mut spans: Box<SpanBuffer>) {
        if spans.weight() <= MAX_SPARE_WEIGHT {
            spans.clear();
            self.spare_spans = Some(spans);
        }
    }

    /// Offers `spans` for retention as a segment that ends with no step, and recycles their buffer.
    pub(super) fn offer_spans(&mut self, spans: Option<Box<SpanBuffer>>, thread: ThreadId, reader: &GpuEventReader) {
        if let Some(spans) = spans {
            self.retention.offer_spans(&spans, thread, reader);
            self.recycle_spans(spans);
        }
    }
}
