//! Inference of steps from the repetition in a thread's launches, for an input that names none.
//!
//! A thread's launches and the starts of its program's ranges are its *tokens*. Tokens of the same kernel, copy or
//! range name have the same *symbol*, and [`repetition`] finds the loop in the sequence of those. Each iteration is a
//! step. It starts with its marker if that is a range, and otherwise where the API call before its marker ends, so that
//! the host work that prepares a launch is in the same step. A boundary never splits a range that is shorter than a step.

pub(super) mod recorded;
mod repetition;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stepscope_model::{
    ApiCallKind, CopyDirection, GpuOperationKind, Interval, Nanoseconds, ThreadId, Timestamp, median,
};

pub(crate) use self::repetition::MIN_REPETITIONS;
use self::repetition::{LoopLevel, SymbolTraits, find_repetition};
use crate::role::ENGINE_OPERATOR_PREFIX;
use crate::{LinkedCall, Role, Timeline};

/// PyTorch gives this prefix to the names of the threads that run its backward pass.
const ENGINE_THREAD_PREFIX: &str = "pt_autograd";

/// One call of a range or of an operator.
pub(crate) struct NamedRange<'a> {
    pub(crate) thread: ThreadId,
    pub(crate) time: Interval,
    /// It has `*` in place of a counter.
    pub(crate) name: &'a str,
    pub(crate) is_operator: bool,
}

/// A call that enqueues or synchronizes.
pub(crate) struct NamedCall<'a> {
    thread: ThreadId,
    time: Interval,
    /// `None` for a sync.
    symbol: Option<Symbol<'a>>,
}

/// The steps of one thread.
pub(crate) struct InferredSteps {
    pub(crate) thread: ThreadId,
    /// Their host intervals, sorted and disjoint.
    pub(crate) intervals: Vec<Interval>,
    /// Whether each interval is that of a call of one range, which encloses all the launches of its step.
    pub(crate) are_ranges: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Symbol<'a> {
    Range(&'a str),
    /// A copy between the host and the device.
    Transfer {
        is_upload: bool,
        bytes: u64,
    },
    /// Any other launch, by the name of its first operation, or of its function if that was lost.
    Launch(&'a str),
}

struct Token<'a> {
    symbol: Symbol<'a>,
    time: Interval,
    /// Where a step starts if this token is its marker.
    boundary: Timestamp,
}

/// The events of one thread.
#[derive(Default)]
struct ThreadEvents<'a> {
    tokens: Vec<Token<'a>>,
    /// The intervals of its ranges and operators.
    range_times: Vec<Interval>,
    launch_count: usize,
    runs_backward_pass: bool,
}

