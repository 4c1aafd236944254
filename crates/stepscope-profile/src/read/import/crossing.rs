//! Separation of the ranges that do not nest.
//!
//! Two ranges of a thread *cross* if they overlap and neither encloses the other. A call tree cannot hold both, so the
//! unstacked one moves to the async track, as does a range that ended on another thread. Steps never move. All the
//! unstacked calls of a name move together, so that the name has one row.

use rustc_hash::FxHashSet;
use stepscope_model::StringId;

use super::raw_range::{ASYNC_THREAD, Nesting, RawKind, TimedRange, sort_ranges, split_by_thread};

fn is_movable(range: &TimedRange) -> bool {
    range.nesting != Nesting::Stacked && range.kind != RawKind::Step
}

/// Moves those of the sorted `ranges` that do not nest to the async thread, and keeps `ranges` sorted.
pub(super) fn move_crossing_ranges(ranges: &mut [TimedRange]) {
    if !ranges.iter().any(is_movable) {
        return;
    }
    let mut moved_names: FxHashSet<StringId> =
        ranges.iter().filter(|range| range.nesting == Nesting::CrossThread).map(|range| range.name).collect();
    for thread_ranges in split_by_thread(ranges) {
        collect_crossing_names(thread_ranges, &mut moved_names);
    }
    for range in ranges.iter_mut().filter(|range| is_movable(range) && moved_names.contains(&range.name)) {
        range.thread = ASYNC_THREAD;
    }
    sort_ranges(ranges);
}

/// Adds to `moved_names` the name of a movable range from each crossing pair among one thread's `ranges`.
fn collect_crossing_names(ranges: &[TimedRange], moved_names: &mut FxHashSet<StringId>) {
    let mut open_ranges = Vec::<&TimedRange>::new();
    'ranges: for range in ranges.iter().filter(|range| range.kind.has_duration()) {
        if is_movable(range) && moved_names.contains(&range.name) {
            continue;
        }
        while let Some(&open) = open_ranges.last().filter(|open| open.time.end < range.time.end) {
            let is_moved = is_movable(open) && moved_names.contains(&open.name);
            if open.time.end > range.time.start && !is_moved {
                if is_movable(range) {
                    moved_names.insert(range.name);
                    continue 'ranges;
                }
                moved_names.extend(is_movable(open).then_some(open.name));
            }
            open_ranges.pop();
        }
        open_ranges.push(range);
    }
}
