//! Reading one thread's GPU timing events.
//!
//! A thread numbers its events from 0 and enqueues each on all of its attached streams. An event is *read* once every
//! stream has reached it. A range's GPU interval runs from its first event to its last, on a *work clock* that stands
//! still while the device processes the events themselves.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stepscope_core::timing::{Attachment, EVENT_POOL_SIZE, Reached, StreamTimer};
use stepscope_core::warn_once;
use stepscope_format::RecorderOverhead;
use stepscope_model::{ClockSyncPoint, DurationSum, Nanoseconds, Timestamp, TimestampConverter};

use super::call_tree::{CallTree, GpuSample};
use crate::clock::RecordingClock;

/// A stream that reaches an event more than this after it was enqueued had work ahead of it.
const BUSY_STREAM_LAG: Nanoseconds = Nanoseconds::from_micros(15);
/// How long an event delays the work behind it on a busy stream, as measured on Hopper GPUs.
const EVENT_DEVICE_TIME: Nanoseconds = Nanoseconds(1_600);
/// How many events are kept after they are read.
const MAX_READ_EVENTS: usize = 2 * EVENT_POOL_SIZE as usize;
/// The limit on ranges that await their events. Ranges can share events, so the pool does not bound them.
const MAX_PENDING_RANGES: usize = 4 * EVENT_POOL_SIZE as usize;

/// The numbers of the events at a range's two ends.
#[derive(Clone, Copy)]
pub(super) struct EventPair {
    pub(super) start: u64,
    pub(super) end: u64,
}

/// When the GPU ran through a range.
pub(super) struct GpuInterval {
    /// On the host's clock.
    pub(super) start: Timestamp,
    /// On the work clock.
    pub(super) duration: Nanoseconds,
    /// How long after the host the GPU reached the end.
    pub(super) end_lag: Nanoseconds,
}

/// An event that every stream has reached.
struct ReadEvent {
    enqueued_at: Timestamp,
    /// The first event of its attachment, which identifies the set of streams.
    attachment_id: u64,
    /// One per stream, or none if the event could not be read.
    arrivals: Vec<StreamArrival>,
}

/// When one stream reached an event.
struct StreamArrival {
    device_ns: i64,
    host_time: Timestamp,
    work_clock_ns: i64,
}

/// A range that has ended on the host, and whose events are unread.
pub(super) struct PendingRange {
    pub(super) sample: GpuSample,
    pub(super) events: EventPair,
}

#[derive(Default)]
pub(super) struct GpuEventReader {
    /// The current attachment, after any older ones that still have unread events.
    attachments: VecDeque<Attachment>,
    /// When each unread event was enqueued.
    unread: VecDeque<Timestamp>,
    /// The latest events that have been read. The last is number `read_count - 1`.
    read: VecDeque<ReadEvent>,
    read_count: u64,
    pending_ranges: VecDeque<PendingRange>,
    /// The events read so far, counted once per stream, and the thread's time in enqueuing them.
    enqueue_cost: DurationSum,
}

impl GpuEventReader {
    pub(super) fn add_attachment(&mut self, attachment: Attachment) {
        self.attachments.push_back(attachment);
    }

    /// Returns the timers of the streams that are attached now.
    pub(super) fn timers(&self) -> &[Arc<dyn StreamTimer>] {
        self.attachments.back().map_or(&[], |attachment| &attachment.timers)
    }

    /// Returns whether the thread has attached a stream and has since exited.
    pub(super) fn has_thread_exited(&self) -> bool {
        self.attachments.back().is_some_and(|attachment| attachment.state.has_thread_exited.load(Ordering::Acquire))
    }

    /// Notes that the thread enqueued its next event at `enqueued_at`.
    pub(super) fn push_event(&mut self, enqueued_at: Timestamp) {
        self.unread.push_back(enqueued_at);
    }

    /// Returns the number of the event that was enqueued last.
    pub(super) fn latest_event(&self) -> Option<u64> {
        (self.read_count + self.unread.len() as u64).checked_sub(1)
    }

    /// Has [`Self::poll`] add the range's GPU span to the call tree once its events are read.
    pub(super) fn push_pending_range(&mut self, range: PendingRange) {
        if self.pending_ranges.len() < MAX_PENDING_RANGES {
            self.pending_ranges.push_back(range);
        }
    }

    pub(super) fn has_unread_events(&self) -> bool {
        !self.unread.is_empty()
    }

    pub(super) fn has_read(&self, event: u64) -> bool {
        event < self.read_count
    }

