//! Python frames, which a profiler records when it traces stacks.
//!
//! Frames have two uses. The innermost frame of the program's own code locates each call that may block. And a frame
//! names the host time that no range or phase covers, if it lies wholly between their boundaries. The frame around a
//! sync has a node at any depth, so that a finding can name it.

use rustc_hash::{FxHashMap, FxHashSet};
use stepscope_format::{NodeKind, SourceLocation};
use stepscope_model::{ApiCallKind, NestingStack, StringId, StringTable, Timestamp};

use super::raw_range::{RawKind, TimedRange, split_by_thread};
use crate::{Process, PythonFunction, Timeline};

/// The prefixes of the files that are part of a framework or of the interpreter.
const LIBRARY_PREFIXES: [&str; 5] = ["torch/", "jax/", "tensorflow/", "contextlib.py", "<frozen "];

/// Parses a frame's name: Kineto's `file(line): function`, or XLA's `$file:line function`.
fn parse_function(name: &str) -> Option<PythonFunction> {
    let (location, function) = match name.strip_prefix('$') {
        Some(name) => name.rsplit_once(' ')?,
        None => name.rsplit_once("): ")?,
    };
    let (file, line) = location.rsplit_once(['(', ':'])?;
    let source = SourceLocation { file: file.to_owned(), line: line.parse().ok()? };
    Some(PythonFunction { name: function.to_owned(), source })
}

/// Returns whether `file` is neither a framework's nor the interpreter's.
fn is_program_file(file: &str) -> bool {
    // Kineto strips the entries of `sys.path` from a path, but older versions do not.
    let relative_path = file.rsplit_once("-packages/").map_or(file, |(_, path)| path);
    !LIBRARY_PREFIXES.iter().any(|prefix| relative_path.starts_with(prefix))
}

/// Sets the Python function of each call in `timeline` that may block, from the frames among the sorted `ranges`.
///
/// Returns the names of the frames that are the Python function of a sync.
pub(super) fn locate_blocking_calls(
    timeline: &mut Timeline,
    ranges: &[TimedRange],
    names: &StringTable,
) -> FxHashSet<StringId> {
    let mut syncing_frames = FxHashSet::default();
    let mut function_indices = FxHashMap::<StringId, Option<u32>>::default();
    let mut frames_by_thread = FxHashMap::default();
    for thread_ranges in split_by_thread(ranges) {
        let frames = thread_ranges.iter().filter(|range| range.kind == RawKind::Frame).peekable();
        frames_by_thread.insert(thread_ranges[0].thread, (frames, NestingStack::<StringId>::default()));
    }
    let Timeline { calls, python_functions, python_callers, .. } = timeline;
    let may_block =
        |kind| matches!(kind, ApiCallKind::Synchronize | ApiCallKind::Copy | ApiCallKind::Allocate | ApiCallKind::Poll);
    for (call_index, call) in (0..).zip(calls.iter()).filter(|(_, call)| may_block(call.kind)) {
        let Some((frames, open_frames)) = frames_by_thread.get_mut(&call.thread) else { continue };
        while let Some(frame) = frames.next_if(|frame| frame.time.start <= call.time.start) {
            if frame.time.end <= call.time.start {
                continue;
            }
            let function_index = *function_indices.entry(frame.name).or_insert_with(|| {
                let function = parse_function(names.get(frame.name))?;
                is_program_file(&function.source.file).then(|| {
                    python_functions.push(function);
                    python_functions.len() as u32 - 1
                })
            });
            if function_index.is_some() {
                open_frames.close_ended(frame.time.start);
                open_frames.push(frame.time, frame.name);
            }
        }
        open_frames.close_ended(call.time.start);
        let Some(name) = open_frames.innermost().map(|frame| frame.value) else { continue };
        python_callers.extend(function_indices[&name].map(|function_index| (call_index, function_index)));
        syncing_frames.extend((call.kind == ApiCallKind::Synchronize).then_some(name));
    }
    syncing_frames
}

/// Sets the source location of each frame or operator node to the Python function of the first blocking call in it.
pub(super) fn set_node_sources(process: &mut Process) {
    let timeline = &process.timeline;
    for &call in timeline.python_callers.keys() {
        let Some(span) = timeline.call(call).span else { continue };
        let node = &mut process.summary.nodes[timeline.span(span).node.index()];
        if node.kind == NodeKind::Operator && node.source.is_none() {
            node.source = timeline.find_python_caller(call).map(|function| function.source.clone());
        }
    }
}

/// Removes from the sorted `ranges` each frame that contains the start or the end of a step, range or phase.
pub(super) fn remove_enclosing_frames(ranges: &mut Vec<TimedRange>) {
    if !ranges.iter().any(|range| range.kind == RawKind::Frame) {
        return;
    }
    let mut boundaries_by_thread = FxHashMap::default();
    for thread_ranges in split_by_thread(ranges) {
        let bounding_ranges = thread_ranges.iter().filter(|range| range.kind < RawKind::Frame);
        let mut boundaries: Vec<Timestamp> =
            bounding_ranges.flat_map(|range| [range.time.start, range.time.end]).collect();
        boundaries.sort_unstable();
        boundaries_by_thread.insert(thread_ranges[0].thread, boundaries);
    }
    let contains_boundary = |frame: &TimedRange| {
        let boundaries = &boundaries_by_thread[&frame.thread];
        let next_boundary = boundaries.get(boundaries.partition_point(|&boundary| boundary <= frame.time.start));
        next_boundary.is_some_and(|&boundary| boundary < frame.time.end)
    };
    ranges.retain(|range| range.kind != RawKind::Frame || !contains_boundary(range));
}
