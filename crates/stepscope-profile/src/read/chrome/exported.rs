//! Reading stepscope's own exports back, losslessly.
//!
//! The times and [`Tag`]s of the events restore the timeline, and the [`ExportMetadata`] restores the rest. A process
//! with several workers has a file for each. A file may hold only some of its process's spans and names, so both are
//! renumbered consecutively, in their original order.

use std::collections::BTreeMap;
use std::io::BufReader;
use std::path::Path;

use rayon::prelude::*;
use serde::Deserialize;
use serde_json::value::RawValue;
use stepscope_format::TIME_LIMIT_NS;
use stepscope_model::{
    ApiCall, CorrelationId, GpuOperation, GpuOperationKind, Interval, Nanoseconds, StringId, Timestamp,
};

use super::event::Scalar;
use crate::error::Cause;
use crate::export::{CallTag, ExportMetadata, OperationTag, SpanTag, Tag, VERSION, VERSION_KEY};
use crate::gpu::{self, GpuEvents, UNCORRELATED_OPERATION};
use crate::read::Progress;
use crate::read::diagnostics::Diagnostics;
use crate::read::format::{open_text, read_prefix};
use crate::read::inputs::Input;
use crate::{CallIndex, Error, Process, PythonFunction, Span, SpanIndex, Step, Timeline};

#[derive(Deserialize)]
struct Document {
    #[serde(rename = "stepscope")]
    metadata: ExportMetadata,
    #[serde(rename = "traceEvents")]
    events: Vec<Event>,
}

#[derive(Deserialize)]
struct Event {
    #[serde(default)]
    ts: EventTime,
    #[serde(default)]
    dur: EventTime,
    #[serde(rename = "stepscope")]
    tag: Option<Tag>,
}

/// A time that the file holds as decimal microseconds.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "Box<RawValue>")]
struct EventTime(Nanoseconds);

impl TryFrom<Box<RawValue>> for EventTime {
    type Error = String;

    fn try_from(json: Box<RawValue>) -> Result<Self, String> {
        let nanoseconds = serde_json::from_str(json.get()).ok().and_then(Scalar::parse_micros_as_ns);
        match nanoseconds.map(u64::try_from) {
            Some(Ok(nanoseconds)) if nanoseconds < TIME_LIMIT_NS => Ok(Self(Nanoseconds(nanoseconds))),
            _ => Err(format!("the time {:.40} is out of range", json.get())),
        }
    }
}

/// Returns the version of the export at `path`, or `None` if the file is not an export.
fn read_version(path: &Path) -> Option<u32> {
    let prefix = open_text(path, None).and_then(read_prefix).ok()?;
    let prefix = String::from_utf8_lossy(&prefix);
    let after_key = prefix.trim_start().strip_prefix('{')?.trim_start().strip_prefix(VERSION_KEY)?;
    after_key.split(',').next()?.trim_start().strip_prefix(':')?.trim().parse().ok()
}

/// Returns whether the file at `path` was written by [`Export`](crate::Export).
pub fn is_export(path: &Path) -> bool {
    read_version(path).is_some()
}

fn parse_document(path: &Path, progress: Option<&dyn Progress>) -> Result<Document, Cause> {
    if let Some(version) = read_version(path).filter(|&version| version > VERSION) {
        return Err(
            format!("it has export version {version}, and this stepscope reads up to {VERSION}; upgrade").into()
        );
    }
    Ok(serde_json::from_reader(BufReader::new(open_text(path, progress)?))?)
}

/// The files of one process's workers.
struct ProcessFiles<'a> {
    first_path: &'a Path,
    documents: Vec<Document>,
}

/// Returns the processes in the exports `inputs`.
pub(in crate::read) fn read_all(
    inputs: &[Input],
    progress: Option<&dyn Progress>,
    diagnostics: &mut Diagnostics,
) -> Vec<Process> {
    let results: Vec<_> = inputs.par_iter().map(|input| parse_document(&input.path, progress)).collect();
    let mut files_by_process = BTreeMap::new();
    for (Input { path, .. }, result) in inputs.iter().zip(results) {
        let Some(document) = diagnostics.skip_on_error(result.map_err(|cause| Error::new(path, cause))) else {
            continue;
        };
        document.metadata.notes().for_each(|note| diagnostics.add_note(note));
        let key = (document.metadata.process_index, document.metadata.encoded_summary.clone());
        let files = files_by_process.entry(key).or_insert(ProcessFiles { first_path: path, documents: Vec::new() });
        files.documents.push(document);
    }
    let results: Vec<_> = files_by_process.into_par_iter().map(|(_, files)| restore_process(files)).collect();
    results.into_iter().filter_map(|result| diagnostics.skip_on_error(result)).collect()
}

fn restore_process(ProcessFiles { first_path, documents }: ProcessFiles<'_>) -> Result<Process, Error> {
    let mut process = (documents[0].metadata.decode_process())
        .map_err(|cause| Error::new(first_path, format!("its figures are damaged: {cause}")))?;
    restore_timeline(&mut process, documents)
        .ok_or_else(|| Error::new(first_path, "its events do not fit its `stepscope` member"))?;
    Ok(process)
}

