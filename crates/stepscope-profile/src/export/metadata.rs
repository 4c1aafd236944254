//! The `stepscope` member of an export: all of the profile that its events do not show.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;
use stepscope_format::{Frame, ReadLimits, Recording, TIME_LIMIT_NS, WriteFailure, encode_header};
use stepscope_model::{
    CallHandles, CpuUsage, GpuOperationKind, Interval, Nanoseconds, SchedulerDelay, StringId, Timestamp,
};

use super::Export;
use super::selection::Selection;
use crate::error::Cause;
use crate::{CallIndex, InputNote, Process, PythonFunction, Source, SpanIndex, Step, Tracer};

/// The quoted key with which an export begins. Its value is [`VERSION`].
pub(crate) const VERSION_KEY: &str = "\"stepscopeExport\"";
/// The version of [`ExportMetadata`] and [`Tag`](super::Tag).
pub(crate) const VERSION: u32 = 1;

const MAX_TIMESTAMP: Timestamp = Timestamp(2 * TIME_LIMIT_NS - 1);

/// An unvalidated interval. It serializes as `[start, end]`.
#[derive(Clone, Copy, Serialize_tuple, Deserialize)]
pub(crate) struct Bounds {
    start: Timestamp,
    end: Timestamp,
}

impl Bounds {
    fn from_interval(Interval { start, end }: Interval) -> Self {
        // An interval that has no end yet is stored with the latest valid one.
        Self { start, end: end.min(MAX_TIMESTAMP) }
    }

    /// Returns the interval, or `None` if its ends are out of order or out of range.
    pub(crate) fn to_interval(self) -> Option<Interval> {
        let Self { start, end } = self;
        (start <= end && end <= MAX_TIMESTAMP).then_some(Interval { start, end })
    }
}

/// A [`Step`] outside the trace windows, whose times cannot be derived from the events.
#[derive(Serialize_tuple, Deserialize)]
pub(crate) struct UntracedStep {
    pub(crate) span: SpanIndex,
    pub(crate) number: u64,
    pub(crate) time: Bounds,
    pub(crate) host: Bounds,
}

/// The fields of a [`Step`] that the recorder sampled, and that no event shows.
#[derive(Clone, Copy, Serialize_tuple, Deserialize)]
pub(crate) struct StepSampling {
    is_estimated: bool,
    weight: f64,
    items: Option<f64>,
    cpu: Option<CpuUsage>,
    scheduler_delay: Option<SchedulerDelay>,
}

impl StepSampling {
    fn from_step(&Step { is_estimated, weight, items, cpu, scheduler_delay, .. }: &Step) -> Self {
        Self { is_estimated, weight, items, cpu, scheduler_delay }
    }

