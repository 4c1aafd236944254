//! Derivation of the forward and backward passes of a PyTorch trace. PyTorch itself names loading and the optimizer.
//!
//! A thread's *outer* operators are those inside no other operator. The autograd engine runs each node of a backward
//! pass in an *engine* operator, usually on a thread of its own while the stepping thread waits.
//!
//! - A backward pass is a run of engine operators in which the stepping thread starts no other operator or range.
//! - A forward pass is a run of outer operators that no range interrupts. It starts with an operator that launches a
//!   kernel, and precedes a backward pass of its step with no loading or optimizer step in between. In a trace without
//!   a backward pass, every such run is one.
//!
//! No phase is derived where a range of the program already has its role.

use stepscope_model::{GpuOperationKind, Interval, NestingStack, StringTable, ThreadId, Timestamp};

use super::raw_range::{RawKind, TimedRange, sort_ranges};
use crate::role::ENGINE_OPERATOR_PREFIX;
use crate::{Role, Timeline};

const FORWARD_NAME: &str = "forward";
const BACKWARD_NAME: &str = "backward";
/// `backward()` creates the gradient of the loss with this operator.
const INITIAL_GRADIENT_OPERATOR: &str = "aten::ones_like";
/// The prefix of the range around `zero_grad()`, which may come between the two passes.
const ZERO_GRAD_PREFIX: &str = "Optimizer.zero_grad";

/// What an event of the stepping thread means for the phases.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EventKind {
    /// An outer operator.
    Operator,
    InitialGradient,
    /// An engine operator, from any thread.
    Engine,
    /// The start or the end of a range. No phase crosses it.
    Boundary,
    /// A boundary of a step, of loading or of an optimizer step. What precedes it is not in the next forward pass.
    Barrier,
}

#[derive(Clone, Copy)]
struct Event {
    time: Interval,
    kind: EventKind,
}

/// Adds the phases to the sorted `ranges`, if they have operators and exactly one thread has steps.
pub(super) fn add_phases(ranges: &mut Vec<TimedRange>, names: &mut StringTable, timeline: &Timeline) {
    let mut stepping_threads = ranges.iter().filter(|range| range.kind == RawKind::Step).map(|range| range.thread);
    let Some(thread) = stepping_threads.next() else { return };
    if stepping_threads.any(|other| other != thread) || !ranges.iter().any(|range| range.kind == RawKind::Operator) {
        return;
    }
    let program_ranges = ranges.iter().filter(|range| range.thread == thread && range.kind == RawKind::Range);
    let mut range_names: Vec<_> = program_ranges.map(|range| range.name).collect();
    range_names.sort_unstable();
    range_names.dedup();
    let is_named = |role| range_names.iter().any(|&name| Role::from_name(names.get(name)) == Some(role));
    let events = collect_events(ranges, names, thread);
    let forward_passes =
        if is_named(Role::Forward) { Vec::new() } else { find_forward_passes(&events, timeline, thread) };
    let backward_passes = if is_named(Role::Backward) { Vec::new() } else { find_backward_passes(&events) };
    for (name, passes) in [(FORWARD_NAME, forward_passes), (BACKWARD_NAME, backward_passes)] {
        let name = names.intern(name);
        ranges.extend(passes.into_iter().map(|time| TimedRange::create_derived(thread, name, RawKind::Phase, time)));
    }
    sort_ranges(ranges);
}

/// Returns the events of the stepping `thread` and the engine operators of all threads, in order.
fn collect_events(ranges: &[TimedRange], names: &StringTable, thread: ThreadId) -> Vec<Event> {
    let mut events = Vec::new();
    let mut open_operators = NestingStack::<()>::default();
    for range in ranges {
        let name = names.get(range.name);
        let is_engine = range.kind == RawKind::Operator && name.starts_with(ENGINE_OPERATOR_PREFIX);
        if range.thread != thread {
            events.extend(is_engine.then_some(Event { time: range.time, kind: EventKind::Engine }));
            continue;
        }
        open_operators.close_ended(range.time.start);
        match range.kind {
            // A range inside an operator, such as a collective's, is part of that operator.
            _ if open_operators.depth() > 0 => {}
            RawKind::Operator => {
                open_operators.push(range.time, ());
                let kind = match name {
                    _ if is_engine => EventKind::Engine,
                    INITIAL_GRADIENT_OPERATOR => EventKind::InitialGradient,
                    _ => EventKind::Operator,
                };
                events.push(Event { time: range.time, kind });
            }
            RawKind::Step | RawKind::Range => {
                let has_barrier_role = || matches!(Role::from_name(name), Some(Role::Loading | Role::Optimizer));
                let is_barrier =
                    range.kind == RawKind::Step || (has_barrier_role() && !name.starts_with(ZERO_GRAD_PREFIX));
                let kind = if is_barrier { EventKind::Barrier } else { EventKind::Boundary };
                if name.starts_with(ZERO_GRAD_PREFIX) {
                    open_operators.push(range.time, ());
                }
                for timestamp in [range.time.start, range.time.end] {
                    events.push(Event { time: Interval { start: timestamp, end: timestamp }, kind });
                }
            }
            _ => {}
        }
    }
    // A boundary sorts before an operator that starts at the same time.
    events.sort_by_key(|event| event.time);
    events
}

/// Returns the interval from the first start to the last end of `events`, which are in order.
fn get_extent(events: &[Event]) -> Option<Interval> {
    Some(Interval { start: events.first()?.time.start, end: events.iter().map(|event| event.time.end).max()? })
}

fn find_backward_passes(events: &[Event]) -> Vec<Interval> {
    let is_same_pass = |event: &Event, next: &Event| {
        matches!(event.kind, EventKind::Engine | EventKind::InitialGradient) && next.kind == EventKind::Engine
    };
    let mut runs = events.chunk_by(is_same_pass).peekable();
    let mut passes = Vec::new();
    while let Some(run) = runs.next() {
        if let Some(extent) = get_extent(run).filter(|_| run.iter().any(|event| event.kind == EventKind::Engine)) {
            // The engine's thread may close its last operator after the stepping thread has resumed.
            let next_start = runs.peek().map_or(Timestamp::MAX, |next| next[0].time.start);
            passes.push(Interval { start: extent.start, end: extent.end.min(next_start) });
        }
    }
    passes
}

fn find_forward_passes(events: &[Event], timeline: &Timeline, thread: ThreadId) -> Vec<Interval> {
    let kernels = timeline
        .operations
        .iter()
        .filter(|operation| matches!(operation.kind, GpuOperationKind::Kernel(_) | GpuOperationKind::Graph));
    let launches = kernels.filter_map(|kernel| timeline.get_launch_call(kernel)).filter(|call| call.thread == thread);
    let mut launch_times: Vec<Timestamp> = launches.map(|call| call.time.start).collect();
    launch_times.sort_unstable();
    let launches_kernel = |event: &Event| {
        let first_launch = launch_times.get(launch_times.partition_point(|&time| time < event.time.start));
        first_launch.is_some_and(|&time| time <= event.time.end)
    };
    let is_inference = !events.iter().any(|event| event.kind == EventKind::Engine);
    let mut passes = Vec::new();
    let mut precedes_backward = false;
    for run in events.chunk_by(|event, next| event.kind == next.kind).rev() {
        match run[0].kind {
            EventKind::Engine => precedes_backward = true,
            EventKind::Barrier => precedes_backward = false,
            EventKind::Operator if precedes_backward || is_inference => {
                passes.extend(run.iter().position(launches_kernel).and_then(|first| get_extent(&run[first..])));
            }
            _ => {}
        }
    }
    passes
}
