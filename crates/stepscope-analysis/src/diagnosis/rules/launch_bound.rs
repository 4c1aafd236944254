//! GPU idle time that is spread over many short gaps between launches.

use stepscope_model::median;

use crate::diagnosis::context::AnalysisContext;
use crate::diagnosis::remedy::{Remedy, list_causes};
use crate::evidence::{Evidence, LaunchBound, LaunchRemedy};
use crate::numeric::round_ns;
use crate::simulation::{CauseKind, StepModel};

/// Returns the evidence for `remedy`, which replaces the launches of the whole step or those of the optimizer.
pub(super) fn collect_evidence(context: &AnalysisContext<'_>, model: &StepModel, remedy: &Remedy) -> Option<Evidence> {
    let graph = &model.graph;
    let whole_step = Remedy::capture_graph(model)?;
    let launches = list_causes(model, CauseKind::Launches).into_iter().map(|cause| graph.causes.get_totals(cause));
    let operation_count = launches.map(|totals| totals.occurrence_count).sum::<u64>() as f64;
    let cpu_ns: f64 = whole_step.causes.iter().map(|&cause| graph.causes.get_totals(cause).duration.as_f64()).sum();
    let untraced_fraction = 1.0 - model.baseline.tracer_discount * context.config.max_tracer_fraction;
    let launch_remedy = if remedy.pads_batches {
        LaunchRemedy::CudaGraph
    } else {
        let graph_step_ns = round_ns(model.predict_step_ns(|scenario| whole_step.apply(scenario)));
        LaunchRemedy::FusedOptimizer { graph_step_ns }
    };
    let top_phase_count = graph.causes.get_totals(remedy.causes[0]).occurrence_count as f64;
    Some(Evidence::LaunchBound(LaunchBound {
        operation_count: graph.per_step(operation_count).round() as u64,
        median_operation_ns: round_ns(median(graph.list_task_durations_ns())?.into()),
        cpu_ns_per_launch: round_ns(untraced_fraction * cpu_ns / operation_count),
        top_location: context.locate(remedy.get_node()),
        top_operation_count: graph.per_step(top_phase_count).round() as u64,
        remedy: launch_remedy,
    }))
}
