//! Selection of the steps whose timelines are drawn.

use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_analysis::step_selection::{select_measured_steps, select_traced_sequences};
use stepscope_model::Nanoseconds;
use stepscope_profile::{Step, Worker};

#[derive(Clone, Copy)]
pub(super) struct SelectedStep<'a> {
    pub(super) title: &'static str,
    pub(super) step: &'a Step,
}

/// Returns a typical step and, if it is a different one, the slowest step after warm-up.
///
/// The typical step is taken from the traced steps, or else from those with GPU spans, or else from all.
pub(super) fn select_steps<'a>(worker: &Worker<'a>, metrics: &WorkerMetrics) -> Vec<SelectedStep<'a>> {
    let traced = select_traced_sequences(worker).concat();
    let measured = select_measured_steps(worker, metrics.steps.warm_up.count);
    let mut with_gpu_spans = measured.clone();
    with_gpu_spans.retain(|step| worker.process.timeline.gpu_spans.contains_key(&step.span));
    let typical = [traced, with_gpu_spans, measured.clone()]
        .into_iter()
        .find_map(|steps| find_typical_step(steps, metrics.steps.median_ns));

    let mut selected = Vec::from_iter(typical.map(|step| SelectedStep { title: "A typical step", step }));
    if let Some(step) = measured.into_iter().max_by_key(|step| step.time.duration())
        && Some(step) != typical
    {
        // The run's maximum comes from a histogram, so allow for its precision.
        let is_slowest_of_run = metrics.steps.max_ns.is_none_or(|max| step.time.duration() >= max - max / 50);
        let title = if is_slowest_of_run { "The slowest step" } else { "The slowest step that was kept in detail" };
        selected.push(SelectedStep { title, step });
    }
    selected
}

/// Returns the one of `steps` that is closest to `run_median`, or to their own median if they are traced.
///
/// Slow steps are more likely to be kept in detail, so the median of the untraced ones would be too high.
fn find_typical_step(mut steps: Vec<&Step>, run_median: Option<Nanoseconds>) -> Option<&Step> {
    steps.sort_by_key(|step| step.time.duration());
    let are_traced = steps.first()?.traced;
    let median = run_median.filter(|_| !are_traced).unwrap_or(steps[(steps.len() - 1) / 2].time.duration());
    steps.into_iter().min_by_key(|step| step.time.duration().0.abs_diff(median.0))
}
