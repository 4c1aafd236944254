//! Building a [`Process`] from another tool's events. Each importer fills a [`ProcessBuilder`].

mod call_tree;
mod clock;
mod crossing;
mod frames;
mod losses;
mod names;
mod phases;
mod raw_range;
mod steps;

use std::collections::{BTreeMap, TryReserveError};

use rustc_hash::FxHashMap;
use stepscope_model::{
    ApiCall, CallHandles, CorrelationId, GpuOperation, Interval, StringId, StringTable, ThreadId, Timestamp,
};

use self::clock::ImportClock;
pub(super) use self::clock::RawInterval;
pub(super) use self::raw_range::{Nesting, RawKind, RawRange};
use self::raw_range::{TimedRange, sort_ranges};
use crate::error::Cause;
use crate::gpu::{self, GpuEvents};
use crate::{InputNote, Process, Tracer};

/// The maximum number of device names that are kept.
pub(super) const MAX_DEVICE_NAMES: usize = 16;

/// The events of one process, in any order and with unvalidated times.
#[derive(Default)]
pub(super) struct ProcessBuilder {
    /// The importer sets its identity and status; its nodes, metrics and timeline are derived by `build`.
    pub(super) process: Process,
    /// The Unix time in nanoseconds at which the tool's clock read zero, if the file says.
    pub(super) clock_origin_unix_ns: Option<i64>,
    /// The names of functions and kernels.
    pub(super) names: StringTable,
    pub(super) range_names: StringTable,
    pub(super) thread_names: BTreeMap<ThreadId, String>,
    pub(super) ranges: Vec<RawRange>,
    pub(super) calls: Vec<ApiCall<RawInterval>>,
    pub(super) operations: Vec<GpuOperation<RawInterval>>,
}

/// The processes of one file.
pub(super) struct ImportedTrace {
    pub(super) builders: Vec<ProcessBuilder>,
    /// What was skipped in it.
    pub(super) note: Option<InputNote>,
}

/// A process of another tool's trace.
pub(super) struct ImportedProcess {
    pub(super) process: Process,
    /// From its first event to its last in Unix time, if the trace's clock can be converted to that.
    pub(super) unix_time: Option<Interval>,
}

/// A range's name in a builder's `range_names`, and its kind.
pub(super) struct RangeIdentity {
    pub(super) name: StringId,
    pub(super) kind: RawKind,
}

impl ProcessBuilder {
    /// Returns whether it has neither ranges nor GPU operations.
    pub(super) fn is_empty(&self) -> bool {
        self.ranges.is_empty() && self.operations.is_empty()
    }

    /// Interns `name` without its ids and addresses. A `Range` whose name is an operator's becomes an `Operator`.
    pub(super) fn identify_range(&mut self, name: &[u8], kind: RawKind) -> RangeIdentity {
        let name = String::from_utf8_lossy(name);
        let stable_name = names::stabilize_name(&name);
        let kind = if kind == RawKind::Range && stable_name.is_operator { RawKind::Operator } else { kind };
        RangeIdentity { name: self.range_names.intern(&*stable_name.text), kind }
    }

    /// Reserves memory for one more range and one more call, so that running out of it is an error and not an abort.
    pub(super) fn reserve_event(&mut self) -> Result<(), TryReserveError> {
        self.ranges.try_reserve(1)?;
        self.calls.try_reserve(1)
    }

    /// Sets the stream and the event of each call whose correlation id is in `handles`.
    pub(super) fn set_handles(&mut self, handles: &FxHashMap<CorrelationId, CallHandles>) {
        for call in &mut self.calls {
            call.handles = handles.get(&call.correlation_id).copied().unwrap_or_default();
        }
    }

