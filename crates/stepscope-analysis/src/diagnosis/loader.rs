//! Waits for loader threads.
//!
//! A *wait* is a call of a loading range in which the stepping thread is mostly off the CPU, where that was measured.
//! Only the part of it that no GPU work hides is a cost. A *pool* is the sibling ranges of background threads whose
//! names differ only in their digits. A pool is the *loader* if it works during most of the waiting time, and either
//! works only then, or ends one of its ranges just before most waits end.

use std::collections::{BTreeMap, BTreeSet};

use stepscope_model::{Interval, Nanoseconds, NodeId, get_thread_pool_name};
use stepscope_profile::{NodeKind, Process, Role, Span};

use super::rules::{assess_thread_count, count_required_threads};
use crate::buckets::{Activity, Bucket};
use crate::diagnosis::bucket_context::{BucketContext, Gain, StepGain};
use crate::evidence::{Evidence, LoaderWait};
use crate::finding::{Finding, FindingKind};
use crate::location::Location;

/// The calls of one pool.
struct Pool<'a> {
    /// The range in which its threads spend most time.
    node: NodeId,
    /// The calls of the threads that call that range, sorted by start.
    spans: Vec<&'a Span>,
}

/// How a pool's work relates to the waits.
struct Loader<'a> {
    pool: &'a Pool<'a>,
    /// The waiting time that ends just after one of the pool's ranges.
    released_time: Nanoseconds,
    /// Whether the pool also works while the loop does not wait.
    is_prefetching: bool,
}

/// Returns a finding for each loading range that waits for a loader.
pub(super) fn find_loader_waits(context: &BucketContext<'_>) -> Vec<Finding> {
    let process = context.worker.process;
    let mut pools = None;
    let mut findings = Vec::new();
    for wait_node in find_loading_nodes(context) {
        let Some(waits) = collect_waits(context, wait_node) else { continue };
        let gain = estimate_wait_gain(context, wait_node, waits.blocked_fraction);
        if gain.mean_ns < context.config.min_gain_fraction * context.step_time.as_f64() {
            continue;
        }
        let pools = pools.get_or_insert_with(|| collect_pools(process));
        let Some(loader) = find_loader(context, pools, waits.intervals) else { continue };
        findings.push(create_finding(context, wait_node, &loader, gain));
    }
    findings
}

/// Returns whether `finding` describes the same time as one of `loader_waits`: host work or slow steps in its wait.
pub(super) fn is_explained_by_loader(finding: &Finding, loader_waits: &[Finding]) -> bool {
    let contains_finding = |loader_wait: &Finding| match &loader_wait.evidence {
        Evidence::LoaderWait(LoaderWait { wait_location: Location::Range(wait), .. }) => {
            finding.range_path().is_some_and(|path| path.starts_with(&wait.path))
        }
        _ => false,
    };
    matches!(finding.kind(), FindingKind::HostWork | FindingKind::SlowSteps)
        && loader_waits.iter().any(contains_finding)
}

/// Returns the outermost loading ranges that the measured steps call.
fn find_loading_nodes(context: &BucketContext<'_>) -> BTreeSet<NodeId> {
    let process = context.worker.process;
    let is_loading = |node| process.get_role(node) == Some(Role::Loading);
    let mut nodes: BTreeSet<_> = context.steps().iter().flat_map(|step| step.call_counts.keys().copied()).collect();
    nodes.retain(|&node| is_loading(node) && !process.ancestors(node).skip(1).any(is_loading));
    nodes
}

/// The calls of one loading range.
struct Waits {
    /// Sorted and disjoint.
    intervals: Vec<Interval>,
    /// The part of their time in which the thread was off the CPU. It is 1 if that was not measured.
    blocked_fraction: f64,
}

/// Returns the calls of `wait_node` in the measured steps, unless the thread mostly ran during them.
fn collect_waits(context: &BucketContext<'_>, wait_node: NodeId) -> Option<Waits> {
    let timeline = &context.worker.process.timeline;
    let spans =
        context.steps().iter().flat_map(|step| context.buckets.host_track.find_spans_within(timeline, step.step.host));
    let mut intervals = Vec::new();
    let mut elapsed_ns = 0.0;
    let mut cpu_ns = 0.0;
    for span in spans.filter(|&span| timeline.span(span).node == wait_node) {
        let host = timeline.span(span).host;
        intervals.push(host);
        if let Some(cpu_time) = timeline.cpu_times.get(&span) {
            elapsed_ns += host.duration().as_f64();
            cpu_ns += cpu_time.as_f64();
        }
    }
    let blocked_fraction = 1.0 - cpu_ns / f64::max(elapsed_ns, 1.0);
    (blocked_fraction > 0.5).then(|| Waits { intervals: Interval::union(intervals), blocked_fraction })
}

