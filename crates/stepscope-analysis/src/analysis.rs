//! The entry point: all results for one run.

use rayon::prelude::*;
use stepscope_profile::Profile;

use crate::buckets::WorkerBuckets;
use crate::config::AnalysisConfig;
use crate::diagnosis::{Diagnosis, diagnose};
use crate::finding::Finding;
use crate::metrics::{Exit, PhaseSpread, RankStatus, WorkerMetrics, compute_phase_spreads};
use crate::notes::{Note, collect_notes};

/// The metrics, findings and notes of a run.
#[derive(Clone, Debug)]
pub struct Analysis {
    /// The command's exit status. Only `stepscope run` knows it.
    pub exit: Option<Exit>,
    /// The job's missing and dead ranks.
    pub ranks: RankStatus,
    /// Each worker's metrics, in the order of [`Profile::workers`], which is by rank.
    pub workers: Vec<WorkerMetrics>,
    /// How each phase's duration varies across workers.
    pub spreads: Vec<PhaseSpread>,
    /// The causes of a slow step, by descending predicted gain.
    pub findings: Vec<Finding>,
    /// The observations that have no prediction.
    pub notes: Vec<Note>,
}

impl Analysis {
    /// Analyses `profile` with the default thresholds.
    pub fn new(profile: &Profile) -> Self {
        Self::with_config(profile, &AnalysisConfig::DEFAULT)
    }

    /// Analyses `profile` with the thresholds in `config`.
    pub fn with_config(profile: &Profile, config: &AnalysisConfig) -> Self {
        let workers = profile.workers();
        let exit = profile.exit.map(Exit::from);
        let process_exit = exit.filter(|_| profile.processes.len() == 1);
        let mut metrics: Vec<_> =
            workers.par_iter().map(|worker| WorkerMetrics::new(worker, workers.len(), process_exit, config)).collect();
        let buckets = WorkerBuckets::compute_all(&workers, config);
        (&mut metrics, &workers, &buckets)
            .into_par_iter()
            .for_each(|(metrics, worker, buckets)| metrics.add_bucket_metrics(worker, buckets));
        let Diagnosis { findings, withheld } = diagnose(&workers, &mut metrics, &buckets, config);
        let spreads = compute_phase_spreads(&metrics);
        let ranks = RankStatus::new(&profile.processes);
        let mut analysis = Self { exit, ranks, workers: metrics, spreads, findings, notes: Vec::new() };
        if let Some(worker) = analysis.primary_worker() {
            analysis.notes = collect_notes(worker, &analysis.findings, &withheld, config);
        }
        analysis.notes.extend(profile.notes.iter().cloned().map(Note::Input));
        analysis
    }

    /// Returns the worker that the notes describe and that a report shows in detail.
    pub fn primary_worker(&self) -> Option<&WorkerMetrics> {
        self.primary_worker_index().map(|index| &self.workers[index])
    }

    /// Returns the index of the worker that the top finding is about, or else of the first that has steps.
    pub fn primary_worker_index(&self) -> Option<usize> {
        let has_top_finding = |worker: &WorkerMetrics| {
            self.findings
                .first()
                .is_some_and(|top| top.rank == worker.rank && Some(top.step_ns) == worker.steps.mean_ns)
        };
        (0..self.workers.len())
            .min_by_key(|&index| (!has_top_finding(&self.workers[index]), self.workers[index].steps.count == 0))
    }
}
