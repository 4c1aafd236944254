//! Comparison of two runs.
//!
//! Each run is represented by its slowest worker. A time has *changed* if its difference exceeds both the noise of the
//! [test](Design) and [`AnalysisConfig::min_change_fraction`] of its earlier value. A range's times are sums of the steps'
//! exclusive buckets, so a range that only waits for slower GPU work has not changed.

mod items;
mod run;
mod significance;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;
use stepscope_model::Nanoseconds;
use stepscope_profile::Profile;

pub use self::items::{RangeTime, RangeTimeKind};
use self::items::{StepTable, estimate_kernel_totals, estimate_range_calls};
use self::run::Run;
pub use self::run::{Condition, Defect};
pub use self::significance::Design;
use self::significance::{Comparison, Estimate, Observation, TTest};
use crate::config::AnalysisConfig;
use crate::numeric::round_ns;

/// The comparison of two runs.
#[derive(Clone, Debug, Default)]
pub struct Diff {
    /// The mean step time, if both runs have steps.
    pub step: Option<Change>,
    /// The ranges whose time per step changed, or per call if there are no steps. The largest change is first.
    pub ranges: Vec<ItemChange<RangeTime>>,
    /// The kernels, by short name, whose time per step changed, or in total if there are no steps.
    pub kernels: Vec<ItemChange<String>>,
    /// The conditions that differ between the runs.
    pub conditions: Vec<ConditionChange>,
    /// Why the earlier run cannot show that the step has not grown.
    pub before_defects: Vec<Defect>,
    /// The same for the later run.
    pub after_defects: Vec<Defect>,
}

/// One time in both runs.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Change {
    /// The earlier run's time, or `None` if the item is new.
    pub before_ns: Option<Nanoseconds>,
    /// The later run's time, or `None` if the item was removed.
    pub after_ns: Option<Nanoseconds>,
    /// The largest difference that variation between steps could explain, or `None` if there are too few to tell.
    pub noise_ns: Option<Nanoseconds>,
    /// How the steps were compared.
    #[serde(rename = "test")]
    pub design: Design,
    /// Whether the difference exceeds both the noise and [`AnalysisConfig::min_change_fraction`].
    pub changed: bool,
}

/// The change of one range or kernel.
#[derive(Clone, Debug)]
pub struct ItemChange<Item> {
    /// What changed.
    pub item: Item,
    /// Its time in both runs.
    pub change: Change,
}

/// A condition that differs between the runs. Both fields are the same variant.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ConditionChange {
    /// The earlier run's.
    pub before: Condition,
    /// The later run's.
    pub after: Condition,
}

impl Diff {
    /// Compares the run `after` with the run `before`, with the default thresholds.
    pub fn new(before: &Profile, after: &Profile) -> Self {
        Self::with_config(before, after, &AnalysisConfig::DEFAULT)
    }

    /// Compares the run `after` with the run `before`, with the thresholds in `config`.
    pub fn with_config(before: &Profile, after: &Profile, config: &AnalysisConfig) -> Self {
        let (Some(before), Some(after)) = rayon::join(|| Run::new(before, config), || Run::new(after, config)) else {
            return Self::default();
        };
        let mut diff = Self {
            step: compare_steps(&before, &after, config),
            before_defects: before.find_defects(&after, config),
            after_defects: after.find_defects(&before, config),
            ..Self::default()
        };
        for (before, after) in before.list_conditions().into_iter().zip(after.list_conditions()) {
            if before != after {
                diff.conditions.push(ConditionChange { before, after });
            }
        }
        if diff.step.is_some() {
            diff.compare_items_per_step(&before, &after, config);
        } else {
            diff.compare_items_per_call(&before, &after, config);
        }
        let step_ns = diff.step.and_then(|step| step.before_ns).unwrap_or_default().as_f64();
        let min_difference_ns = config.min_cause_fraction * config.min_change_fraction * step_ns;
        retain_changes(&mut diff.ranges, min_difference_ns);
        retain_changes(&mut diff.kernels, min_difference_ns);
        diff
    }

    /// Adds each range's host time and, if both runs have traced steps, each range's and kernel's GPU time.
    fn compare_items_per_step(&mut self, before: &Run<'_>, after: &Run<'_>, config: &AnalysisConfig) {
        let host_times = [(before, after), (after, before)].map(|(run, other)| {
            StepTable::for_ranges(&run.worker, run.select_comparable_steps(other), RangeTimeKind::Host)
        });
        self.ranges = compare_tables(&host_times, false, config);

        let runs = [before, after];
        let is_sample = runs.iter().any(|run| !run.worker.process.steps_were_traced);
        let busy_times = runs
            .map(|run| StepTable::for_ranges(&run.worker, run.buckets.traced.iter().collect(), RangeTimeKind::GpuBusy));
        self.ranges.extend(compare_tables(&busy_times, is_sample, config));
        let kernel_times = runs.map(|run| StepTable::for_kernels(&run.worker, run.buckets.traced.iter().collect()));
        self.kernels = compare_tables(&kernel_times, is_sample, config);
    }

