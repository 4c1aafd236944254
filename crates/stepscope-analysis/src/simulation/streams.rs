//! The streams as the trace shows them, while a graph is built.
//!
//! A call's handles say what it waits for. Where the trace has none, timestamps do: whatever had completed when the
//! wait ended may be what it waited for. That never lets work overlap which the program may have ordered.

use rustc_hash::FxHashMap;
use stepscope_model::{CallHandles, DeviceId, EventId, StreamId, Timestamp};

use super::graph::Dependency;

/// An entry of a stream.
#[derive(Clone, Copy)]
pub(super) struct Entry {
    pub(super) stream: u32,
    index: usize,
    /// When it ended in the trace.
    pub(super) end: Timestamp,
}

#[derive(Default)]
struct Stream {
    /// When each entry ended. The values never decrease.
    ends: Vec<Timestamp>,
    /// The number of entries that had ended at the latest launch.
    completed_count: usize,
    /// The number of entries at the latest stream wait whose handles are unknown.
    count_at_unresolved_wait: usize,
    /// Whether it has had a launch since that wait.
    has_passed_unresolved_wait: bool,
}

#[derive(Default)]
pub(super) struct TracedStreams {
    indices: FxHashMap<(DeviceId, StreamId), u32>,
    streams: Vec<Stream>,
    /// The device of the latest operation of each stream id.
    devices: FxHashMap<StreamId, DeviceId>,
    /// The entry after which each event was last recorded, or `None` if its stream was empty.
    events: FxHashMap<EventId, Option<Entry>>,
    /// The most entries that were unfinished on one stream when a launch returned.
    pub(super) max_queue_depth: usize,
}

impl TracedStreams {
    pub(super) fn count(&self) -> usize {
        self.streams.len()
    }

    /// Removes all entries and events. The streams keep their indices.
    pub(super) fn clear(&mut self) {
        self.streams.fill_with(Stream::default);
        self.events.clear();
    }

    /// Returns the index of a stream, and adds the stream if it is new.
    pub(super) fn intern(&mut self, device: DeviceId, stream: StreamId) -> u32 {
        self.devices.insert(stream, device);
        *self.indices.entry((device, stream)).or_insert_with(|| {
            self.streams.push(Stream::default());
            self.streams.len() as u32 - 1
        })
    }

    /// Returns the index of the stream in `handles`, if an operation has run on it.
    pub(super) fn find_stream(&self, handles: CallHandles) -> Option<u32> {
        let stream = handles.stream?;
        self.indices.get(&(*self.devices.get(&stream)?, stream)).copied()
    }

    /// Appends an entry that ended at `end`.
    pub(super) fn push(&mut self, stream: u32, end: Timestamp) {
        let ends = &mut self.streams[stream as usize].ends;
        ends.push(ends.last().map_or(end, |&last| end.max(last)));
    }

    /// Updates `max_queue_depth` for a launch on `stream` that returned at `time`.
    pub(super) fn measure_queue_depth(&mut self, stream: u32, time: Timestamp) {
        let Stream { ends, completed_count, .. } = &mut self.streams[stream as usize];
        *completed_count += ends[*completed_count..].iter().take_while(|&&end| end <= time).count();
        self.max_queue_depth = self.max_queue_depth.max(ends.len() - *completed_count);
    }

    /// Records the event in `handles` at the tail of its stream. An event whose stream is unknown becomes unknown.
    pub(super) fn record_event(&mut self, handles: CallHandles) {
        let Some(event) = handles.event else { return };
        match self.find_stream(handles) {
            Some(stream) => self.events.insert(event, self.get_tail(stream)),
            None => self.events.remove(&event),
        };
    }

    /// Returns the entries that a wait on `handles` is for: none or one. Returns `None` if the handles do not say.
    pub(super) fn resolve(&self, handles: CallHandles) -> Option<Vec<Entry>> {
        let entry = match handles.event {
            Some(event) => *self.events.get(&event)?,
            None => self.get_tail(self.find_stream(handles)?),
        };
        Some(Vec::from_iter(entry))
    }

    /// Notes a stream wait whose handles are unknown. Any stream may wait for any entry that has been submitted.
    pub(super) fn add_unresolved_wait(&mut self) {
        for stream in &mut self.streams {
            stream.count_at_unresolved_wait = stream.ends.len();
            stream.has_passed_unresolved_wait = false;
        }
    }

    /// Returns the entries for which an unresolved wait may have held the next task of `stream`, which began at `start`.
    pub(super) fn take_unresolved_wait(&mut self, stream: u32, start: Timestamp) -> Vec<Entry> {
        if std::mem::replace(&mut self.streams[stream as usize].has_passed_unresolved_wait, true) {
            return Vec::new();
        }
        let entries = (0..).zip(&self.streams).filter_map(|(index, other)| {
            self.get_last_of(index, other.ends[..other.count_at_unresolved_wait].partition_point(|&end| end <= start))
        });
        entries.collect()
    }

    /// Returns the last entry of `stream`.
    pub(super) fn get_tail(&self, stream: u32) -> Option<Entry> {
        self.get_last_of(stream, self.streams[stream as usize].ends.len())
    }

    /// Returns the last entry of each stream that had ended by `time`.
    pub(super) fn list_ended_by(&self, time: Timestamp) -> impl Iterator<Item = Entry> {
        (0..)
            .zip(&self.streams)
            .filter_map(move |(index, stream)| self.get_last_of(index, stream.ends.partition_point(|&end| end <= time)))
    }

    /// Returns the entry that ended last by `time`, on any stream.
    pub(super) fn find_last_ended_by(&self, time: Timestamp) -> Option<Entry> {
        self.list_ended_by(time).max_by_key(|entry| entry.end)
    }

    /// Returns the edge from `entry` to an action that is appended at this point.
    pub(super) fn create_dependency(&self, entry: Entry) -> Dependency {
        let lag = self.streams[entry.stream as usize].ends.len() - 1 - entry.index;
        Dependency { stream: entry.stream, lag: lag as u32 }
    }

    /// Returns the last of the first `count` entries of `stream`.
    fn get_last_of(&self, stream: u32, count: usize) -> Option<Entry> {
        let index = count.checked_sub(1)?;
        Some(Entry { stream, index, end: self.streams[stream as usize].ends[index] })
    }
}
