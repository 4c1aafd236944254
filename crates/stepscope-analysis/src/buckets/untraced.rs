//! The breakdown of an untraced step.
//!
//! The *frontier* at a host instant is when the GPU finishes all that was launched before it, and is never earlier than
//! that instant. A step's time runs from the frontier at its start to the frontier at its end, and a timing event
//! measures it at a range's boundary. In each interval in which one range is innermost, the frontier advances: up to the
//! interval's end on the host that is [`Activity::Host`], and beyond it [`Activity::GpuBacklog`].
//!
//! A step whose ranges have no events cannot tell a wait for the GPU from host work. The timed calls decide for it: a
//! *sync range* is one that mostly returns just as the GPU finishes the work launched before it.
//!
//! A step's time excludes the named steps in it, so the instants before each of those are moved later by its duration.

use std::collections::{BTreeMap, BTreeSet};

use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp};
use stepscope_profile::{Step, Worker};

use super::step::{Activity, StepBuckets};
use crate::config::AnalysisConfig;
use crate::host_track::{HostTrack, SelfTime};

/// The data that the breakdowns of one worker's untraced steps share.
pub(super) struct UntracedSplitter<'a> {
    worker: &'a Worker<'a>,
    host_track: &'a HostTrack,
    /// The frontier at each boundary of a timed range.
    frontiers: BTreeMap<Timestamp, Timestamp>,
    sync_nodes: BTreeSet<NodeId>,
    /// The start of the host work of each step of another kind, keyed by its end.
    named_step_starts: BTreeMap<Timestamp, Timestamp>,
}

impl<'a> UntracedSplitter<'a> {
    pub(super) fn new(worker: &'a Worker<'a>, host_track: &'a HostTrack, config: &AnalysisConfig) -> Self {
        let process = worker.process;
        let timeline = &process.timeline;
        let mut splitter = Self {
            worker,
            host_track,
            frontiers: BTreeMap::new(),
            sync_nodes: BTreeSet::new(),
            named_step_starts: BTreeMap::new(),
        };
        if process.steps_were_traced {
            return splitter;
        }
        // The host time of a range's calls that were syncs, less that of its other calls.
        let mut sync_balances_ns = BTreeMap::<NodeId, f64>::new();
        let mut has_named_steps = false;
        for &index in host_track.spans() {
            let span = timeline.span(index);
            if process.node(span.node).kind.is_step() {
                has_named_steps |= Some(span.node) != worker.step;
            } else if let Some(gpu_time) = timeline.gpu_spans.get(&index) {
                splitter.frontiers.insert(span.host.start, gpu_time.start);
                splitter.frontiers.insert(span.host.end, gpu_time.end);
                let host_ns = span.host.duration().as_f64();
                let is_sync = gpu_time.start.0.abs_diff(span.host.end.0) as f64 <= config.min_cause_fraction * host_ns;
                *sync_balances_ns.entry(span.node).or_default() += if is_sync { host_ns } else { -host_ns };
            }
        }
        splitter.sync_nodes.extend(sync_balances_ns.into_iter().filter(|&(_, ns)| ns > 0.0).map(|(node, _)| node));
        if has_named_steps {
            let track = worker.track();
            for step in &timeline.steps {
                let node = timeline.span(step.span).node;
                if Some(node) != worker.step && process.node(node).parent == track && step.host.start < step.host.end {
                    splitter.named_step_starts.insert(step.host.end, step.host.start);
                }
            }
        }
        splitter
    }

    /// Returns the breakdown of the untraced `step`.
    pub(super) fn split_step<'s>(&self, step: &'s Step) -> StepBuckets<'s> {
        let host = self.extend_over_named_steps(step.host);
        let mut buckets = StepBuckets::new(step, host, self.worker.process, self.host_track);
        buckets.has_range_timing = self.frontiers.range(host.start..host.end).any(|(&time, _)| time > host.start);
        let clamp = |timestamp: Timestamp| timestamp.clamp(step.time.start, step.time.end);

        let excluded_parts = self.host_track.split(host).filter(|part| self.is_in_named_step(part));
        let mut shift: Nanoseconds = excluded_parts.map(|part| part.duration).sum();
        let mut part_end = host.start;
        let mut frontier = clamp(host.start + shift);
        buckets.add(None, Activity::Unattributed, frontier - step.time.start);
        for part in self.host_track.split(host) {
            part_end = part_end + part.duration;
            if self.is_in_named_step(&part) {
                shift -= part.duration;
                continue;
            }
            let node = self.get_node(&part);
            let host_end = clamp(part_end + shift).max(frontier);
            let is_sync = !buckets.has_range_timing && node.is_some_and(|node| self.sync_nodes.contains(&node));
            if is_sync {
                buckets.add(self.worker.step, Activity::GpuBacklog, host_end - frontier);
            } else {
                buckets.add(node, Activity::Host, host_end - frontier);
            }
            frontier = self.frontiers.get(&part_end).map_or(host_end, |&time| clamp(time + shift).max(host_end));
            buckets.add(node, Activity::GpuBacklog, frontier - host_end);
        }
        buckets.add(self.worker.step, Activity::GpuBacklog, step.time.end - frontier);
        buckets.finish()
    }

    /// Moves the start of `host` back over the named steps just before it, and over the code between them.
    fn extend_over_named_steps(&self, host: Interval) -> Interval {
        let starts = std::iter::successors(Some(host.start), |end| self.named_step_starts.get(end).copied());
        Interval { start: starts.last().unwrap_or(host.start), end: host.end }
    }

    fn get_node(&self, part: &SelfTime) -> Option<NodeId> {
        part.span.map(|span| self.worker.process.timeline.span(span).node)
    }

    /// Returns whether `part` lies in a step of another kind than the worker's primary one.
    fn is_in_named_step(&self, part: &SelfTime) -> bool {
        let process = self.worker.process;
        let is_named_step = |node| process.node(node).kind.is_step() && Some(node) != self.worker.step;
        self.get_node(part).is_some_and(|node| process.ancestors(node).any(is_named_step))
    }
}
