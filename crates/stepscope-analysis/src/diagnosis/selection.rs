//! Greedy selection of the remedies that become findings.
//!
//! A remedy's *marginal gain* is what it saves once all remedies selected before it have been applied. Each round
//! selects the remedy with the largest, so a delay that several remedies would remove gives one finding. Gains that
//! differ by less than the minimum gain are a tie, which the easier remedy wins.
//!
//! A remedy is selected only if it also gains the minimum by itself, without its best step, and at every plausible cost
//! of the tracer. One that fails only the last check is *withheld*.

use rayon::prelude::*;
use stepscope_profile::Process;

use super::remedy::{Remedy, list_remedies};
use crate::config::AnalysisConfig;
use crate::simulation::{CauseKind, Prediction, Scenario, StepModel};

/// The kinds of cause whose remedies leave the launches as they are.
const HOST_CAUSE_KINDS: [CauseKind; 5] =
    [CauseKind::Sync, CauseKind::Allocation, CauseKind::PageableCopy, CauseKind::Compilation, CauseKind::HostWork];

pub(super) struct SelectedRemedy {
    pub(super) remedy: Remedy,
    /// The prediction for it alone.
    pub(super) prediction: Prediction,
    /// The step time with the earlier remedies too, if there are any.
    pub(super) cumulative_step_ns: Option<f64>,
}

#[derive(Default)]
pub(super) struct Selection {
    pub(super) selected: Vec<SelectedRemedy>,
    /// The withheld remedy with the largest gain.
    pub(super) withheld: Option<SelectedRemedy>,
    /// See [`SimulationCheck::unpadded_graph_gain`](crate::metrics::SimulationCheck::unpadded_graph_gain).
    pub(super) unpadded_graph_gain: Option<f64>,
}

/// A remedy, and the step time with it and those already selected.
struct Candidate {
    remedy: Remedy,
    step_ns: f64,
}

enum Verdict {
    Confirmed(Prediction),
    Withheld(Prediction),
    Rejected,
}

struct Selector<'a> {
    model: &'a StepModel,
    min_gain_fraction: f64,
    /// The run's mean step time.
    step_ns: f64,
}

/// Selects the remedies for the worker of `model`, whose mean step is `step_ns`.
pub(super) fn select_remedies(
    model: &StepModel,
    process: &Process,
    step_ns: f64,
    config: &AnalysisConfig,
) -> Selection {
    let selector = Selector { model, min_gain_fraction: config.min_gain_fraction, step_ns };
    let min_gain_ns = config.min_gain_fraction * step_ns;
    let mut launch_remedy = selector.choose_launch_remedy(process);
    let unpadded_graph_gain = launch_remedy.as_ref().and_then(|remedy| selector.measure_gain_lost_to_padding(remedy));
    let mut selection = Selection { unpadded_graph_gain, ..Selection::default() };
    let mut scenario = model.baseline.clone();
    let mut current_step_ns = step_ns;
    'rounds: loop {
        let host_remedies = HOST_CAUSE_KINDS.map(|kind| list_remedies(model, &scenario, kind, min_gain_ns));
        let remedies: Vec<_> = host_remedies.into_iter().flatten().chain(launch_remedy.clone()).collect();
        let mut candidates: Vec<_> =
            remedies.into_par_iter().map(|remedy| selector.simulate(&scenario, remedy)).collect();
        candidates.retain(|candidate| candidate.step_ns <= current_step_ns - min_gain_ns);
        while let Some(Candidate { remedy, step_ns }) = take_best(&mut candidates, min_gain_ns) {
            if remedy.kind == CauseKind::Launches {
                launch_remedy = None;
            }
            match selector.check(&remedy) {
                Verdict::Confirmed(prediction) => {
                    remedy.apply(&mut scenario);
                    current_step_ns = step_ns;
                    let cumulative_step_ns = (!selection.selected.is_empty()).then_some(step_ns);
                    selection.selected.push(SelectedRemedy { remedy, prediction, cumulative_step_ns });
                    continue 'rounds;
                }
                Verdict::Withheld(prediction) => {
                    selection.withheld.get_or_insert(SelectedRemedy { remedy, prediction, cumulative_step_ns: None });
                }
                Verdict::Rejected => {}
            }
        }
        return selection;
    }
}

