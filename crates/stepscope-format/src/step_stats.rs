//! The step times of one step node.
//!
//! A step's *time* runs from the previous step's end to its own, where a step ends when the last of its host and GPU
//! work does. Its *host interval* is the same with host work only. Both exclude the steps of other nodes in between.
//!
//! Every host interval is measured. Times are measured between readings of the GPU's clock, and one such *measured
//! interval* covers several steps where a reading for each would exceed the overhead budget. A random sample of those
//! steps has an interval to itself. Each of them is counted with a *weight*, the inverse of its probability.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::{Deserialize, Serialize};
use stepscope_model::{DurationSum, Histogram, Nanoseconds};

use crate::{Series, get_duration_class};

/// The number of training steps whose metrics are also stored individually.
pub const INITIAL_STEP_COUNT: usize = stepscope_model::MAX_WARM_UP_STEPS;

/// An amount of work, summed over the steps for which the program reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct WorkSum {
    /// The number of those steps.
    pub step_count: u64,
    /// The total amount.
    pub sum: f64,
}

impl AddAssign for WorkSum {
    fn add_assign(&mut self, other: Self) {
        self.step_count = self.step_count.saturating_add(other.step_count);
        self.sum += other.sum;
    }
}

/// The step times of one step node. Steps that kernel tracing slowed are left out, unless there are no others.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepStats {
    /// The host intervals. Their count is that of the steps over which [`NodeTotals::in_steps`] is summed.
    ///
    /// [`NodeTotals::in_steps`]: crate::NodeTotals::in_steps
    pub host: DurationSum,
    /// Their distribution.
    pub host_histogram: Histogram,
    /// The total of the measured intervals, and the number of steps that they cover.
    pub times: DurationSum,
    /// The measured intervals by step index. The minimum and maximum of an interval are its mean.
    pub series: Series<Nanoseconds>,
    /// The distribution of the sampled steps' times, by weight.
    pub histogram: Histogram,
    /// The number of those steps.
    pub sampled_count: u64,
    /// The times of the initial steps, up to the first that was not sampled.
    pub initial_times: Vec<Nanoseconds>,
    /// For each [duration class](get_duration_class), the total weight of the steps that could be in the timeline.
    pub class_weights: BTreeMap<u8, u64>,
    /// The number of steps whose end was observed on the GPU.
    pub gpu_end_count: u64,
    /// The items processed.
    pub items: WorkSum,
    /// The floating-point operations performed.
    pub flops: WorkSum,
}

impl StepStats {
    /// Adds the step at index `position` from an input in which every step's time is known.
    ///
    /// The series is limited to `max_buckets`. `is_contiguous` says that every earlier step has been added too, without
    /// which it cannot be an initial step.
    pub fn add(&mut self, position: u64, step_time: Nanoseconds, max_buckets: u64, is_contiguous: bool) {
        self.times += DurationSum::from_duration(step_time);
        self.series.add(position, step_time, max_buckets);
        self.histogram.add(step_time);
        self.sampled_count += 1;
        self.host += DurationSum::from_duration(step_time);
        *self.class_weights.entry(get_duration_class(step_time)).or_default() += 1;
        if is_contiguous && position < INITIAL_STEP_COUNT as u64 {
            self.initial_times.push(step_time);
        }
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.host += later.host;
        self.host_histogram.merge(&later.host_histogram);
        self.times += later.times;
        self.series.merge(later.series);
        self.histogram.merge(&later.histogram);
        self.sampled_count = self.sampled_count.saturating_add(later.sampled_count);
        self.initial_times.extend(later.initial_times);
        for (class, weight) in later.class_weights {
            let total = self.class_weights.entry(class).or_default();
            *total = total.saturating_add(weight);
        }
        self.gpu_end_count = self.gpu_end_count.saturating_add(later.gpu_end_count);
        self.items += later.items;
        self.flops += later.flops;
    }
}
