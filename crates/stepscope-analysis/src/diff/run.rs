//! One side of a diff: a run's slowest worker, and what makes the run unfit for a gate.

use std::collections::BTreeSet;

use stepscope_profile::{Process, Profile, Worker};

use super::items::create_observation;
use super::significance::Observation;
use crate::buckets::{StepBuckets, WorkerBuckets};
use crate::config::AnalysisConfig;
use crate::metrics::{RankStatus, SyncLevel, WorkerMetrics};
use crate::numeric::round_ns;
use crate::statistics::Sample;
use crate::warm_up::SteadyState;

/// A condition of a run that affects its times.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// The name of its first GPU, if that is known.
    Device(Option<String>),
    /// Its sync level, unless that was off.
    Sync(Option<SyncLevel>),
    /// Whether `CUDA_LAUNCH_BLOCKING` was set.
    LaunchBlocking(bool),
    /// Whether the program was built with debug assertions.
    DebugBuild(bool),
    /// Whether its step times come from traced steps.
    AllStepsTraced(bool),
}

/// A reason why a run cannot show that the step has not grown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Defect {
    /// The input lacks some ranks.
    MissingRanks {
        /// The lowest of them.
        first_rank: u32,
        /// Their number.
        count: u64,
    },
    /// This rank's file ends before its process did.
    Truncated(u32),
    /// A rank exited with a non-zero code.
    Failed {
        /// The rank.
        rank: u32,
        /// Its exit code.
        exit_code: i32,
    },
    /// It has only this many measured steps, which is too few for the test.
    TooFewSteps(u64),
}

/// A run, represented by the first of the workers that have the longest mean step.
pub(super) struct Run<'a> {
    profile: &'a Profile,
    pub(super) worker: Worker<'a>,
    pub(super) metrics: WorkerMetrics,
    pub(super) buckets: WorkerBuckets<'a>,
}

impl<'a> Run<'a> {
    /// Returns `None` if `profile` has no process.
    pub(super) fn new(profile: &'a Profile, config: &AnalysisConfig) -> Option<Self> {
        let get_mean_step = |worker: &Worker<'_>| {
            worker.step_stats().and_then(|stats| SteadyState::new(stats).total.mean_ns()).map(round_ns)
        };
        let worker = profile.workers().into_iter().rev().max_by_key(get_mean_step)?;
        let metrics = WorkerMetrics::new(&worker, 1, None, config);
        let buckets = WorkerBuckets::compute_all(&[worker], config).pop()?;
        Some(Self { profile, worker, metrics, buckets })
    }

    /// Returns the step times of the whole run after warm-up.
    pub(super) fn collect_step_series(&self) -> Vec<Observation> {
        let points = self.metrics.steps.steady_series().map(|point| Observation {
            step_number: point.first,
            sample: Sample { value: point.mean.as_f64(), weight: point.count as f64 },
            items: None,
        });
        points.collect()
    }

    /// Returns the times of the measured steps that are in the timeline, with their items.
    pub(super) fn collect_step_times(&self) -> Vec<Observation> {
        self.buckets.measured.iter().map(|step| create_observation(step, step.time_ns())).collect()
    }

    /// Returns its measured steps whose numbers `other` has reached, and has neither traced nor spent warming up.
    ///
    /// An occasional range, such as a checkpoint, then has the same chance to occur in both runs. Traces may cover any
    /// steps of their runs, so all are returned for those.
    pub(super) fn select_comparable_steps(&self, other: &Self) -> Vec<&StepBuckets<'a>> {
        let mut steps = Vec::from_iter(&self.buckets.measured);
        if steps.iter().chain(&Vec::from_iter(&other.buckets.measured)).all(|buckets| !buckets.step.traced) {
            let other_steps = other.worker.collect_steps();
            // Opening and closing a window slows the steps next to it, so those are not measured either.
            let traced_numbers = other_steps.iter().filter(|step| step.traced).map(|step| step.number);
            let traced: BTreeSet<_> =
                traced_numbers.flat_map(|number| number.saturating_sub(1)..=number.saturating_add(1)).collect();
            let steady_numbers = other.metrics.steps.warm_up.count..other.metrics.steps.count;
            steps.retain(|buckets| {
                steady_numbers.contains(&buckets.step.number) && !traced.contains(&buckets.step.number)
            });
        }
        steps
    }

    pub(super) fn list_conditions(&self) -> [Condition; 5] {
        let metrics = &self.metrics;
        [
            Condition::Device(metrics.devices.first().cloned()),
            Condition::Sync(metrics.sync),
            Condition::LaunchBlocking(metrics.launch_blocking),
            Condition::DebugBuild(metrics.debug_build),
            Condition::AllStepsTraced(metrics.traced.as_ref().is_some_and(|traced| traced.all_steps_traced)),
        ]
    }

    /// Returns at most one defect of each kind, given the run `other` that it is compared with.
    pub(super) fn find_defects(&self, other: &Self, config: &AnalysisConfig) -> Vec<Defect> {
        let processes = &self.profile.processes;
        let truncated = processes.iter().find(|process| process.truncated || process.write_failed);
        let failed = processes.iter().find_map(|process| {
            Some(Defect::Failed { rank: process.rank(), exit_code: process.exit_code.filter(|&code| code != 0)? })
        });
        // Two short traces can be compared, but a run that is short only on one side has probably ended early.
        let step_count = self.metrics.steps.measured;
        let batch_count = config.diff_batch_count as u64;
        let has_too_few_steps =
            step_count < 2 || (step_count < batch_count && 2 * step_count < other.metrics.steps.measured);
        let defects = [
            self.find_missing_ranks(other),
            truncated.map(|process| Defect::Truncated(process.rank())),
            failed,
            (has_too_few_steps && self.metrics.steps.count > 0).then_some(Defect::TooFewSteps(step_count)),
        ];
        defects.into_iter().flatten().collect()
    }

    /// Returns the ranks below its world size that it lacks.
    ///
    /// Other tools usually trace only some ranks, so their traces lack only those that `other` has.
    fn find_missing_ranks(&self, other: &Self) -> Option<Defect> {
        let mut missing = RankStatus::new(&self.profile.processes).missing;
        if !self.metrics.recorded {
            let other_ranks: BTreeSet<_> = other.profile.processes.iter().map(Process::rank).collect();
            missing.retain(|rank| other_ranks.contains(rank));
        }
        Some(Defect::MissingRanks { first_rank: *missing.first()?, count: missing.len() as u64 })
    }
}