/// Returns the steps in `calls`, a part of [`list_named_calls`], or `None` if their launches do not repeat.
///
/// Of the threads that repeat, it prefers one that does not run the backward pass, then one that has ranges of the
/// program, and then the one that launches most.
pub(crate) fn infer_steps(
    calls: &[NamedCall<'_>],
    ranges: &[NamedRange<'_>],
    get_thread_name: impl Fn(ThreadId) -> String,
) -> Option<InferredSteps> {
    let mut threads = Vec::from_iter(collect_thread_events(calls, ranges));
    threads.sort_by_cached_key(|(thread, events)| {
        let runs_backward_pass =
            events.runs_backward_pass || get_thread_name(*thread).starts_with(ENGINE_THREAD_PREFIX);
        let has_ranges = events.tokens.len() > events.launch_count;
        (runs_backward_pass, !has_ranges, Reverse(events.launch_count))
    });
    threads.into_iter().find_map(|(thread, events)| events.find_steps(thread, calls))
}

/// Returns the events of each thread that launches anything other than transfers.
fn collect_thread_events<'a>(
    calls: &[NamedCall<'a>],
    ranges: &[NamedRange<'a>],
) -> BTreeMap<ThreadId, ThreadEvents<'a>> {
    let mut threads = BTreeMap::<ThreadId, ThreadEvents<'a>>::new();
    let mut previous_end = calls.first().map_or_default(|call| call.time.start);
    for call in calls {
        if let Some(symbol) = call.symbol {
            let events = threads.entry(call.thread).or_default();
            let boundary = previous_end.min(call.time.start);
            events.tokens.push(Token { symbol, time: call.time, boundary });
            events.launch_count += 1;
        }
        previous_end = previous_end.max(call.time.end);
    }
    threads.retain(|_, events| events.tokens.iter().any(|token| matches!(token.symbol, Symbol::Launch(_))));
    for range in ranges {
        let Some(events) = threads.get_mut(&range.thread) else { continue };
        events.range_times.push(range.time);
        events.runs_backward_pass |= range.name.starts_with(ENGINE_OPERATOR_PREFIX);
        if !range.is_operator {
            events.tokens.push(Token {
                symbol: Symbol::Range(range.name),
                time: range.time,
                boundary: range.time.start,
            });
        }
    }
    for events in threads.values_mut() {
        events.tokens.sort_by_key(|token| token.time.nesting_key());
        events.range_times.sort_by_key(|time| time.nesting_key());
    }
    threads
}

/// Returns the calls of `timeline` that enqueue or synchronize, in order.
pub(crate) fn list_named_calls(timeline: &Timeline) -> Vec<NamedCall<'_>> {
    let mut first_operations = vec![None; timeline.calls.len()];
    for operation in timeline.operations.iter().rev() {
        if let Some(call) = operation.call {
            first_operations[call as usize] = Some(operation.kind);
        }
    }
    let calls = timeline.calls.iter().zip(first_operations);
    let calls = calls.filter(|(call, _)| call.is_enqueue() || call.kind == ApiCallKind::Synchronize);
    let name_call = |(call, first_operation): (&LinkedCall, _)| {
        let symbol = match first_operation {
            Some(GpuOperationKind::Copy { direction, bytes, .. }) if direction != CopyDirection::SameSide => {
                Symbol::Transfer { is_upload: direction == CopyDirection::HostToDevice, bytes }
            }
            Some(kind) => Symbol::Launch(timeline.get_operation_name(kind)),
            None => Symbol::Launch(timeline.name(call.name)),
        };
        NamedCall { thread: call.thread, time: call.time, symbol: call.is_enqueue().then_some(symbol) }
    };
    calls.map(name_call).collect()
}

/// Returns whether the counter in `name` numbers a model's layers, as in the module path `blocks.*.attention`.
fn has_layer_index(name: &str) -> bool {
    let before_counter = name.split_once('*').map_or("", |(before, _)| before).to_ascii_lowercase();
    let last_word = before_counter.trim_end_matches([' ', '_', '#']);
    [".", "layer", "block"].iter().any(|suffix| last_word.ends_with(suffix))
}

impl Symbol<'_> {
    /// Returns the traits of a symbol whose first token is at `position` in the sequence.
    ///
    /// A loading range is preferred, and then the earliest range. The preference of a launch starts at zero.
    fn get_initial_traits(self, position: usize) -> SymbolTraits {
        match self {
            Self::Range(name) => {
                let role = Role::from_name(name);
                let level = match role {
                    _ if has_layer_index(name) => LoopLevel::Layer,
                    Some(Role::Loading | Role::Optimizer) => LoopLevel::Step,
                    _ if name.contains('*') => LoopLevel::Step,
                    _ => LoopLevel::Unknown,
                };
                let preference = if role == Some(Role::Loading) { u64::MAX } else { u64::MAX - 1 - position as u64 };
                SymbolTraits { level, preference }
            }
            Self::Transfer { .. } => SymbolTraits { level: LoopLevel::Step, preference: 0 },
            Self::Launch(_) => SymbolTraits::default(),
        }
    }
}

