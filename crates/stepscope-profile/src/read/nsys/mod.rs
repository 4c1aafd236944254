//! The Nsight Systems importer. It reads SQLite exports, and `.nsys-rep` reports by way of `nsys export`.

mod table;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::process::Command;

use rusqlite::{Connection, OpenFlags};
use rustc_hash::FxHashMap;
use stepscope_format::Number;
use stepscope_model::{
    ApiCall, CallHandles, CopyDirection, CorrelationId, DeviceId, EventId, GpuOperation, GpuOperationKind, StreamId,
    ThreadId,
};

use self::table::{Cell, for_each_row};
use super::import::{MAX_DEVICE_NAMES, Nesting, ProcessBuilder, RangeIdentity, RawInterval, RawKind, RawRange};
use crate::error::Cause;
use crate::gpu::{UNCORRELATED_CALL, UNCORRELATED_OPERATION};
use crate::{GpuVendor, Tracer};

// NVTX event types. Marks, push/pop ranges and start/end ranges each have a second type for user-supplied timestamps.
const MARK_EVENT_TYPES: [i64; 2] = [34, 69];
const PUSH_POP_EVENT_TYPES: [i64; 2] = [59, 70];
const START_END_EVENT_TYPES: [i64; 2] = [60, 71];
const THREAD_NAME_EVENT_TYPE: i64 = 39;
/// Each NVTX domain has a stack of its own, and this one's is the thread's main stack.
const DEFAULT_DOMAIN: i64 = 0;
// nsys's memory kinds, which are CUPTI's minus one.
const PAGEABLE_MEMORY: i64 = 0;
const PINNED_MEMORY: i64 = 1;
/// The id of the stream or the event in a synchronization record that has none.
const INVALID_ID: u32 = u32::MAX;

/// Returns the `nsys` command: the one that the variable `NSYS` names, or else the one on the `PATH`.
pub fn nsys_command() -> Command {
    Command::new(std::env::var_os("NSYS").filter(|path| !path.is_empty()).unwrap_or("nsys".into()))
}

/// Returns the processes in the `.nsys-rep` file at `path`.
pub(super) fn read_report(path: &Path) -> Result<Vec<ProcessBuilder>, Cause> {
    // An export holds the profiled program's environment, so it goes into a private temporary directory.
    let directory = tempfile::tempdir()?;
    let export_path = directory.path().join("export.sqlite");
    let mut command = nsys_command();
    command.args(["export", "--type", "sqlite", "--quiet", "true", "--output"]);
    command.arg(&export_path).arg(std::path::absolute(path)?);
    match command.output() {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            Err("only nsys can open its reports; put it on the PATH, or run `nsys export -t sqlite` where it is".into())
        }
        Err(error) => Err(error.into()),
        Ok(output) if !output.status.success() || !export_path.exists() => {
            let message = [output.stdout, output.stderr].concat();
            Err(format!("`nsys export` failed: {}", String::from_utf8_lossy(&message).trim()).into())
        }
        Ok(_) => read_export(&export_path),
    }
}

/// Returns the processes in the SQLite export at `path`.
pub(super) fn read_export(path: &Path) -> Result<Vec<ProcessBuilder>, Cause> {
    // Only one thread uses the connection, and locking it for each cell would take a quarter of the time.
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = Connection::open_with_flags(std::path::absolute(path)?, flags)?;
    let mut strings = NsysStrings::default();
    let has_strings = for_each_row(&database, "StringIds", ["id", "value"], |[id, value]| {
        strings.0.insert(id.as_i64(), value.as_bytes().unwrap_or_default().to_vec());
    })?;
    if !has_strings {
        return Err("it is an SQLite database, but not an export from nsys".into());
    }
    let mut importer = Importer { database: &database, strings, builders: BTreeMap::new() };
    importer.read_nvtx_events()?;
    importer.read_api_calls()?;
    importer.read_call_handles()?;
    importer.read_gpu_operations()?;
    importer.read_names()?;
    Ok(importer.builders.into_values().filter(|builder| !builder.is_empty()).collect())
}

/// The `StringIds` table.
#[derive(Default)]
struct NsysStrings(FxHashMap<Option<i64>, Vec<u8>>);

impl NsysStrings {
    fn find(&self, id: Cell<'_>) -> Option<&[u8]> {
        self.0.get(&id.as_i64()).map(Vec::as_slice)
    }
}

/// A `globalTid` or `globalPid`. It packs a machine, a pid and a thread id, the last two in 24 bits each.
struct GlobalId {
    /// The machine and the pid.
    process_key: i64,
    thread: ThreadId,
}

