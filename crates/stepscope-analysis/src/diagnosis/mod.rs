//! The search for findings.
//!
//! The [straggler] rule compares the buckets of all workers, and the [variation] and [loader] rules those of one worker's
//! steps. Every other [rule](rules) examines one worker through its [`AnalysisContext`]. Causes that the execution graph
//! can remove are [selected](selection) by marginal gain. The candidates from all rules are then [ranked](ranking) and
//! deduplicated.

mod bucket_context;
mod context;
mod loader;
mod ranking;
mod remedy;
mod rules;
mod selection;
mod straggler;
mod variation;

use rayon::prelude::*;
use stepscope_profile::Worker;

use self::bucket_context::BucketContext;
use self::context::AnalysisContext;
use crate::buckets::WorkerBuckets;
use crate::config::AnalysisConfig;
use crate::finding::Finding;
use crate::metrics::{SimulationCheck, WorkerMetrics};

/// Ranks run the same loop, so only this many workers and the straggler are simulated.
const MAX_SIMULATED_WORKERS: usize = 16;

/// The results of the search.
#[derive(Default)]
pub(crate) struct Diagnosis {
    pub(crate) findings: Vec<Finding>,
    /// For each worker that has any, the largest would-be finding that the tracer's own cost could explain.
    pub(crate) withheld: Vec<Finding>,
}

/// The results of the rules that examine one worker.
struct WorkerDiagnosis {
    worker_index: usize,
    /// Its findings are unranked candidates.
    diagnosis: Diagnosis,
    simulation_check: Option<SimulationCheck>,
}

/// Returns the findings of a run by descending gain, and sets `simulation` in the `metrics` of each simulated worker.
///
/// `metrics` and `buckets` have an entry for each of `workers`.
pub(crate) fn diagnose(
    workers: &[Worker<'_>],
    metrics: &mut [WorkerMetrics],
    buckets: &[WorkerBuckets<'_>],
    config: &AnalysisConfig,
) -> Diagnosis {
    let create_context = |index: usize| BucketContext::new(workers[index], &metrics[index], &buckets[index], config);
    let contexts: Vec<_> = (0..workers.len()).into_par_iter().map(create_context).collect();
    let straggler = straggler::find_straggler(contexts.iter().flatten().collect());
    let straggler_rank = straggler.as_ref().map(|finding| finding.rank);
    let results: Vec<_> = contexts
        .par_iter()
        .enumerate()
        .filter(|&(index, _)| index < MAX_SIMULATED_WORKERS || Some(metrics[index].rank) == straggler_rank)
        .filter_map(|(index, context)| Some(diagnose_worker(index, context.as_ref()?)))
        .collect();
    let mut candidates = Vec::from_iter(straggler);
    let mut withheld = Vec::new();
    for WorkerDiagnosis { worker_index, diagnosis, simulation_check } in results {
        candidates.extend(diagnosis.findings);
        withheld.extend(diagnosis.withheld);
        metrics[worker_index].simulation = simulation_check;
    }
    Diagnosis { findings: ranking::rank_findings(candidates, config), withheld }
}

/// Applies the rules that examine one worker to the one at `worker_index`, whose breakdowns are in `buckets`.
fn diagnose_worker(worker_index: usize, buckets: &BucketContext<'_>) -> WorkerDiagnosis {
    let loader_waits = loader::find_loader_waits(buckets);
    let is_distinct = |finding: &Finding| !loader::is_explained_by_loader(finding, &loader_waits);
    let mut findings = variation::find_variation(buckets);
    findings.retain(is_distinct);
    let context = AnalysisContext::new(buckets, &findings);
    findings.extend(rules::apply_worker_rules(&context));
    let mut withheld = Vec::new();
    let mut unpadded_graph_gain = None;
    if let Some(model) = &context.model {
        let selection = selection::select_remedies(model, context.worker.process, context.step_ns(), context.config);
        let create_finding = |selected| rules::create_remedy_finding(&context, model, selected).filter(is_distinct);
        findings.extend(selection.selected.iter().filter_map(create_finding));
        withheld.extend(selection.withheld.iter().filter_map(create_finding));
        unpadded_graph_gain = selection.unpadded_graph_gain;
    }
    findings.extend(loader_waits);
    WorkerDiagnosis {
        worker_index,
        diagnosis: Diagnosis { findings, withheld },
        simulation_check: context.simulation_check.map(|check| SimulationCheck { unpadded_graph_gain, ..check }),
    }
}
