//! A checked and calibrated execution graph, and its predictions.
//!
//! A change is compared with the baseline on the same steps, so that their batches need not be average ones. The
//! run's mean step is then reduced by the same fraction, but never below the GPU work
//! that remains.

use stepscope_profile::Step;

use super::builder::build_execution_graph;
use super::calibration::{Baseline, Calibration};
use super::cause::{Cause, CauseKind};
use super::graph::ExecutionGraph;
use super::simulator::{Scenario, Simulation, replay, simulate};
use crate::config::AnalysisConfig;
use crate::metrics::{Abstention, SimulationCheck};
use crate::numeric::round_ns;
use crate::statistics::compute_mean_margin;
use crate::step_selection::select_traced_sequences;

/// An execution graph, and the scenario in which it runs as the loop does.
pub(crate) struct StepModel {
    pub(crate) graph: ExecutionGraph,
    pub(crate) baseline: Scenario,
    baseline_simulation: Simulation,
    /// The baseline at the lowest and at the highest plausible tracer discount.
    limits: [DiscountedBaseline; 2],
    measured_step_ns: f64,
    /// Whether `measured_step_ns` includes the tracer's cost.
    is_measured_with_tracer: bool,
    confidence_level: f64,
}

struct DiscountedBaseline {
    scenario: Scenario,
    simulation: Simulation,
}

/// The mean step after a change. Its times are nanoseconds.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Prediction {
    pub(crate) step_ns: f64,
    /// The number of traced steps that it rests on.
    pub(crate) step_count: usize,
    /// The limits that cover the plausible tracer costs and the variation between steps.
    pub(crate) low_ns: f64,
    pub(crate) high_ns: f64,
    /// The smallest fraction of the step that it gains at any plausible tracer cost.
    pub(crate) min_gain_fraction: f64,
    /// The largest fraction that it gains at any such cost, without the one step in which it gains most.
    pub(crate) recurring_gain_fraction: f64,
}

impl StepModel {
    /// Builds, checks and calibrates the model of a worker's whole traced steps, and stores the check in `check`.
    ///
    /// Returns `None` if no traced step launches anything, or if `check` has an abstention.
    pub(crate) fn new(
        calibration: &Calibration<'_>,
        config: &AnalysisConfig,
        check: &mut Option<SimulationCheck>,
    ) -> Option<Self> {
        calibration.metrics.traced.as_ref()?;
        let sequences = select_traced_sequences(&calibration.worker);
        let check = check.insert(SimulationCheck::new(&sequences));
        check.abstention = find_abstention(calibration, &sequences, config);
        if check.abstention.is_some() {
            return None;
        }
        let pinned_bytes_per_ns = calibration.estimate_pinned_bandwidth();
        let mut graph = build_execution_graph(&calibration.worker, &sequences, pinned_bytes_per_ns, config)?;
        let replay_error = measure_replay_error(&graph);
        check.replay_error = Some(replay_error);
        if replay_error > config.max_replay_error {
            check.abstention = Some(Abstention::NotReproduced);
            return None;
        }

        let Baseline { scenario: baseline, discount_limits } = calibration.fit_baseline(&mut graph, config);
        let limits = discount_limits.map(|tracer_discount| {
            let mut scenario = baseline.clone();
            scenario.tracer_discount = tracer_discount;
            DiscountedBaseline { simulation: simulate(&graph, &scenario), scenario }
        });
        let is_measured_with_tracer = calibration.worker.process.steps_were_traced;
        Some(Self {
            baseline_simulation: simulate(&graph, &baseline),
            graph,
            baseline,
            limits,
            measured_step_ns: calibration.step_ns,
            is_measured_with_tracer,
            confidence_level: config.confidence_level,
        })
    }

    /// Returns the simulated step time of the baseline, in nanoseconds.
    pub(crate) fn get_baseline_step_ns(&self) -> f64 {
        self.baseline_simulation.step_ns
    }

