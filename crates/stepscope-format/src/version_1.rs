//! The decoder of format version 1, which converts each of its frames to the current ones.
//!
//! The types here must not change. Those that they share with the current version are checked against real files.

use std::collections::{BTreeMap, HashSet};

use serde::Deserialize;
use stepscope_model::{
    ApiCallKind, CallHandles, ClockSyncPoint, CorrelationId, DeviceId, DurationSum, GpuOperation, GpuOperationKind,
    Histogram, Interval, Nanoseconds, NodeId, StepKind, StringId, ThreadId, Timestamp, WindowId,
};

use crate::{
    Counter, DeviceInfo, EncodedChunk, GpuSpan, InitialStepTotals, Number, OpenRange, Priority, RecorderOverhead,
    RecordingEnd, Series, SourceLocation, Span, SpanAttribute, Tables, WindowEnd, WindowPart, WorkSum,
    get_duration_class,
};

/// A frame's type is the index of its variant in [`Frame`].
pub(crate) const CHUNKS_TYPE: u8 = 2;
pub(crate) const MAX_FRAME_TYPE: u8 = 3;
/// A window recorded this many calls, and this many operations, and dropped the rest.
const MAX_WINDOW_RECORDS: usize = 60_000;

#[derive(Deserialize)]
enum Frame {
    Process(ProcessInfo),
    Summary(Box<Summary>),
    Chunks(Vec<(Priority, serde_bytes::ByteBuf)>),
    End,
}

#[derive(Deserialize)]
struct ProcessInfo {
    program: String,
    host: String,
    ancestor_pids: Vec<u32>,
    start_unix_ns: u64,
    run_id: Option<String>,
    job_id: Option<String>,
    debug_build: bool,
    launch_blocking: bool,
}

#[derive(Deserialize)]
struct Summary {
    nodes: Vec<CallTreeNode>,
    totals: BTreeMap<NodeId, NodeTotals>,
    steps: BTreeMap<NodeId, StepStats>,
    counters: BTreeMap<NodeId, Counter>,
    status: Status,
}

#[derive(Deserialize)]
struct CallTreeNode {
    parent: Option<NodeId>,
    kind: NodeKind,
    name: String,
    source: Option<SourceLocation>,
    argb: Option<u32>,
}

#[derive(Deserialize)]
enum NodeKind {
    Track,
    Step,
    Range,
    Operator,
    Overflow,
    Mark,
    Counter,
}

#[derive(Deserialize)]
struct NodeTotals {
    host: DurationSum,
    histogram: Histogram,
    in_steps: DurationSum,
    gpu: DurationSum,
    gpu_end_lag: Nanoseconds,
    initial_steps: Vec<InitialStepTotals>,
}

/// On a thread with a stream, the times of the steps that `gpu_end_count` does not count are interpolated.
#[derive(Deserialize)]
struct StepStats {
    times: DurationSum,
    histogram: Histogram,
    series: Series<Nanoseconds>,
    initial_times: Vec<Nanoseconds>,
    gpu_end_count: u64,
    items: WorkSum,
    flops: WorkSum,
}

#[derive(Deserialize)]
struct Status {
    timestamp: Timestamp,
    rank: Option<u32>,
    world_size: Option<u32>,
    sync_level: u8,
    open_ranges: Vec<OpenRange>,
    dropped_event_count: u64,
    lost_chunk_count: u64,
    overhead: RecorderOverhead,
    device_names: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Deserialize)]
enum Chunk {
    Segment(Segment),
    Window(TraceWindow),
}

#[derive(Deserialize)]
struct Segment {
    thread: ThreadId,
    step: Option<StepEnd>,
    #[serde(with = "crate::segment::delta_encoding")]
    spans: Vec<Span>,
    gpu_spans: Vec<GpuSpan>,
    numbers: Vec<SpanAttribute<Number>>,
    texts: Vec<SpanAttribute<String>>,
}

#[derive(Deserialize)]
struct StepEnd {
    number: u64,
    duration: Nanoseconds,
    gap_before: Nanoseconds,
    gpu_end_lag: Nanoseconds,
    is_complete: bool,
}

/// A window that has no trace is empty: its `start` equals its `end`.
#[derive(Deserialize)]
struct TraceWindow {
    start: Timestamp,
    end: Timestamp,
    names: Vec<String>,
    segments: Vec<Segment>,
    calls: Vec<ApiCall>,
    operations: Vec<GpuOperation>,
    lost_operation_count: u64,
}

#[derive(Deserialize)]
struct ApiCall {
    thread: ThreadId,
    name: StringId,
    time: Interval,
    correlation_id: CorrelationId,
}

