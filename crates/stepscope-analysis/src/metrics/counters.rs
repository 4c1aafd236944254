//! The metrics of marks and counters.

use serde::Serialize;
use stepscope_model::NodeId;
use stepscope_profile::{NodeKind, Process};

use super::series::SeriesPoint;
use crate::location::{get_source_location, get_thread_name};

/// The marks of one call site.
#[derive(Clone, Debug, Serialize)]
pub struct MarkMetrics {
    /// The call site's name. Text that is formatted at run time is only in the timeline.
    pub name: String,
    /// Its source location, as `file:line`.
    pub source: Option<String>,
    /// The thread's name.
    pub thread: String,
    /// The number of marks.
    pub count: u64,
}

/// One counter on one thread.
#[derive(Clone, Debug, Serialize)]
pub struct CounterMetrics {
    /// The counter's name.
    pub name: String,
    /// The thread's name.
    pub thread: String,
    /// The number of finite values.
    pub count: u64,
    /// Their minimum.
    pub min: Option<f64>,
    /// Their mean.
    pub mean: Option<f64>,
    /// Their maximum.
    pub max: Option<f64>,
    /// The latest value. It is `null` in JSON if it is not finite.
    pub last: f64,
    /// The values over the whole run, by millisecond.
    pub series: Vec<SeriesPoint<f64>>,
}

/// Returns the metrics of those `nodes` that are marks.
pub(super) fn collect_marks(process: &Process, nodes: &[NodeId]) -> Vec<MarkMetrics> {
    let mut marks = Vec::new();
    for &id in nodes {
        let node = process.node(id);
        if node.kind == NodeKind::Mark
            && let Some(totals) = process.totals(id)
        {
            let thread = get_thread_name(process, id);
            marks.push(MarkMetrics {
                name: node.name.clone(),
                source: get_source_location(node),
                thread,
                count: totals.host.count,
            });
        }
    }
    marks
}

/// Returns the metrics of those `nodes` that are counters, each with a series of at most `max_points`.
pub(super) fn collect_counters(process: &Process, nodes: &[NodeId], max_points: usize) -> Vec<CounterMetrics> {
    let mut counters = Vec::new();
    for &id in nodes {
        let Some(counter) = process.summary.counters.get(&id) else { continue };
        let mut series = counter.series.clone();
        series.limit_buckets(max_points);
        let total = series.buckets().iter().copied().reduce(|mut total, bucket| {
            total.merge(&bucket);
            total
        });
        let points = series.buckets().iter().map(|bucket| SeriesPoint {
            first: bucket.first_position,
            count: bucket.count,
            min: bucket.min,
            mean: bucket.sum / bucket.count as f64,
            max: bucket.max,
        });
        counters.push(CounterMetrics {
            name: process.node(id).name.clone(),
            thread: get_thread_name(process, id),
            count: total.map_or(0, |total| total.count),
            min: total.map(|total| total.min),
            mean: total.map(|total| total.sum / total.count as f64),
            max: total.map(|total| total.max),
            last: counter.last,
            series: points.collect(),
        });
    }
    counters
}
