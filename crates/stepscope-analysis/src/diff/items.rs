//! The times of one run's ranges and kernels, in each step or else for each call.

use std::collections::BTreeMap;

use stepscope_model::{GpuOperationKind, NodeId, StringId};
use stepscope_profile::{Worker, shorten_kernel_name};

use super::significance::{Estimate, Observation};
use crate::buckets::{Activity, StepBuckets};
use crate::location::get_path;
use crate::metrics::WorkerMetrics;
use crate::statistics::{Moments, Sample};

/// One of the times of a range.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RangeTime {
    /// The range's path.
    pub path: Vec<String>,
    /// Which of its times.
    pub kind: RangeTimeKind,
}

/// A time that is compared for each range.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum RangeTimeKind {
    /// Its GPU busy time.
    GpuBusy,
    /// Its host time that no earlier GPU work hides or, without steps, all its host time.
    Host,
}

/// An item's non-zero time in one step.
#[derive(Clone, Copy)]
struct Entry {
    step_index: usize,
    time_ns: f64,
}

/// The time of each item in each of some steps.
pub(super) struct StepTable<'a, Item> {
    steps: Vec<&'a StepBuckets<'a>>,
    /// One step may have several entries, which add up.
    entries: BTreeMap<Item, Vec<Entry>>,
}

impl<'a> StepTable<'a, RangeTime> {
    /// Sums the buckets of `steps` that belong to `kind`, for each range together with the ranges inside it.
    pub(super) fn for_ranges(worker: &Worker<'_>, steps: Vec<&'a StepBuckets<'a>>, kind: RangeTimeKind) -> Self {
        let process = worker.process;
        let activities: &[Activity] = match kind {
            RangeTimeKind::GpuBusy => &[Activity::GpuBusy, Activity::Communication],
            RangeTimeKind::Host => &[Activity::Host],
        };
        let mut entries_by_node = BTreeMap::<NodeId, Vec<Entry>>::new();
        for (step_index, step) in steps.iter().enumerate() {
            for (bucket, time) in step.times.iter().filter(|(bucket, _)| activities.contains(&bucket.activity)) {
                let ancestors = bucket.node.into_iter().flat_map(|node| process.ancestors(node));
                for node in ancestors.filter(|&node| process.node(node).kind.is_range()) {
                    add_time(entries_by_node.entry(node).or_default(), step_index, time.as_f64());
                }
            }
        }
        Self::new(steps, entries_by_node, |node| RangeTime { path: get_path(process, node), kind })
    }
}

impl<'a> StepTable<'a, String> {
    /// Sums the durations of the kernels that each of the traced `steps` launched, by short name.
    pub(super) fn for_kernels(worker: &Worker<'_>, steps: Vec<&'a StepBuckets<'a>>) -> Self {
        let timeline = &worker.process.timeline;
        let mut entries_by_name = BTreeMap::<StringId, Vec<Entry>>::new();
        for operation in worker.collect_operations() {
            if let GpuOperationKind::Kernel(name) = operation.kind
                && let Some(call) = timeline.get_launch_call(operation)
            {
                let step_index = steps.partition_point(|buckets| buckets.step.host.end <= call.time.start);
                if steps.get(step_index).is_some_and(|buckets| buckets.step.host.start <= call.time.start) {
                    add_time(entries_by_name.entry(name).or_default(), step_index, operation.time.duration().as_f64());
                }
            }
        }
        Self::new(steps, entries_by_name, |name| shorten_kernel_name(timeline.name(name)))
    }
}

impl<'a, Item: Ord> StepTable<'a, Item> {
    /// Merges the `entries_by_id` whose ids have the same item.
    fn new<Id>(
        steps: Vec<&'a StepBuckets<'a>>,
        entries_by_id: BTreeMap<Id, Vec<Entry>>,
        get_item: impl Fn(Id) -> Item,
    ) -> Self {
        let mut entries = BTreeMap::<Item, Vec<Entry>>::new();
        for (id, id_entries) in entries_by_id {
            entries.entry(get_item(id)).or_default().extend(id_entries);
        }
        Self { steps, entries }
    }

    /// Returns the items that have time in any step.
    pub(super) fn items(&self) -> impl Iterator<Item = &Item> {
        self.entries.keys()
    }

    /// Returns the time of `item` in each step, which is zero where it does not occur.
    pub(super) fn collect_observations(&self, item: &Item) -> Vec<Observation> {
        let mut observations: Vec<_> = self.steps.iter().map(|step| create_observation(step, 0.0)).collect();
        for entry in self.entries.get(item).into_iter().flatten() {
            observations[entry.step_index].sample.value += entry.time_ns;
        }
        observations
    }
}

pub(super) fn create_observation(buckets: &StepBuckets<'_>, time_ns: f64) -> Observation {
    Observation { step_number: buckets.step.number, sample: buckets.weigh(time_ns), items: buckets.step.items }
}

/// Adds `time_ns` to the last of `entries` if that is for `step_index`, and otherwise appends an entry.
fn add_time(entries: &mut Vec<Entry>, step_index: usize, time_ns: f64) {
    match entries.last_mut() {
        Some(last) if last.step_index == step_index => last.time_ns += time_ns,
        _ => entries.push(Entry { step_index, time_ns }),
    }
}

/// Estimates the host time of one call of each range, taking calls to be independent.
pub(super) fn estimate_range_calls(worker: &Worker<'_>, metrics: &WorkerMetrics) -> BTreeMap<RangeTime, Estimate> {
    let mut estimates = BTreeMap::new();
    for range in metrics.ranges.iter().filter(|range| range.calls > 0) {
        let values = worker.process.totals(range.node).into_iter().flat_map(|totals| totals.histogram.values());
        let durations = Moments::new(values.map(|(time, count)| Sample { value: time.as_f64(), weight: count as f64 }));
        let call_count = range.calls as f64;
        let estimate = Estimate {
            mean_ns: range.host_ns.as_f64() / call_count,
            variance: durations.variance / call_count,
            independent_count: range.calls as usize,
            size: call_count,
        };
        estimates.insert(RangeTime { path: range.path.clone(), kind: RangeTimeKind::Host }, estimate);
    }
    estimates
}

/// Estimates the total time of each kernel, by short name, taking its executions to be independent.
pub(super) fn estimate_kernel_totals(metrics: &WorkerMetrics) -> BTreeMap<String, Estimate> {
    let mut estimates = BTreeMap::new();
    for kernel in metrics.kernels.iter().flatten() {
        let estimate = Estimate {
            mean_ns: kernel.total_ns.as_f64(),
            variance: kernel.standard_deviation_ns.as_f64().powi(2) * kernel.calls as f64,
            independent_count: kernel.calls as usize,
            size: kernel.calls as f64,
        };
        estimates.insert(kernel.name.clone(), estimate);
    }
    estimates
}