/// Removes and returns the easiest of the `candidates` that are within `tolerance_ns` of the shortest step.
fn take_best(candidates: &mut Vec<Candidate>, tolerance_ns: f64) -> Option<Candidate> {
    candidates.sort_by(|a, b| a.step_ns.total_cmp(&b.step_ns));
    let max_step_ns = candidates.first()?.step_ns + tolerance_ns;
    let tie_count = candidates.partition_point(|candidate| candidate.step_ns <= max_step_ns);
    let get_effort = |&index: &usize| (candidates[index].remedy.kind, candidates[index].remedy.causes.len());
    let best_index = (0..tie_count).min_by_key(get_effort)?;
    Some(candidates.remove(best_index))
}

impl Selector<'_> {
    /// Returns the fusion of the optimizer if that launches most and gains enough, and otherwise a CUDA graph.
    fn choose_launch_remedy(&self, process: &Process) -> Option<Remedy> {
        let fusion = Remedy::fuse_optimizer(self.model, process).filter(|remedy| self.gains_enough(remedy));
        fusion.or_else(|| Remedy::capture_graph(self.model))
    }

    fn gains_enough(&self, remedy: &Remedy) -> bool {
        self.model.predict_step_ns(|scenario| remedy.apply(scenario)) <= (1.0 - self.min_gain_fraction) * self.step_ns
    }

    /// Returns the fraction of the step that `remedy` would gain, if only its padding keeps it from being a finding.
    fn measure_gain_lost_to_padding(&self, remedy: &Remedy) -> Option<f64> {
        let unpadded = Remedy { pads_batches: false, ..remedy.clone() };
        if self.gains_enough(remedy) || !self.gains_enough(&unpadded) {
            return None;
        }
        let Verdict::Confirmed(prediction) = self.check(&unpadded) else { return None };
        Some(1.0 - prediction.step_ns / self.step_ns)
    }

    fn simulate(&self, scenario: &Scenario, remedy: Remedy) -> Candidate {
        let step_ns = self.model.predict_step_ns(|changed| {
            changed.clone_from(scenario);
            remedy.apply(changed);
        });
        Candidate { remedy, step_ns }
    }

    /// Checks the gain of `remedy` by itself.
    ///
    /// Launches must also cost the minimum gain when no other cause empties the GPU's queue. Otherwise that cause is
    /// the one to remove, and all that a CUDA graph would add is shorter gaps between kernels.
    fn check(&self, remedy: &Remedy) -> Verdict {
        let prediction = self.model.predict(|scenario| remedy.apply(scenario));
        let mut gain_fraction = prediction.recurring_gain_fraction.min(1.0 - prediction.step_ns / self.step_ns);
        let mut min_gain_fraction = prediction.min_gain_fraction;
        if remedy.kind == CauseKind::Launches {
            let remove_other_causes = |scenario: &mut Scenario| {
                let causes = self.model.graph.causes.list().into_iter();
                scenario.scale_causes(causes.filter(|cause| HOST_CAUSE_KINDS.contains(&cause.kind)), 0.0);
                scenario.stall = None;
            };
            let remove_launches = |scenario: &mut Scenario| scenario.scale_causes(remedy.causes.iter().copied(), 0.0);
            let gains = self.model.compare_gains(remove_other_causes, remove_launches);
            gain_fraction = gain_fraction.min(gains.baseline);
            min_gain_fraction = min_gain_fraction.min(gains.min);
        }
        if gain_fraction < self.min_gain_fraction {
            Verdict::Rejected
        } else if min_gain_fraction < self.min_gain_fraction {
            Verdict::Withheld(prediction)
        } else {
            Verdict::Confirmed(prediction)
        }
    }
}
