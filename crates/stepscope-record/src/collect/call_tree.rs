//! The call tree, and each node's metrics since the last batch.
//!
//! A node stands for one name under one parent. Past a limit on depth, children or nodes, further ranges under a parent
//! are counted in its one *overflow* child.

use std::collections::BTreeMap;
use std::mem::take;

use rustc_hash::FxHashMap;
use stepscope_core::{CallsiteId, warn_once};
use stepscope_format::{
    CallTreeNode, Counter, INITIAL_STEP_COUNT, InitialStepTotals, NodeKind, NodeTotals, SourceLocation, Summary,
};
use stepscope_model::{DurationSum, HistogramBuilder, Nanoseconds, NodeId, Timestamp, truncate_name};

use super::step_stats::{StepSample, StepStatsBuilder, StepWork, to_weight};
use crate::config::RecorderConfig;

const RECENT_CHILD_COUNT: usize = 1024;
const MAX_DEPTH: u8 = 64;
const OVERFLOW_NAME: &str = "(other ranges)";

/// The call whose GPU span is measured.
#[derive(Clone, Copy)]
pub(super) struct GpuSample {
    pub(super) node: NodeId,
    /// The number of the training step that it lies in.
    pub(super) step: Option<u64>,
    /// The negated base-2 logarithm of the probability that it is measured.
    pub(super) weight_log2: u8,
}

struct Node {
    parent: Option<NodeId>,
    kind: NodeKind,
    depth: u8,
    child_count: usize,
    totals: NodeTotals,
    /// Becomes the totals' histogram when the summary is taken.
    histogram: HistogramBuilder,
    /// Its time in the training step that is in progress.
    in_current_step: DurationSum,
    /// Set once a step node has had a step.
    steps: Option<Box<StepStatsBuilder>>,
}

#[derive(PartialEq, Eq, Hash)]
struct ChildKey {
    parent: NodeId,
    kind: NodeKind,
    name: String,
}

#[derive(Clone, Copy)]
struct CachedChild {
    parent: NodeId,
    callsite: CallsiteId,
    child: NodeId,
}

pub(super) struct CallTree {
    nodes: Vec<Node>,
    max_nodes: usize,
    max_buckets_per_series: u64,
    /// How many more [`InitialStepTotals`] may be stored.
    remaining_initial_entries: usize,
    children_by_name: FxHashMap<ChildKey, NodeId>,
    /// A direct-mapped cache in front of `children_by_callsite`, which is a cache in front of `children_by_name`.
    recent_children: Box<[Option<CachedChild>; RECENT_CHILD_COUNT]>,
    children_by_callsite: FxHashMap<(NodeId, CallsiteId), NodeId>,
    /// The nodes that have been added since the last summary.
    new_nodes: Vec<CallTreeNode>,
    counters: BTreeMap<NodeId, Counter>,
}

impl CallTree {
    pub(super) fn new(config: &RecorderConfig) -> Self {
        Self {
            nodes: Vec::new(),
            max_nodes: config.max_nodes(),
            max_buckets_per_series: config.max_buckets_per_series(),
            remaining_initial_entries: config.max_total_buckets(),
            children_by_name: FxHashMap::default(),
            recent_children: Box::new([None; _]),
            children_by_callsite: FxHashMap::default(),
            new_nodes: Vec::new(),
            counters: BTreeMap::new(),
        }
    }

    /// Adds a root called `name`.
    pub(super) fn add_track(&mut self, name: &str) -> NodeId {
        self.add_node(None, NodeKind::Track, name, None)
    }

    /// Returns the child of `parent` for `callsite`, adding it if necessary. A callsite always has the same `kind`.
    #[inline(always)]
    pub(super) fn get_child(&mut self, parent: NodeId, kind: NodeKind, callsite: CallsiteId) -> NodeId {
        let index = (parent.index() * 33 + callsite.index()) % RECENT_CHILD_COUNT;
        if let Some(recent) = self.recent_children[index]
            && recent.parent == parent
            && recent.callsite == callsite
        {
            return recent.child;
        }
        let child = self.get_uncached_child(parent, kind, callsite);
        self.recent_children[index] = Some(CachedChild { parent, callsite, child });
        child
    }

