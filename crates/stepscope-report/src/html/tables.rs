//! The page's tables.

use std::cmp::Reverse;

use serde::Serialize;
use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::{RowKind, WorkerMetrics};
use stepscope_model::Nanoseconds;

use super::color::ColorPair;
use super::escape::{escape_name, escape_text, format_plain_worker_label};
use crate::tree::TreeRow;
use crate::units::{format_count, format_mean_count, format_ns, format_percent, format_quantity};
use crate::wording::{format_path, get_transfer_label};

const MAX_INDENT: usize = 8;

#[derive(Serialize)]
pub(super) struct Table {
    /// The `id` attribute of its element.
    id: &'static str,
    title: &'static str,
    columns: Vec<Column>,
    rows: Vec<Vec<Cell>>,
    omitted_row_count: usize,
}

#[derive(Serialize)]
struct Column {
    title: &'static str,
    is_numeric: bool,
}

#[derive(Default, Serialize)]
struct Cell {
    text: String,
    /// The sort key of a numeric cell.
    value: Option<f64>,
    /// Muted text that follows `text`.
    detail: String,
    /// The tooltip, if it differs from `text`.
    tooltip: String,
    /// The colors of its swatch.
    colors: Option<ColorPair>,
    indent: usize,
}

impl Cell {
    fn from_name(name: &str) -> Self {
        Self { text: escape_name(name), ..Self::default() }
    }

    /// Creates a numeric cell, which is empty if `value` is `None`.
    fn from_number(value: Option<f64>, format: impl Fn(f64) -> String) -> Self {
        Self { text: value.map_or_default(format), value, ..Self::default() }
    }

    fn from_duration(duration: impl Into<Option<Nanoseconds>>) -> Self {
        Self::from_number(duration.into().map(Nanoseconds::as_f64), format_ns)
    }

    fn from_count(count: u64) -> Self {
        Self::from_number(Some(count as f64), |_| format_count(count))
    }
}