    /// Reads the events that the GPU has reached, adds the GPU spans that they complete to `call_tree`, and adds their
    /// cost to `overhead`.
    pub(super) fn poll(&mut self, clock: RecordingClock, call_tree: &mut CallTree, overhead: &mut RecorderOverhead) {
        let mut arrival_count = 0;
        while let Some(event) = self.try_read_next(clock) {
            arrival_count += event.arrivals.len() as u64;
            if self.read.len() == MAX_READ_EVENTS {
                self.read.pop_front();
            }
            self.read.push_back(event);
            self.unread.pop_front();
            self.read_count += 1;
        }
        while let Some(range) = self.pending_ranges.pop_front_if(|range| range.events.end < self.read_count) {
            if let Some(interval) = self.get_interval(range.events) {
                call_tree.add_gpu_span(range.sample, interval.duration, interval.end_lag);
            }
        }
        if let Some(Attachment { state, .. }) = self.attachments.back() {
            state.released_event_count.store(self.read_count, Ordering::Release);
            let enqueue_time = Nanoseconds(state.enqueue_time_ns.load(Ordering::Relaxed));
            let new_cost = DurationSum { count: arrival_count, total: enqueue_time - self.enqueue_cost.total };
            self.enqueue_cost += new_cost;
            overhead.gpu_events += new_cost;
        }
    }

    /// Returns the oldest unread event, if there is one and every stream has reached it.
    fn try_read_next(&mut self, clock: RecordingClock) -> Option<ReadEvent> {
        while self.attachments.get(1).is_some_and(|next| next.first_event <= self.read_count) {
            self.attachments.pop_front();
        }
        let enqueued_at = *self.unread.front()?;
        let attachment = self.attachments.front()?;
        let previous = self.read.back().filter(|previous| previous.attachment_id == attachment.first_event);
        let mut arrivals = Vec::with_capacity(attachment.timers.len());
        for (stream, timer) in attachment.timers.iter().enumerate() {
            match timer.read((self.read_count % EVENT_POOL_SIZE) as usize) {
                Ok(reached) => {
                    let previous = previous.and_then(|previous| previous.arrivals.get(stream));
                    arrivals.push(StreamArrival::new(reached?, enqueued_at, previous, clock));
                }
                Err(error) => {
                    warn_once(format_args!("cannot read GPU times: {error}"));
                    arrivals.clear();
                    break;
                }
            }
        }
        Some(ReadEvent { enqueued_at, attachment_id: attachment.first_event, arrivals })
    }

    /// Returns event number `event`, if it has been read and is still kept.
    fn get_read_event(&self, event: u64) -> Option<&ReadEvent> {
        let age = self.read_count.checked_sub(event)? as usize;
        self.read.get(self.read.len().checked_sub(age)?)
    }

    /// Returns when the last of the streams reached event number `event`.
    pub(super) fn get_arrival_time(&self, event: u64) -> Option<Timestamp> {
        self.get_read_event(event)?.arrivals.iter().map(|arrival| arrival.host_time).max()
    }

    /// Returns the GPU interval between two events: the longest on any stream that was busy at the end.
    ///
    /// An idle stream's interval only mirrors the host's. If all were idle, returns the shortest, which started last.
    pub(super) fn get_interval(&self, events: EventPair) -> Option<GpuInterval> {
        let start = self.get_read_event(events.start)?;
        let end = self.get_read_event(events.end)?;
        if start.attachment_id != end.attachment_id {
            return None;
        }
        let intervals = start.arrivals.iter().zip(&end.arrivals).map(|(from, to)| GpuInterval {
            start: from.host_time,
            duration: Nanoseconds((to.work_clock_ns - from.work_clock_ns).max(0) as u64),
            end_lag: to.host_time - end.enqueued_at,
        });
        let busy_intervals = intervals.clone().filter(|interval| interval.end_lag > BUSY_STREAM_LAG);
        let duration = |interval: &GpuInterval| interval.duration;
        busy_intervals.max_by_key(duration).or_else(|| intervals.min_by_key(duration))
    }

    /// Returns what one event on all its streams costs. Either the host or the device may be the bottleneck.
    pub(super) fn get_event_cost_ns(&self) -> f64 {
        self.enqueue_cost.mean_ns().unwrap_or(0.0).max(EVENT_DEVICE_TIME.as_f64()) * self.timers().len() as f64
    }

    /// Sets the mean ticks between events, for as long as the thread has taken no step.
    pub(super) fn set_probe_interval(&self, ticks: u64) {
        if let Some(attachment) = self.attachments.back() {
            attachment.state.limiter.interval_ticks.store(ticks, Ordering::Relaxed);
        }
    }
}

impl StreamArrival {
    /// Converts a timer's reading to the host's clock, and advances the work clock from the stream's `previous` event.
    fn new(reached: Reached, enqueued_at: Timestamp, previous: Option<&Self>, clock: RecordingClock) -> Self {
        let Reached { device_ns, anchor: (anchor_device_ns, anchor_tick) } = reached;
        let anchor =
            ClockSyncPoint { source: anchor_device_ns.cast_unsigned(), target: clock.to_timestamp(anchor_tick).0 };
        let host_time = TimestampConverter::from_offset(anchor).convert(device_ns.cast_unsigned());
        let host_time = Timestamp(host_time).max(enqueued_at);
        // On a busy stream the event itself took device time, which belongs to no range.
        let event_time = if host_time - enqueued_at > BUSY_STREAM_LAG { EVENT_DEVICE_TIME } else { Nanoseconds::ZERO };
        let work_clock_ns = previous.map_or(device_ns, |previous| {
            previous.work_clock_ns + (device_ns - previous.device_ns - event_time.0.cast_signed()).max(0)
        });
        Self { device_ns, host_time, work_clock_ns }
    }
}