    /// Returns the predicted step time in nanoseconds after `change` is applied to the baseline.
    pub(crate) fn predict_step_ns(&self, change: impl FnOnce(&mut Scenario)) -> f64 {
        self.convert_to_run(&self.baseline_simulation, &self.simulate_change(&self.baseline, change))
    }

    /// Returns the predicted step time in nanoseconds without `causes`.
    pub(crate) fn predict_step_ns_without(&self, causes: impl IntoIterator<Item = Cause>) -> f64 {
        self.predict_step_ns(|scenario| scenario.scale_causes(causes, 0.0))
    }

    /// Returns the prediction for `change` to the baseline, with its uncertainty.
    pub(crate) fn predict(&self, change: impl Fn(&mut Scenario)) -> Prediction {
        let before = &self.baseline_simulation;
        let after = self.simulate_change(&self.baseline, &change);
        let step_ns = self.convert_to_run(before, &after);
        let mut prediction = Prediction {
            step_ns,
            step_count: self.graph.step_count,
            low_ns: step_ns,
            high_ns: step_ns,
            min_gain_fraction: 1.0 - step_ns / self.measured_step_ns,
            recurring_gain_fraction: compute_recurring_gain_fraction(before, &after),
        };
        for limit in &self.limits {
            let after = self.simulate_change(&limit.scenario, &change);
            // A mean step that includes the tracer's cost corresponds to the baseline, whatever the discount is.
            let reference = if self.is_measured_with_tracer { before } else { &limit.simulation };
            let limit_ns = self.convert_to_run(reference, &after);
            let recurring_gain_fraction = compute_recurring_gain_fraction(&limit.simulation, &after);
            prediction.recurring_gain_fraction = prediction.recurring_gain_fraction.max(recurring_gain_fraction);
            prediction.low_ns = prediction.low_ns.min(limit_ns);
            prediction.high_ns = prediction.high_ns.max(limit_ns);
            prediction.min_gain_fraction =
                prediction.min_gain_fraction.min(compute_gain_fraction(&limit.simulation, &after));
        }
        // The error of a ratio estimate is that of the residuals from the ratio.
        let ratio = after.step_ns / before.step_ns.max(1.0);
        let residuals: Vec<_> =
            before.steps_ns.iter().zip(&after.steps_ns).map(|(before, after)| after - ratio * before).collect();
        let margin_ns = compute_mean_margin(&residuals, self.confidence_level);
        prediction.low_ns = (prediction.low_ns - margin_ns).max(self.simulate_floor_ns(&change).min(prediction.low_ns));
        prediction.high_ns = (prediction.high_ns + margin_ns).min(self.measured_step_ns);
        prediction
    }

    /// Returns the fraction of the step that `change` gains after `precondition`, at the baseline and at the tracer
    /// cost at which it gains least.
    pub(crate) fn compare_gains(
        &self,
        precondition: impl Fn(&mut Scenario),
        change: impl Fn(&mut Scenario),
    ) -> GainFractions {
        let compute_gain = |scenario: &Scenario| {
            let mut scenario = scenario.clone();
            precondition(&mut scenario);
            compute_gain_fraction(&simulate(&self.graph, &scenario), &self.simulate_change(&scenario, &change))
        };
        let baseline = compute_gain(&self.baseline);
        let min = self.limits.iter().map(|limit| compute_gain(&limit.scenario)).fold(baseline, f64::min);
        GainFractions { baseline, min }
    }

    /// Returns the step time that remains after `change` if the step is a CUDA graph, and the host does no more
    /// than stage copies.
    fn simulate_floor_ns(&self, change: impl FnOnce(&mut Scenario)) -> f64 {
        let is_host_time = |cause: &Cause| cause.kind.is_on_host() && cause.kind != CauseKind::PageableCopy;
        let floor = self.simulate_change(&self.baseline, |scenario| {
            change(scenario);
            scenario.scale_causes(self.graph.causes.list().into_iter().filter(is_host_time), 0.0);
            scenario.stall = None;
            scenario.uses_cuda_graph = true;
            scenario.pads_batches = false;
        });
        floor.step_ns
    }