    /// Returns `step` with these fields.
    pub(crate) fn apply_to(self, step: Step) -> Step {
        let Self { is_estimated, weight, items, cpu, scheduler_delay } = self;
        Step { is_estimated, weight, items, cpu, scheduler_delay, ..step }
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct ExportMetadata {
    /// The process's index in the profile. The files of one process agree in this and in `encoded_summary`.
    #[serde(rename = "process")]
    pub(crate) process_index: usize,
    /// A recording without chunks, in base64. JSON's numbers could not hold all of its values.
    #[serde(rename = "figures")]
    pub(crate) encoded_summary: String,
    /// What was added to the process's timestamps, to align it with the other processes.
    #[serde(rename = "offset_ns")]
    pub(crate) time_offset: Nanoseconds,
    /// Notes as sentences. Earlier releases write these, and require the member.
    #[serde(rename = "notes")]
    verbatim_notes: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    input_notes: Vec<InputNote>,
    pub(crate) windows: Vec<Bounds>,
    /// The names of the functions and kernels that tags refer to.
    pub(crate) names: BTreeMap<StringId, String>,
    #[serde(rename = "steps")]
    pub(crate) untraced_steps: Vec<UntracedStep>,
    #[serde(rename = "discarded")]
    discarded_event_count: u64,
    steps_were_traced: bool,
    truncated: bool,
    live: bool,
    #[serde(default)]
    steps_were_inferred: bool,
    /// Absent in the files of the first release.
    source: Option<Source>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) lossy_intervals: Vec<Bounds>,
    /// The handles of the calls that have any.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) call_handles: BTreeMap<CallIndex, CallHandles>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) cpu_times: BTreeMap<SpanIndex, Nanoseconds>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub(crate) python_callers: BTreeMap<CallIndex, PythonFunction>,
    /// By the index of each step's span.
    #[serde(default)]
    pub(crate) step_sampling: BTreeMap<SpanIndex, StepSampling>,
}

impl ExportMetadata {
    pub(super) fn new(export: &Export<'_>, selection: &Selection<'_>) -> Self {
        let process = selection.process;
        let mut input_notes = export.profile.notes.clone();
        if let Some(range) = &export.step_range {
            input_notes.push(InputNote::PartialExport { first_step: *range.start(), last_step: *range.end() });
        }
        let timeline = &process.timeline;
        let is_selected = |span: &SpanIndex| selection.spans.binary_search(span).is_ok();
        let steps = timeline.steps.iter().filter(|step| is_selected(&step.span));
        let call_handles = selection.calls.iter().map(|&call| (call, timeline.call(call).handles));
        let cpu_times = timeline.cpu_times.iter().map(|(&span, &cpu_time)| (span, cpu_time));
        let untraced_steps = (steps.clone()).filter(|step| !step.traced).map(|step| UntracedStep {
            span: step.span,
            number: step.number,
            time: Bounds::from_interval(step.time),
            host: Bounds::from_interval(step.host),
        });
        Self {
            process_index: export.process_index,
            encoded_summary: encode_summary(process),
            time_offset: export.get_time_offset(),
            verbatim_notes: Vec::new(),
            input_notes,
            windows: process.timeline.windows.iter().copied().map(Bounds::from_interval).collect(),
            names: collect_names(selection),
            untraced_steps: untraced_steps.collect(),
            discarded_event_count: process.discarded_event_count,
            steps_were_traced: process.steps_were_traced,
            truncated: process.truncated,
            live: process.live,
            steps_were_inferred: process.steps_were_inferred,
            source: Some(process.source),
            lossy_intervals: timeline.lossy_intervals.iter().copied().map(Bounds::from_interval).collect(),
            call_handles: call_handles.filter(|(_, handles)| *handles != CallHandles::default()).collect(),
            python_callers: (selection.calls.iter())
                .filter_map(|&call| Some((call, timeline.find_python_caller(call)?.clone())))
                .collect(),
            cpu_times: cpu_times.filter(|(span, _)| is_selected(span)).collect(),
            step_sampling: steps.map(|step| (step.span, StepSampling::from_step(step))).collect(),
        }
    }

    /// Returns the notes of the exported profile.
    pub(crate) fn notes(&self) -> impl Iterator<Item = InputNote> {
        self.verbatim_notes.iter().cloned().map(InputNote::Verbatim).chain(self.input_notes.iter().cloned())
    }

    /// Returns the process, with an empty timeline.
    pub(crate) fn decode_process(&self) -> Result<Process, Cause> {
        let recording = Recording::read(&BASE64_STANDARD.decode(&self.encoded_summary)?[..], ReadLimits::NONE)?;
        if let Some(&damage) = recording.damage.first() {
            return Err(damage.into());
        }
        // Only the recorder measures its own overhead.
        let tracer = if recording.summary.status.overhead.range_ps > 0 { Tracer::Stepscope } else { Tracer::Other };
        Ok(Process {
            source: self.source.unwrap_or(Source { tracer, ..Source::default() }),
            steps_were_inferred: self.steps_were_inferred,
            info: recording.process.filter(|_| recording.has_summary).ok_or("they are truncated")?,
            summary: recording.summary,
            tables: recording.tables,
            discarded_event_count: self.discarded_event_count,
            steps_were_traced: self.steps_were_traced,
            truncated: self.truncated,
            live: self.live,
            ..Process::default()
        })
    }
}

/// Returns the identity, tables and summary of `process` as a recording in base64.
fn encode_summary(process: &Process) -> String {
    // Exports get shared, and no report shows the ancestors or the ids, which came from the environment.
    let info = process.info.clone().without_run_ids();
    let mut bytes = encode_header(WriteFailure::default());
    bytes.extend(Frame::Process(info).encode());
    bytes.extend(Frame::Tables(process.tables.clone()).encode());
    bytes.extend(Frame::Summary(Box::new(process.summary.clone())).encode());
    BASE64_STANDARD.encode(bytes)
}

/// Returns the names of the selected calls and kernels.
fn collect_names(selection: &Selection<'_>) -> BTreeMap<StringId, String> {
    let timeline = &selection.process.timeline;
    let function_names = selection.calls.iter().map(|&call| timeline.call(call).name);
    let kernel_names = selection.operations.iter().filter_map(|operation| match operation.kind {
        GpuOperationKind::Kernel(name) => Some(name),
        _ => None,
    });
    let mut names = BTreeMap::new();
    for id in function_names.chain(kernel_names) {
        names.entry(id).or_insert_with(|| timeline.name(id).to_owned());
    }
    names
}
