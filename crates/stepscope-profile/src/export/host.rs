//! The host's events: ranges, marks, counters and API calls.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::io;

use rustc_hash::FxHashMap;
use serde_json::json;
use stepscope_format::{NodeKind, Number};
use stepscope_model::{ApiCallKind, ThreadId, Timestamp, TrackLayout};

use super::event::{Event, EventWriter, Phase, Track};
use super::selection::Selection;
use super::tracks::{Slice, TrackGroup};
use super::{CallTag, SpanTag, Tag};
use crate::process::COUNTER_POSITION_NS;
use crate::{CallIndex, Process, SpanIndex, Timeline};

/// A device's `pid` is its ordinal, as in PyTorch's traces, so the hosts' start above those.
const FIRST_HOST_PID: u64 = 1000;
/// HolisticTraceAnalysis stores event indices in the narrowest type that holds the ids, and fails if they overflow it.
const FIRST_CORRELATION_ID: u64 = 100_000;

enum HostItem {
    Span(SpanIndex),
    Call(CallIndex),
}

/// The selected events of one thread.
#[derive(Default)]
struct ThreadEvents<'a> {
    /// The name of its first span's track.
    name: Option<&'a str>,
    slices: Vec<Slice<HostItem>>,
}

/// Writes the selected host events, and returns the track of each call.
pub(super) fn write_host_events(
    writer: &mut EventWriter<'_>,
    selection: &Selection<'_>,
    file_rank: usize,
) -> io::Result<FxHashMap<CallIndex, Track>> {
    let process = selection.process;
    let pid = FIRST_HOST_PID + file_rank as u64;
    let process_name = format!("{} (rank {})", process.info.program, process.rank());
    let mut group = TrackGroup::new(writer, pid, process_name.trim_start())?;
    let step_numbers: FxHashMap<SpanIndex, u64> = selection.steps.iter().map(|step| (step.span, step.number)).collect();
    let mut call_tracks = FxHashMap::default();
    for (thread, ThreadEvents { name, slices }) in group_by_thread(selection) {
        let name = name.filter(|name| !name.is_empty()).map_or(format!("thread {thread}"), str::to_owned);
        for (track, slice) in group.add_tracks(writer, &name, slices, TrackLayout::Nested)? {
            match slice.item {
                HostItem::Span(index) => write_span(writer, process, track, index, step_numbers.get(&index).copied())?,
                HostItem::Call(index) => {
                    write_call(writer, &process.timeline, track, index)?;
                    call_tracks.insert(index, track);
                }
            }
        }
    }
    write_summary_counters(writer, selection, Track::of_process(pid))?;
    Ok(call_tracks)
}

/// Returns the selected spans and calls by thread. Of those with equal intervals, outer ones come first.
fn group_by_thread<'a>(selection: &Selection<'a>) -> BTreeMap<ThreadId, ThreadEvents<'a>> {
    let process = selection.process;
    let timeline = &process.timeline;
    let mut threads = BTreeMap::<ThreadId, ThreadEvents<'_>>::new();
    let mut spans = selection.spans.clone();
    // A parent has a lower node id than its children.
    spans.sort_by_key(|&index| timeline.span(index).node);
    for index in spans {
        let span = timeline.span(index);
        let events = threads.entry(span.thread).or_default();
        events.name.get_or_insert_with(|| &process.node(process.find_track(span.node)).name);
        events.slices.push(Slice { time: span.host, item: HostItem::Span(index) });
    }
    for &index in &selection.calls {
        let call = timeline.call(index);
        threads.entry(call.thread).or_default().slices.push(Slice { time: call.time, item: HostItem::Call(index) });
    }
    threads
}

