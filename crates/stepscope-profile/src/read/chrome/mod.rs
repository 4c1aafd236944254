//! The importer of Chrome trace JSON, as PyTorch and others write it: an array of events, bare or under `traceEvents`.
//!
//! PyTorch does not escape the paths and names that it writes, so its files need not be valid JSON. After an error, the
//! reader *resynchronizes*: it resumes at the next object that has a phase, or at the next member that it uses.

mod event;
pub(super) mod exported;
mod handles;
mod importer;
mod processes;
mod stream;
mod xla;

use std::io::Read;
use std::path::Path;

use serde::Deserialize;
use serde_json::value::RawValue;

use self::event::Event;
use self::importer::Importer;
use self::stream::{JsonStream, Parsed};
use super::Progress;
use super::format::open_text;
use super::import::{ImportedTrace, MAX_DEVICE_NAMES, ProcessBuilder};
use crate::InputNote;
use crate::error::Cause;

const EVENTS_KEY: &str = "\"traceEvents\"";
const DISTRIBUTED_INFO_KEY: &str = "\"distributedInfo\"";
const DEVICES_KEY: &str = "\"deviceProperties\"";
const BASE_TIME_KEY: &str = "\"baseTimeNanoseconds\"";

#[derive(Default, Deserialize)]
struct DistributedInfo {
    rank: Option<u32>,
    world_size: Option<u32>,
}

#[derive(Deserialize)]
struct DeviceProperties {
    name: String,
}

/// How far the input reaches into an array or object.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Extent {
    Complete,
    /// It ends after an element or member, without the closing bracket.
    Unclosed,
    /// It ends inside an element or member.
    Truncated,
    /// It ends with a closing bracket, which resynchronization has passed.
    Exhausted,
}

/// The parts of a trace file that have been read.
#[derive(Default)]
struct Document {
    /// `None` until the array of events has been found.
    importer: Option<Importer>,
    distributed_info: DistributedInfo,
    devices: Vec<DeviceProperties>,
    base_time_unix_ns: Option<i64>,
    /// The first syntax error in a member other than the events.
    member_error: Option<Cause>,
    /// The first syntax error in an event.
    event_error: Option<Cause>,
    invalid_event_count: u64,
}

/// Returns the processes in the file at `path`, or `None` if it is JSON but not a trace.
pub(super) fn read_trace(path: &Path, progress: Option<&dyn Progress>) -> Result<Option<ImportedTrace>, Cause> {
    let mut stream = JsonStream::new(open_text(path, progress)?);
    let mut document = Document::default();
    let is_truncated = if stream.consume_if(b'{')? {
        matches!(document.read_members(&mut stream)?, Extent::Unclosed | Extent::Truncated)
    } else {
        // The format allows a bare array to omit its closing bracket.
        document.read_events(&mut stream)? == Extent::Truncated
    };
    if !is_truncated && stream.peek()?.is_some() && document.importer.is_some() {
        return Err(stream.create_error("there is more after the trace's end"));
    }
    let Some(importer) = document.importer else { return document.member_error.map_or(Ok(None), Err) };
    let mut device_names: Vec<_> =
        document.devices.into_iter().map(|device| device.name).take(MAX_DEVICE_NAMES).collect();
    device_names.dedup();
    let mut builders = importer.finish();
    for ProcessBuilder { process, clock_origin_unix_ns, .. } in &mut builders {
        *clock_origin_unix_ns = document.base_time_unix_ns;
        process.summary.status.rank = document.distributed_info.rank;
        process.summary.status.world_size = document.distributed_info.world_size;
        process.set_device_names(&device_names);
        process.truncated = is_truncated;
    }
    let note = match document.event_error {
        Some(error) if builders.is_empty() => return Err(error),
        Some(error) => Some(InputNote::InvalidEvents {
            path: path.display().to_string(),
            count: document.invalid_event_count,
            first_cause: error.to_string(),
        }),
        None => None,
    };
    Ok(Some(ImportedTrace { builders, note }))
}

