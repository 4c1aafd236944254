//! Long intervals in which the stepping thread launches nothing.

use stepscope_model::{Nanoseconds, NodeId};

use crate::config::AnalysisConfig;
use crate::diagnosis::context::AnalysisContext;
use crate::evidence::{Evidence, HostWork, HostWorkEffect, RequiredThreads};
use crate::finding::Finding;
use crate::numeric::round_ns;
use crate::simulation::{Cause, StepModel};

/// Creates the finding for the host work `cause`, without which the step takes `predicted_step_ns`.
pub(super) fn create_finding(
    context: &AnalysisContext<'_>,
    model: &StepModel,
    cause: Cause,
    predicted_step_ns: f64,
) -> Finding {
    let process = context.worker.process;
    let work_ns = model.graph.per_step(model.graph.causes.get_totals(cause).duration.as_f64());
    let gain_ns = context.step_ns() - predicted_step_ns;
    let gain_fraction = gain_ns / context.step_ns();
    let effect = match compute_gpu_idle_fraction(context, cause.node) {
        Some(idle_fraction) if idle_fraction >= gain_fraction / 2.0 => HostWorkEffect::GpuIdle(idle_fraction),
        _ => HostWorkEffect::LaunchDelay(gain_fraction),
    };
    // What the removal of the work does not gain already overlaps the GPU's work.
    let overlappable_ns = work_ns - gain_ns;
    let gpu_busy = cause.node.and_then(|node| process.gpu_busy.get(&node));
    let evidence = Evidence::HostWork(HostWork {
        location: context.locate(cause.node),
        role: cause.node.and_then(|node| process.find_enclosing_role(node)),
        work_ns: round_ns(work_ns),
        effect,
        has_gpu_launches: gpu_busy.is_some_and(|busy| busy.busy_time > Nanoseconds::ZERO),
        required_threads: assess_thread_count(count_required_threads(work_ns, predicted_step_ns), 0, context.config),
        overlappable_ns: (overlappable_ns > context.config.min_gain_fraction * work_ns)
            .then(|| round_ns(overlappable_ns)),
    });
    context.create_finding(evidence, cause.node, Some(predicted_step_ns))
}

/// Returns the fraction of a traced step in which the GPU is idle while the host is in the range `node`.
fn compute_gpu_idle_fraction(context: &AnalysisContext<'_>, node: Option<NodeId>) -> Option<f64> {
    let gpu_time = context.metrics.gpu_time.as_ref()?;
    let is_in_range = |idle_node: Option<NodeId>| match (idle_node, node) {
        (Some(inner), Some(outer)) if node != context.worker.step => context.worker.process.is_in_subtree(inner, outer),
        _ => idle_node == node,
    };
    let idle_times = gpu_time.idle_by_range.iter().filter(|idle| is_in_range(idle.node));
    Some(idle_times.map(|idle| idle.idle_ns.as_f64()).sum::<f64>() / gpu_time.step_ns.as_f64().max(1.0))
}

/// Returns the fewest threads that complete `work_ns` of work in less than `step_ns`.
pub(in crate::diagnosis) fn count_required_threads(work_ns: f64, step_ns: f64) -> u64 {
    ((work_ns / step_ns.max(1.0)) as u64).saturating_add(1)
}

/// Pairs `required_count` with whether it is practical to get there from `current_count` threads.
pub(in crate::diagnosis) fn assess_thread_count(
    required_count: u64,
    current_count: u64,
    config: &AnalysisConfig,
) -> RequiredThreads {
    RequiredThreads {
        count: required_count,
        is_practical: required_count - current_count <= config.max_additional_threads,
    }
}
