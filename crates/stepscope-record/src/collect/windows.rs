//! The host side of kernel tracing windows: every thread's spans and API calls, which are written in parts.

use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stepscope_core::event_buffer::RawHandles;
use stepscope_core::{CallsiteId, Tick};
use stepscope_format::{OpenRange, Span, WindowEnd, WindowPart};
use stepscope_model::{
    ApiCall, CallHandles, ClockSyncPoint, CorrelationId, EventId, Interval, StringId, ThreadId, Timestamp, WindowId,
};

use super::gpu_events::GpuEventReader;
use super::span_buffer::SpanBuffer;
use crate::clock::RecordingClock;
use crate::trace::CompletedWindow;
use crate::window_stream::WindowStream;

/// A window's buffered spans and calls are written once there are this many.
const RECORDS_PER_PART: usize = 4096;

/// The host events of one window that have not been written.
#[derive(Default)]
struct WindowBuffer {
    /// When tracing began to slow the program, which precedes the start of collection.
    opened_at: Timestamp,
    /// When it ceased to.
    closed_at: Option<Timestamp>,
    spans_by_thread: BTreeMap<ThreadId, SpanBuffer>,
    calls: Vec<ApiCall>,
    record_count: usize,
    /// The id of each event's address. The map is the window's, so that it cannot grow with the run.
    event_ids: FxHashMap<NonZeroU64, EventId>,
    lossy_intervals: Vec<Interval>,
    dropped_record_count: u64,
}

impl WindowBuffer {
    #[inline]
    fn overlaps(&self, time: Interval) -> bool {
        time.end >= self.opened_at && self.closed_at.is_none_or(|closed_at| time.start <= closed_at)
    }

    /// Writes what it holds as parts of window `id`.
    fn flush(&mut self, id: WindowId, stream: &WindowStream) {
        for (thread, spans) in std::mem::take(&mut self.spans_by_thread) {
            stream.push_part(id, &WindowPart::Spans(spans.to_segment(thread, None, &GpuEventReader::default())));
        }
        if !self.calls.is_empty() {
            stream.push_part(id, &WindowPart::Calls(std::mem::take(&mut self.calls)));
        }
        self.record_count = 0;
    }
}

/// The windows that have opened and are not yet finished.
pub(super) struct PendingWindows {
    by_id: BTreeMap<WindowId, WindowBuffer>,
    /// The latest finished window, and when it closed.
    last_finished: Option<(WindowId, Timestamp)>,
    pub(super) stream: Arc<WindowStream>,
    function_names: FxHashMap<CallsiteId, StringId>,
    event_count: u32,
}

