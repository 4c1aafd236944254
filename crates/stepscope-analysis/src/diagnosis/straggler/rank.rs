//! The workers that can be waiting for each other, with their buckets in terms that all of them share.

use std::collections::BTreeMap;

use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp, median};

use crate::buckets::{Activity, Bucket, MeanBuckets, StepBuckets};
use crate::diagnosis::bucket_context::BucketContext;

/// A part of a step that can be compared across processes.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Part<'a> {
    /// All communication that overlaps no compute.
    Communication,
    /// The other buckets of the range with this path, which is empty for the time between steps.
    Range(Vec<&'a str>),
}

/// One step, or the mean step, by part.
#[derive(Default)]
pub(super) struct PartTimes<'a> {
    pub(super) total_ns: f64,
    pub(super) times_ns: BTreeMap<Part<'a>, f64>,
}

impl<'a> PartTimes<'a> {
    fn new(context: &BucketContext<'a>, buckets: impl Iterator<Item = (Bucket, f64)>) -> Self {
        let mut times = Self::default();
        for (bucket, time_ns) in buckets {
            times.total_ns += time_ns;
            *times.times_ns.entry(get_part(context, bucket)).or_default() += time_ns;
        }
        times
    }

    pub(super) fn get_ns(&self, part: &Part<'a>) -> f64 {
        self.times_ns.get(part).copied().unwrap_or(0.0)
    }
}

fn get_part<'a>(context: &BucketContext<'a>, bucket: Bucket) -> Part<'a> {
    match bucket.activity {
        Activity::Communication => Part::Communication,
        _ => Part::Range(bucket.node.map_or_default(|node| context.worker.process.get_name_path(node))),
    }
}

/// One worker in the comparison.
pub(super) struct Rank<'a> {
    pub(super) context: &'a BucketContext<'a>,
    pub(super) mean: PartTimes<'a>,
    /// The compared steps, by number.
    pub(super) steps: BTreeMap<u64, PartTimes<'a>>,
    /// The range that has the most time in each part.
    nodes: BTreeMap<Part<'a>, Option<NodeId>>,
}

impl<'a> Rank<'a> {
    /// Compares the traced steps if `uses_traced_steps`, and otherwise the measured ones that have the most detail.
    fn new(context: &'a BucketContext<'a>, uses_traced_steps: bool) -> Self {
        let mut steps = Vec::from_iter(if uses_traced_steps { &context.buckets.traced } else { context.steps() });
        if steps.iter().any(|step| step.has_range_timing) {
            steps.retain(|step| step.has_range_timing);
        }
        let mut mean_times = Vec::from_iter(MeanBuckets::new(steps.iter().copied()).times_ns);
        mean_times.sort_by(|a, b| a.1.total_cmp(&b.1));
        let split_step = |step: &&StepBuckets<'_>| {
            let times = step.times.iter().map(|(&bucket, time)| (bucket, time.as_f64()));
            (step.step.number, PartTimes::new(context, times))
        };
        Self {
            context,
            nodes: mean_times.iter().map(|&(bucket, _)| (get_part(context, bucket), bucket.node)).collect(),
            mean: PartTimes::new(context, mean_times.into_iter()),
            steps: steps.iter().map(split_step).collect(),
        }
    }

    /// Returns the range that has the most time in `part`.
    pub(super) fn get_node(&self, part: &Part<'a>) -> Option<NodeId> {
        *self.nodes.get(part)?
    }

    pub(super) fn get_range_name(&self, part: &Part<'a>) -> Option<String> {
        self.get_node(part).map(|node| self.context.worker.process.node(node).name.clone())
    }

    /// Returns the median distance between the ends of `part` on this rank and on `other`, if they share a clock.
    pub(super) fn measure_end_skew_ns(&self, other: &Self, part: &Part<'a>) -> Option<f64> {
        let process = self.context.worker.process;
        let other_process = other.context.worker.process;
        let is_same_host = !process.info.host.is_empty() && process.info.host == other_process.info.host;
        let has_wall_clocks = process.info.start_unix_ns > 0 && other_process.info.start_unix_ns > 0;
        if !(is_same_host && has_wall_clocks) {
            return None;
        }
        let other_ends = other.collect_unix_ends(part);
        let ends = self.collect_unix_ends(part);
        median(ends.iter().filter_map(|(number, end)| Some(end.0.abs_diff(other_ends.get(number)?.0) as f64)))
    }

    /// Returns the wall-clock time at which the last call of the range of `part` ends, by step number.
    fn collect_unix_ends(&self, part: &Part<'a>) -> BTreeMap<u64, Timestamp> {
        let timeline = &self.context.worker.process.timeline;
        let node = self.get_node(part);
        let find_end = |buckets: &StepBuckets<'_>| {
            let spans = self.context.buckets.host_track.find_spans_within(timeline, buckets.step.host);
            let span = spans.filter(|&span| Some(timeline.span(span).node) == node).last()?;
            let end = timeline.gpu_spans.get(&span).unwrap_or(&timeline.span(span).host).end;
            Some((buckets.step.number, convert_to_unix(self.context, end)))
        };
        self.context.steps().iter().filter_map(find_end).collect()
    }
}

fn convert_to_unix(context: &BucketContext<'_>, timestamp: Timestamp) -> Timestamp {
    Timestamp(context.worker.process.info.start_unix_ns.saturating_add(timestamp.0))
}

/// Returns the `contexts` that run at the same time and at the same pace, as ranks that synchronize do.
///
/// Where the input has no wall clock, only communication kernels or a declared world size show that they ran together.
/// Several workers of one process count only if they all communicate.
pub(super) fn collect_ranks<'a>(mut contexts: Vec<&'a BucketContext<'a>>) -> Vec<Rank<'a>> {
    contexts.retain(|context| !context.steps().is_empty());
    let [first, _, ..] = contexts[..] else { return Vec::new() };
    let all_communicate = contexts.iter().all(|context| {
        context.buckets.traced.iter().any(|step| step.sum_ns(|bucket| bucket.activity == Activity::Communication) > 0.0)
    });
    if !all_communicate {
        contexts.dedup_by_key(|context| std::ptr::from_ref(context.worker.process));
    }
    if contexts.iter().all(|context| context.worker.process.info.start_unix_ns > 0) {
        let get_midpoint = |interval: Interval| interval.start + interval.duration() / 2;
        let midpoint = median(contexts.iter().map(|context| get_midpoint(get_unix_interval(context))));
        contexts.retain(|context| midpoint.is_some_and(|midpoint| get_unix_interval(context).contains(midpoint)));
    } else if !all_communicate {
        contexts.retain(|context| context.worker.process.summary.status.world_size.is_some());
    }
    let median_ns = median(contexts.iter().map(|context| context.step_time)).unwrap_or(Nanoseconds::ZERO).as_f64();
    let max_difference_ns = first.config.max_rank_step_difference * median_ns;
    contexts.retain(|context| (context.step_time.as_f64() - median_ns).abs() <= max_difference_ns);
    contexts.into_iter().map(|context| Rank::new(context, all_communicate)).collect()
}

/// Returns the wall-clock interval from the start of the first measured step to the end of the last.
fn get_unix_interval(context: &BucketContext<'_>) -> Interval {
    let start = context.steps().first().map_or_default(|buckets| buckets.step.host.start);
    let end = context.steps().last().map_or(start, |buckets| buckets.step.host.end.max(start));
    Interval { start: convert_to_unix(context, start), end: convert_to_unix(context, end) }
}
