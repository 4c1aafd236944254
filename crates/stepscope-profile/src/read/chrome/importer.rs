//! Sorting Chrome trace events into processes.
//!
//! An event's *phase* (`ph`) is its type: `X` is a complete range, `B`/`E` begin and end a range on one thread, `b`/`e`
//! begin and end an async range, `i`/`I` is a mark, `C` a counter sample and `M` metadata. Its *category* (`cat`)
//! identifies API calls and GPU operations. The categories are those of Kineto, which is PyTorch's profiler. For the
//! traces of JAX and TensorFlow, which have none, see [`xla`].

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::Deserialize;
use stepscope_format::Number;
use stepscope_model::{
    ApiCall, CallHandles, CopyDirection, CorrelationId, DeviceId, GpuOperation, GpuOperationKind, StreamId, StringId,
    StringTable, ThreadId,
};

use super::event::{Event, Scalar};
use super::handles::add_sync_handles;
use super::processes::{self, BuildersByPid};
use super::xla;
use crate::error::Cause;
use crate::gpu::{UNCORRELATED_CALL, UNCORRELATED_OPERATION};
use crate::read::import::{Nesting, ProcessBuilder, RangeIdentity, RawInterval, RawKind, RawRange};
use crate::{Framework, Source, Tracer};

/// The maximum number of events with a time in one file. Each takes memory, however well the file compresses.
const MAX_EVENTS: u64 = 20_000_000;

/// Copies of other events that are drawn on the GPU's tracks, and the profiler's own events.
const IGNORED_CATEGORIES: [&str; 6] =
    ["gpu_user_annotation", "cuda_event", "Trace", "overhead", "cuda_profiler_range", "cpu_instant_event"];

/// The categories that identify a trace as Kineto's. The capitalized ones are those of its early versions.
const KINETO_HOST_CATEGORIES: [&str; 6] =
    ["cpu_op", "user_annotation", "python_function", "cuda_runtime", "Operator", "Runtime"];

/// An event's `pid` and `tid`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct EventTrack {
    process: StringId,
    thread: ThreadId,
}

/// What an end event has in common with its begin event.
#[derive(PartialEq, Eq, Hash)]
enum PairKey {
    Thread(EventTrack),
    Async { process: StringId, id: StringId },
}

/// The series of a counter event, which has one argument for each.
#[derive(Deserialize)]
struct CounterEvent<'a> {
    #[serde(borrow)]
    args: BTreeMap<String, Scalar<'a>>,
}

/// The evidence of which tool wrote a file.
#[derive(Default)]
struct TracerEvidence {
    is_kineto: bool,
    is_xla: bool,
    has_stacks: bool,
    has_shapes: bool,
}

/// Accumulates the events of one file.
#[derive(Default)]
pub(super) struct Importer {
    /// The texts of `pid`, `tid` and `id`, which may be numbers or names. A thread's id is that of its text here.
    ids: StringTable,
    builders: BuildersByPid,
    /// A GPU event's `pid` is its device, so these are assigned to processes at the end, by correlation id.
    operations: Vec<GpuOperation<RawInterval>>,
    kernel_names: StringTable,
    /// The ranges that have begun and not ended, as stacks of indices into their builder's `ranges`.
    open_ranges: FxHashMap<PairKey, Vec<usize>>,
    handles: FxHashMap<CorrelationId, CallHandles>,
    /// By `pid`.
    xla_devices: FxHashMap<StringId, DeviceId>,
    xla_streams: FxHashSet<EventTrack>,
    evidence: TracerEvidence,
    /// The number of events with a valid time.
    event_count: u64,
    /// The number of events with a missing or invalid time.
    discarded_count: u64,
}

impl Importer {
    /// Adds `event`, whose text is `json`, to its process. Fails if there are too many events.
    pub(super) fn add_event(&mut self, event: &Event<'_>, json: &[u8]) -> Result<(), Cause> {
        let phase = event.get_phase();
        let category = event.get_category();
        let is_supported = matches!(phase, "X" | "B" | "E" | "b" | "e" | "i" | "I" | "C" | "M");
        if !is_supported || IGNORED_CATEGORIES.contains(&category) {
            return Ok(());
        }
        let track = EventTrack { process: self.intern_id(event.pid), thread: ThreadId(self.intern_id(event.tid).0) };
        if phase == "M" {
            self.add_metadata(track, event);
            return Ok(());
        }
        let Some(time) = event.parse_interval() else {
            self.discarded_count += 1;
            return Ok(());
        };
        self.reserve_event(track)?;
        let arguments = event.get_arguments();
        self.evidence.is_kineto |= KINETO_HOST_CATEGORIES.contains(&category);
        self.evidence.has_stacks |= category == "python_function";
        self.evidence.has_shapes |= arguments.input_shapes.is_some();
        match (phase, category) {
            ("X", "") if self.xla_devices.contains_key(&track.process) => self.add_xla_operation(track, event, time),
            ("X", "") if self.evidence.is_xla && arguments.correlation_id.is_some() => {
                let function = xla::get_function_name(event.get_name_text());
                self.add_call(track, function.as_bytes(), arguments.correlation_id, time);
            }
            ("X", "cuda_runtime" | "cuda_driver" | "Runtime") => {
                self.add_call(track, event.get_name(), arguments.correlation, time);
            }
            ("X", "kernel" | "Kernel" | "gpu_memcpy" | "Memcpy" | "gpu_memset" | "Memset") => {
                self.add_kineto_operation(event, time);
            }
            (_, "cuda_sync") => add_sync_handles(&mut self.handles, arguments),
            ("E" | "e", _) => self.end_range(track, event, time),
            // Kineto marks the ends of its own trace, for all processes at once.
            ("i" | "I", "") if event.pid.and_then(Scalar::parse::<u64>).is_none() => {}
            ("C", _) => self.add_counter_samples(track, event, json, time),
            _ => self.add_range(track, event, time),
        }
        Ok(())
    }

