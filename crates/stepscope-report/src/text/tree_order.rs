//! The order of an indented table of ranges, in which a row's parent is the nearest row above it with less indentation.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stepscope_analysis::metrics::RangeMetrics;

/// Returns the first `max_rows` of `ranges` with each directly followed by its descendants, and siblings longest first.
pub(super) fn arrange_as_tree(mut ranges: Vec<&RangeMetrics>, max_rows: usize) -> Vec<&RangeMetrics> {
    ranges.truncate(max_rows);
    let host_times: BTreeMap<_, _> =
        ranges.iter().map(|&range| ((&range.thread, &range.path[..]), range.host_ns)).collect();
    ranges.sort_by_cached_key(|&range| {
        let ancestors = (1..=range.path.len()).map(|depth| (&range.thread, &range.path[..depth]));
        Vec::from_iter(ancestors.map(|ancestor| (Reverse(host_times.get(&ancestor).copied()), ancestor)))
    });
    ranges
}