    #[inline(never)]
    fn get_uncached_child(&mut self, parent: NodeId, kind: NodeKind, callsite: CallsiteId) -> NodeId {
        if let Some(&child) = self.children_by_callsite.get(&(parent, callsite)) {
            return child;
        }
        // Many callsites can map to one overflow node, so the limit on nodes does not bound the cache.
        if self.children_by_callsite.len() > 8 * self.max_nodes {
            self.children_by_callsite.clear();
        }
        let child = self.get_child_by_name(parent, kind, callsite.callsite().name(), Some(callsite));
        self.children_by_callsite.insert((parent, callsite), child);
        child
    }

    /// Returns the child of `parent` called `name`, adding it if necessary.
    ///
    /// If there is no room for it, returns the parent's overflow child, or `parent` itself if there is no room for that.
    pub(super) fn get_child_by_name(
        &mut self,
        parent: NodeId,
        kind: NodeKind,
        name: &str,
        callsite: Option<CallsiteId>,
    ) -> NodeId {
        let key = ChildKey { parent, kind, name: name.to_owned() };
        if let Some(&child) = self.children_by_name.get(&key) {
            return child;
        }
        if self.nodes[parent.index()].kind == NodeKind::Overflow {
            return parent;
        }
        if self.has_room_for_child(parent, kind) {
            let child = self.add_node(Some(parent), kind, name, callsite);
            self.children_by_name.insert(key, child);
            return child;
        }
        if kind == NodeKind::Overflow {
            return parent;
        }
        warn_once(format_args!(
            "some ranges are counted together as `{OVERFLOW_NAME}`: a recording holds {} call tree nodes, \
             with {} children each, {MAX_DEPTH} deep",
            self.max_nodes,
            self.max_children()
        ));
        self.get_child_by_name(parent, NodeKind::Overflow, OVERFLOW_NAME, None)
    }

    /// Returns the limit on one node's children, which keeps them from using up all the nodes.
    fn max_children(&self) -> usize {
        self.max_nodes / 4
    }

    /// Returns whether the limits allow a new child of `kind` under `parent`.
    fn has_room_for_child(&self, parent: NodeId, kind: NodeKind) -> bool {
        let Node { depth, child_count, .. } = self.nodes[parent.index()];
        let node_count = self.nodes.len();
        let is_within_limits =
            depth < MAX_DEPTH && node_count < self.max_nodes && (child_count < self.max_children() || kind.is_step());
        // Training steps and overflow nodes may exceed the limit by a quarter, and without bound under a track.
        let is_essential = kind == NodeKind::Overflow || kind.is_training_step();
        is_within_limits || (is_essential && (depth == 0 || node_count < self.max_nodes / 4 * 5))
    }

    fn add_node(&mut self, parent: Option<NodeId>, kind: NodeKind, name: &str, callsite: Option<CallsiteId>) -> NodeId {
        let mut depth = 0;
        if let Some(parent) = parent {
            let parent = &mut self.nodes[parent.index()];
            parent.child_count += 1;
            depth = parent.depth + 1;
        }
        let source = callsite
            .map(CallsiteId::callsite)
            .filter(|callsite| !callsite.file().is_empty())
            .map(|callsite| SourceLocation { file: callsite.file().to_owned(), line: callsite.line() });
        let argb = callsite.and_then(CallsiteId::argb);
        self.new_nodes.push(CallTreeNode { parent, kind, name: truncate_name(name).to_owned(), source, argb });
        self.nodes.push(Node {
            parent,
            kind,
            depth,
            child_count: 0,
            totals: NodeTotals::default(),
            histogram: HistogramBuilder::default(),
            in_current_step: DurationSum::default(),
            steps: None,
        });
        NodeId(self.nodes.len() as u32 - 1)
    }

    /// Returns whether `node` is `ancestor` or one of its descendants.
    pub(super) fn is_in_subtree(&self, node: NodeId, ancestor: NodeId) -> bool {
        std::iter::successors(Some(node), |node| self.nodes[node.index()].parent).any(|node| node == ancestor)
    }

    /// Counts a call of `node` that took `duration` on the host.
    #[inline(always)]
    pub(super) fn add_call(&mut self, node: NodeId, duration: Nanoseconds) {
        let node = &mut self.nodes[node.index()];
        node.totals.host += DurationSum::from_duration(duration);
        node.histogram.add(duration);
    }