/// Converts the frames of one file, in order.
#[derive(Default)]
pub(crate) struct Decoder {
    string_count: u32,
    device_count: usize,
    window_count: u32,
}

impl Decoder {
    /// Returns the frames that stand for the one in `body`, or `None` if it is malformed.
    pub(crate) fn decode(&mut self, body: &[u8]) -> Option<Vec<crate::Frame>> {
        let mut tables = Tables::default();
        let frame = match postcard::from_bytes(body).ok()? {
            Frame::Process(process) => crate::Frame::Process(process.into()),
            Frame::Summary(mut summary) => {
                let names = (0..).zip(std::mem::take(&mut summary.status.device_names)).skip(self.device_count);
                tables.devices.extend(names.map(|(index, name)| DeviceInfo { id: DeviceId(index), name, uuid: None }));
                self.device_count += tables.devices.len();
                crate::Frame::Summary(Box::new((*summary).into()))
            }
            Frame::Chunks(encoded) => {
                let convert = |(priority, bytes): (_, serde_bytes::ByteBuf)| {
                    let chunks = self.convert_chunk(priority, &bytes, &mut tables);
                    chunks.unwrap_or_else(|| vec![EncodedChunk::malformed(priority)])
                };
                crate::Frame::Chunks(encoded.into_iter().flat_map(convert).collect())
            }
            Frame::End => crate::Frame::End(RecordingEnd::default()),
        };
        let tables = (tables != Tables::default()).then_some(crate::Frame::Tables(tables));
        Some(match frame {
            crate::Frame::Chunks(_) => tables.into_iter().chain([frame]).collect(),
            _ => [frame].into_iter().chain(tables).collect(),
        })
    }

    /// Returns the chunks that stand for the one in `bytes`, and adds its names to `tables`.
    fn convert_chunk(&mut self, priority: Priority, bytes: &[u8], tables: &mut Tables) -> Option<Vec<EncodedChunk>> {
        match postcard::from_bytes(bytes).ok()? {
            Chunk::Segment(segment) => Some(vec![EncodedChunk::from_segment(priority, &segment.into())]),
            Chunk::Window(mut window) => {
                let names = std::mem::take(&mut window.names);
                let parts = window.into_parts(self.string_count, &names)?;
                self.string_count = self.string_count.checked_add(names.len() as u32)?;
                tables.strings.extend(names);
                let id = WindowId(self.window_count);
                self.window_count += 1;
                Some(parts.iter().map(|part| EncodedChunk::from_window_part(priority, id, part)).collect())
            }
        }
    }
}

impl TraceWindow {
    /// Splits the window, whose `names` start at `first_string_id` in the shared table.
    fn into_parts(mut self, first_string_id: u32, names: &[String]) -> Option<Vec<WindowPart>> {
        let convert_name =
            |name: StringId| first_string_id.checked_add(name.0).filter(|_| name.index() < names.len()).map(StringId);
        let time = (self.start <= self.end).then_some(Interval { start: self.start, end: self.end })?;
        let lossy_intervals = self.find_lossy_intervals(names);
        let mut parts: Vec<_> = self.segments.into_iter().map(|segment| WindowPart::Spans(segment.into())).collect();
        if self.start == self.end {
            return Some(parts);
        }
        let convert_call = |ApiCall { thread, name, time, correlation_id }| {
            let handles = CallHandles::default();
            Some(stepscope_model::ApiCall { thread, name: convert_name(name)?, time, correlation_id, handles })
        };
        parts.push(WindowPart::Calls(self.calls.into_iter().map(convert_call).collect::<Option<_>>()?));
        for operation in &mut self.operations {
            if let GpuOperationKind::Kernel(name) = &mut operation.kind {
                *name = convert_name(*name)?;
            }
        }
        parts.push(WindowPart::Operations { timed: self.operations, lost: Vec::new() });
        parts.push(WindowPart::End(WindowEnd {
            time,
            part_count: parts.len() as u64,
            // The operations are on the recording's clock already.
            first_sync_point: ClockSyncPoint { source: 0, target: 0 },
            last_sync_point: ClockSyncPoint { source: 1, target: 1 },
            lossy_intervals,
            dropped_record_count: self.lost_operation_count,
        }));
        Some(parts)
    }

