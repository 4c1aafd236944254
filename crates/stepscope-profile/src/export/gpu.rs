//! The devices' events: operations by stream, flow arrows from their launches, and the GPU spans of ranges.

use std::collections::BTreeMap;
use std::io;

use rustc_hash::FxHashMap;
use serde_json::json;
use stepscope_model::{DeviceId, GpuOperation, GpuOperationKind, StreamId, ThreadId, TrackLayout};

use super::event::{Event, EventWriter, FlowEndpoint, Phase, Track};
use super::host::to_correlation_id;
use super::selection::Selection;
use super::tracks::{Slice, TrackGroup};
use super::{OperationTag, Tag};
use crate::{CallIndex, LinkedOperation, Process, SpanIndex, Timeline};

/// HolisticTraceAnalysis treats only streams above 0 as a GPU's, so stream 0 is exported under this id.
const STREAM_ZERO_ALIAS: StreamId = StreamId(1 << 30);

type OperationsByStream<'a> = BTreeMap<StreamId, Vec<Slice<&'a LinkedOperation>>>;

/// Writes the selected GPU events. `call_tracks` has the track of each call that has been written.
pub(super) fn write_gpu_events(
    writer: &mut EventWriter<'_>,
    selection: &Selection<'_>,
    call_tracks: &FxHashMap<CallIndex, Track>,
) -> io::Result<()> {
    let timeline = &selection.process.timeline;
    let mut devices = BTreeMap::<DeviceId, OperationsByStream<'_>>::new();
    for &operation in &selection.operations {
        let streams = devices.entry(operation.device).or_default();
        streams.entry(operation.stream).or_default().push(Slice { time: operation.time, item: operation });
    }
    let mut gpu_spans = BTreeMap::<ThreadId, Vec<Slice<SpanIndex>>>::new();
    for &index in &selection.spans {
        if let Some(&time) = timeline.gpu_spans.get(&index) {
            gpu_spans.entry(timeline.span(index).thread).or_default().push(Slice { time, item: index });
        }
    }
    if devices.is_empty() && !gpu_spans.is_empty() {
        devices.insert(DeviceId(0), OperationsByStream::new());
    }
    // An operation that has no call gets an id that no call has.
    let mut unused_ids = to_correlation_id(timeline.calls.len() as CallIndex)..;
    for (device, streams) in devices {
        let mut group = TrackGroup::new(writer, device.0.into(), &format!("GPU {device}"))?;
        // GPU spans have no device, so they are all drawn on the first.
        for slices in std::mem::take(&mut gpu_spans).into_values() {
            write_gpu_spans(writer, selection.process, &mut group, slices)?;
        }
        for (stream, slices) in streams {
            for (track, slice) in group.add_tracks(writer, &format!("stream {stream}"), slices, TrackLayout::Flat)? {
                let operation = slice.item;
                let correlation_id = operation.call.map(to_correlation_id).or_else(|| unused_ids.next());
                write_operation(writer, timeline, track, operation, correlation_id)?;
                let Some(call) = operation.call else { continue };
                let launch = FlowEndpoint { track: call_tracks[&call], start: timeline.call(call).time.start };
                // Perfetto reports an error for an arrow that points back in time.
                if launch.start < operation.time.start {
                    writer.write_flow(launch, FlowEndpoint { track, start: operation.time.start })?;
                }
            }
        }
    }
    Ok(())
}

/// Writes the GPU spans of one thread, on new tracks of `group`.
fn write_gpu_spans(
    writer: &mut EventWriter<'_>,
    process: &Process,
    group: &mut TrackGroup,
    mut slices: Vec<Slice<SpanIndex>>,
) -> io::Result<()> {
    let get_node = |slice: &Slice<SpanIndex>| process.timeline.span(slice.item).node;
    // Of two spans with equal intervals, the parent has the lower node id.
    slices.sort_by_key(get_node);
    let track_name = format!("ranges of {}", process.node(process.find_track(get_node(&slices[0]))).name);
    for (track, slice) in group.add_tracks(writer, &track_name, slices, TrackLayout::Nested)? {
        writer.write_event(Event {
            phase: Phase::Slice(slice.time),
            track,
            category: "gpu_user_annotation",
            name: &process.node(get_node(&slice)).name,
            args: json!({}),
            tag: Some(Tag::GpuSpan(slice.item)),
        })?;
    }
    Ok(())
}

fn write_operation(
    writer: &mut EventWriter<'_>,
    timeline: &Timeline,
    track: Track,
    operation: &LinkedOperation,
    correlation_id: Option<u64>,
) -> io::Result<()> {
    let GpuOperation { kind, device, stream, time, .. } = operation.inner;
    let exported_stream = if stream == StreamId(0) { STREAM_ZERO_ALIAS } else { stream };
    let mut args = json!({ "device": device, "stream": exported_stream, "correlation": correlation_id });
    if let GpuOperationKind::Copy { bytes, .. } | GpuOperationKind::Memset { bytes } = kind {
        args["bytes"] = bytes.into();
        args["memory bandwidth (GB/s)"] = (bytes as f64 / time.duration().as_f64().max(1.0)).into();
    }
    let category = match kind {
        GpuOperationKind::Kernel(_) | GpuOperationKind::Graph => "kernel",
        GpuOperationKind::Copy { .. } => "gpu_memcpy",
        GpuOperationKind::Memset { .. } => "gpu_memset",
    };
    writer.write_event(Event {
        phase: Phase::Slice(time),
        track,
        category,
        name: timeline.get_operation_name(kind),
        args,
        tag: Some(Tag::Operation(OperationTag { kind, device, stream, call: operation.call })),
    })
}