    /// Counts a call of `node` that has no time of its own, such as a mark.
    #[inline]
    pub(super) fn add_untimed_call(&mut self, node: NodeId) {
        self.nodes[node.index()].totals.host += DurationSum::from_duration(Nanoseconds::ZERO);
    }

    /// Adds a call to the node's time in the training step in progress. Returns whether it is its first in that step.
    #[inline(always)]
    pub(super) fn add_to_current_step(&mut self, node: NodeId, duration: Nanoseconds) -> bool {
        let in_current_step = &mut self.nodes[node.index()].in_current_step;
        *in_current_step += DurationSum::from_duration(duration);
        in_current_step.count == 1
    }

    /// Returns and resets the node's time in the training step in progress.
    #[inline]
    pub(super) fn take_current_step_time(&mut self, node: NodeId) -> DurationSum {
        take(&mut self.nodes[node.index()].in_current_step)
    }

    /// Adds the host time that `node` took in its track's training step number `step`.
    #[inline]
    pub(super) fn add_host_time_in_step(&mut self, node: NodeId, step: u64, time: DurationSum) {
        self.nodes[node.index()].totals.in_steps += time;
        if let Some(entry) = self.get_initial_step_entry(node, step) {
            entry.in_steps += time;
        }
    }

    /// Adds one call's GPU span, which ended `end_lag` after the host's.
    pub(super) fn add_gpu_span(&mut self, sample: GpuSample, duration: Nanoseconds, end_lag: Nanoseconds) {
        let weight = to_weight(sample.weight_log2).into();
        self.nodes[sample.node.index()].totals.add_gpu_span(duration, end_lag, weight);
        if let Some(entry) = sample.step.and_then(|step| self.get_initial_step_entry(sample.node, step)) {
            entry.gpu += DurationSum::from_repeated(duration, weight);
        }
    }

    /// Returns the node's totals for training step number `step`, if that is an initial step and there is room.
    fn get_initial_step_entry(&mut self, node: NodeId, step: u64) -> Option<&mut InitialStepTotals> {
        if step >= INITIAL_STEP_COUNT as u64 {
            return None;
        }
        let entries = &mut self.nodes[node.index()].totals.initial_steps;
        if entries.last().is_none_or(|entry| u64::from(entry.step) != step) {
            self.remaining_initial_entries = self.remaining_initial_entries.checked_sub(1)?;
            entries.push(InitialStepTotals { step: step as u8, ..InitialStepTotals::default() });
        }
        entries.last_mut()
    }

    /// Adds the next step of `node`, which did `work`.
    #[inline]
    pub(super) fn add_step(&mut self, node: NodeId, sample: &StepSample, work: StepWork) {
        self.nodes[node.index()].steps.get_or_insert_default().add(sample, work, self.max_buckets_per_series);
    }

    /// Excludes the next step of `node` from its step statistics.
    pub(super) fn skip_step(&mut self, node: NodeId) {
        self.nodes[node.index()].steps.get_or_insert_default().skip();
    }

    /// Adds a value to the series of `node`, unless the counter was merged into an overflow node.
    pub(super) fn add_counter_value(&mut self, node: NodeId, at: Timestamp, value: f64) {
        if self.nodes[node.index()].kind == NodeKind::Counter {
            let counter = self.counters.entry(node).or_default();
            counter.last = value;
            if value.is_finite() {
                let millisecond = at.0 / 1_000_000;
                counter.series.add(millisecond, value, self.max_buckets_per_series);
            }
        }
    }

    /// Returns the nodes and metrics that have been added since the previous call.
    pub(super) fn take_summary(&mut self) -> Summary {
        let mut totals = BTreeMap::new();
        let mut steps = BTreeMap::new();
        for (id, node) in (0..).map(NodeId).zip(&mut self.nodes) {
            steps.extend(node.steps.as_mut().and_then(|builder| builder.take_stats()).map(|stats| (id, stats)));
            if node.totals != NodeTotals::default() {
                let histogram = take(&mut node.histogram).finish();
                totals.insert(id, NodeTotals { histogram, ..take(&mut node.totals) });
            }
        }
        Summary {
            nodes: take(&mut self.new_nodes),
            totals,
            steps,
            counters: take(&mut self.counters),
            ..Summary::default()
        }
    }
}