    /// Returns the launches whose operations were lost, and the time after the last call if calls were dropped.
    fn find_lossy_intervals(&self, names: &[String]) -> Vec<Interval> {
        let mut intervals = Vec::new();
        if self.lost_operation_count > 0 {
            let known_ids: HashSet<_> = self.operations.iter().map(|operation| operation.correlation_id).collect();
            let kinds: Vec<_> = names.iter().map(|name| ApiCallKind::from_function_name(name)).collect();
            let is_launch = |call: &&ApiCall| {
                matches!(kinds.get(call.name.index()), Some(Some(ApiCallKind::Launch | ApiCallKind::Copy)))
            };
            let launches = self.calls.iter().filter(is_launch);
            intervals.extend(launches.filter(|call| !known_ids.contains(&call.correlation_id)).map(|call| call.time));
        }
        // One graph launch may have lost only some of its operations.
        let last_id =
            self.operations.iter().skip(MAX_WINDOW_RECORDS - 1).map(|operation| operation.correlation_id).max();
        intervals.extend(self.calls.iter().filter(|call| Some(call.correlation_id) == last_id).map(|call| call.time));
        let last_call_end =
            self.calls.iter().map(|call| call.time.end).max().filter(|_| self.calls.len() >= MAX_WINDOW_RECORDS);
        intervals.extend(last_call_end.map(|start| Interval { start: start.min(self.end), end: self.end }));
        intervals
    }
}

impl From<ProcessInfo> for crate::ProcessInfo {
    fn from(process: ProcessInfo) -> Self {
        let ProcessInfo { program, host, ancestor_pids, start_unix_ns, run_id, job_id, debug_build, launch_blocking } =
            process;
        Self {
            program,
            host,
            ancestor_pids,
            start_unix_ns,
            run_id,
            job_id,
            debug_build,
            launch_blocking,
            ..Self::default()
        }
    }
}

impl From<Summary> for crate::Summary {
    fn from(Summary { nodes, totals, steps, counters, status }: Summary) -> Self {
        Self {
            nodes: nodes.into_iter().map(Into::into).collect(),
            totals: totals.into_iter().map(|(node, totals)| (node, totals.into())).collect(),
            steps: steps.into_iter().map(|(node, stats)| (node, stats.into())).collect(),
            counters,
            scheduler_delays: BTreeMap::new(),
            status: crate::Status {
                timestamp: status.timestamp,
                rank: status.rank,
                world_size: status.world_size,
                sync_level: status.sync_level,
                open_ranges: status.open_ranges,
                dropped_event_count: status.dropped_event_count,
                lost_chunk_count: status.lost_chunk_count,
                overhead: status.overhead,
                warnings: status.warnings,
                reached_step_limit: false,
            },
        }
    }
}

impl From<CallTreeNode> for crate::CallTreeNode {
    fn from(CallTreeNode { parent, kind, name, source, argb }: CallTreeNode) -> Self {
        let kind = match kind {
            NodeKind::Track => crate::NodeKind::Track,
            NodeKind::Step => crate::NodeKind::Step(StepKind::from_name(&name)),
            NodeKind::Range => crate::NodeKind::Range,
            NodeKind::Operator => crate::NodeKind::Operator,
            NodeKind::Overflow => crate::NodeKind::Overflow,
            NodeKind::Mark => crate::NodeKind::Mark,
            NodeKind::Counter => crate::NodeKind::Counter,
        };
        Self { parent, kind, name, source, argb }
    }
}

impl From<NodeTotals> for crate::NodeTotals {
    fn from(NodeTotals { host, histogram, in_steps, gpu, gpu_end_lag, initial_steps }: NodeTotals) -> Self {
        Self { host, histogram, in_steps, gpu, gpu_samples: gpu, gpu_end_lag, initial_steps }
    }
}

impl From<StepStats> for crate::StepStats {
    fn from(StepStats { times, histogram, series, initial_times, gpu_end_count, items, flops }: StepStats) -> Self {
        let mut class_weights = BTreeMap::<u8, u64>::new();
        for (duration, count) in histogram.values() {
            *class_weights.entry(get_duration_class(duration)).or_default() += count;
        }
        Self {
            host: times,
            host_histogram: Histogram::default(),
            times,
            series,
            histogram,
            sampled_count: times.count,
            initial_times,
            class_weights,
            gpu_end_count,
            items,
            flops,
        }
    }
}

impl From<Segment> for crate::Segment {
    fn from(Segment { thread, step, spans, gpu_spans, numbers, texts }: Segment) -> Self {
        let step = step.map(|StepEnd { number, duration, gap_before, gpu_end_lag, is_complete }| crate::StepEnd {
            number,
            measured: DurationSum::from_duration(duration),
            host_time: duration,
            gap_before,
            gpu_end_lag,
            is_complete,
            ..crate::StepEnd::default()
        });
        Self { thread, step, spans, gpu_spans, cpu_times: Vec::new(), numbers, texts }
    }
}