impl Table {
    /// Creates a table of the first `max_rows` of `rows`, without the columns whose cells are all empty.
    fn new<const N: usize>(
        id: &'static str,
        title: &'static str,
        column_titles: [&'static str; N],
        rows: impl ExactSizeIterator<Item = [Cell; N]>,
        max_rows: usize,
    ) -> Self {
        let omitted_row_count = rows.len().saturating_sub(max_rows);
        let mut rows: Vec<Vec<Cell>> = rows.take(max_rows).map(Vec::from).collect();
        let mut columns = Vec::new();
        for title in column_titles {
            let index = columns.len();
            if rows.iter().any(|row| !row[index].text.is_empty()) {
                columns.push(Column { title, is_numeric: rows.iter().any(|row| row[index].value.is_some()) });
            } else {
                for row in &mut rows {
                    row.remove(index);
                }
            }
        }
        Self { id, title, columns, rows, omitted_row_count }
    }
}

/// Returns the colors of `row` if it is a single range.
pub(super) fn get_row_colors(row: &TreeRow) -> Option<ColorPair> {
    (row.values.kind == RowKind::Range).then(|| ColorPair::new(row.values.color, &row.label))
}

pub(super) fn build_tree_table(rows: &[TreeRow]) -> Table {
    let cells = rows.iter().map(|row| {
        let values = &row.values;
        [
            Cell { colors: get_row_colors(row), indent: values.depth.min(MAX_INDENT), ..Cell::from_name(&row.label) },
            Cell::from_duration(values.host_ns),
            Cell::from_duration(values.gpu_span_ns),
            Cell::from_duration(values.gpu_busy_ns),
            Cell::from_number(values.kernels, format_mean_count),
            Cell::from_number(Some(values.share), format_percent),
        ]
    });
    Table::new("tree", "", ["In a step", "Host", "GPU span", "GPU busy", "Kernels", "Share"], cells, rows.len())
}

/// Returns the table of ranges by descending host time, or `None` if no range was called.
pub(super) fn build_range_table(worker: &WorkerMetrics, max_rows: usize) -> Option<Table> {
    let mut ranges: Vec<_> = worker.ranges.iter().filter(|range| range.calls > 0).collect();
    ranges.sort_by_key(|range| Reverse(range.host_ns));
    let cells = ranges.iter().map(|range| {
        let mut details = Vec::new();
        if let [ancestors @ .., _] = range.path.as_slice()
            && !ancestors.is_empty()
        {
            details.push(format!("in {}", escape_name(&format_path(ancestors))));
        }
        if !range.on_stepping_thread {
            details.push(format!("on {}", escape_name(&range.thread)));
        }
        let tooltip =
            escape_text(&format!("{} {}", format_path(&range.path), range.source.as_deref().unwrap_or_default()));
        let colors = Some(ColorPair::new(range.color, range.name()));
        let was_traced = range.gpu_busy_calls > 0;
        [
            Cell { colors, detail: details.join(" "), tooltip, ..Cell::from_name(range.name()) },
            Cell::from_count(range.calls),
            Cell::from_duration(range.host_ns),
            Cell::from_duration(range.host_median_ns),
            Cell::from_duration(range.host_p99_ns),
            Cell::from_duration(range.gpu_span_mean_ns),
            Cell::from_number(range.gpu_busy_ns_per_call().filter(|_| was_traced), format_ns),
            Cell::from_number(range.kernels_per_call().filter(|_| was_traced), format_mean_count),
        ]
    });
    let columns = ["Range", "Calls", "Host total", "Host median", "Host p99", "GPU span", "GPU busy", "Kernels"];
    (!ranges.is_empty()).then(|| Table::new("ranges", "Ranges", columns, cells, max_rows))
}

/// Returns the table of kernels by descending total time, or `None` if none was traced.
pub(super) fn build_kernel_table(worker: &WorkerMetrics, max_rows: usize) -> Option<Table> {
    let kernels = worker.kernels.as_deref()?;
    let cells = kernels.iter().map(|kernel| {
        let launcher = kernel.ranges.first().and_then(|range| range.path.last());
        let detail = if kernel.ranges.len() > 1 { format!("+{}", kernel.ranges.len() - 1) } else { String::new() };
        [
            Cell { tooltip: escape_text(&kernel.full_name), ..Cell::from_name(&kernel.name) },
            Cell { detail, ..launcher.map_or_default(|name| Cell::from_name(name)) },
            Cell::from_count(kernel.calls),
            Cell::from_duration(kernel.total_ns),
            Cell::from_number(Some(kernel.total_ns.as_f64() / kernel.calls as f64), format_ns),
            Cell::from_number(Some(kernel.share), format_percent),
        ]
    });
    let columns = ["Kernel", "Launched by", "Calls", "Total", "Mean", "Share"];
    (!kernels.is_empty()).then(|| Table::new("kernels", "Kernels", columns, cells, max_rows))
}

/// Returns the table of copies and memsets by descending total time, or `None` if none was traced.
pub(super) fn build_transfer_table(worker: &WorkerMetrics, max_rows: usize) -> Option<Table> {
    let mut transfers: Vec<_> = worker.traced.as_ref()?.transfers.iter().collect();
    transfers.sort_by_key(|transfer| Reverse(transfer.total_ns));
    let cells = transfers.iter().map(|transfer| {
        [
            Cell::from_name(&get_transfer_label(transfer)),
            Cell::from_count(transfer.calls),
            Cell::from_number(Some(transfer.bytes as f64), |bytes| format_quantity(bytes, "B")),
            Cell::from_duration(transfer.total_ns),
        ]
    });
    (!transfers.is_empty()).then(|| Table::new("copies", "Copies", ["Kind", "Calls", "Size", "Total"], cells, max_rows))
}

/// Returns the table of blocking calls by descending wait, or `None` if none was traced.
pub(super) fn build_blocking_call_table(worker: &WorkerMetrics, max_rows: usize) -> Option<Table> {
    let calls = worker.blocking_calls.as_deref()?;
    let cells = calls.iter().map(|call| {
        let tooltip =
            escape_text(&format!("{} {}", format_path(&call.path), call.source.as_deref().unwrap_or_default()));
        [
            Cell::from_name(&call.function),
            Cell { tooltip, ..call.path.last().map_or_default(|name| Cell::from_name(name)) },
            Cell::from_count(call.calls),
            Cell::from_duration(call.wait_ns),
        ]
    });
    let columns = ["Function", "Called in", "Calls", "Wait"];
    (!calls.is_empty()).then(|| Table::new("blocking-calls", "Blocking calls", columns, cells, max_rows))
}

/// Returns the table of how phases vary across workers, or `None` if no phase is shared.
pub(super) fn build_spread_table(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    let cells = analysis.spreads.iter().map(|spread| {
        let [min, median, max] = [spread.min_ns, spread.median_ns, spread.max_ns].map(Cell::from_duration);
        [Cell::from_name(&spread.name), min, median, max, Cell::from_count(spread.slowest_rank.into())]
    });
    let columns = ["Phase", "Min", "Median", "Max", "On rank"];
    (!analysis.spreads.is_empty()).then(|| Table::new("spreads", "Phases across workers", columns, cells, max_rows))
}

/// Returns the table of workers by descending mean step time, or `None` if there is only one.
pub(super) fn build_worker_table(analysis: &Analysis, max_rows: usize) -> Option<Table> {
    let mut workers: Vec<_> = analysis.workers.iter().collect();
    workers.sort_by_key(|worker| Reverse(worker.steps.mean_ns));
    let cells = workers.iter().map(|worker| {
        let steps = &worker.steps;
        let [mean, median, p99] = [steps.mean_ns, steps.median_ns, steps.p99_ns].map(Cell::from_duration);
        let detail = if worker.host.is_empty() { String::new() } else { format!("on {}", escape_name(&worker.host)) };
        [
            Cell { detail, ..Cell::from_name(&format_plain_worker_label(worker)) },
            Cell::from_count(steps.count),
            mean,
            median,
            p99,
        ]
    });
    let columns = ["Worker", "Steps", "Mean", "Median", "p99"];
    (workers.len() > 1).then(|| Table::new("workers", "Workers", columns, cells, max_rows))
}
