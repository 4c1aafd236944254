//! Workers: the units that a report compares.
//!
//! A *worker* is a track that has steps, whichever threads run them, or a whole process if it has none. Its *primary
//! step* node is its training step, or else its most frequent one. A worker *owns* the nodes of its track, and the
//! calls and GPU operations made by its threads or on their behalf. A process's first worker also owns everything that
//! belongs to no stepping thread.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use stepscope_format::StepStats;
use stepscope_model::{NodeId, ThreadId};

use crate::{CallIndex, LinkedOperation, Process, Profile, Step};

/// A stepping track, or a process that has none.
#[derive(Clone, Copy, Debug)]
pub struct Worker<'a> {
    /// Its process.
    pub process: &'a Process,
    /// Its primary step node: that of its training steps, or else its most frequent one.
    pub step: Option<NodeId>,
    /// Whether it is its process's first worker, which also owns the threads that take no steps.
    pub is_first: bool,
}

impl Profile {
    /// Returns the workers of all processes.
    pub fn workers(&self) -> Vec<Worker<'_>> {
        self.processes.iter().flat_map(Process::workers).collect()
    }
}

impl Process {
    /// Returns its workers, of which there is at least one.
    pub fn workers(&self) -> Vec<Worker<'_>> {
        let mut step_nodes: Vec<_> = self.summary.steps.iter().collect();
        step_nodes.sort_by_key(|&(&node, stats)| {
            (self.find_track(node), !self.node(node).kind.is_training_step(), Reverse(stats.host.count))
        });
        step_nodes.dedup_by_key(|(node, _)| self.find_track(**node));
        if step_nodes.is_empty() {
            return vec![Worker { process: self, step: None, is_first: true }];
        }
        let primary_steps = step_nodes.into_iter().map(|(&node, _)| Some(node));
        primary_steps.enumerate().map(|(index, step)| Worker { process: self, step, is_first: index == 0 }).collect()
    }
}

impl<'a> Worker<'a> {
    /// Returns the track of its stepping thread.
    pub fn track(&self) -> Option<NodeId> {
        self.step.map(|step| self.process.find_track(step))
    }

    /// Returns the step times of its primary step node.
    pub fn step_stats(&self) -> Option<&'a StepStats> {
        self.process.summary.steps.get(&self.step?)
    }

    /// Returns those of its primary steps that are in the timeline, in order.
    pub fn collect_steps(&self) -> Vec<&'a Step> {
        let timeline = &self.process.timeline;
        let mut steps: Vec<_> =
            timeline.steps.iter().filter(|step| Some(timeline.span(step.span).node) == self.step).collect();
        steps.sort_by_key(|step| step.host);
        steps
    }

    /// Returns the GPU operations that it owns, by start time.
    pub fn collect_operations(&self) -> Vec<&'a LinkedOperation> {
        let owns_call = self.create_call_filter();
        self.process.timeline.operations.iter().filter(|operation| owns_call(operation.call)).collect()
    }

    /// Returns a predicate for the calls that it owns. `None` stands for the launch of an operation that has no call.
    pub fn create_call_filter(&self) -> impl Fn(Option<CallIndex>) -> bool {
        let process = self.process;
        let timeline = &process.timeline;
        let own_track = self.track();
        // All step spans are searched, because each poll of an async step may be on another thread.
        let step_spans = timeline.spans.iter().filter(|span| process.summary.steps.contains_key(&span.node));
        let tracks: BTreeMap<ThreadId, NodeId> =
            step_spans.map(|span| (span.thread, process.find_track(span.node))).collect();
        move |call| {
            let owner = call.and_then(|call| timeline.call(call).owner);
            match owner.and_then(|owner| tracks.get(&owner.thread)) {
                Some(&track) => Some(track) == own_track,
                None => self.is_first,
            }
        }
    }

    /// Returns the nodes that it owns, other than tracks.
    pub fn collect_nodes(&self) -> Vec<NodeId> {
        let process = self.process;
        let stepping_tracks: BTreeSet<_> = process.stepping_tracks().collect();
        let own_track = self.track();
        let owns_track = |track| Some(track) == own_track || (self.is_first && !stepping_tracks.contains(&track));
        let tracks = process.map_nodes_to_tracks();
        process.node_ids().filter(|&id| process.node(id).parent.is_some() && owns_track(tracks[id.index()])).collect()
    }
}
