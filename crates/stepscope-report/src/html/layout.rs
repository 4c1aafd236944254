//! Assignment of a track's slices to rows, and merging of slices that are too numerous to draw.

use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp, TrackAllocator, TrackLayout};

/// A slice that would need a further row is omitted.
const MAX_ROWS: usize = 8;

/// A rectangle on the timeline.
#[derive(Clone, Copy)]
pub(super) struct Slice<'a> {
    pub(super) time: Interval,
    pub(super) name: &'a str,
    /// The range that determines its color: itself, the range that launched it, or the one that the host was in.
    pub(super) node: Option<NodeId>,
    /// Whether it belongs to the displayed step rather than to a neighboring one.
    pub(super) in_step: bool,
    /// When the call that launched it started.
    pub(super) launched_at: Option<Timestamp>,
    /// The number of slices that were merged into it, including itself.
    pub(super) merged_count: u64,
}

impl<'a> Slice<'a> {
    pub(super) fn new(time: Interval, name: &'a str, node: Option<NodeId>, in_step: bool) -> Self {
        Self { time, name, node, in_step, launched_at: None, merged_count: 1 }
    }
}

/// Assigns each of `slices` to the first row in which it overlaps no other, which puts a child below its parent.
///
/// Each row is sorted by start. Slices that fit in none of `MAX_ROWS` are omitted.
pub(super) fn assign_rows(mut slices: Vec<Slice<'_>>) -> Vec<Vec<Slice<'_>>> {
    slices.sort_by_key(|slice| (slice.time.nesting_key(), slice.node));
    let mut allocator = TrackAllocator::new(TrackLayout::Flat, MAX_ROWS);
    let mut rows = Vec::new();
    for slice in slices {
        if let Some(index) = allocator.allocate(slice.time) {
            rows.resize_with(allocator.track_count(), Vec::new);
            rows[index].push(slice);
        }
    }
    rows
}

/// Merges consecutive slices of `row` that together span at most `resolution`. Dropping them would make it look idle.
pub(super) fn merge_slices(row: &mut Vec<Slice<'_>>, resolution: Nanoseconds) {
    row.dedup_by(|next, merged| {
        let fits = next.time.end - merged.time.start <= resolution;
        if fits {
            merged.time.end = next.time.end;
            merged.merged_count += next.merged_count;
        }
        fits
    });
}