/// Returns the part `blocked_fraction` of the host time in `wait_node` that no GPU work hides.
fn estimate_wait_gain(context: &BucketContext<'_>, wait_node: NodeId, blocked_fraction: f64) -> Gain {
    let is_wait = |bucket: &Bucket| {
        bucket.activity == Activity::Host
            && bucket.node.is_some_and(|node| context.worker.process.is_in_subtree(node, wait_node))
    };
    let step_gains = context.steps().iter().map(|step| StepGain {
        gain_ns: blocked_fraction * step.sum_ns(is_wait),
        weight: step.step.weight,
        variance: 0.0,
    });
    context.limit_host_gain(context.estimate_gain(step_gains))
}

/// Groups the ranges of the threads that take no steps into pools.
fn collect_pools(process: &Process) -> Vec<Pool<'_>> {
    let stepping_tracks: BTreeSet<_> = process.stepping_tracks().collect();
    let mut spans_by_parent = BTreeMap::<NodeId, Vec<&Span>>::new();
    for span in process.timeline.spans.iter().filter(|span| process.node(span.node).kind == NodeKind::Range) {
        if let Some(parent) = process.node(span.node).parent
            && !stepping_tracks.contains(&process.find_track(parent))
        {
            spans_by_parent.entry(parent).or_default().push(span);
        }
    }
    let mut spans_by_pool = BTreeMap::<_, Vec<&Span>>::new();
    for (parent, spans) in spans_by_parent {
        let pool_name = get_thread_pool_name(&process.node(process.find_track(parent)).name);
        spans_by_pool.entry((pool_name, process.get_name_path(parent))).or_default().extend(spans);
    }
    spans_by_pool.into_values().filter_map(|spans| Pool::new(process, spans)).collect()
}

impl<'a> Pool<'a> {
    /// Keeps those of `spans` whose threads call the range that takes most time. Returns `None` without spans.
    fn new(process: &Process, mut spans: Vec<&'a Span>) -> Option<Self> {
        let get_name = |span: &Span| process.node(span.node).name.as_str();
        let mut times_by_name = BTreeMap::<&str, Nanoseconds>::new();
        for span in &spans {
            let time = times_by_name.entry(get_name(span)).or_default();
            *time = time.saturating_add(span.host.duration());
        }
        let (name, _) = times_by_name.into_iter().max_by_key(|&(_, time)| time)?;
        let node = spans.iter().find(|span| get_name(span) == name)?.node;
        let threads: BTreeSet<_> = spans.iter().filter(|span| get_name(span) == name).map(|span| span.thread).collect();
        spans.retain(|span| threads.contains(&span.thread));
        spans.sort_unstable_by_key(|span| span.host);
        Some(Self { node, spans })
    }

    /// Returns the most calls that run at once. Threads may come and go, as with each epoch.
    fn count_concurrent_threads(&self) -> u64 {
        let mut ends: Vec<_> = self.spans.iter().map(|span| span.host.end).collect();
        ends.sort_unstable();
        let count_running = |(index, span): (usize, &&Span)| {
            (index + 1).saturating_sub(ends.partition_point(|&end| end <= span.host.start)) as u64
        };
        self.spans.iter().enumerate().map(count_running).max().unwrap_or(0).max(1)
    }

    /// Returns the sum over its threads of their working time within `intervals`, which must be sorted and disjoint.
    fn sum_work_ns(&self, intervals: &[Interval]) -> f64 {
        self.spans.iter().map(|span| span.host.overlap_all(intervals).as_f64()).sum()
    }

