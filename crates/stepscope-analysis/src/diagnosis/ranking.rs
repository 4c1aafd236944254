//! Selection and ordering of findings.

use std::cmp::Reverse;

use crate::config::AnalysisConfig;
use crate::evidence::Evidence;
use crate::finding::{Finding, FindingKind};

/// Sorts `candidates` by descending gain, and removes those that are insignificant, duplicated or superseded.
///
/// A fallback is kept only if no finding precedes it.
pub(super) fn rank_findings(mut candidates: Vec<Finding>, config: &AnalysisConfig) -> Vec<Finding> {
    candidates.retain(|finding| finding.kind().is_fallback() || finding.gain_fraction() >= config.min_gain_fraction);
    candidates.sort_by_key(|finding| (Reverse((finding.gain_fraction() * 1e6) as i64), finding.kind(), finding.rank));
    let mut selected: Vec<Finding> = Vec::new();
    for candidate in &candidates {
        let is_duplicate = selected
            .iter()
            .any(|other| other.kind() == candidate.kind() && other.range_path() == candidate.range_path());
        let is_unneeded_fallback = candidate.kind().is_fallback() && !selected.is_empty();
        if !is_duplicate
            && !is_unneeded_fallback
            && !candidates.iter().any(|other| supersedes(other, candidate, config))
        {
            selected.push(candidate.clone());
        }
    }
    selected
}

/// Returns whether `root_cause` explains `symptom`, which is then redundant.
fn supersedes(root_cause: &Finding, symptom: &Finding, config: &AnalysisConfig) -> bool {
    let tolerance = config.min_gain_fraction.max(config.min_cause_fraction * symptom.gain_fraction());
    let gains_as_much = root_cause.gain_fraction() >= symptom.gain_fraction() - tolerance;
    let is_same_rank = root_cause.rank == symptom.rank;
    let is_same_range = root_cause.range_path() == symptom.range_path();
    match (root_cause.kind(), symptom.kind()) {
        // The other ranks' communication includes their wait. Only the straggler's own shows the transfer time.
        (FindingKind::Straggler, FindingKind::Communication) => {
            !is_same_rank || matches!(root_cause.evidence, Evidence::RotatingStraggler(_))
        }
        (FindingKind::Straggler, FindingKind::Sync) => gains_as_much,
        (FindingKind::Straggler, FindingKind::HostWork) => is_same_range || (!is_same_rank && gains_as_much),
        (FindingKind::Straggler, FindingKind::SlowSteps | FindingKind::CpuContention) => !is_same_rank && gains_as_much,
        // A rank that is only occasionally slow, as when it alone writes checkpoints, does not have an uneven load.
        (FindingKind::SlowSteps, FindingKind::Straggler) => is_same_rank && is_same_range && gains_as_much,
        // Host work that is longer in some steps is still one cause.
        (FindingKind::HostWork, FindingKind::SlowSteps) => is_same_rank && is_same_range && gains_as_much,
        _ => false,
    }
}
