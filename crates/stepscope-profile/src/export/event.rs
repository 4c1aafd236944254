//! Writing Chrome trace events, one per line.

use std::io::{self, Write};

use serde::Serialize;
use serde_json::{Value, json};
use stepscope_model::{Interval, Nanoseconds, Timestamp};

use super::Tag;

/// One row of a viewer's timeline.
#[derive(Clone, Copy)]
pub(super) struct Track {
    pub(super) pid: u64,
    pub(super) tid: u64,
}

impl Track {
    /// Returns the track for events that belong to the process `pid` as a whole.
    pub(super) fn of_process(pid: u64) -> Self {
        Self { pid, tid: 0 }
    }
}

/// An event's type, with its time.
#[derive(Clone, Copy)]
pub(super) enum Phase {
    Slice(Interval),
    Instant(Timestamp),
    Counter(Timestamp),
}

pub(super) struct Event<'a> {
    pub(super) phase: Phase,
    pub(super) track: Track,
    pub(super) category: &'static str,
    pub(super) name: &'a str,
    pub(super) args: Value,
    pub(super) tag: Option<Tag>,
}

/// One end of a flow arrow: the slice that starts at `start` on `track`.
#[derive(Clone, Copy)]
pub(super) struct FlowEndpoint {
    pub(super) track: Track,
    pub(super) start: Timestamp,
}

/// Writes the elements of the `traceEvents` array.
pub(super) struct EventWriter<'a> {
    output: &'a mut dyn Write,
    /// It is added to every timestamp.
    time_offset: Nanoseconds,
    /// What precedes the next event.
    separator: &'static str,
    flow_count: u64,
}

/// Formats `duration` as decimal microseconds, exactly.
fn format_micros(Nanoseconds(duration): Nanoseconds) -> String {
    format!("{}.{:03}", duration / 1000, duration % 1000)
}

impl<'a> EventWriter<'a> {
    pub(super) fn new(output: &'a mut dyn Write, time_offset: Nanoseconds) -> Self {
        Self { output, time_offset, separator: "", flow_count: 0 }
    }

    /// Opens an event's object, and writes the members that all events have.
    fn begin_event(
        &mut self,
        phase: &str,
        Track { pid, tid }: Track,
        timestamp: Timestamp,
        name: &str,
    ) -> io::Result<()> {
        let separator = std::mem::replace(&mut self.separator, ",");
        let ts = format_micros((timestamp - Timestamp::ORIGIN).saturating_add(self.time_offset));
        write!(self.output, "{separator}\n{{\"ph\":\"{phase}\",\"pid\":{pid},\"tid\":{tid},\"ts\":{ts}")?;
        self.write_member("name", name)
    }

    fn write_member(&mut self, key: &str, value: impl Serialize) -> io::Result<()> {
        write!(self.output, ",\"{key}\":")?;
        Ok(serde_json::to_writer(&mut *self.output, &value)?)
    }

    pub(super) fn write_event(
        &mut self,
        Event { phase, track, category, name, args, tag }: Event<'_>,
    ) -> io::Result<()> {
        match phase {
            Phase::Slice(time) => {
                self.begin_event("X", track, time.start, name)?;
                write!(self.output, ",\"dur\":{}", format_micros(time.duration()))?;
            }
            Phase::Instant(timestamp) => {
                self.begin_event("i", track, timestamp, name)?;
                // Its scope is its thread.
                self.write_member("s", "t")?;
            }
            Phase::Counter(timestamp) => self.begin_event("C", track, timestamp, name)?,
        }
        self.write_member("cat", category)?;
        self.write_member("args", args)?;
        if let Some(tag) = tag {
            self.write_member("stepscope", tag)?;
        }
        write!(self.output, "}}")
    }

    /// Writes a flow arrow from a launch to its operation. `ac2g` is Kineto's name for those.
    pub(super) fn write_flow(&mut self, launch: FlowEndpoint, operation: FlowEndpoint) -> io::Result<()> {
        self.flow_count += 1;
        self.begin_event("s", launch.track, launch.start, "ac2g")?;
        write!(self.output, ",\"cat\":\"ac2g\",\"id\":{}}}", self.flow_count)?;
        self.begin_event("f", operation.track, operation.start, "ac2g")?;
        write!(self.output, ",\"cat\":\"ac2g\",\"id\":{},\"bp\":\"e\"}}", self.flow_count)
    }

    /// Writes the metadata event `event_name`, which is `process_name` or `thread_name`, with the value `name`.
    pub(super) fn write_name(&mut self, event_name: &str, track: Track, name: &str) -> io::Result<()> {
        self.begin_event("M", track, Timestamp::ORIGIN, event_name)?;
        self.write_member("args", json!({ "name": name }))?;
        write!(self.output, "}}")
    }
}