/// Writes the span at `index`. One that has a `step_number` is named as PyTorch names its steps.
fn write_span(
    writer: &mut EventWriter<'_>,
    process: &Process,
    track: Track,
    index: SpanIndex,
    step_number: Option<u64>,
) -> io::Result<()> {
    let span = process.timeline.span(index);
    let node = process.node(span.node);
    let text = process.timeline.texts.get(&index);
    let is_valid_json = |number: &Number| !matches!(number, Number::Float(value) if !value.is_finite());
    let number = process.timeline.numbers.get(&index).copied().filter(is_valid_json);
    let mut args = json!({});
    match number {
        Some(Number::Unsigned(value)) => args["value"] = value.into(),
        Some(Number::Signed(value)) => args["value"] = value.into(),
        Some(Number::Float(value)) => args["value"] = value.into(),
        None => {}
    }
    // A viewer would draw each argument of a counter as a series.
    if node.kind != NodeKind::Counter {
        if let Some(argb) = node.argb {
            args["argb"] = argb.into();
        }
        if let Some(source) = &node.source {
            args["source"] = source.to_string().into();
        }
    }
    let (phase, category) = match node.kind {
        NodeKind::Counter if number.is_some() => (Phase::Counter(span.host.start), "counter"),
        NodeKind::Counter | NodeKind::Mark => (Phase::Instant(span.host.start), "mark"),
        NodeKind::Operator => (Phase::Slice(span.host), "cpu_op"),
        _ => (Phase::Slice(span.host), "user_annotation"),
    };
    let name = match step_number {
        Some(step_number) => Cow::from(format!("ProfilerStep#{step_number}")),
        None => Cow::from(text.unwrap_or(&node.name)),
    };
    let tag = Tag::Span(SpanTag { index, thread: span.thread, node: span.node, number, text: text.cloned() });
    writer.write_event(Event { phase, track, category, name: &name, args, tag: Some(tag) })
}

/// Returns the exported correlation id of the call at `index`, and of its operations.
pub(super) fn to_correlation_id(index: CallIndex) -> u64 {
    u64::from(index) + FIRST_CORRELATION_ID
}

fn write_call(writer: &mut EventWriter<'_>, timeline: &Timeline, track: Track, index: CallIndex) -> io::Result<()> {
    let call = timeline.call(index);
    let function = timeline.name(call.name);
    writer.write_event(Event {
        phase: Phase::Slice(call.time),
        track,
        category: "cuda_runtime",
        name: to_runtime_api_name(function, call.kind),
        args: json!({ "correlation": to_correlation_id(index), "function": function }),
        tag: Some(Tag::Call(CallTag { index, thread: call.thread, name: call.name })),
    })
}

/// Returns the runtime API's equivalent of `function`. HolisticTraceAnalysis recognizes launches only by those names.
fn to_runtime_api_name(function: &str, kind: ApiCallKind) -> &str {
    match kind {
        // Without a version suffix such as `_v7000`.
        _ if function.starts_with("cuda") => function.split('_').next().unwrap_or(function),
        ApiCallKind::Launch if function.contains("Graph") => "cudaGraphLaunch",
        ApiCallKind::Launch if function.contains("Memset") => "cudaMemsetAsync",
        ApiCallKind::Launch => "cudaLaunchKernel",
        ApiCallKind::Copy if function.contains("Async") => "cudaMemcpyAsync",
        ApiCallKind::Copy => "cudaMemcpy",
        _ => function,
    }
}

/// Writes the counters that have no sample among the selected spans, such as device memory, from the summary's series.
fn write_summary_counters(writer: &mut EventWriter<'_>, selection: &Selection<'_>, track: Track) -> io::Result<()> {
    let process = selection.process;
    let written_nodes: BTreeSet<_> = selection.spans.iter().map(|&index| process.timeline.span(index).node).collect();
    for (node, counter) in &process.summary.counters {
        if !selection.nodes.contains(node) || written_nodes.contains(node) {
            continue;
        }
        for bucket in counter.series.buckets() {
            let timestamp = Timestamp(bucket.first_position.saturating_mul(COUNTER_POSITION_NS));
            let mean = bucket.sum / bucket.count as f64;
            if selection.time.contains(timestamp) && mean.is_finite() {
                writer.write_event(Event {
                    phase: Phase::Counter(timestamp),
                    track,
                    category: "counter",
                    name: &process.node(*node).name,
                    args: json!({ "value": mean }),
                    tag: None,
                })?;
            }
        }
    }
    Ok(())
}
