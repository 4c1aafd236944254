//! The traced kernels, grouped by short name.
//!
//! A kernel's *full name* is its demangled signature, and its *short name* omits namespaces, parameters and most
//! template arguments. Several full names may therefore share one short name.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_model::{DurationSum, GpuOperationKind, Nanoseconds, NodeId};
use stepscope_profile::{LinkedOperation, Process, shorten_kernel_name};

use crate::location::get_path;

/// The kernels that have one short name.
#[derive(Clone, Debug, Serialize)]
pub struct KernelMetrics {
    /// The short name.
    pub name: String,
    /// The full name that has the most total time.
    pub full_name: String,
    /// The number of executions.
    pub calls: u64,
    /// Their total duration.
    pub total_ns: Nanoseconds,
    /// The standard deviation of their durations.
    #[serde(rename = "deviation_ns")]
    pub standard_deviation_ns: Nanoseconds,
    /// The innermost ranges that launched them, by descending total time.
    pub ranges: Vec<LaunchingRange>,
    /// Their fraction of the total duration of all the worker's kernels.
    #[serde(skip)]
    pub share: f64,
}

/// The executions of a kernel that one range launched.
#[derive(Clone, Debug, Serialize)]
pub struct LaunchingRange {
    /// The range's path.
    pub path: Vec<String>,
    /// The number of executions.
    pub calls: u64,
    /// Their total duration.
    pub total_ns: Nanoseconds,
}

/// The running sums for a set of kernel executions.
#[derive(Default)]
struct KernelSums<'a> {
    full_name: &'a str,
    /// Keyed by the innermost launching range, or by `None` if there is none.
    by_range: BTreeMap<Option<NodeId>, DurationSum>,
    squared_duration_sum: f64,
}

impl KernelSums<'_> {
    fn sum(&self) -> DurationSum {
        self.by_range.values().copied().sum()
    }

    /// Adds the sums of `other`. The full name is unchanged.
    fn merge(&mut self, other: &Self) {
        self.squared_duration_sum += other.squared_duration_sum;
        for (&range, &sum) in &other.by_range {
            *self.by_range.entry(range).or_default() += sum;
        }
    }

    /// Converts the sums to metrics whose `share` is not yet set.
    fn to_metrics(&self, short_name: String, process: &Process) -> KernelMetrics {
        let mut ranges = Vec::new();
        for (&range, sum) in &self.by_range {
            let Some(range) = range else { continue };
            ranges.push(LaunchingRange { path: get_path(process, range), calls: sum.count, total_ns: sum.total });
        }
        ranges.sort_by_key(|range| Reverse(range.total_ns));
        let sum = self.sum();
        let mean = sum.mean_ns().unwrap_or(0.0);
        let variance = self.squared_duration_sum / sum.count as f64 - mean.powi(2);
        KernelMetrics {
            name: short_name,
            full_name: self.full_name.to_owned(),
            calls: sum.count,
            total_ns: sum.total,
            standard_deviation_ns: Nanoseconds::from_f64(variance.sqrt()),
            ranges,
            share: 0.0,
        }
    }
}

/// Groups the kernels among `operations` by short name, and returns their metrics by descending total time.
pub(super) fn collect_kernels(process: &Process, operations: &[&LinkedOperation]) -> Vec<KernelMetrics> {
    let timeline = &process.timeline;
    let mut by_full_name = BTreeMap::<_, KernelSums<'_>>::new();
    for operation in operations {
        let GpuOperationKind::Kernel(name) = operation.kind else { continue };
        let sums = by_full_name.entry(name).or_default();
        sums.full_name = timeline.name(name);
        sums.squared_duration_sum += (operation.time.duration().as_f64()).powi(2);
        *sums.by_range.entry(timeline.get_launch_node(operation)).or_default() +=
            DurationSum::from_duration(operation.time.duration());
    }
    // Merge in descending order of total time, so that each group keeps the full name of its largest member.
    let mut members: Vec<_> = by_full_name.into_values().collect();
    members.sort_by_cached_key(|sums| Reverse(sums.sum().total));
    let mut by_short_name = BTreeMap::<String, KernelSums<'_>>::new();
    for member in members {
        let group = by_short_name.entry(shorten_kernel_name(member.full_name));
        group.and_modify(|group| group.merge(&member)).or_insert(member);
    }
    let mut kernels: Vec<_> = by_short_name.into_iter().map(|(name, sums)| sums.to_metrics(name, process)).collect();
    kernels.sort_by_key(|kernel| Reverse(kernel.total_ns));
    let total_ns: f64 = kernels.iter().map(|kernel| kernel.total_ns.as_f64()).sum();
    for kernel in &mut kernels {
        kernel.share = kernel.total_ns.as_f64() / total_ns.max(1.0);
    }
    kernels
}
