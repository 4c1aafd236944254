//! The text report's tables: the step's breakdown, other ranges, kernels, and the comparison of workers.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::{KernelMetrics, PhaseSpread, RangeMetrics, RowKind, StepBreakdown, WorkerMetrics};

use super::call_tables::{NAME_WIDTH, write_blocking_calls, write_copies};
use super::writer::{TextWriter, format_table_title};
use crate::tree::{TreeRow, collapse_rows};
use crate::units::{
    fit_to_width, format_count, format_duration, format_duration_or_dash, format_mean_count, format_ns, format_percent,
};
use crate::wording::format_worker_label;

const MAX_TREE_ROWS: usize = 18;
const MAX_OTHER_RANGE_ROWS: usize = 3;
const MAX_KERNEL_ROWS: usize = 3;
const MAX_WORKER_ROWS: usize = 3;
const MAX_PHASE_ROWS: usize = 3;
/// A range outside the tree has one `>` for each ancestor, up to this many.
const MAX_DEPTH_MARKERS: usize = 3;

/// Writes the breakdown of the worker's step, its other ranges, its kernels, its copies and its blocking calls.
pub(super) fn write_worker_tables(writer: &mut TextWriter, worker: &WorkerMetrics) {
    let mut ranges: Vec<_> = worker.ranges.iter().filter(|range| range.calls > 0).collect();
    if let Some(breakdown) = &worker.breakdown {
        write_breakdown(writer, breakdown);
        let tree_nodes: BTreeSet<_> = breakdown.rows.iter().filter_map(|row| row.node).collect();
        let is_top_level = |range: &RangeMetrics| range.path.len() == 1 || !range.on_stepping_thread;
        ranges.retain(|range| !tree_nodes.contains(&range.node) && (writer.shows_all_rows || is_top_level(range)));
        write_ranges(writer, "Other ranges, per call", ranges, MAX_OTHER_RANGE_ROWS);
    } else {
        write_ranges(writer, "Ranges, per call", ranges, MAX_TREE_ROWS);
    }
    write_kernels(writer, worker.kernels.as_deref().unwrap_or_default());
    write_copies(writer, worker.traced.as_ref().map_or(&[], |traced| &traced.transfers));
    write_blocking_calls(writer, worker.blocking_calls.as_deref().unwrap_or_default());
}

/// Returns the cells of a range's row, without "GPU busy" and "kernels" unless kernels were traced.
fn select_columns<Cell>(has_kernels: bool, cells: [Cell; 6]) -> Vec<Cell> {
    let [calls, host, gpu_span, gpu_busy, kernels, summary] = cells;
    if has_kernels {
        vec![calls, host, gpu_span, gpu_busy, kernels, summary]
    } else {
        vec![calls, host, gpu_span, summary]
    }
}

fn write_breakdown(writer: &mut TextWriter, breakdown: &StepBreakdown) {
    let has_kernels = breakdown.rows[0].kernels.is_some();
    writer.write_row(
        "In a step",
        select_columns(has_kernels, ["calls", "host", "GPU span", "GPU busy", "kernels", "share"]),
    );
    for TreeRow { label, values } in collapse_to_fit(breakdown, writer.limit_rows(MAX_TREE_ROWS)) {
        let label = if values.kind == RowKind::Range { label } else { format!("({label})") };
        let cells = [
            values.calls.map_or_default(format_count),
            format_duration(values.host_ns),
            format_duration_or_dash(values.gpu_span_ns),
            values.gpu_busy_ns.map_or_default(format_duration),
            values.kernels.map_or_default(format_mean_count),
            format_percent(values.share),
        ];
        writer.write_row(&format!("{}{label}", "  ".repeat(values.depth)), select_columns(has_kernels, cells));
    }
    writer.write_blank_line();
}

/// Collapses `breakdown` with the lowest threshold that leaves at most `max_rows`.
fn collapse_to_fit(breakdown: &StepBreakdown, max_rows: usize) -> Vec<TreeRow> {
    // Make equal shares distinct, so that a threshold can separate them. The earlier row becomes the larger.
    let mut rows = breakdown.rows.clone();
    for (index, row) in rows.iter_mut().enumerate() {
        row.share *= 1.0 - index as f64 * 1e-12;
    }
    let mut shares: Vec<f64> = rows.iter().map(|row| row.share).collect();
    shares.sort_by(|a, b| b.total_cmp(a));
    let thresholds = [0.0].into_iter().chain(shares.into_iter().take(max_rows).rev()).chain([f64::INFINITY]);
    thresholds.map(|min_share| collapse_rows(&rows, min_share)).find(|rows| rows.len() <= max_rows).unwrap_or_default()
}