/// Maps the ids that occur in the files to their positions in ascending order.
struct Renumbering<Id>(Vec<Id>);

impl<Id: Ord> Renumbering<Id> {
    fn get_position(&self, id: Id) -> Option<u32> {
        self.0.binary_search(&id).ok().map(|position| position as u32)
    }
}

/// Fills the timeline of `process`. Returns `None` if a time is out of range, or an id refers to nothing.
fn restore_timeline(process: &mut Process, documents: Vec<Document>) -> Option<()> {
    let timeline = &mut process.timeline;
    let ExportMetadata { windows, lossy_intervals, .. } = &documents[0].metadata;
    timeline.windows = windows.iter().map(|window| window.to_interval()).collect::<Option<_>>()?;
    timeline.lossy_intervals = lossy_intervals.iter().map(|lossy| lossy.to_interval()).collect::<Option<_>>()?;
    let mut call_handles = BTreeMap::new();
    let mut python_callers = BTreeMap::new();
    let mut cpu_times = BTreeMap::new();
    let mut step_sampling = BTreeMap::new();
    let mut names = BTreeMap::new();
    let mut steps = BTreeMap::new();
    let mut spans = BTreeMap::new();
    let mut other_events = Vec::new();
    for Document { metadata, events } in documents {
        names.extend(metadata.names);
        call_handles.extend(metadata.call_handles);
        python_callers.extend(metadata.python_callers);
        cpu_times.extend(metadata.cpu_times);
        step_sampling.extend(metadata.step_sampling);
        steps.extend(metadata.untraced_steps.into_iter().map(|step| (step.span, step)));
        for Event { ts, dur, tag } in events {
            let Some(tag) = tag else { continue };
            let time = Interval::starting_at(Timestamp(ts.0.0.checked_sub(metadata.time_offset.0)?), dur.0);
            match tag {
                Tag::Span(span) => {
                    spans.insert(span.index, (time, span));
                }
                tag => other_events.push((time, tag)),
            }
        }
    }

    let name_ids = Renumbering(names.keys().copied().collect());
    let span_indices = Renumbering::<SpanIndex>(spans.keys().copied().collect());
    timeline.names = names.into_values().collect();
    for (index, (host, SpanTag { thread, node, number, text, .. })) in (0..).zip(spans.into_values()) {
        process.summary.nodes.get(node.index())?;
        timeline.spans.push(Span { thread, node, host });
        timeline.numbers.extend(number.map(|number| (index, number)));
        timeline.texts.extend(text.map(|text| (index, text)));
    }
    for (span, cpu_time) in cpu_times {
        timeline.cpu_times.insert(span_indices.get_position(span)?, cpu_time);
    }
    for step in steps.into_values() {
        timeline.steps.push(Step {
            is_truncated: false,
            is_estimated: false,
            weight: 1.0,
            items: None,
            cpu: None,
            scheduler_delay: None,
            span: span_indices.get_position(step.span)?,
            number: step.number,
            time: step.time.to_interval()?,
            host: step.host.to_interval()?,
            traced: false,
        });
    }

    // A call's original index serves as its correlation id.
    let to_correlation_id = |call_index| CorrelationId(u64::from(call_index));
    let mut events = GpuEvents::default();
    for (time, tag) in other_events {
        match tag {
            Tag::Span(_) => {}
            Tag::GpuSpan(span) => {
                timeline.gpu_spans.insert(span_indices.get_position(span)?, time);
            }
            Tag::Call(CallTag { index, thread, name }) => {
                let name = StringId(name_ids.get_position(name)?);
                events.calls.push(ApiCall {
                    thread,
                    name,
                    time,
                    correlation_id: to_correlation_id(index),
                    handles: call_handles.get(&index).copied().unwrap_or_default(),
                });
            }
            Tag::Operation(OperationTag { mut kind, device, stream, call }) => {
                if let GpuOperationKind::Kernel(name) = &mut kind {
                    *name = StringId(name_ids.get_position(*name)?);
                }
                let correlation_id = call.map_or(UNCORRELATED_OPERATION, to_correlation_id);
                events.operations.push(GpuOperation { kind, device, stream, time, correlation_id });
            }
        }
    }
    gpu::attribute_events(process, events);
    restore_python_callers(&mut process.timeline, python_callers);
    for step in &mut process.timeline.steps {
        if let Some(sampling) = span_indices.0.get(step.span as usize).and_then(|span| step_sampling.get(span)) {
            *step = sampling.apply_to(*step);
        }
    }
    Some(())
}

/// Adds `functions`, which are keyed by the original indices of the calls, to `timeline`.
fn restore_python_callers(timeline: &mut Timeline, mut functions: BTreeMap<CallIndex, PythonFunction>) {
    for (index, call) in (0..).zip(&timeline.calls) {
        if let Some(function) = functions.remove(&(call.correlation_id.0 as CallIndex)) {
            timeline.python_callers.insert(index, timeline.python_functions.len() as u32);
            timeline.python_functions.push(function);
        }
    }
}