impl PendingWindows {
    pub(super) fn new(stream: Arc<WindowStream>) -> Self {
        Self {
            by_id: BTreeMap::new(),
            last_finished: None,
            stream,
            function_names: FxHashMap::default(),
            event_count: 0,
        }
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Returns window `id` unless it has been finished, creating it as opened at `now` if it is new.
    fn get_or_create(&mut self, id: WindowId, now: Timestamp) -> Option<&mut WindowBuffer> {
        let is_finished = self.last_finished.is_some_and(|(finished, _)| id <= finished);
        (!is_finished)
            .then(|| self.by_id.entry(id).or_insert_with(|| WindowBuffer { opened_at: now, ..Default::default() }))
    }

    pub(super) fn set_opened(&mut self, id: WindowId, at: Timestamp) {
        if let Some(window) = self.get_or_create(id, at) {
            window.opened_at = at;
        }
    }

    pub(super) fn set_closed(&mut self, id: WindowId, at: Timestamp) {
        if let Some(window) = self.get_or_create(id, at) {
            window.closed_at = Some(at);
        }
    }

    /// Returns the window that was open at `at`, with room for the one more record that it counts.
    fn reserve_record<'a>(
        windows: &'a mut BTreeMap<WindowId, WindowBuffer>,
        stream: &WindowStream,
        at: Timestamp,
    ) -> Option<&'a mut WindowBuffer> {
        let (&id, window) = windows.iter_mut().rfind(|(_, window)| window.overlaps(Interval { start: at, end: at }))?;
        if window.record_count == RECORDS_PER_PART {
            window.flush(id, stream);
        }
        window.record_count += 1;
        Some(window)
    }

    /// Returns the buffer for one span of `thread` that ends at `end`, if a window was open then.
    pub(super) fn reserve_span(&mut self, thread: ThreadId, end: Timestamp) -> Option<&mut SpanBuffer> {
        Some(Self::reserve_record(&mut self.by_id, &self.stream, end)?.spans_by_thread.entry(thread).or_default())
    }

    pub(super) fn add_call(
        &mut self,
        thread: ThreadId,
        function: CallsiteId,
        time: Interval,
        correlation_id: CorrelationId,
        handles: RawHandles,
    ) {
        let Some(window) = Self::reserve_record(&mut self.by_id, &self.stream, time.end) else { return };
        let name =
            *self.function_names.entry(function).or_insert_with(|| self.stream.intern(function.callsite().name()));
        let create_id = || {
            self.event_count = self.event_count.wrapping_add(1);
            EventId(self.event_count)
        };
        let event = handles.event.map(|address| *window.event_ids.entry(address).or_insert_with(create_id));
        let handles = CallHandles { stream: handles.stream, event };
        window.calls.push(ApiCall { thread, name, time, correlation_id, handles });
    }

    /// Notes that `count` events were dropped from the event buffer during `time`.
    pub(super) fn add_dropped_events(&mut self, time: Interval, count: u64) {
        for window in self.by_id.values_mut().filter(|window| window.overlaps(time)) {
            window.dropped_record_count += count;
            let previous = window.lossy_intervals.pop();
            window.lossy_intervals.extend(Interval::union(previous.into_iter().chain([time])));
        }
    }

    /// Returns whether kernel tracing may have slowed any of `time`.
    #[inline]
    pub(super) fn was_traced(&self, time: Interval) -> bool {
        self.last_finished.is_some_and(|(_, closed_at)| time.start <= closed_at)
            || (!self.is_empty() && self.by_id.values().any(|window| window.overlaps(time)))
    }

    /// Writes the rest of the window of `completed`. Ranges that are still open are cut at its close.
    pub(super) fn finish(
        &mut self,
        completed: &CompletedWindow,
        open_ranges: impl Iterator<Item = OpenRange>,
        clock: RecordingClock,
    ) {
        let closed_at = clock.to_timestamp(completed.closed_at);
        self.last_finished = Some((completed.id, closed_at));
        let mut window = self.by_id.remove(&completed.id).unwrap_or_default();
        for range in open_ranges.filter(|range| range.start < closed_at) {
            let span = Span { node: range.node, time: Interval { start: range.start, end: closed_at } };
            window.spans_by_thread.entry(range.thread).or_default().push(span);
        }
        window.flush(completed.id, &self.stream);
        let to_recording_clock =
            |point: ClockSyncPoint| ClockSyncPoint { target: clock.to_timestamp(Tick(point.target)).0, ..point };
        let end = completed.trace.map(|trace| {
            let time = Interval { start: clock.to_timestamp(trace.start), end: clock.to_timestamp(trace.end) };
            let dropped_operation_count = trace.summary.dropped_operation_count;
            WindowEnd {
                time,
                part_count: 0,
                first_sync_point: to_recording_clock(trace.summary.first_sync_point),
                last_sync_point: to_recording_clock(trace.summary.last_sync_point),
                lossy_intervals: if dropped_operation_count > 0 { vec![time] } else { window.lossy_intervals },
                dropped_record_count: window.dropped_record_count + dropped_operation_count,
            }
        });
        self.stream.finish_window(completed.id, end);
    }
}