    fn simulate_change(&self, scenario: &Scenario, change: impl FnOnce(&mut Scenario)) -> Simulation {
        let mut scenario = scenario.clone();
        change(&mut scenario);
        simulate(&self.graph, &scenario)
    }

    /// Returns the run's mean step in nanoseconds after a change that turns the simulation `before` into `after`.
    fn convert_to_run(&self, before: &Simulation, after: &Simulation) -> f64 {
        // Untraced steps may have time that the traced ones lack, and that the change would not remove.
        let affected_ns = if self.is_measured_with_tracer {
            self.measured_step_ns
        } else {
            before.step_ns.min(self.measured_step_ns)
        };
        let gain_ns = compute_gain_fraction(before, after) * affected_ns;
        (self.measured_step_ns - gain_ns).max(after.gpu_work_ns).min(self.measured_step_ns)
    }
}

/// The fractions of the step that a change gains.
pub(crate) struct GainFractions {
    pub(crate) baseline: f64,
    /// The minimum over the plausible tracer costs.
    pub(crate) min: f64,
}

fn compute_gain_fraction(before: &Simulation, after: &Simulation) -> f64 {
    1.0 - after.step_ns / before.step_ns.max(1.0)
}

/// Returns the gain fraction of all steps but the one that gains most, or of all if that leaves under two.
fn compute_recurring_gain_fraction(before: &Simulation, after: &Simulation) -> f64 {
    let steps = || before.steps_ns.iter().zip(&after.steps_ns);
    let best_step = steps().max_by(|a, b| (a.0 - a.1).total_cmp(&(b.0 - b.1))).filter(|_| before.steps_ns.len() > 2);
    let (best_before_ns, best_after_ns) = best_step.unwrap_or((&0.0, &0.0));
    let before_ns = before.steps_ns.iter().sum::<f64>() - best_before_ns;
    let after_ns = after.steps_ns.iter().sum::<f64>() - best_after_ns;
    1.0 - after_ns / before_ns.max(1.0)
}

/// Returns the reason, if there is one, why no simulation of `sequences` would describe the run.
fn find_abstention(
    calibration: &Calibration<'_>,
    sequences: &[Vec<&Step>],
    config: &AnalysisConfig,
) -> Option<Abstention> {
    let Calibration { worker, metrics, .. } = calibration;
    let step_count: usize = sequences.iter().map(Vec::len).sum();
    if step_count == 0 {
        return Some(Abstention::NoWholeStep);
    }
    if metrics.launch_blocking {
        return Some(Abstention::LaunchBlocking);
    }
    if worker.process.launches_deferred {
        return Some(Abstention::LaunchesDeferred);
    }
    // A few steps can stand for the run only if its steps are alike, which only untraced steps can show.
    let histogram = &worker.step_stats()?.histogram;
    let spread = histogram.quantile(0.75)?.saturating_sub(histogram.quantile(0.25)?);
    let steps_vary = spread > round_ns(config.max_replay_error * calibration.step_ns);
    // Nor can the few that are left of a trace that lost records.
    let has_lost_steps = metrics.traced.as_ref()?.truncated_steps > 0;
    let needs_more_steps = has_lost_steps || (steps_vary && !worker.process.steps_were_traced);
    (needs_more_steps && step_count < config.min_traced_steps)
        .then_some(Abstention::TooFewSteps { required_count: config.min_traced_steps })
}

/// Returns the difference between the unchanged simulation and the trace, as a fraction of the traced time.
fn measure_replay_error(graph: &ExecutionGraph) -> f64 {
    let mut traced_ns = 0.0;
    let mut error_ns = 0.0;
    for sequence in &graph.sequences {
        let duration_ns = sequence.traced_ns.end - sequence.traced_ns.start;
        traced_ns += duration_ns;
        error_ns += (replay(graph, sequence) - duration_ns).abs();
    }
    error_ns / traced_ns.max(1.0)
}
