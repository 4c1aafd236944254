//! Calibration of an execution graph against the whole run.
//!
//! A few traced steps differ from the run: tracing slows their host code, and they may hold more or fewer occasional
//! costs than average. The *baseline* is the scenario that corrects for this.

use stepscope_model::{CopyDirection, GpuOperationKind, NodeId};
use stepscope_profile::{Role, Worker};

use super::cause::{Cause, CauseKind, CauseTotals};
use super::graph::{Action, ExecutionGraph};
use super::platform::get_bus_bandwidth;
use super::simulator::{PeriodicStall, Scenario, measure_lead_ns, simulate};
use super::tracer_cost::TracerDiscount;
use crate::config::AnalysisConfig;
use crate::metrics::WorkerMetrics;
use crate::numeric::round_ns;

/// The measurements of the whole run that the baseline must reproduce.
pub(crate) struct Calibration<'a> {
    pub(crate) worker: Worker<'a>,
    pub(crate) metrics: &'a WorkerMetrics,
    /// The mean step time.
    pub(crate) step_ns: f64,
    /// The mean time of the steps that are not slow. It is `step_ns` if no slow step has a cause.
    pub(crate) normal_step_ns: f64,
    /// The ranges that grow in slow steps.
    pub(crate) stall_nodes: Vec<NodeId>,
    /// The mean number of steps from one host stall to the next, if there are any.
    pub(crate) stall_period_steps: Option<f64>,
}

pub(super) struct Baseline {
    pub(super) scenario: Scenario,
    /// The lowest and the highest plausible tracer discount.
    pub(super) discount_limits: [f64; 2],
}

impl Calibration<'_> {
    /// Fits the costs of the causes in `graph`, then the tracer discount, and then the stall.
    pub(super) fn fit_baseline(&self, graph: &mut ExecutionGraph, config: &AnalysisConfig) -> Baseline {
        let mut scenario = Scenario::default();
        // The periodic stall adds these causes back, at the rate that the whole run shows.
        scenario
            .scale_causes(graph.causes.list().into_iter().filter(|&cause| self.is_part_of_stall(graph, cause)), 0.0);
        let process = self.worker.process;
        let mut discount = TracerDiscount::UNMEASURED;
        if !process.steps_were_traced {
            self.apply_untraced_host_work(graph);
            discount = TracerDiscount::measure(graph, &scenario, &process.timeline, self.normal_step_ns, config);
        }
        scenario.tracer_discount = discount.estimate;
        scenario.stall = self.stall_period_steps.and_then(|period_steps| {
            let exposed_ns = (self.step_ns - simulate(graph, &scenario).step_ns) * period_steps;
            let duration_ns = exposed_ns + measure_lead_ns(graph, &scenario, period_steps);
            (exposed_ns > 0.0).then_some(PeriodicStall { duration_ns, period_steps })
        });
        Baseline { scenario, discount_limits: [*discount.limits.start(), *discount.limits.end()] }
    }

    /// Returns whether `cause` occurs in under half of the steps, and in a range that grows in slow steps.
    fn is_part_of_stall(&self, graph: &ExecutionGraph, cause: Cause) -> bool {
        let totals = graph.causes.get_totals(cause);
        let is_rare = 2 * totals.step_count < graph.step_count;
        is_rare && cause.kind != CauseKind::Launches && self.grows_in_slow_steps(cause, &totals)
    }

    /// Returns whether the time of `cause` overlaps a range that grows in slow steps.
    ///
    /// A wait for data does not count. Loader threads that finish together make it uneven, but it has one remedy.
    fn grows_in_slow_steps(&self, cause: Cause, totals: &CauseTotals) -> bool {
        let process = self.worker.process;
        let Some(node) = cause.node.filter(|&node| process.get_role(node) != Some(Role::Loading)) else { return false };
        let overlaps = |&stall: &NodeId| {
            process.is_in_subtree(node, stall) || (totals.is_whole_range && process.is_in_subtree(stall, node))
        };
        self.stall_nodes.iter().any(overlaps)
    }

    /// Gives each range that is nothing but host work the mean time that it has in the untraced steps.
    fn apply_untraced_host_work(&self, graph: &mut ExecutionGraph) {
        let mut durations_ns = vec![None; graph.causes.count_ids()];
        for cause in graph.causes.list() {
            let id = graph.causes.intern(cause);
            let totals = graph.causes.get_totals_mut(id);
            let node = cause.node.filter(|_| totals.is_whole_range && !self.grows_in_slow_steps(cause, totals));
            let Some(row) = node.and_then(|node| self.metrics.breakdown.as_ref()?.find_row(node)) else { continue };
            totals.duration = round_ns(row.host_ns.as_f64() * graph.step_count as f64);
            durations_ns[id.0 as usize] = Some(totals.duration.as_f64());
        }
        let mut run_counts = vec![0_u64; durations_ns.len()];
        for action in &graph.actions {
            if let Action::Run { cause, .. } = action {
                run_counts[cause.0 as usize] += 1;
            }
        }
        for action in &mut graph.actions {
            if let Action::Run { duration_ns, max_tracer_ns, cause } = action
                && let Some(total_ns) = durations_ns[cause.0 as usize]
            {
                *duration_ns = (total_ns / run_counts[cause.0 as usize] as f64) as f32;
                *max_tracer_ns = 0.0;
            }
        }
    }

    /// Returns the bandwidth of a pinned copy as large as the trace's largest pageable one, in bytes per nanosecond.
    ///
    /// It is the best that the trace's pinned copies of at least that size reach, or else that of the bus.
    pub(super) fn estimate_pinned_bandwidth(&self) -> f64 {
        let list_copies = |is_pageable| {
            self.worker.process.timeline.operations.iter().filter_map(move |operation| match operation.kind {
                GpuOperationKind::Copy { direction, pageable, bytes }
                    if pageable == is_pageable && direction != CopyDirection::SameSide =>
                {
                    Some((bytes, operation.time.duration()))
                }
                _ => None,
            })
        };
        let min_bytes = list_copies(true).map(|(bytes, _)| bytes).max().unwrap_or(0);
        let samples = list_copies(false).filter(|&(bytes, _)| bytes >= min_bytes.max(1));
        let measured = samples.map(|(bytes, duration)| bytes as f64 / duration.as_f64().max(1.0)).reduce(f64::max);
        measured.unwrap_or_else(|| get_bus_bandwidth(&self.metrics.devices))
    }
}
