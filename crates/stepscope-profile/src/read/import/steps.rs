//! Identification of the steps among another tool's ranges. Of the formats, only XLA's marks them itself.

use rustc_hash::FxHashMap;
use stepscope_format::Number;
use stepscope_model::{Interval, StepKind, StringTable, ThreadId, Timestamp};
use wildmatch::WildMatchPattern;

use super::raw_range::{RawKind, RawRange, TimedRange, sort_ranges, split_by_thread};
use crate::Timeline;
use crate::gpu::{self, NamedRange};

/// PyTorch names each step this, `#` and its number.
const PROFILER_STEP: &str = "ProfilerStep";

/// A pattern in which `*` matches any text, and no other printable character is special.
type StepPattern = WildMatchPattern<'*', '\0'>;

/// Returns the N of `ProfilerStep#N`.
fn parse_profiler_step(name: &str) -> Option<u64> {
    name.strip_prefix(PROFILER_STEP)?.strip_prefix('#')?.parse().ok()
}

/// Sets the kind of each closed range that matches `pattern`, or that has a named step's color, to `Step`.
///
/// Without a pattern, the steps are those that the format marks, or else stepscope's own, or else PyTorch's.
pub(super) fn mark_steps(ranges: &mut [RawRange], names: &mut StringTable, pattern: Option<&str>) {
    let training_name = names.intern(StepKind::TRAINING_NAME);
    let profiler_step_name = names.intern(PROFILER_STEP);
    let has_own_steps = ranges.iter().any(|range| range.kind == RawKind::Range && range.name == training_name);
    let step_name = pattern.unwrap_or(if has_own_steps { StepKind::TRAINING_NAME } else { PROFILER_STEP });
    let wildcard = step_name.contains('*').then(|| StepPattern::new(step_name));
    let is_match = |name: &str| wildcard.as_ref().map_or(name == step_name, |wildcard| wildcard.matches(name));
    // All the steps that one pattern matches are of one kind, which is named after it.
    let matched_name = names.intern(step_name);
    for range in ranges.iter_mut().filter(|range| range.kind.has_duration()) {
        let name = names.get(range.name);
        let profiler_step_number = parse_profiler_step(name);
        if let Some(number) = profiler_step_number {
            range.name = profiler_step_name;
            range.number = Some(Number::Unsigned(number));
        }
        if range.time.end.is_none() {
            continue;
        }
        if is_match(name) || (profiler_step_number.is_some() && is_match(PROFILER_STEP)) {
            range.kind = RawKind::Step;
            range.name = if profiler_step_number.is_some() { training_name } else { matched_name };
        } else if range.argb == Some(StepKind::Named.argb()) {
            range.kind = RawKind::Step;
        } else if range.kind == RawKind::Step && pattern.is_some() {
            range.kind = RawKind::Range;
        }
    }
}

/// Removes the step that `torch.profiler` opens in its last `step()` call and closes as it stops.
///
/// That is a thread's last numbered step, if the one before it has work and it has none. Work is a launch, or in a
/// trace without launches an operator or a range. `ranges` must be sorted.
pub(super) fn remove_empty_last_steps(ranges: &mut Vec<TimedRange>, timeline: &Timeline) {
    let mut work_starts: Vec<Timestamp> = if timeline.operations.is_empty() {
        let work = ranges.iter().filter(|range| matches!(range.kind, RawKind::Range | RawKind::Operator));
        work.map(|range| range.time.start).collect()
    } else {
        timeline.calls.iter().filter(|call| call.is_enqueue()).map(|call| call.time.start).collect()
    };
    work_starts.sort_unstable();
    let has_work = |time: Interval| {
        work_starts.get(work_starts.partition_point(|&start| start < time.start)).is_some_and(|&start| start < time.end)
    };
    let is_numbered_step = |range: &TimedRange| range.kind == RawKind::Step && range.number.is_some();
    let mut empty_steps = FxHashMap::<ThreadId, Interval>::default();
    for thread_ranges in split_by_thread(ranges) {
        let mut steps = thread_ranges.iter().rev().filter(|range| is_numbered_step(range));
        if let Some(last) = steps.next()
            && !has_work(last.time)
            && steps.next().is_some_and(|previous| has_work(previous.time))
        {
            empty_steps.insert(last.thread, last.time);
        }
    }
    ranges.retain(|range| !(is_numbered_step(range) && empty_steps.get(&range.thread) == Some(&range.time)));
}

/// Adds the steps that the repetition of the launches implies to the sorted `ranges`. Returns whether there are any.
pub(super) fn add_inferred_steps(
    ranges: &mut Vec<TimedRange>,
    names: &mut StringTable,
    timeline: &Timeline,
    get_thread_name: impl Fn(ThreadId) -> String,
) -> bool {
    let named_ranges = ranges.iter().filter(|range| matches!(range.kind, RawKind::Range | RawKind::Operator));
    let named_ranges = named_ranges.map(|range| NamedRange {
        thread: range.thread,
        time: range.time,
        name: names.get(range.name),
        is_operator: range.kind == RawKind::Operator,
    });
    let calls = gpu::list_named_calls(timeline);
    let Some(steps) = gpu::infer_steps(&calls, &Vec::from_iter(named_ranges), get_thread_name) else {
        return false;
    };
    if steps.are_ranges {
        promote_ranges(ranges, steps.thread, &steps.intervals);
    } else {
        let name = names.intern(StepKind::TRAINING_NAME);
        let create_step = |&time| TimedRange::create_derived(steps.thread, name, RawKind::Step, time);
        ranges.extend(steps.intervals.iter().map(create_step));
    }
    sort_ranges(ranges);
    true
}

/// Makes a step of the outermost range of `thread` that has each of the sorted `intervals`.
fn promote_ranges(ranges: &mut [TimedRange], thread: ThreadId, intervals: &[Interval]) {
    let mut remaining = intervals.iter().peekable();
    for range in ranges.iter_mut().filter(|range| range.thread == thread && range.kind == RawKind::Range) {
        if remaining.next_if_eq(&&range.time).is_some() {
            range.kind = RawKind::Step;
        }
    }
}
