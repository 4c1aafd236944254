//! Reading `.stepscope` recordings into processes.

use std::fs::File;
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use stepscope_format::{Damage, ReadLimits, Recording, Segment, TraceWindow, WriteFailure};
use stepscope_model::{ApiCall, CorrelationId, GpuOperation, Interval};

use super::diagnostics::Diagnostics;
use super::lock::LockState;
use super::recorded_steps::{self, RecordedStep};
use crate::gpu::{self, GpuEvents};
use crate::{Error, InputNote, Process, Span, SpanIndex, Timeline};

/// The maximum size of the segments that are decoded, over all files. Summaries cover the whole run regardless.
const MAX_SEGMENT_BYTES: usize = 32 << 20;
/// The same for trace windows. The first file has this much to itself, so that a job of any size has one rank's kernels.
const MAX_WINDOW_BYTES: usize = 128 << 20;

/// Reads the recording at `path` up to its first summary.
pub(super) fn read_first_summary(path: &Path) -> Result<Recording, Error> {
    let file = File::open(path).map_err(|error| Error::new(path, error))?;
    Recording::read_first_summary(BufReader::new(file)).map_err(|error| Error::new(path, error))
}

/// Reads the whole recording at `path`, but none of its timelines.
pub(super) fn read_all_summaries(path: &Path) -> Result<Recording, Error> {
    let file = File::open(path).map_err(|error| Error::new(path, error))?;
    Recording::read(BufReader::new(file), ReadLimits::NONE).map_err(|error| Error::new(path, error))
}

/// Reads the recordings at `paths` in parallel, and returns a process for each that opens.
///
/// One with no summary has no rank and no metrics, so it is skipped unless no other has a summary either.
pub(super) fn read_all(paths: &[PathBuf], diagnostics: &mut Diagnostics) -> Vec<Process> {
    let get_limits = |index| ReadLimits {
        segment_bytes: MAX_SEGMENT_BYTES / paths.len(),
        window_bytes: if index == 0 { MAX_WINDOW_BYTES } else { MAX_WINDOW_BYTES / (paths.len() - 1) },
    };
    let results: Vec<_> =
        paths.par_iter().enumerate().map(|(index, path)| read_file(path, get_limits(index))).collect();
    let count = results.iter().flatten().map(|file| file.skipped_window_count).sum();
    if count > 0 {
        diagnostics.add_note(InputNote::WindowsSkipped { count });
    }
    let any_has_summary = results.iter().flatten().any(|file| file.has_summary);
    let mut processes = Vec::new();
    for (path, result) in paths.iter().zip(results) {
        let Some(file) = diagnostics.skip_on_error(result) else { continue };
        if file.has_summary || !any_has_summary {
            diagnostics.note_damage(path, &file.damage, file.unread_from);
            processes.push(file.process);
        } else if let Some(&damage) = file.damage.last() {
            diagnostics.skip(Error::new(path, stepscope_format::Error::Damaged(damage)));
        } else {
            diagnostics.skip(Error::new(path, "it ends before its first summary"));
        }
    }
    processes
}

/// A recording's process, and the condition of its file. The other fields are those of [`Recording`].
struct RecordedProcess {
    process: Process,
    has_summary: bool,
    skipped_window_count: usize,
    damage: Vec<Damage>,
    unread_from: Option<u64>,
}

fn read_file(path: &Path, limits: ReadLimits) -> Result<RecordedProcess, Error> {
    let file = File::open(path).map_err(|error| Error::new(path, error))?;
    let is_locked = LockState::from_file(&file) == LockState::Locked;
    let recording = Recording::read(BufReader::new(file), limits).map_err(|error| Error::new(path, error))?;
    let write_failure = recording.write_failure;
    let mut process = Process {
        info: recording.process.unwrap_or_default(),
        summary: recording.summary,
        tables: recording.tables,
        truncated: recording.end.is_none(),
        live: is_locked && recording.end.is_none(),
        exit_code: recording.end.and_then(|end| end.exit_code),
        write_failed: write_failure != WriteFailure::default(),
        ..Process::default()
    };
    let status = &mut process.summary.status;
    status.dropped_event_count = status.dropped_event_count.saturating_add(write_failure.unwritten_event_count);
    if write_failure.os_error != 0 {
        let error = io::Error::from_raw_os_error(write_failure.os_error);
        status.warnings.push(format!("the end of the recording could not be written: {error}"));
    }

    let steps = recording.segments.into_iter().filter_map(|segment| append_segment(segment, &mut process.timeline));
    let steps: Vec<_> = steps.collect();
    recorded_steps::add_steps(&mut process, &steps);
    process.timeline.names = process.tables.strings.drain(..).map(|name| gpu::demangle(&name)).collect();
    let mut events = GpuEvents::default();
    for window in recording.windows {
        process.discarded_event_count = process.discarded_event_count.saturating_add(window.lost_record_count);
        append_window(window, &mut process.timeline, &mut events);
    }
    gpu::attribute_events(&mut process, events);
    Ok(RecordedProcess {
        process,
        has_summary: recording.has_summary,
        skipped_window_count: recording.skipped_window_count,
        damage: recording.damage,
        unread_from: recording.unread_from,
    })
}

/// Appends the spans of `window` to `timeline`, and its calls and operations to `events`.
fn append_window(window: TraceWindow, timeline: &mut Timeline, events: &mut GpuEvents) {
    let TraceWindow { time, segments, calls, operations, lossy_intervals, .. } = window;
    for segment in segments {
        append_segment(segment, timeline);
    }
    // CUPTI restarts its 32-bit correlation ids each time it is attached, so the window's index goes in the high bits.
    let window_bits = (timeline.windows.len() as u64) << 32;
    let make_unique = |id: CorrelationId| CorrelationId(window_bits ^ id.0);
    timeline.windows.extend(time);
    timeline.lossy_intervals.extend(lossy_intervals);
    events
        .calls
        .extend(calls.into_iter().map(|call| ApiCall { correlation_id: make_unique(call.correlation_id), ..call }));
    events.operations.extend(
        operations
            .into_iter()
            .map(|operation| GpuOperation { correlation_id: make_unique(operation.correlation_id), ..operation }),
    );
}

/// Appends the spans of `segment` to `timeline`, and returns its step if the segment holds all of that.
fn append_segment(segment: Segment, timeline: &mut Timeline) -> Option<RecordedStep> {
    let Segment { thread, step, spans, gpu_spans, cpu_times, numbers, texts } = segment;
    let first_index = timeline.spans.len() as SpanIndex;
    timeline.spans.extend(spans.iter().map(|span| Span { thread, node: span.node, host: span.time }));
    for gpu_span in gpu_spans {
        let start = spans[gpu_span.span_index as usize].time.start + gpu_span.start_lag;
        timeline.gpu_spans.insert(first_index + gpu_span.span_index, Interval::starting_at(start, gpu_span.duration));
    }
    timeline.cpu_times.extend(cpu_times.into_iter().map(|cpu| (first_index + cpu.span_index, cpu.value)));
    timeline.numbers.extend(numbers.into_iter().map(|number| (first_index + number.span_index, number.value)));
    timeline.texts.extend(texts.into_iter().map(|text| (first_index + text.span_index, text.value)));
    step.filter(|step| step.is_complete).map(|end| RecordedStep { span: timeline.spans.len() as SpanIndex - 1, end })
}