    /// Adds each range's host time per call and, if both runs have kernels, each kernel's total time.
    fn compare_items_per_call(&mut self, before: &Run<'_>, after: &Run<'_>, config: &AnalysisConfig) {
        let runs = [before, after];
        self.ranges = compare_estimates(&runs.map(|run| estimate_range_calls(&run.worker, &run.metrics)), config);
        if runs.iter().all(|run| run.metrics.kernels.is_some()) {
            self.kernels = compare_estimates(&runs.map(|run| estimate_kernel_totals(&run.metrics)), config);
        }
    }

    /// Returns whether neither run has a [`Defect`].
    pub fn is_conclusive(&self) -> bool {
        self.before_defects.is_empty() && self.after_defects.is_empty()
    }

    /// Returns whether the step time has changed, and has grown by more than `fraction`.
    pub fn regressed_by(&self, fraction: f64) -> bool {
        self.step.is_some_and(|step| step.changed && step.fraction() > Some(fraction))
    }
}

impl Change {
    /// Applies the thresholds of `config` to `comparison`. A time of zero means that its run lacks the item.
    fn new(comparison: Comparison, config: &AnalysisConfig) -> Self {
        let Comparison { before_ns, after_ns, noise_ns, design, .. } = comparison;
        Self {
            before_ns: (before_ns > 0.0).then(|| round_ns(before_ns)),
            after_ns: (after_ns > 0.0).then(|| round_ns(after_ns)),
            noise_ns: noise_ns.is_finite().then(|| round_ns(noise_ns)),
            design,
            changed: (after_ns - before_ns).abs() > noise_ns.max(config.min_change_fraction * before_ns),
        }
    }

    /// Returns the later time less the earlier one, in nanoseconds.
    fn difference_ns(&self) -> f64 {
        self.after_ns.unwrap_or_default().as_f64() - self.before_ns.unwrap_or_default().as_f64()
    }

    /// Returns the difference as a fraction of the earlier time, if both runs have the item and that time is not zero.
    pub fn fraction(&self) -> Option<f64> {
        let before = self.before_ns.filter(|&before| before > Nanoseconds::ZERO && self.after_ns.is_some())?;
        Some(self.difference_ns() / before.as_f64())
    }
}

/// Compares the mean step times, if both runs have steps.
fn compare_steps(before: &Run<'_>, after: &Run<'_>, config: &AnalysisConfig) -> Option<Change> {
    before.metrics.steps.mean_ns.and(after.metrics.steps.mean_ns)?;
    let test = TTest::new(config, 1);
    // The series covers every step, but only the steps in the timeline have their items.
    let per_step = test.compare(&before.collect_step_series(), &after.collect_step_series());
    let per_item = test.compare_per_item(&before.collect_step_times(), &after.collect_step_times());
    Some(Change::new(per_item.into_iter().fold(per_step, Comparison::select_less_noisy), config))
}

/// Compares each item of two runs' tables.
///
/// If their steps are a small sample of the runs (`is_sample`), an item that few steps have may be missing from either by
/// chance, and is omitted.
fn compare_tables<Item: Clone + Ord>(
    [before, after]: &[StepTable<'_, Item>; 2],
    is_sample: bool,
    config: &AnalysisConfig,
) -> Vec<ItemChange<Item>> {
    let items: BTreeSet<_> = before.items().chain(after.items()).collect();
    let test = TTest::new(config, items.len());
    let is_frequent = |run: &[Observation]| 2 * run.iter().filter(|next| next.sample.value > 0.0).count() > run.len();
    let compare_item = |item: &Item| {
        let earlier = before.collect_observations(item);
        let later = after.collect_observations(item);
        let is_comparable =
            !earlier.is_empty() && !later.is_empty() && (!is_sample || is_frequent(&earlier) || is_frequent(&later));
        is_comparable
            .then(|| ItemChange { item: item.clone(), change: Change::new(test.compare(&earlier, &later), config) })
    };
    items.into_iter().filter_map(compare_item).collect()
}

/// Compares each item of two runs' estimates. A run that lacks an item takes exactly no time for it.
fn compare_estimates<Item: Clone + Ord>(
    [before, after]: &[BTreeMap<Item, Estimate>; 2],
    config: &AnalysisConfig,
) -> Vec<ItemChange<Item>> {
    let items: BTreeSet<_> = before.keys().chain(after.keys()).collect();
    let test = TTest::new(config, items.len());
    let absent = Estimate { independent_count: usize::MAX, ..Estimate::default() };
    let compare_item = |item: &Item| {
        let [earlier, later] = [before, after].map(|run| run.get(item).copied().unwrap_or(absent));
        ItemChange { item: item.clone(), change: Change::new(test.compare_estimates(earlier, later), config) }
    };
    items.into_iter().map(compare_item).collect()
}

/// Keeps the `changes` that are significant and at least `min_difference_ns`, and sorts them by descending difference.
fn retain_changes<Item>(changes: &mut Vec<ItemChange<Item>>, min_difference_ns: f64) {
    changes.retain(|ItemChange { change, .. }| change.changed && change.difference_ns().abs() >= min_difference_ns);
    changes.sort_by(|a, b| b.change.difference_ns().abs().total_cmp(&a.change.difference_ns().abs()));
}
