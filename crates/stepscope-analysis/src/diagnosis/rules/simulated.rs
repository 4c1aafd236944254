//! The findings whose predictions come from the execution graph: one for each selected remedy.

use std::collections::BTreeSet;

use super::{host_work, launch_bound};
use crate::diagnosis::context::AnalysisContext;
use crate::diagnosis::remedy::Remedy;
use crate::diagnosis::selection::SelectedRemedy;
use crate::evidence::{BlockingCalls, Evidence, PageableCopy, SyncWait};
use crate::finding::Finding;
use crate::metrics::get_base_name;
use crate::numeric::round_ns;
use crate::simulation::{CauseKind, CauseTotals, StepModel};

/// Creates the finding of a remedy that was selected on `model`.
pub(in crate::diagnosis) fn create_remedy_finding(
    context: &AnalysisContext<'_>,
    model: &StepModel,
    selected: &SelectedRemedy,
) -> Option<Finding> {
    let SelectedRemedy { remedy, prediction, cumulative_step_ns } = selected;
    let create_finding = |evidence| context.create_finding(evidence, remedy.get_node(), None);
    let finding = match remedy.kind {
        CauseKind::HostWork => host_work::create_finding(context, model, remedy.causes[0], prediction.step_ns),
        CauseKind::Launches => create_finding(launch_bound::collect_evidence(context, model, remedy)?),
        CauseKind::Communication | CauseKind::Unexplained => return None,
        CauseKind::Allocation => create_finding(Evidence::Allocation(collect_calls(context, model, remedy))),
        CauseKind::Compilation => create_finding(Evidence::Compilation(collect_calls(context, model, remedy))),
        CauseKind::Sync => {
            let BlockingCalls { locations, functions, call_count, host_ns } = collect_calls(context, model, remedy);
            let call = model.graph.causes.get_totals(remedy.causes[0]).call;
            let python_caller = call.and_then(|call| context.worker.process.timeline.find_python_caller(call)).cloned();
            let is_explicit_sync = functions.iter().any(|function| function.contains("Synchronize"));
            let may_order_streams = is_explicit_sync && model.graph.stream_count > 1;
            create_finding(Evidence::Sync(SyncWait {
                locations,
                functions,
                call_count,
                wait_ns: host_ns,
                python_caller,
                may_order_streams,
            }))
        }
        CauseKind::PageableCopy => {
            let BlockingCalls { locations, host_ns, .. } = collect_calls(context, model, remedy);
            let bytes = sum_per_step(model, remedy, |totals| totals.bytes as f64);
            create_finding(Evidence::PageableCopy(PageableCopy { locations, bytes, host_ns }))
        }
    };
    Some(Finding { cumulative_step_ns: cumulative_step_ns.map(round_ns), ..finding.with_prediction(prediction) })
}

/// Returns the evidence for the calls that `remedy` removes.
fn collect_calls(context: &AnalysisContext<'_>, model: &StepModel, remedy: &Remedy) -> BlockingCalls {
    let timeline = &context.worker.process.timeline;
    let calls = remedy.causes.iter().take(2).filter_map(|&cause| model.graph.causes.get_totals(cause).call);
    let base_names: BTreeSet<_> = calls.map(|call| get_base_name(timeline.name(timeline.call(call).name))).collect();
    BlockingCalls {
        locations: remedy.causes.iter().map(|cause| context.locate(cause.node)).collect(),
        functions: base_names.into_iter().map(str::to_owned).collect(),
        call_count: sum_per_step(model, remedy, |totals| totals.occurrence_count as f64),
        host_ns: round_ns(sum_per_step(model, remedy, |totals| totals.duration.as_f64())),
    }
}

/// Returns the sum of `get_total` over the causes of `remedy`, per traced step.
fn sum_per_step(model: &StepModel, remedy: &Remedy, get_total: impl Fn(CauseTotals) -> f64) -> f64 {
    model.graph.per_step(remedy.causes.iter().map(|&cause| get_total(model.graph.causes.get_totals(cause))).sum())
}
