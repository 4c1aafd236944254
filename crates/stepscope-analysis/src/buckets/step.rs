//! The buckets of one step, and their mean over several steps.

use std::collections::BTreeMap;

use stepscope_model::{Interval, Nanoseconds, NodeId};
use stepscope_profile::{Process, Step};

use crate::host_track::HostTrack;
use crate::statistics::Sample;

/// What a step's progress depends on at some instant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Activity {
    /// The host, in its innermost range. The GPU is idle or, in an untraced step, runs only that range's own launches.
    Host,
    /// An operation other than communication, by the range that launched it.
    GpuBusy,
    /// A communication kernel while nothing else runs, by the range that launched it.
    Communication,
    /// The time from a launch to the start of its operation on an idle GPU.
    LaunchLatency,
    /// In an untraced step, GPU work that the host is ahead of or waits for, by the range that launched it.
    GpuBacklog,
    /// A gap between two operations of one graph launch that is too long to be launch latency.
    UnattributedInGraph,
    /// Any other time that the measurements do not explain.
    Unattributed,
}

/// One exclusive part of a step.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Bucket {
    /// The innermost range, or `None` outside all ranges.
    pub(crate) node: Option<NodeId>,
    pub(crate) activity: Activity,
}

/// The breakdown of one step.
pub(crate) struct StepBuckets<'a> {
    pub(crate) step: &'a Step,
    /// The non-empty buckets, which sum to the step's time.
    pub(crate) times: BTreeMap<Bucket, Nanoseconds>,
    /// The number of calls of each range that lie wholly in the step.
    pub(crate) call_counts: BTreeMap<NodeId, u32>,
    /// Whether the GPU's progress is known inside the step, and not only at its ends.
    pub(crate) has_range_timing: bool,
}

impl<'a> StepBuckets<'a> {
    /// Creates an empty breakdown of `step`, with the calls that `track` has in the interval `host`.
    pub(super) fn new(step: &'a Step, host: Interval, process: &Process, track: &HostTrack) -> Self {
        let mut call_counts = BTreeMap::new();
        for span in track.find_spans_within(&process.timeline, host) {
            *call_counts.entry(process.timeline.span(span).node).or_default() += 1;
        }
        Self { step, times: BTreeMap::new(), call_counts, has_range_timing: step.traced }
    }

    pub(super) fn add(&mut self, node: Option<NodeId>, activity: Activity, duration: Nanoseconds) {
        if duration > Nanoseconds::ZERO {
            *self.times.entry(Bucket { node, activity }).or_default() += duration;
        }
    }

    /// Returns the complete breakdown, after checking in a debug build that it is additive.
    pub(super) fn finish(self) -> Self {
        debug_assert_eq!(self.times.values().copied().sum::<Nanoseconds>(), self.step.time.duration());
        self
    }

    /// Returns the step's time in nanoseconds.
    pub(crate) fn time_ns(&self) -> f64 {
        self.step.time.duration().as_f64()
    }

    /// Returns the nanoseconds in the buckets that satisfy `predicate`.
    pub(crate) fn sum_ns(&self, predicate: impl Fn(&Bucket) -> bool) -> f64 {
        self.times.iter().filter(|(bucket, _)| predicate(bucket)).map(|(_, time)| time.as_f64()).sum()
    }

    /// Returns `value` with the step's sampling weight.
    pub(crate) fn weigh(&self, value: f64) -> Sample {
        Sample { value, weight: self.step.weight }
    }
}

/// The weighted mean of several steps' breakdowns.
#[derive(Default)]
pub(crate) struct MeanBuckets {
    pub(crate) time_ns: f64,
    pub(crate) times_ns: BTreeMap<Bucket, f64>,
    pub(crate) call_counts: BTreeMap<NodeId, f64>,
}

impl MeanBuckets {
    pub(crate) fn new<'a>(steps: impl Iterator<Item = &'a StepBuckets<'a>> + Clone) -> Self {
        let total_weight: f64 = steps.clone().map(|buckets| buckets.step.weight).sum();
        let mut mean = Self::default();
        for buckets in steps {
            let fraction = buckets.step.weight / total_weight;
            mean.time_ns += fraction * buckets.time_ns();
            for (&bucket, time) in &buckets.times {
                *mean.times_ns.entry(bucket).or_default() += fraction * time.as_f64();
            }
            for (&node, &count) in &buckets.call_counts {
                *mean.call_counts.entry(node).or_default() += fraction * f64::from(count);
            }
        }
        mean
    }

    /// Returns the nanoseconds in the buckets that satisfy `predicate`.
    pub(crate) fn sum_ns(&self, predicate: impl Fn(&Bucket) -> bool) -> f64 {
        self.times_ns.iter().filter(|(bucket, _)| predicate(bucket)).map(|(_, time_ns)| time_ns).sum()
    }
}