    /// Returns the total duration of those `waits` that end just after one of its calls.
    ///
    /// The ends of calls cut a wait into pieces. If they are unrelated to the wait's end, the last piece is on average
    /// half as long as the piece around a random instant. It must be under `max_fraction` of that piece.
    fn sum_released_time(&self, waits: &[Interval], max_fraction: f64) -> Nanoseconds {
        let mut ends: Vec<_> = self.spans.iter().map(|span| span.host.end).collect();
        ends.sort_unstable();
        let is_released = |wait: &&Interval| {
            let first_index = ends.partition_point(|&end| end <= wait.start);
            let mut piece_start = wait.start;
            let mut squared_piece_sum = 0.0;
            for &end in ends[first_index..].iter().take_while(|&&end| end <= wait.end) {
                squared_piece_sum += (end - piece_start).as_f64().powi(2);
                piece_start = end;
            }
            (wait.end - piece_start).as_f64() < max_fraction * squared_piece_sum / wait.duration().as_f64()
        };
        waits.iter().filter(is_released).map(|wait| wait.duration()).sum()
    }
}

fn sum_durations_ns(intervals: &[Interval]) -> f64 {
    intervals.iter().map(|interval| interval.duration().as_f64()).sum()
}

/// Returns the one of `pools` that `waits` are for, if any is.
fn find_loader<'a>(context: &BucketContext<'_>, pools: &'a [Pool<'a>], waits: Vec<Interval>) -> Option<Loader<'a>> {
    let min_fraction = context.config.min_cause_fraction;
    let step_intervals = Interval::union(context.steps().iter().map(|buckets| buckets.step.host));
    let wait_ns = sum_durations_ns(&waits);
    let other_ns = sum_durations_ns(&step_intervals) - wait_ns;

    // A recording keeps only a sample of the background threads' calls, so some waits have none to compare with.
    let mut background: Vec<_> = pools.iter().flat_map(|pool| &pool.spans).map(|span| span.host).collect();
    background.sort_unstable();
    let background = Interval::union(background);
    let observed_waits = waits.iter().filter(|wait| wait.overlap_all(&background) > Nanoseconds::ZERO);
    let observed_ns: f64 = observed_waits.map(|wait| wait.duration().as_f64()).sum();

    let assess_pool = |pool: &'a Pool<'a>| {
        let working = Interval::union(pool.spans.iter().map(|span| span.host));
        let covered_ns: f64 = working.iter().map(|interval| interval.overlap_all(&waits).as_f64()).sum();
        if covered_ns <= observed_ns / 2.0 {
            return None;
        }
        let work_in_waits_ns = pool.sum_work_ns(&waits);
        let other_work_ns = pool.sum_work_ns(&step_intervals) - work_in_waits_ns;
        let is_prefetching = other_work_ns * wait_ns >= min_fraction * work_in_waits_ns * other_ns;
        let released_time = pool.sum_released_time(&waits, min_fraction);
        let is_loader = !is_prefetching || released_time.as_f64() > observed_ns / 2.0;
        is_loader.then_some(Loader { pool, released_time, is_prefetching })
    };
    pools.iter().filter_map(assess_pool).max_by_key(|loader| loader.released_time)
}

/// Creates the finding for the waits in `wait_node`. It holds the loader's own range responsible.
fn create_finding(context: &BucketContext<'_>, wait_node: NodeId, loader: &Loader<'_>, gain: Gain) -> Finding {
    let process = context.worker.process;
    let step_ns = context.step_time.as_f64();
    let thread_count = loader.pool.count_concurrent_threads();
    // The totals cover all calls, where the timeline may hold a sample.
    let nodes: BTreeSet<_> = loader.pool.spans.iter().map(|span| span.node).collect();
    let total_work_ns: f64 = nodes.iter().filter_map(|&node| process.totals(node)).map(|t| t.host.total.as_f64()).sum();
    let work_ns = (total_work_ns / context.metrics.steps.count.max(1) as f64).min(thread_count as f64 * step_ns);
    let min_count = thread_count + u64::from(loader.is_prefetching);
    let required_count = count_required_threads(work_ns, step_ns - gain.mean_ns).max(min_count);
    let evidence = Evidence::LoaderWait(LoaderWait {
        wait_location: context.locate(Some(wait_node)),
        wait_fraction: gain.mean_ns / step_ns,
        loader_location: context.locate(Some(loader.pool.node)),
        thread_count,
        busy_fraction: work_ns / (thread_count as f64 * step_ns),
        is_prefetching: loader.is_prefetching,
        required_threads: assess_thread_count(required_count, thread_count, context.config),
    });
    context.create_finding(evidence, Some(loader.pool.node), gain)
}
