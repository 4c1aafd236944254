//! Summaries: aggregate metrics by call tree node.
//!
//! A summary covers one interval of a run, and merging the summaries of consecutive intervals yields that of the whole.
//! The *initial steps* are the first [`INITIAL_STEP_COUNT`](crate::INITIAL_STEP_COUNT) training steps. Their metrics are also stored step by step,
//! so that a report can choose a warm-up afterwards and subtract it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use stepscope_model::{DurationSum, Histogram, Nanoseconds, NodeId, SchedulerDelay};

use crate::{CallTreeNode, Series, Status, StepStats};

/// The part of a node's [`NodeTotals`] that belongs to one initial step.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct InitialStepTotals {
    /// The step's number, below [`INITIAL_STEP_COUNT`](crate::INITIAL_STEP_COUNT).
    pub step: u8,
    /// Its part of [`NodeTotals::in_steps`].
    pub in_steps: DurationSum,
    /// Its part of [`NodeTotals::gpu`].
    pub gpu: DurationSum,
}

/// The metrics of one call tree node. A range's times include those of its children.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeTotals {
    /// The host durations of all closed calls.
    pub host: DurationSum,
    /// The distribution of those durations.
    pub histogram: Histogram,
    /// The part of `host` that counts towards training step times: calls in or between steps, on the stepping thread.
    pub in_steps: DurationSum,
    /// The GPU durations of the calls that were timed on the GPU, each counted by the inverse of its probability.
    pub gpu: DurationSum,
    /// The same, each counted once.
    pub gpu_samples: DurationSum,
    /// Over those calls, the total time from the end on the host to the end on the GPU.
    pub gpu_end_lag: Nanoseconds,
    /// The parts that belong to initial steps. A step may have several entries.
    pub initial_steps: Vec<InitialStepTotals>,
}

impl NodeTotals {
    /// Returns the sum of the entries of `initial_steps` for the first `step_count` steps.
    pub fn sum_initial_steps(&self, step_count: u64) -> InitialStepTotals {
        let mut sum = InitialStepTotals::default();
        for entry in self.initial_steps.iter().filter(|entry| u64::from(entry.step) < step_count) {
            sum.in_steps += entry.in_steps;
            sum.gpu += entry.gpu;
        }
        sum
    }

    /// Adds a call that took `duration` on the GPU, ended there `end_lag` after the host, and stands for `weight` calls.
    pub fn add_gpu_span(&mut self, duration: Nanoseconds, end_lag: Nanoseconds, weight: u64) {
        self.gpu += DurationSum::from_repeated(duration, weight);
        self.gpu_samples += DurationSum::from_duration(duration);
        self.gpu_end_lag = self.gpu_end_lag.saturating_add(end_lag);
    }

    /// Adds the totals of a later interval.
    pub fn merge(&mut self, later: &Self) {
        self.host += later.host;
        self.histogram.merge(&later.histogram);
        self.in_steps += later.in_steps;
        self.gpu += later.gpu;
        self.gpu_samples += later.gpu_samples;
        self.gpu_end_lag = self.gpu_end_lag.saturating_add(later.gpu_end_lag);
        self.initial_steps.extend(&later.initial_steps);
    }
}

/// The samples of one counter.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counter {
    /// The finite samples, by millisecond.
    pub series: Series<f64>,
    /// The latest sample.
    pub last: f64,
}

/// The metrics of one interval of a run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// The nodes that first appeared in this interval. Their ids continue from those of the previous summary.
    pub nodes: Vec<CallTreeNode>,
    /// The totals of steps, ranges, marks and counters.
    pub totals: BTreeMap<NodeId, NodeTotals>,
    /// The step times of each step node.
    pub steps: BTreeMap<NodeId, StepStats>,
    /// The samples of each counter node.
    pub counters: BTreeMap<NodeId, Counter>,
    /// The operating system's delays of the threads of each stepping track.
    pub scheduler_delays: BTreeMap<NodeId, SchedulerDelay>,
    /// The process's state at the end of the interval.
    pub status: Status,
}

impl Summary {
    /// Adds the summary of the next interval.
    pub fn merge(&mut self, later: Self) {
        self.nodes.extend(later.nodes);
        for (node, totals) in later.totals {
            self.totals.entry(node).or_default().merge(&totals);
        }
        for (node, stats) in later.steps {
            self.steps.entry(node).or_default().merge(stats);
        }
        for (node, later_counter) in later.counters {
            let counter = self.counters.entry(node).or_default();
            counter.series.merge(later_counter.series);
            counter.last = later_counter.last;
        }
        for (track, delay) in later.scheduler_delays {
            *self.scheduler_delays.entry(track).or_default() += delay;
        }
        self.status = later.status;
    }

    /// Coarsens each series to an equal share of `max_total_buckets`.
    pub fn limit_series(&mut self, max_total_buckets: usize) {
        let max_buckets = max_total_buckets / (self.steps.len() + self.counters.len()).max(1);
        self.steps.values_mut().for_each(|stats| stats.series.limit_buckets(max_buckets));
        self.counters.values_mut().for_each(|counter| counter.series.limit_buckets(max_buckets));
    }
}