    /// Converts the times, and derives the call tree, metrics and timeline. `step_pattern` is the user's `--step`.
    pub(super) fn build(mut self, step_pattern: Option<&str>) -> Result<ImportedProcess, Cause> {
        steps::mark_steps(&mut self.ranges, &mut self.range_names, step_pattern);
        let ConvertedEvents { clock, mut ranges, gpu_events } = self.convert_events();
        let Self { mut process, clock_origin_unix_ns, names, mut range_names, thread_names, .. } = self;
        process.summary.status.timestamp = clock.end();
        process.timeline.windows.push(Interval { start: Timestamp::ORIGIN, end: clock.end() });
        process.timeline.names = names.into_strings().iter().map(|name| gpu::demangle(name)).collect();
        link_gpu_events(&mut process, gpu_events);

        let get_thread_name = |thread| thread_names.get(&thread).cloned().unwrap_or_else(|| format!("thread {thread}"));
        let timeline = &mut process.timeline;
        names::merge_counter_names(&mut ranges, &mut range_names);
        sort_ranges(&mut ranges);
        crossing::move_crossing_ranges(&mut ranges);
        if matches!(process.source.tracer, Tracer::Kineto { .. }) {
            steps::remove_empty_last_steps(&mut ranges, timeline);
        }
        if step_pattern.is_none() && !ranges.iter().any(|range| range.kind == RawKind::Step) {
            process.steps_were_inferred =
                steps::add_inferred_steps(&mut ranges, &mut range_names, timeline, get_thread_name);
        }
        phases::add_phases(&mut ranges, &mut range_names, timeline);
        let syncing_frames = frames::locate_blocking_calls(timeline, &ranges, &range_names);
        frames::remove_enclosing_frames(&mut ranges);
        call_tree::add_ranges(&mut process, &ranges, &range_names, &syncing_frames, get_thread_name)?;
        drop(ranges);
        gpu::derive_metrics(&mut process);
        frames::set_node_sources(&mut process);
        Ok(ImportedProcess { process, unix_time: clock.to_unix_interval(clock_origin_unix_ns) })
    }

    /// Takes its events and converts their times. Those whose times are implausible are discarded and counted.
    fn convert_events(&mut self) -> ConvertedEvents {
        let ranges = std::mem::take(&mut self.ranges);
        let calls = std::mem::take(&mut self.calls);
        let mut operations = std::mem::take(&mut self.operations);
        let event_count = ranges.len() + calls.len() + operations.len();
        losses::remove_overlong_kernels(&mut operations);
        let raw_intervals = (ranges.iter().map(|range| range.time))
            .chain(calls.iter().map(|call| call.time))
            .chain(operations.iter().map(|operation| operation.time));
        let clock = ImportClock::new(raw_intervals);

        let ranges: Vec<_> =
            ranges.into_iter().filter_map(|raw| Some(raw.with_time(clock.convert(raw.time)?))).collect();
        // CUPTI reports zeros for an operation that it could not time.
        let is_timed = |time: RawInterval| time.end.is_some() && time != RawInterval { start: 0, end: Some(0) };
        let gpu_events = GpuEvents {
            calls: calls.into_iter().filter_map(|call| Some(call.with_time(clock.convert(call.time)?))).collect(),
            operations: operations
                .into_iter()
                .filter(|operation| is_timed(operation.time))
                .filter_map(|operation| Some(operation.with_time(clock.convert(operation.time)?)))
                .collect(),
        };
        let valid_count = ranges.len() + gpu_events.calls.len() + gpu_events.operations.len();
        self.process.discarded_event_count += (event_count - valid_count) as u64;
        ConvertedEvents { clock, ranges, gpu_events }
    }
}

/// A process's events with valid times, and the clock that converted those.
struct ConvertedEvents {
    clock: ImportClock,
    ranges: Vec<TimedRange>,
    gpu_events: GpuEvents,
}

/// Adds `events` to the timeline of `process`, with the intervals in which some of them were lost.
fn link_gpu_events(process: &mut Process, events: GpuEvents) {
    let timeline = &mut process.timeline;
    let captures = losses::find_captures(&events.calls, &timeline.names);
    gpu::link_operations(timeline, events);
    // A trace without any operation was taken with kernel tracing off, and has lost nothing.
    if timeline.operations.is_empty() {
        return;
    }
    timeline.lossy_intervals = losses::find_lost_launches(timeline, &captures);
    // PyTorch writes all its ranges before the first call, so a file that is cut off has ranges without calls.
    if let Some(last_call) = timeline.calls.last().filter(|_| process.truncated) {
        timeline.lossy_intervals.push(Interval { start: last_call.time.end, end: process.summary.status.timestamp });
    }
}
