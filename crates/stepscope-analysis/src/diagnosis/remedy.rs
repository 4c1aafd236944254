//! Remedies: the changes to a program that the execution graph can simulate.

use stepscope_model::NodeId;
use stepscope_profile::{Process, Role};

use crate::simulation::{Cause, CauseKind, Scenario, StepModel};

/// A change that removes some causes.
#[derive(Clone, Debug)]
pub(super) struct Remedy {
    pub(super) kind: CauseKind,
    /// By descending duration or, for launches, by descending count. It is never empty.
    pub(super) causes: Vec<Cause>,
    /// Whether it needs batches of a fixed shape, to which smaller ones are padded.
    pub(super) pads_batches: bool,
}

impl Remedy {
    pub(super) fn apply(&self, scenario: &mut Scenario) {
        scenario.scale_causes(self.causes.iter().copied(), 0.0);
        scenario.uses_cuda_graph |= self.kind == CauseKind::Launches;
        scenario.pads_batches |= self.pads_batches;
    }

    /// Returns the range of its first cause.
    pub(super) fn get_node(&self) -> Option<NodeId> {
        self.causes[0].node
    }

    /// Returns the remedy that replaces the launches of the phases that satisfy `includes_phase`, and the host work
    /// between them. Returns `None` if those phases launch nothing.
    fn replace_launches(model: &StepModel, includes_phase: impl Fn(Option<NodeId>) -> bool) -> Option<Self> {
        let table = &model.graph.causes;
        let mut causes = list_causes(model, CauseKind::Launches);
        causes.retain(|cause| includes_phase(cause.node));
        causes.sort_by_key(|&cause| std::cmp::Reverse(table.get_totals(cause).occurrence_count));
        causes.first().filter(|&&cause| table.get_totals(cause).occurrence_count > 0)?;
        let is_dispatch =
            |&cause: &Cause| table.get_totals(cause).dispatching_phase.is_some_and(|phase| includes_phase(Some(phase)));
        causes.extend(list_causes(model, CauseKind::HostWork).into_iter().filter(is_dispatch));
        Some(Self { kind: CauseKind::Launches, causes, pads_batches: false })
    }

    /// Returns the remedy that replays the whole step as a CUDA graph.
    pub(super) fn capture_graph(model: &StepModel) -> Option<Self> {
        Some(Self { pads_batches: true, ..Self::replace_launches(model, |_| true)? })
    }

    /// Returns the remedy that fuses the optimizer, if no other phase has as many launches.
    pub(super) fn fuse_optimizer(model: &StepModel, process: &Process) -> Option<Self> {
        let is_optimizer =
            |phase: Option<NodeId>| phase.and_then(|node| process.get_role(node)) == Some(Role::Optimizer);
        let whole_step = Self::replace_launches(model, |_| true)?;
        is_optimizer(whole_step.get_node()).then(|| Self::replace_launches(model, is_optimizer))?
    }
}

/// Returns the causes of `kind` that have a cost in the model's baseline, by descending duration.
pub(super) fn list_causes(model: &StepModel, kind: CauseKind) -> Vec<Cause> {
    let mut causes = model.graph.causes.list();
    causes.retain(|&cause| cause.kind == kind && model.baseline.get_scale(cause) > 0.0);
    causes
}

/// Returns the remedies for those causes of `kind` that `scenario` still has.
///
/// A cause cannot gain more than the time that it takes, so it has a remedy of its own only from `min_gain_ns` per step
/// on. Blocking calls also have one together, because they mask each other: with two syncs in a step, removing either
/// saves little.
pub(super) fn list_remedies(model: &StepModel, scenario: &Scenario, kind: CauseKind, min_gain_ns: f64) -> Vec<Remedy> {
    let graph = &model.graph;
    let mut causes = list_causes(model, kind);
    causes.retain(|&cause| scenario.get_scale(cause) > 0.0);
    let is_long = |&&cause: &&Cause| graph.per_step(graph.causes.get_totals(cause).duration.as_f64()) >= min_gain_ns;
    let mut remedies: Vec<_> =
        causes.iter().filter(is_long).map(|&cause| Remedy { kind, causes: vec![cause], pads_batches: false }).collect();
    if kind != CauseKind::HostWork && causes.len() > remedies.len().min(1) {
        remedies.push(Remedy { kind, causes, pads_batches: false });
    }
    remedies
}