impl ThreadEvents<'_> {
    /// Returns the steps of this `thread`, if its tokens repeat. `calls` are those of all threads.
    fn find_steps(&self, thread: ThreadId, calls: &[NamedCall<'_>]) -> Option<InferredSteps> {
        let iterations = self.find_iterations()?;
        let markers = || iterations.iter().map(|iteration| &self.tokens[iteration.start]);
        let marker_times: Vec<Interval> = markers().map(|token| token.time).collect();
        if markers().all(|token| matches!(token.symbol, Symbol::Range(_)))
            && marker_times.is_sorted_by(|time, next| time.end <= next.start)
            && self.are_enclosed_by_markers(&iterations)
        {
            return Some(InferredSteps { thread, intervals: marker_times, are_ranges: true });
        }
        let step_duration = median(marker_times.array_windows().map(|[time, next]| next.start - time.start))?;
        let last_end = self.find_last_end(iterations.last()?.clone(), step_duration, calls)?;
        let mut boundaries: Vec<Timestamp> = markers().map(|token| token.boundary).chain([last_end]).collect();
        self.move_out_of_ranges(&mut boundaries, &marker_times, step_duration);
        boundaries.dedup_by(|boundary, previous| boundary <= previous);
        let intervals: Vec<_> = boundaries.array_windows().map(|&[start, end]| Interval { start, end }).collect();
        (intervals.len() >= MIN_REPETITIONS).then_some(InferredSteps { thread, intervals, are_ranges: false })
    }

    /// Returns the end of the last step, whose tokens are `iteration`.
    ///
    /// That is the latest end of those, and of the `calls` that start within `step_duration` and before the next token.
    fn find_last_end(
        &self,
        iteration: Range<usize>,
        step_duration: Nanoseconds,
        calls: &[NamedCall<'_>],
    ) -> Option<Timestamp> {
        let next_token_start = self.tokens.get(iteration.end).map_or(Timestamp::MAX, |token| token.time.start);
        let limit = next_token_start.min(self.tokens[iteration.start].time.start + step_duration);
        let call_times = calls.iter().map(|call| call.time).take_while(|time| time.start < limit);
        call_times.chain(self.tokens[iteration].iter().map(|token| token.time)).map(|time| time.end).max()
    }

    /// Moves each of `boundaries` that splits a range shorter than `step_duration` to an end of that range: to its
    /// start if it has the boundary's marker, whose time is in `marker_times`.
    fn move_out_of_ranges(&self, boundaries: &mut [Timestamp], marker_times: &[Interval], step_duration: Nanoseconds) {
        let mut outer_ranges = self.range_times.clone();
        outer_ranges.retain(|time| time.duration() < step_duration);
        outer_ranges.dedup_by(|time, outer| outer.encloses(*time));
        for (index, boundary) in boundaries.iter_mut().enumerate() {
            let candidate = outer_ranges.get(outer_ranges.partition_point(|range| range.end <= *boundary));
            if let Some(range) = candidate.filter(|range| range.start < *boundary) {
                let has_marker = marker_times.get(index).is_some_and(|marker| marker.start < range.end);
                *boundary = if has_marker { range.start } else { range.end };
            }
        }
    }

    /// Returns the positions of the tokens of each iteration of the thread's loop.
    ///
    /// A launch's preference is the total host time before it, because a step typically starts by loading its batch.
    fn find_iterations(&self) -> Option<Vec<Range<usize>>> {
        let mut symbol_ids = FxHashMap::<Symbol<'_>, u32>::default();
        let mut traits = Vec::<SymbolTraits>::new();
        let mut sequence = Vec::with_capacity(self.tokens.len());
        for (position, token) in self.tokens.iter().enumerate() {
            let id = *symbol_ids.entry(token.symbol).or_insert_with(|| {
                traits.push(token.symbol.get_initial_traits(position));
                traits.len() as u32 - 1
            });
            let preference = &mut traits[id as usize].preference;
            *preference = preference.saturating_add((token.time.start - token.boundary).0);
            sequence.push(id);
        }
        find_repetition(&sequence, &traits)
    }

    /// Returns whether the marker of each of `iterations` encloses all its other tokens.
    fn are_enclosed_by_markers(&self, iterations: &[Range<usize>]) -> bool {
        iterations.iter().all(|iteration| {
            let tokens = &self.tokens[iteration.clone()];
            tokens.iter().all(|token| tokens[0].time.encloses(token.time))
        })
    }
}
