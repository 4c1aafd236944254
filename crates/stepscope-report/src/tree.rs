//! Collapsing of a step's breakdown to the rows that fit in a display.
//!
//! Sibling ranges whose shares are below a threshold are merged into one row, without their descendants.

use stepscope_analysis::metrics::{BreakdownRow, RowKind};

use crate::units::pluralize;
use crate::wording::get_row_label;

/// The self time of a range below the step is shown only from this share on.
const MIN_SELF_TIME_SHARE: f64 = 0.005;

/// A row to display.
pub(crate) struct TreeRow {
    pub(crate) label: String,
    /// The values. Those of merged ranges have the kind `SelfTime`, because they are no single range.
    pub(crate) values: BreakdownRow,
}

impl TreeRow {
    fn new(row: &BreakdownRow) -> Self {
        Self { label: get_row_label(row).to_owned(), values: row.clone() }
    }

    /// Returns the sum of the sibling `ranges`, or `None` if there are none.
    fn merge(ranges: &[&BreakdownRow]) -> Option<Self> {
        let values = BreakdownRow {
            depth: ranges.first()?.depth,
            kind: RowKind::SelfTime,
            name: None,
            color: None,
            calls: None,
            host_ns: ranges.iter().map(|row| row.host_ns).sum(),
            gpu_span_ns: ranges.iter().map(|row| row.gpu_span_ns).sum(),
            gpu_busy_ns: None,
            kernels: None,
            share: ranges.iter().map(|row| row.share).sum(),
            node: None,
        };
        Some(Self { label: pluralize(ranges.len() as u64, "more range"), values })
    }
}

/// Returns `rows`, which are siblings and their descendants in depth-first order, with ranges below `min_share` merged.
pub(crate) fn collapse_rows(rows: &[BreakdownRow], min_share: f64) -> Vec<TreeRow> {
    let Some(depth) = rows.first().map(|row| row.depth) else { return Vec::new() };
    let mut visible = Vec::new();
    let mut small_ranges = Vec::new();
    let mut self_time = None;
    for subtree in rows.chunk_by(|_, next| next.depth > depth) {
        let row = &subtree[0];
        match row.kind {
            RowKind::SelfTime => self_time = Some(row),
            RowKind::Range if depth > 0 && row.share < min_share => small_ranges.push(row),
            RowKind::Range | RowKind::BetweenSteps => {
                visible.push(TreeRow::new(row));
                visible.extend(collapse_rows(&subtree[1..], min_share));
            }
        }
    }
    // Below the phases, a range none of whose children is visible is shown as a leaf.
    if visible.is_empty() && depth > 1 {
        return visible;
    }
    visible.extend(TreeRow::merge(&small_ranges));
    visible.extend(
        self_time.filter(|row| depth == 1 || row.share >= min_share.max(MIN_SELF_TIME_SHARE)).map(TreeRow::new),
    );
    visible
}
