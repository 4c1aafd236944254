//! The rules, each of which finds the candidates for one kind of finding.

mod communication;
mod gpu_bound;
mod host_work;
mod launch_bound;
mod simulated;

pub(super) use self::host_work::{assess_thread_count, count_required_threads};
pub(super) use self::simulated::create_remedy_finding;
use super::context::AnalysisContext;
use crate::finding::Finding;

/// Returns the candidates of the rules that examine a single worker and need no selected remedy, however small their gain.
pub(super) fn apply_worker_rules(context: &AnalysisContext<'_>) -> Vec<Finding> {
    communication::find_exposed_communication(context).into_iter().chain(gpu_bound::find_gpu_bound(context)).collect()
}