fn write_kernels(writer: &mut TextWriter, kernels: &[KernelMetrics]) {
    if kernels.is_empty() {
        return;
    }
    writer.write_row(&format!("{} launched by", fit_to_width("Top kernels", NAME_WIDTH)), ["calls", "mean", "share"]);
    for kernel in kernels.iter().take(writer.limit_rows(MAX_KERNEL_ROWS)) {
        let launcher = kernel.ranges.first().and_then(|range| range.path.last()).map_or("-", String::as_str);
        let others = if kernel.ranges.len() > 1 { format!(" +{}", kernel.ranges.len() - 1) } else { String::new() };
        let cells =
            [format_count(kernel.calls), format_duration(kernel.total_ns / kernel.calls), format_percent(kernel.share)];
        writer.write_row(&format!("{} {launcher}{others}", fit_to_width(&kernel.name, NAME_WIDTH)), cells);
    }
    writer.write_blank_line();
}

/// Writes the `max_rows` of `ranges` that have the most host time, with their means per call.
fn write_ranges(writer: &mut TextWriter, title: &str, mut ranges: Vec<&RangeMetrics>, max_rows: usize) {
    if ranges.is_empty() {
        return;
    }
    ranges.sort_by_key(|range| Reverse(range.host_ns));
    let max_rows = writer.limit_rows(max_rows);
    let title = format_table_title(title, max_rows, ranges.len());
    let has_kernels = ranges.iter().any(|range| range.kernels.is_some());
    writer
        .write_row(&title, select_columns(has_kernels, ["calls", "host", "GPU span", "GPU busy", "kernels", "total"]));
    for range in super::tree_order::arrange_as_tree(ranges, max_rows) {
        let cells = [
            format_count(range.calls),
            format_duration(range.host_ns / range.calls),
            format_duration_or_dash(range.gpu_span_mean_ns),
            range.gpu_busy_ns_per_call().map_or("-".into(), format_ns),
            range.kernels_per_call().map_or("-".into(), format_mean_count),
            format_duration(range.host_ns),
        ];
        let markers = "> ".repeat((range.path.len() - 1).min(MAX_DEPTH_MARKERS));
        let thread = if range.on_stepping_thread { String::new() } else { format!("  [{}]", range.thread) };
        writer.write_row(&format!("{markers}{}{thread}", range.name()), select_columns(has_kernels, cells));
    }
    writer.write_blank_line();
}

/// Writes the phases that vary most across workers, and the slowest workers. It writes nothing for a single worker.
pub(super) fn write_comparison_tables(writer: &mut TextWriter, analysis: &Analysis) {
    let worker_count = analysis.workers.len();
    if worker_count < 2 {
        return;
    }
    if !analysis.spreads.is_empty() {
        writer.write_row(&format!("Across {worker_count} workers, per step"), ["min", "median", "max", "on rank"]);
        for PhaseSpread { name, min_ns, median_ns, max_ns, slowest_rank } in
            analysis.spreads.iter().take(writer.limit_rows(MAX_PHASE_ROWS))
        {
            let durations = [*min_ns, *median_ns, *max_ns].map(format_duration);
            writer.write_row(name, durations.into_iter().chain([slowest_rank.to_string()]));
        }
        writer.write_blank_line();
    }
    let mut workers: Vec<_> = analysis.workers.iter().collect();
    workers.sort_by_key(|worker| Reverse(worker.steps.mean_ns));
    let title = if worker_count > writer.limit_rows(MAX_WORKER_ROWS) {
        format!("The slowest of {worker_count} workers")
    } else {
        "Workers".into()
    };
    writer.write_row(&title, ["steps", "mean", "median", "p99"]);
    for worker in workers.into_iter().take(writer.limit_rows(MAX_WORKER_ROWS)) {
        let steps = &worker.steps;
        let durations = [steps.mean_ns, steps.median_ns, steps.p99_ns].map(format_duration_or_dash);
        writer.write_row(&format_worker_label(worker), [format_count(steps.count)].into_iter().chain(durations));
    }
    writer.write_blank_line();
}