impl GlobalId {
    const FIELD_BITS: u32 = 24;
    const FIELD_MASK: u32 = (1 << Self::FIELD_BITS) - 1;

    fn from_cell(cell: Cell<'_>) -> Self {
        let id = cell.as_i64().unwrap_or(0);
        Self { process_key: id >> Self::FIELD_BITS, thread: ThreadId(id as u32 & Self::FIELD_MASK) }
    }
}

/// Returns the interval in two cells. A null start makes it implausible.
fn read_interval(start: Cell<'_>, end: Cell<'_>) -> RawInterval {
    RawInterval { start: start.as_i64().unwrap_or(i64::MIN), end: end.as_i64() }
}

fn read_correlation_id(cell: Cell<'_>) -> Option<CorrelationId> {
    cell.as_i64().map(|id| CorrelationId(id.cast_unsigned()))
}

fn decode_text(bytes: Option<&[u8]>) -> String {
    String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
}

struct Importer<'a> {
    database: &'a Connection,
    strings: NsysStrings,
    /// By process key. Correlation ids are unique only within a process.
    builders: BTreeMap<i64, ProcessBuilder>,
}

impl Importer<'_> {
    /// Reads ranges, marks and the thread names that the program set.
    fn read_nvtx_events(&mut self) -> rusqlite::Result<()> {
        #[rustfmt::skip]
        let columns = [
            "start", "end", "globalTid", "endGlobalTid", "eventType", "text", "textId", "color", "uint64Value",
            "int64Value", "doubleValue", "domainId",
        ];
        for_each_row(self.database, "NVTX_EVENTS", columns, |cells| {
            let [start, end, global_tid, end_tid, event_type, text, text_id, color, unsigned, signed, float, domain] =
                cells;
            let GlobalId { process_key, thread } = GlobalId::from_cell(global_tid);
            let builder = self.builders.entry(process_key).or_default();
            let text = text.as_bytes().or_else(|| self.strings.find(text_id));
            let event_type = event_type.as_i64().unwrap_or(0);
            let is_push_pop = PUSH_POP_EVENT_TYPES.contains(&event_type);
            let (kind, time) = match event_type {
                code if is_push_pop || START_END_EVENT_TYPES.contains(&code) => {
                    (RawKind::Range, read_interval(start, end))
                }
                code if MARK_EVENT_TYPES.contains(&code) => (RawKind::Mark, read_interval(start, start)),
                THREAD_NAME_EVENT_TYPE => {
                    builder.thread_names.insert(thread, decode_text(text));
                    return;
                }
                _ => return,
            };
            let nesting = if end_tid.as_i64().is_some_and(|end_tid| Some(end_tid) != global_tid.as_i64()) {
                Nesting::CrossThread
            } else if kind == RawKind::Mark || (is_push_pop && domain.as_i64().unwrap_or(0) == DEFAULT_DOMAIN) {
                Nesting::Stacked
            } else {
                Nesting::Unstacked
            };
            let number = (unsigned.as_i64().map(|value| Number::Unsigned(value.cast_unsigned())))
                .or_else(|| signed.as_i64().map(Number::Signed))
                .or_else(|| float.as_f64().map(Number::Float));
            let RangeIdentity { name, kind } = builder.identify_range(text.unwrap_or_default(), kind);
            builder.ranges.push(RawRange {
                thread,
                name,
                kind,
                nesting,
                time,
                argb: color.as_i64().map(|argb| argb as u32),
                number,
            });
        })?;
        Ok(())
    }

    fn read_api_calls(&mut self) -> rusqlite::Result<()> {
        let columns = ["start", "end", "globalTid", "nameId", "correlationId"];
        for_each_row(self.database, "CUPTI_ACTIVITY_KIND_RUNTIME", columns, |cells| {
            let [start, end, global_tid, name_id, correlation_id] = cells;
            let GlobalId { process_key, thread } = GlobalId::from_cell(global_tid);
            let builder = self.builders.entry(process_key).or_default();
            builder.calls.push(ApiCall {
                handles: Default::default(),
                thread,
                name: builder.names.intern(self.strings.find(name_id).unwrap_or_default()),
                time: read_interval(start, end),
                correlation_id: read_correlation_id(correlation_id).unwrap_or(UNCORRELATED_CALL),
            });
        })?;
        Ok(())
    }

    /// Sets the stream and the event of the calls that record, wait, poll or synchronize.
    fn read_call_handles(&mut self) -> rusqlite::Result<()> {
        let mut handles_by_process = BTreeMap::<i64, FxHashMap<CorrelationId, CallHandles>>::new();
        let read_id = |cell: Cell<'_>| u32::try_from(cell.as_i64()?).ok().filter(|&id| id != INVALID_ID);
        for table in ["CUPTI_ACTIVITY_KIND_CUDA_EVENT", "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"] {
            let columns = ["globalPid", "correlationId", "streamId", "eventId"];
            for_each_row(self.database, table, columns, |[global_pid, correlation_id, stream, event]| {
                let Some(correlation_id) = read_correlation_id(correlation_id) else { return };
                let handles = CallHandles { stream: read_id(stream).map(StreamId), event: read_id(event).map(EventId) };
                let process_key = GlobalId::from_cell(global_pid).process_key;
                handles_by_process.entry(process_key).or_default().insert(correlation_id, handles);
            })?;
        }
        for (process_key, handles) in handles_by_process {
            self.builders.entry(process_key).or_default().set_handles(&handles);
        }
        Ok(())
    }

    fn read_gpu_operations(&mut self) -> rusqlite::Result<()> {
        #[rustfmt::skip]
        let columns = [
            "start", "end", "globalPid", "deviceId", "streamId", "correlationId", "demangledName", "bytes", "srcKind",
            "dstKind",
        ];
        for activity in ["KERNEL", "GRAPH_TRACE", "MEMCPY", "MEMSET"] {
            for_each_row(self.database, &format!("CUPTI_ACTIVITY_KIND_{activity}"), columns, |cells| {
                let [start, end, global_pid, device, stream, correlation_id, name_id, bytes, source, destination] =
                    cells;
                let builder = self.builders.entry(GlobalId::from_cell(global_pid).process_key).or_default();
                let read_bytes = || bytes.as_i64().unwrap_or(0).max(0).cast_unsigned();
                let is_host = |memory: Cell<'_>| matches!(memory.as_i64(), Some(PAGEABLE_MEMORY | PINNED_MEMORY));
                let kind = match activity {
                    "KERNEL" => {
                        GpuOperationKind::Kernel(builder.names.intern(self.strings.find(name_id).unwrap_or_default()))
                    }
                    "GRAPH_TRACE" => GpuOperationKind::Graph,
                    "MEMCPY" => GpuOperationKind::Copy {
                        direction: CopyDirection::from_endpoints(is_host(source), is_host(destination)),
                        pageable: [source, destination].iter().any(|memory| memory.as_i64() == Some(PAGEABLE_MEMORY)),
                        bytes: read_bytes(),
                    },
                    _ => GpuOperationKind::Memset { bytes: read_bytes() },
                };
                builder.operations.push(GpuOperation {
                    kind,
                    device: DeviceId(device.as_i64().unwrap_or(0) as u32),
                    stream: StreamId(stream.as_i64().unwrap_or(0) as u32),
                    time: read_interval(start, end),
                    correlation_id: read_correlation_id(correlation_id).unwrap_or(UNCORRELATED_OPERATION),
                });
            })?;
        }
        Ok(())
    }

    /// Sets the pid, the clock's origin and the names of the program, threads and devices of each process that has been seen.
    fn read_names(&mut self) -> rusqlite::Result<()> {
        for (&process_key, builder) in &mut self.builders {
            builder.process.source.tracer = Tracer::Nsys;
            builder.process.source.vendor = GpuVendor::Nvidia;
            builder.process.info.ancestor_pids.push(process_key as u32 & GlobalId::FIELD_MASK);
        }
        for_each_row(self.database, "PROCESSES", ["globalPid", "name"], |[global_pid, name]| {
            if let Some(builder) = self.builders.get_mut(&GlobalId::from_cell(global_pid).process_key) {
                builder.process.info.program = decode_text(name.as_bytes());
            }
        })?;
        for_each_row(self.database, "ThreadNames", ["globalTid", "nameId"], |[global_tid, name_id]| {
            let GlobalId { process_key, thread } = GlobalId::from_cell(global_tid);
            if let Some(builder) = self.builders.get_mut(&process_key)
                && let Some(name) = self.strings.find(name_id)
            {
                builder.thread_names.entry(thread).or_insert_with(|| decode_text(Some(name)));
            }
        })?;
        for_each_row(self.database, "TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"], |[unix_ns]| {
            self.builders.values_mut().for_each(|builder| builder.clock_origin_unix_ns = unix_ns.as_i64());
        })?;
        let mut device_names = Vec::new();
        for_each_row(self.database, "TARGET_INFO_GPU", ["name"], |[name]| {
            device_names.push(decode_text(name.as_bytes()))
        })?;
        device_names.dedup();
        device_names.truncate(MAX_DEVICE_NAMES);
        for builder in self.builders.values_mut().filter(|builder| !builder.operations.is_empty()) {
            builder.process.set_device_names(&device_names);
        }
        Ok(())
    }
}