    fn intern_id(&mut self, id: Option<Scalar<'_>>) -> StringId {
        self.ids.intern(id.map_or("", Scalar::as_str))
    }

    /// Counts one more event of `track`, and reserves memory for it.
    fn reserve_event(&mut self, track: EventTrack) -> Result<(), Cause> {
        self.event_count += 1;
        if self.event_count > MAX_EVENTS {
            return Err(format!("it has over {MAX_EVENTS} events, which is the limit; trace fewer steps").into());
        }
        let reserved =
            self.operations.try_reserve(1).and(self.builders.entry(track.process).or_default().reserve_event());
        reserved.map_err(|_| format!("out of memory after {} events; trace fewer steps", self.event_count).into())
    }

    /// Applies a metadata `event`, if it names the thread or the process of `track`.
    fn add_metadata(&mut self, track: EventTrack, event: &Event<'_>) {
        let Some(name) = event.get_arguments().name.and_then(Scalar::unescape) else { return };
        let builder = self.builders.entry(track.process).or_default();
        match event.get_name() {
            b"thread_name" => {
                self.xla_streams.extend(name.starts_with(xla::STREAM_THREAD_PREFIX).then_some(track));
                builder.thread_names.insert(track.thread, name.trim().to_owned());
            }
            b"process_name" if name.ends_with(xla::HOST_PROCESS_SUFFIX) => self.evidence.is_xla = true,
            b"process_name" => {
                self.xla_devices.extend(xla::parse_device(&name).map(|device| (track.process, device)));
                builder.process.info.program = name;
            }
            _ => {}
        }
    }

    fn add_call(&mut self, track: EventTrack, function: &[u8], correlation_id: Option<Scalar<'_>>, time: RawInterval) {
        let builder = self.builders.entry(track.process).or_default();
        builder.calls.push(ApiCall {
            thread: track.thread,
            name: builder.names.intern(function),
            time,
            correlation_id: correlation_id.and_then(Scalar::parse).map_or(UNCORRELATED_CALL, CorrelationId),
            handles: CallHandles::default(),
        });
    }

    fn add_kineto_operation(&mut self, event: &Event<'_>, time: RawInterval) {
        let arguments = event.get_arguments();
        let bytes = arguments.bytes.and_then(Scalar::parse).unwrap_or(0);
        let kind = match event.get_category() {
            "kernel" | "Kernel" => GpuOperationKind::Kernel(self.kernel_names.intern(event.get_name())),
            "gpu_memset" | "Memset" => GpuOperationKind::Memset { bytes },
            _ => {
                // For example, `Memcpy HtoD (Pageable -> Device)`.
                let name = event.get_name_text();
                let direction = CopyDirection::from_endpoints(name.contains("Hto"), name.contains("toH"));
                GpuOperationKind::Copy { direction, pageable: name.contains("Pageable"), bytes }
            }
        };
        self.operations.push(GpuOperation {
            kind,
            device: DeviceId(arguments.device.or(event.pid).and_then(Scalar::parse).unwrap_or(0)),
            stream: StreamId(arguments.stream.or(event.tid).and_then(Scalar::parse).unwrap_or(0)),
            time,
            correlation_id: arguments.correlation.and_then(Scalar::parse).map_or(UNCORRELATED_OPERATION, CorrelationId),
        });
    }

    /// Adds an `event` of one of XLA's devices, if `track` is a stream.
    fn add_xla_operation(&mut self, track: EventTrack, event: &Event<'_>, time: RawInterval) {
        if !self.xla_streams.contains(&track) {
            return;
        }
        let arguments = event.get_arguments();
        let transfer = xla::parse_transfer(event.get_name_text(), arguments);
        let correlation_id = arguments.correlation_id.and_then(Scalar::parse);
        self.operations.push(GpuOperation {
            kind: transfer.unwrap_or_else(|| GpuOperationKind::Kernel(self.kernel_names.intern(event.get_name()))),
            device: self.xla_devices[&track.process],
            stream: StreamId(event.tid.and_then(Scalar::parse).unwrap_or(0)),
            time,
            correlation_id: correlation_id.map_or(UNCORRELATED_OPERATION, CorrelationId),
        });
    }

