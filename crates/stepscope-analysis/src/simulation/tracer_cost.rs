//! The tracer's cost in a recording, as the discount that turns traced host code into untraced host code.
//!
//! Two measurements limit it. The traced steps must take as long as the untraced ones, within the variation between
//! steps. That is imprecise where batches vary, but the host time of a phase's launches does not depend on the batch.
//! So the discount must also lie among those that the phases show.

use std::ops::RangeInclusive;

use rustc_hash::FxHashMap;
use stepscope_model::NodeId;
use stepscope_profile::Timeline;

use super::cause::CauseKind;
use super::graph::ExecutionGraph;
use super::simulator::{Scenario, simulate};
use crate::config::AnalysisConfig;
use crate::numeric::bisect_max;
use crate::statistics::{Sample, compute_mean_margin, compute_quantile};

/// A tracer discount, with its plausible limits.
pub(super) struct TracerDiscount {
    pub(super) estimate: f64,
    pub(super) limits: RangeInclusive<f64>,
}

impl TracerDiscount {
    /// The discount of a trace that has no untraced steps. Its times stay as they are, and any discount is plausible.
    pub(super) const UNMEASURED: Self = Self { estimate: 0.0, limits: 0.0..=1.0 };

    /// Measures the discount at which `graph`, under `scenario`, matches untraced steps of `untraced_step_ns`.
    pub(super) fn measure(
        graph: &ExecutionGraph,
        scenario: &Scenario,
        timeline: &Timeline,
        untraced_step_ns: f64,
        config: &AnalysisConfig,
    ) -> Self {
        let margin_ns = compute_mean_margin(&simulate(graph, scenario).steps_ns, config.confidence_level);
        let fit = |offset_ns: f64| fit_discount(graph, scenario, untraced_step_ns + offset_ns);
        let (estimate, (mut low, mut high)) =
            rayon::join(|| fit(0.0), || rayon::join(|| fit(margin_ns), || fit(-margin_ns)));
        if let Some(phases) = measure_phase_discounts(graph, timeline, config)
            && *phases.start() <= high
            && low <= *phases.end()
        {
            low = low.max(*phases.start());
            high = high.min(*phases.end());
        }
        Self { estimate: estimate.max(low).min(high), limits: low..=high }
    }
}

/// Returns the largest discount at which the simulated step takes at least `target_ns`, or else 0.
fn fit_discount(graph: &ExecutionGraph, scenario: &Scenario, target_ns: f64) -> f64 {
    bisect_max(0.0, |tracer_discount| {
        let mut scenario = scenario.clone();
        scenario.tracer_discount = tracer_discount;
        simulate(graph, &scenario).step_ns >= target_ns
    })
}

/// The host times of one phase's calls.
#[derive(Default)]
struct PhaseTimes {
    traced: Vec<Sample>,
    untraced: Vec<Sample>,
}

/// Returns the range of the discounts of those phases that have more than a negligible part of the launches.
///
/// Each compares the lower quartiles of the phase's traced and untraced calls, which are those that blocked least.
fn measure_phase_discounts(
    graph: &ExecutionGraph,
    timeline: &Timeline,
    config: &AnalysisConfig,
) -> Option<RangeInclusive<f64>> {
    let min_launch_count = config.min_cause_fraction * graph.task_count as f64;
    let launches = graph.causes.list().into_iter().filter(|&cause| {
        cause.kind == CauseKind::Launches && graph.causes.get_totals(cause).occurrence_count as f64 >= min_launch_count
    });
    let mut phases: FxHashMap<NodeId, PhaseTimes> =
        launches.filter_map(|cause| Some((cause.node?, PhaseTimes::default()))).collect();
    for span in &timeline.spans {
        let Some(times) = phases.get_mut(&span.node) else { continue };
        let samples = if timeline.is_traced(span.host) { &mut times.traced } else { &mut times.untraced };
        samples.push(Sample { value: span.host.duration().as_f64(), weight: 1.0 });
    }
    let is_comparable = |times: &PhaseTimes| times.traced.len().min(times.untraced.len()) >= config.min_traced_steps;
    let discounts = phases.into_values().filter(is_comparable).map(|times| {
        let ratio = compute_quantile(times.untraced, 0.25) / compute_quantile(times.traced, 0.25).max(1.0);
        let discount = ((1.0 - ratio) / config.max_tracer_fraction).clamp(0.0, 1.0);
        discount..=discount
    });
    discounts.reduce(|a, b| a.start().min(*b.start())..=a.end().max(*b.end()))
}
