//! The charts of step time and device memory over the run.

use serde::Serialize;
use stepscope_analysis::metrics::{SeriesPoint, StepMetrics, WorkerMetrics};
use stepscope_analysis::step_selection::get_first_step_number;
use stepscope_model::Nanoseconds;
use stepscope_profile::{DEVICE_MEMORY_COUNTER_PREFIX, Worker};

use super::escape::escape_name;

const MAX_STEP_POINTS: usize = 1024;
const MAX_MEMORY_CHARTS: usize = 8;

/// A chart whose x axis is the step number or the time in milliseconds, and whose y axis is nanoseconds or bytes.
#[derive(Serialize)]
pub(super) struct SeriesChart {
    title: String,
    points: Vec<SeriesPoint<f64>>,
    x_min: u64,
    x_max: u64,
    /// The number of the first step after warm-up.
    first_steady_step: u64,
    slow_step_threshold: Option<Nanoseconds>,
}

/// Returns the chart of step time, or `None` if the worker has no measured step.
pub(super) fn build_step_chart(worker: &Worker<'_>, metrics: &WorkerMetrics) -> Option<SeriesChart> {
    let first_number = get_first_step_number(worker);
    // The series in `metrics` has fewer points, the more workers there are.
    let points = StepMetrics::downsample(worker.step_stats()?, MAX_STEP_POINTS).into_iter().map(|point| SeriesPoint {
        first: first_number.saturating_add(point.first),
        count: point.count,
        min: point.min.as_f64(),
        mean: point.mean.as_f64(),
        max: point.max.as_f64(),
    });
    let points: Vec<_> = points.collect();
    Some(SeriesChart {
        title: "Step time".into(),
        x_min: first_number,
        x_max: points.last()?.first,
        points,
        first_steady_step: first_number.saturating_add(metrics.steps.warm_up.count),
        slow_step_threshold: metrics.steps.slow_above_ns,
    })
}

/// Returns a chart for each device memory counter that has values.
pub(super) fn build_memory_charts(metrics: &WorkerMetrics) -> Vec<SeriesChart> {
    let charts = metrics.counters.iter().filter(|counter| !counter.series.is_empty()).filter_map(|counter| {
        let device_suffix = counter.name.strip_prefix(DEVICE_MEMORY_COUNTER_PREFIX)?;
        Some(SeriesChart {
            title: escape_name(&format!("Memory in use on device{device_suffix}")),
            points: counter.series.iter().map(|&point| SeriesPoint { mean: point.mean.round(), ..point }).collect(),
            x_min: 0,
            x_max: metrics.duration_ns.0.div_ceil(1_000_000),
            first_steady_step: 0,
            slow_step_threshold: None,
        })
    });
    charts.take(MAX_MEMORY_CHARTS).collect()
}