    fn get_pair_key(&mut self, track: EventTrack, event: &Event<'_>) -> PairKey {
        match event.get_phase() {
            "b" | "e" => PairKey::Async { process: track.process, id: self.intern_id(event.id) },
            _ => PairKey::Thread(track),
        }
    }

    /// Adds a mark, a complete range, or the start of a range.
    fn add_range(&mut self, track: EventTrack, event: &Event<'_>, time: RawInterval) {
        let arguments = event.get_arguments();
        let step_number = arguments.step_num.and_then(Scalar::parse).map(Number::Unsigned);
        let kind = match (event.get_phase(), event.get_category()) {
            ("i" | "I", _) => RawKind::Mark,
            (_, "cpu_op" | "Operator") => RawKind::Operator,
            (_, "python_function") => RawKind::Frame,
            _ if step_number.is_some() => RawKind::Step,
            _ if self.evidence.is_xla && event.get_name().starts_with(xla::FRAME_PREFIX) => RawKind::Frame,
            _ => RawKind::Range,
        };
        let pair_key = time.end.is_none().then(|| self.get_pair_key(track, event));
        let builder = self.builders.entry(track.process).or_default();
        if let Some(pair_key) = pair_key {
            self.open_ranges.entry(pair_key).or_default().push(builder.ranges.len());
        }
        let RangeIdentity { name, kind } = builder.identify_range(event.get_name(), kind);
        builder.ranges.push(RawRange {
            thread: track.thread,
            name,
            kind,
            nesting: if event.get_phase() == "b" { Nesting::Unstacked } else { Nesting::Stacked },
            time,
            argb: arguments.argb.and_then(Scalar::parse),
            number: step_number.or_else(|| arguments.value.and_then(parse_finite_number)),
        });
    }

    /// Ends the innermost open range that pairs with `event`.
    fn end_range(&mut self, track: EventTrack, event: &Event<'_>, time: RawInterval) {
        let pair_key = self.get_pair_key(track, event);
        let Some(range_index) = self.open_ranges.get_mut(&pair_key).and_then(Vec::pop) else { return };
        let range = &mut self.builders.entry(track.process).or_default().ranges[range_index];
        range.time.end = Some(time.start);
        if range.thread != track.thread {
            range.nesting = Nesting::CrossThread;
        }
    }

    /// Adds a sample for each numeric argument of a counter `event`. If there are several, their keys join the name.
    fn add_counter_samples(&mut self, track: EventTrack, event: &Event<'_>, json: &[u8], time: RawInterval) {
        let Ok(CounterEvent { args }) = serde_json::from_slice(json) else { return };
        let builder = self.builders.entry(track.process).or_default();
        // A sample is an event of its own, so that the limit covers it.
        self.event_count += args.len().saturating_sub(1) as u64;
        for (key, value) in &args {
            let Some(number) = parse_finite_number(*value) else { continue };
            let name = match args.len() {
                1 => builder.range_names.intern(event.get_name()),
                _ => builder.range_names.intern([event.get_name(), b" ", key.as_bytes()].concat()),
            };
            builder.ranges.push(RawRange {
                thread: track.thread,
                name,
                kind: RawKind::Counter,
                nesting: Nesting::Stacked,
                time,
                argb: None,
                number: Some(number),
            });
        }
    }

    /// Returns the processes.
    pub(super) fn finish(mut self) -> Vec<ProcessBuilder> {
        self.builders.retain(|_, builder| !builder.ranges.is_empty() || !builder.calls.is_empty());
        let main_process = processes::find_main_process(&self.builders);
        processes::merge_pseudo_processes(&mut self.builders, main_process);
        processes::distribute_operations(&mut self.builders, main_process, self.operations, &self.kernel_names);
        self.builders.entry(main_process).or_default().process.discarded_event_count = self.discarded_count;
        self.builders.retain(|_, builder| !builder.is_empty());
        for (&process, builder) in &mut self.builders {
            builder.set_handles(&self.handles);
            builder.process.source = self.evidence.to_source();
            // XLA's `pid` is the same constant in every trace.
            let pid = self.ids.get(process).parse::<u32>().ok().filter(|_| !self.evidence.is_xla);
            builder.process.info.ancestor_pids.extend(pid);
            let range_threads = builder.ranges.iter().map(|range| range.thread);
            for thread in range_threads.chain(builder.calls.iter().map(|call| call.thread)) {
                let get_default_name = || format!("thread {}", self.ids.get(StringId(thread.0)));
                builder.thread_names.entry(thread).or_insert_with(get_default_name);
            }
        }
        self.builders.into_values().collect()
    }
}

impl TracerEvidence {
    /// Returns the tracer, and the framework if the tracer implies one.
    fn to_source(&self) -> Source {
        if self.is_kineto {
            let tracer = Tracer::Kineto { with_stacks: self.has_stacks, with_shapes: self.has_shapes };
            Source { tracer, framework: Framework::PyTorch, ..Source::default() }
        } else {
            Source { tracer: if self.is_xla { Tracer::Xla } else { Tracer::Other }, ..Source::default() }
        }
    }
}

fn parse_finite_number(value: Scalar<'_>) -> Option<Number> {
    value.parse::<f64>().filter(|value| value.is_finite()).map(Number::Float)
}
