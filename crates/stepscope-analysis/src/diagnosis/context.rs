//! The inputs that the rules share for one worker.

use stepscope_model::{Nanoseconds, NodeId};
use stepscope_profile::Worker;

use super::bucket_context::BucketContext;
use crate::config::AnalysisConfig;
use crate::evidence::{Evidence, SlowStepCause};
use crate::finding::Finding;
use crate::location::{Location, RangeRef};
use crate::metrics::{SimulationCheck, WorkerMetrics};
use crate::numeric::round_ns;
use crate::simulation::{Calibration, StepModel};

/// One worker, with its step model.
pub(super) struct AnalysisContext<'a> {
    pub(super) worker: Worker<'a>,
    pub(super) metrics: &'a WorkerMetrics,
    pub(super) config: &'a AnalysisConfig,
    /// The mean step time.
    pub(super) step_time: Nanoseconds,
    /// The model of the whole traced steps, if they launch anything and pass `simulation_check`.
    pub(super) model: Option<StepModel>,
    pub(super) simulation_check: Option<SimulationCheck>,
}

impl<'a> AnalysisContext<'a> {
    /// Builds the step model of the worker of `buckets`, whose findings of slow steps are among `variation`.
    pub(super) fn new(buckets: &BucketContext<'a>, variation: &[Finding]) -> Self {
        let &BucketContext { worker, metrics, config, step_time, .. } = buckets;
        let mut context = Self { worker, metrics, config, step_time, model: None, simulation_check: None };
        context.model = StepModel::new(&context.create_calibration(variation), config, &mut context.simulation_check);
        context
    }

    /// Returns the measurements that the model must reproduce, given the findings of slow steps among `variation`.
    fn create_calibration(&self, variation: &[Finding]) -> Calibration<'a> {
        let mut normal_step_ns = self.step_ns();
        let mut stall_nodes = Vec::new();
        let mut host_stall_count = 0;
        for finding in variation {
            let Evidence::SlowSteps(steps) = &finding.evidence else { continue };
            normal_step_ns -= finding.gain_fraction() * self.step_ns();
            let has_path = |path: &[String]| Some(path) == finding.range_path();
            stall_nodes
                .extend(self.metrics.ranges.iter().filter(|range| has_path(&range.path)).map(|range| range.node));
            if !matches!(steps.cause, SlowStepCause::GpuWork(_) | SlowStepCause::ExtraCalls(_)) {
                host_stall_count = steps.slow_step_count.saturating_add(host_stall_count);
            }
        }
        Calibration {
            worker: self.worker,
            metrics: self.metrics,
            step_ns: self.step_ns(),
            normal_step_ns,
            stall_nodes,
            stall_period_steps: (host_stall_count > 0)
                .then(|| self.metrics.steps.measured as f64 / host_stall_count as f64),
        }
    }

    /// Returns the mean step time in nanoseconds.
    pub(super) fn step_ns(&self) -> f64 {
        self.step_time.as_f64()
    }

    /// Returns the location whose innermost call tree node is `node`.
    pub(super) fn locate(&self, node: Option<NodeId>) -> Location {
        Location::new(&self.worker, node)
    }

    /// Creates a finding for this worker that holds the range `node` responsible.
    pub(super) fn create_finding(
        &self,
        evidence: Evidence,
        node: Option<NodeId>,
        predicted_step_ns: Option<f64>,
    ) -> Finding {
        Finding {
            evidence,
            range: node.map(|node| RangeRef::new(self.worker.process, node)),
            rank: self.metrics.rank,
            step_ns: self.step_time,
            predicted_step_ns: predicted_step_ns.map(round_ns),
            predicted_interval: None,
            cumulative_step_ns: None,
            step_count: self.metrics.steps.measured,
            source: self.worker.process.source,
        }
    }
}