impl Document {
    /// Reads the members of the outer object, whose opening brace has been consumed.
    fn read_members(&mut self, stream: &mut JsonStream<impl Read>) -> Result<Extent, Cause> {
        while !stream.consume_if(b'}')? {
            let cause = match self.read_member(stream)? {
                Parsed::Valid(Extent::Complete) if stream.consume_if(b',')? => continue,
                Parsed::Valid(Extent::Complete) if matches!(stream.peek()?, Some(b'}') | None) => continue,
                Parsed::Valid(Extent::Complete) => stream.create_error("expected `,` or `}`"),
                Parsed::Valid(extent) => return Ok(extent),
                Parsed::Truncated => return Ok(Extent::Truncated),
                Parsed::Invalid(cause) => cause,
            };
            self.member_error.get_or_insert(cause);
            if !skip_to_used_member(stream)? {
                return Ok(get_final_extent(stream));
            }
        }
        Ok(Extent::Complete)
    }

    /// Reads one key and its value, and returns how far the input reaches into that.
    fn read_member(&mut self, stream: &mut JsonStream<impl Read>) -> Result<Parsed<Extent>, Cause> {
        let quoted_key = match stream.read_value::<&RawValue, _>(|key, _| key.get().to_owned())? {
            Parsed::Valid(key) => key,
            Parsed::Invalid(cause) => return Ok(Parsed::Invalid(cause)),
            Parsed::Truncated => return Ok(Parsed::Truncated),
        };
        if !stream.consume_if(b':')? && stream.peek()?.is_some() {
            return Ok(Parsed::Invalid(stream.create_error("expected `:`")));
        }
        if quoted_key == EVENTS_KEY {
            return self.read_events(stream).map(Parsed::Valid);
        }
        stream.read_value::<&RawValue, _>(|value, _| {
            self.set_member(&quoted_key, value.get());
            Extent::Complete
        })
    }

    /// Stores the member `quoted_key` if it is one that we use. Malformed `json` counts as absent.
    fn set_member(&mut self, quoted_key: &str, json: &str) {
        match quoted_key {
            DISTRIBUTED_INFO_KEY => self.distributed_info = serde_json::from_str(json).unwrap_or_default(),
            DEVICES_KEY => self.devices = serde_json::from_str(json).unwrap_or_default(),
            BASE_TIME_KEY => self.base_time_unix_ns = json.parse().ok(),
            _ => {}
        }
    }

    /// Reads the array of events. One that cannot be parsed is skipped and counted.
    fn read_events(&mut self, stream: &mut JsonStream<impl Read>) -> Result<Extent, Cause> {
        if !stream.consume_if(b'[')? {
            return Err(stream.create_error("expected an array of events"));
        }
        let importer = self.importer.get_or_insert_default();
        let mut is_synchronized = true;
        loop {
            if !is_synchronized && !stream.skip_to(b'{')? {
                return Ok(get_final_extent(stream));
            }
            if stream.consume_if(b']')? {
                return Ok(Extent::Complete);
            }
            if stream.peek()?.is_none() {
                return Ok(Extent::Unclosed);
            }
            let add_event =
                |event: Event<'_>, json: &[u8]| importer.add_event(&event, json).map(|()| event.ph.is_some());
            match stream.read_value::<Event<'_>, _>(add_event)? {
                Parsed::Valid(has_phase) => is_synchronized |= has_phase?,
                Parsed::Truncated => return Ok(Extent::Truncated),
                Parsed::Invalid(cause) => {
                    self.event_error.get_or_insert(cause);
                    self.invalid_event_count += 1;
                    is_synchronized = false;
                }
            }
            stream.consume_if(b',')?;
        }
    }
}

/// Consumes the input up to the key of the next member that we use. Returns `false` if there is none.
fn skip_to_used_member(stream: &mut JsonStream<impl Read>) -> Result<bool, Cause> {
    while stream.skip_to(b'"')? {
        for key in [EVENTS_KEY, DISTRIBUTED_INFO_KEY, DEVICES_KEY, BASE_TIME_KEY] {
            if stream.starts_with(key)? {
                return Ok(true);
            }
        }
        stream.consume_if(b'"')?;
    }
    Ok(false)
}

/// Returns the extent of an input whose end resynchronization has reached.
fn get_final_extent(stream: &JsonStream<impl Read>) -> Extent {
    if stream.ends_with_bracket() { Extent::Exhausted } else { Extent::Truncated }
}
