//! The mean step as stacked bars on a common scale, and as a tree.

use std::iter::successors;

use serde::Serialize;
use stepscope_analysis::metrics::{GpuTimeBreakdown, RowKind, ShareBasis, StepBreakdown, WorkerMetrics};
use stepscope_model::Nanoseconds;

use super::color::ColorPair;
use super::escape::escape_name;
use super::tables::{Table, build_tree_table, get_row_colors};
use crate::tree::{TreeRow, collapse_rows};
use crate::units::{format_duration, format_percent, pluralize};
use crate::wording::get_row_label;

/// Ranges with a smaller share are merged. The threshold is doubled until the tree has at most `MAX_TREE_ROWS`.
const MIN_RANGE_SHARE: f64 = 0.002;
const MAX_TREE_ROWS: usize = 100;
/// The number of ranges whose GPU idle time has a segment of its own.
const MAX_IDLE_SEGMENTS: usize = 6;

#[derive(Serialize)]
pub(super) struct BreakdownView {
    bars: Vec<StackedBar>,
    tree: Table,
}

#[derive(Serialize)]
struct StackedBar {
    title: &'static str,
    subtitle: &'static str,
    total: String,
    segments: Vec<Segment>,
    #[serde(skip)]
    total_time: Nanoseconds,
}

#[derive(Serialize)]
struct Segment {
    label: String,
    duration: String,
    /// Its percentage of its own bar.
    share: String,
    /// Its percentage of the longest bar.
    width: f64,
    /// A range's colors. Without them, `css_class` determines the colors.
    colors: Option<ColorPair>,
    css_class: &'static str,
    #[serde(skip)]
    time: Nanoseconds,
}

impl Segment {
    /// Creates a segment whose `share` and `width` are not yet set.
    fn new(label: &str, time: Nanoseconds, colors: Option<ColorPair>, css_class: &'static str) -> Self {
        Self {
            label: escape_name(label),
            duration: format_duration(time),
            share: String::new(),
            width: 0.0,
            colors,
            css_class,
            time,
        }
    }
}

impl StackedBar {
    /// Creates a bar of the non-empty `segments`, and sets their shares. Returns `None` if there are none.
    fn new(title: &'static str, subtitle: &'static str, mut segments: Vec<Segment>) -> Option<Self> {
        segments.retain(|segment| segment.time > Nanoseconds::ZERO);
        let total_time: Nanoseconds = segments.iter().map(|segment| segment.time).sum();
        for segment in &mut segments {
            segment.share = format_percent(segment.time.as_f64() / total_time.as_f64());
        }
        (!segments.is_empty()).then(|| Self {
            title,
            subtitle,
            total: format_duration(total_time),
            segments,
            total_time,
        })
    }
}

impl BreakdownView {
    /// Returns `None` if the worker has no breakdown.
    pub(super) fn new(worker: &WorkerMetrics) -> Option<Self> {
        let breakdown = worker.breakdown.as_ref()?;
        let thresholds = successors(Some(MIN_RANGE_SHARE), |min_share| Some(2.0 * min_share));
        let rows = thresholds
            .map(|min_share| collapse_rows(&breakdown.rows, min_share))
            .find(|rows| rows.len() <= MAX_TREE_ROWS)?;

        let mut host_segments = Vec::new();
        let mut gpu_span_segments = Vec::new();
        for row in select_top_level_rows(&rows) {
            let includes_lead = breakdown.basis == ShareBasis::GpuSpan && row.values.kind == RowKind::BetweenSteps;
            let host_label = if includes_lead { "ahead of the GPU, or between steps" } else { &row.label };
            host_segments.push(Segment::new(host_label, row.values.host_ns, get_row_colors(row), ""));
            gpu_span_segments
                .extend(row.values.gpu_span_ns.map(|span| Segment::new(&row.label, span, get_row_colors(row), "")));
        }
        let mut bars = Vec::from_iter(StackedBar::new("Host", "in each range", host_segments));
        if breakdown.rows[0].gpu_span_ns.is_some() {
            bars.extend(StackedBar::new("GPU span", "idle gaps included", gpu_span_segments));
        }
        if let Some(gpu_time) = &worker.gpu_time {
            bars.extend(StackedBar::new("GPU work", "in a traced step", build_gpu_time_segments(gpu_time, breakdown)));
        }
        let longest_bar_ns = bars.iter().map(|bar| bar.total_time.as_f64()).fold(1.0, f64::max);
        for segment in bars.iter_mut().flat_map(|bar| &mut bar.segments) {
            segment.width = 100.0 * segment.time.as_f64() / longest_bar_ns;
        }
        Some(Self { bars, tree: build_tree_table(&rows) })
    }
}

/// Returns the rows that partition the step at the coarsest level: the roots' children, and a root that has none.
fn select_top_level_rows(rows: &[TreeRow]) -> Vec<&TreeRow> {
    let mut selected = Vec::new();
    for subtree in rows.chunk_by(|_, next| next.values.depth > 0) {
        match subtree {
            [root] => selected.push(root),
            _ => selected.extend(subtree.iter().filter(|row| row.values.depth == 1)),
        }
    }
    selected
}

/// Returns the segments for busy time, for idle time by range, and for launch latency.
fn build_gpu_time_segments(gpu_time: &GpuTimeBreakdown, breakdown: &StepBreakdown) -> Vec<Segment> {
    let (largest, others) = gpu_time.idle_by_range.split_at(gpu_time.idle_by_range.len().min(MAX_IDLE_SEGMENTS));
    let mut segments = vec![Segment::new("busy", gpu_time.busy_ns, None, "busy")];
    for idle in largest {
        let row = idle.node.and_then(|node| breakdown.find_row(node));
        let colors = row.map(|row| ColorPair::new(row.color, get_row_label(row)));
        let range_name = idle.path.last().map_or("no range", String::as_str);
        segments.push(Segment::new(&format!("idle: {range_name}"), idle.idle_ns, colors, "idle"));
    }
    let label = format!("idle: {}", pluralize(others.len() as u64, "more range"));
    segments.push(Segment::new(&label, others.iter().map(|idle| idle.idle_ns).sum(), None, "idle"));
    segments.push(Segment::new("launch latency", gpu_time.latency_ns, None, ""));
    segments.push(Segment::new("unattributed", gpu_time.unattributed_ns, None, ""));
    segments
}
