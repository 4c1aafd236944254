//! How each phase's duration varies across workers. A *phase* is a range directly inside the step, or between steps.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_model::Nanoseconds;

use super::worker::WorkerMetrics;

/// One phase's duration per step, across the workers that have it.
#[derive(Clone, Debug, Serialize)]
pub struct PhaseSpread {
    /// The phase's range name.
    pub name: String,
    /// The minimum across workers.
    pub min_ns: Nanoseconds,
    /// The median across workers.
    pub median_ns: Nanoseconds,
    /// The maximum across workers.
    pub max_ns: Nanoseconds,
    /// The rank of the worker that has the maximum.
    pub slowest_rank: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PhaseSample {
    duration: Nanoseconds,
    rank: u32,
}

/// Returns the spread of each phase that occurs more than once, widest first.
pub(crate) fn compute_phase_spreads(workers: &[WorkerMetrics]) -> Vec<PhaseSpread> {
    let mut samples_by_phase = BTreeMap::<&str, Vec<PhaseSample>>::new();
    for worker in workers {
        let Some(breakdown) = &worker.breakdown else { continue };
        let step_ns = worker.steps.mean_ns.unwrap_or_default().as_f64();
        for row in breakdown.rows.iter().filter(|row| row.is_phase()) {
            let sample = PhaseSample { duration: Nanoseconds::from_f64(row.share * step_ns), rank: worker.rank };
            samples_by_phase.entry(row.name.as_deref().unwrap_or_default()).or_default().push(sample);
        }
    }
    let mut spreads = Vec::new();
    for (name, mut samples) in samples_by_phase {
        samples.sort_unstable();
        let [fastest, .., slowest] = &samples[..] else { continue };
        spreads.push(PhaseSpread {
            name: name.to_owned(),
            min_ns: fastest.duration,
            median_ns: samples[(samples.len() - 1) / 2].duration,
            max_ns: slowest.duration,
            slowest_rank: slowest.rank,
        });
    }
    spreads.sort_by_key(|spread| Reverse(spread.max_ns - spread.min_ns));
    spreads
}
