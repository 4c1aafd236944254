//! The causes of the host code between two API calls.
//!
//! A range is *call-free* if no API call is ever made inside it. Code is *long* if it lasts far longer than the usual
//! interval between launches. *Host work* is all of a call-free range that loads data or whose mean call is long, and
//! any other long time that one range takes between two calls. The rest is launch overhead, which belongs to its
//! *phase*: the enclosing forward pass, backward pass or optimizer, or else the enclosing child of the step.

use rustc_hash::FxHashMap;
use stepscope_model::{Interval, Nanoseconds, NodeId, ThreadId};
use stepscope_profile::{NodeKind, Role, Worker};

use super::cause::{Cause, CauseKind};
use super::graph::ExecutionGraph;
use crate::config::AnalysisConfig;
use crate::host_track::HostTrack;

/// How the code of one call tree node is classified.
#[derive(Clone, Copy, Default)]
struct NodeClass {
    phase: Option<NodeId>,
    /// The role of the innermost range around it that has one.
    role: Option<Role>,
    /// The outermost call-free range around it, or else the node itself.
    unit: Option<NodeId>,
    /// Whether all of `unit` is host work.
    is_host_work: bool,
}

/// The time that one unit takes between two calls.
struct UnitTime {
    class: NodeClass,
    duration: Nanoseconds,
    /// The number of intervals into which the unit's inner ranges split that time.
    part_count: usize,
}

pub(super) struct HostCodeClassifier<'a> {
    worker: Worker<'a>,
    track: HostTrack,
    max_tracer_fraction: f64,
    /// The duration from which code is long.
    long_threshold: Nanoseconds,
    /// Whether each node's subtree makes an API call.
    has_calls: Vec<bool>,
    classes: FxHashMap<NodeId, NodeClass>,
    /// The units of the current interval. It is a field so that its allocation is reused.
    units: Vec<UnitTime>,
}

impl<'a> HostCodeClassifier<'a> {
    pub(super) fn new(
        worker: Worker<'a>,
        thread: ThreadId,
        long_threshold: Nanoseconds,
        config: &AnalysisConfig,
    ) -> Self {
        let process = worker.process;
        let mut has_calls = vec![false; process.summary.nodes.len()];
        for span in process.timeline.calls.iter().filter_map(|call| call.owner?.span) {
            for node in process.ancestors(process.timeline.span(span).node) {
                if std::mem::replace(&mut has_calls[node.index()], true) {
                    break;
                }
            }
        }
        Self {
            worker,
            track: HostTrack::new(&worker, thread),
            max_tracer_fraction: config.max_tracer_fraction,
            long_threshold,
            has_calls,
            classes: FxHashMap::default(),
            units: Vec::new(),
        }
    }

    /// Returns the cause of the launches that are made in `node`.
    pub(super) fn get_launch_cause(&mut self, node: Option<NodeId>) -> Cause {
        Cause { kind: CauseKind::Launches, node: self.classify(node).phase }
    }

    /// Appends the code that runs in `interval` to `graph`.
    pub(super) fn append_code(&mut self, graph: &mut ExecutionGraph, interval: Interval) {
        let timeline = &self.worker.process.timeline;
        let mut units = std::mem::take(&mut self.units);
        for part in self.track.split(interval) {
            let node = part.span.map(|span| timeline.span(span).node);
            let class = classify_node(&self.worker, &self.has_calls, self.long_threshold, &mut self.classes, node);
            units.push(UnitTime { class, duration: part.duration, part_count: 1 });
        }
        // The track ends with the thread's last span.
        let uncovered = interval.duration().saturating_sub(units.iter().map(|unit| unit.duration).sum());
        units.push(UnitTime { class: NodeClass::default(), duration: uncovered, part_count: 1 });
        units.sort_unstable_by_key(|unit| unit.class.unit);
        units.dedup_by(|next, unit| {
            let is_same_unit = next.class.unit == unit.class.unit;
            if is_same_unit {
                unit.duration += next.duration;
                unit.part_count += 1;
            }
            is_same_unit
        });
        for unit in units.drain(..).filter(|unit| unit.duration > Nanoseconds::ZERO) {
            if unit.class.is_host_work || unit.duration >= self.long_threshold {
                self.append_host_work(graph, &unit);
            } else {
                self.append_overhead(graph, Cause { kind: CauseKind::Launches, node: unit.class.phase }, unit.duration);
            }
        }
        self.units = units;
    }

    /// Appends `duration` of launch overhead to `graph`.
    pub(super) fn append_overhead(&self, graph: &mut ExecutionGraph, cause: Cause, duration: Nanoseconds) {
        let id = graph.causes.intern(cause);
        graph.causes.get_totals_mut(id).duration += duration;
        graph.push_run(duration.as_f64(), self.max_tracer_fraction * duration.as_f64(), id);
    }

    fn append_host_work(&self, graph: &mut ExecutionGraph, unit: &UnitTime) {
        let class = unit.class;
        let id = graph.causes.intern(Cause { kind: CauseKind::HostWork, node: class.unit });
        if unit.duration >= self.long_threshold {
            graph.causes.add_occurrence(id, graph.step_count, Nanoseconds::ZERO);
        }
        let totals = graph.causes.get_totals_mut(id);
        totals.duration += unit.duration;
        totals.is_whole_range = class.is_host_work;
        let is_own_range =
            class.is_host_work && class.unit.is_some_and(|node| self.worker.process.node(node).kind == NodeKind::Range);
        if class.role.is_some_and(Role::is_model_computation) && !is_own_range {
            totals.dispatching_phase = class.phase;
        }
        // A tracer spends time only where it records an event.
        let has_no_events = class.is_host_work && unit.part_count == 1;
        let tracer_fraction = if has_no_events { 0.0 } else { self.max_tracer_fraction };
        graph.push_run(unit.duration.as_f64(), tracer_fraction * unit.duration.as_f64(), id);
    }

    fn classify(&mut self, node: Option<NodeId>) -> NodeClass {
        classify_node(&self.worker, &self.has_calls, self.long_threshold, &mut self.classes, node)
    }
}

/// Returns the class of `node`, and caches it and those of its ancestors in `classes`.
fn classify_node(
    worker: &Worker<'_>,
    has_calls: &[bool],
    long_threshold: Nanoseconds,
    classes: &mut FxHashMap<NodeId, NodeClass>,
    node: Option<NodeId>,
) -> NodeClass {
    let process = worker.process;
    let Some(node) = node.filter(|&node| process.node(node).kind != NodeKind::Track) else {
        return NodeClass::default();
    };
    if let Some(&class) = classes.get(&node) {
        return class;
    }
    let parent = classify_node(worker, has_calls, long_threshold, classes, process.node(node).parent);
    let is_call_free = |node: NodeId| !has_calls[node.index()] && !process.node(node).kind.is_step();
    let mut class = parent;
    if !parent.unit.is_some_and(is_call_free) {
        let own_role = process.get_role(node);
        class.unit = Some(node);
        class.role = own_role.or(parent.role);
        if class.role != parent.role || (parent.phase.is_none() && !process.node(node).kind.is_step()) {
            class.phase = Some(node);
        }
        let mean_ns = process.totals(node).and_then(|totals| totals.host.mean_ns()).unwrap_or(0.0);
        class.is_host_work =
            is_call_free(node) && (own_role == Some(Role::Loading) || mean_ns >= long_threshold.as_f64());
    }
    classes.insert(node, class);
    class
}
