//! A run and its processes.

use std::collections::BTreeMap;
use std::process::ExitStatus;

use stepscope_format::{CallTreeNode, DeviceInfo, NodeKind, NodeTotals, ProcessInfo, Summary, Tables};
use stepscope_model::{DeviceId, DurationSum, Nanoseconds, NodeId};

use crate::{InputNote, Source, Span, SpanIndex, Timeline};

/// The maximum number of buckets in a series that an importer builds. It equals the recorder's default.
pub(crate) const MAX_SERIES_BUCKETS: u64 = 16_384;
/// The time between the positions of a counter's series.
pub(crate) const COUNTER_POSITION_NS: u64 = 1_000_000;

/// One run of a program or of a job.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    /// The processes, by rank.
    pub processes: Vec<Process>,
    /// What was left out while reading, and why.
    pub notes: Vec<InputNote>,
    /// How the profiled command ended. No file holds this, so only `stepscope run` sets it.
    pub exit: Option<ExitStatus>,
}

/// The profile of one process.
#[derive(Clone, Debug, Default)]
pub struct Process {
    /// Its identity.
    pub info: ProcessInfo,
    /// What produced its events.
    pub source: Source,
    /// Its threads, devices and clock readings. Its strings are in the timeline.
    pub tables: Tables,
    /// Its aggregate metrics, over its whole duration.
    pub summary: Summary,
    /// Its individual events, where they are known.
    pub timeline: Timeline,
    /// The GPU work that each node's calls launched, within the trace windows.
    pub gpu_busy: BTreeMap<NodeId, GpuBusy>,
    /// The number of events that were discarded because their timestamps were missing or implausible.
    pub discarded_event_count: u64,
    /// Whether all its launches come from threads other than the stepping one, which does not wait for them.
    pub launches_deferred: bool,
    /// Whether its step times were measured with tracing on, because there are no others.
    pub steps_were_traced: bool,
    /// Whether the input names no steps, and they were inferred from the repetition in its launches.
    pub steps_were_inferred: bool,
    /// Whether its file ends before the process did.
    pub truncated: bool,
    /// Whether it is still recording.
    pub live: bool,
    /// Whether the recorder's latest write failed, so that its metrics are incomplete.
    pub write_failed: bool,
    /// The code that it passed to `exit`, if the recorder saw that.
    pub exit_code: Option<i32>,
}

/// The GPU work that a node's traced calls launched, including that of their children.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GpuBusy {
    /// The number of calls that were traced.
    pub call_count: u64,
    /// The sum, over those calls, of the length of the union of their operations.
    pub busy_time: Nanoseconds,
    /// The durations of their kernels.
    pub kernels: DurationSum,
}

impl Process {
    /// Returns its rank, or 0 if it has none.
    pub fn rank(&self) -> u32 {
        self.summary.status.rank.unwrap_or(0)
    }

    /// Returns the product names of its devices.
    pub fn device_names(&self) -> impl Iterator<Item = &str> {
        self.tables.devices.iter().map(|device| device.name.as_str())
    }

    /// Sets its devices from a trace that has only their `names`.
    pub(crate) fn set_device_names(&mut self, names: &[String]) {
        let create_device =
            |(index, name): (u32, &String)| DeviceInfo { id: DeviceId(index), name: name.clone(), uuid: None };
        self.tables.devices = (0..).zip(names).map(create_device).collect();
    }

    /// Returns how many steps of the step node `step` have finished, including those that were not timed.
    pub fn step_count(&self, step: NodeId) -> u64 {
        self.totals(step).map_or(0, |totals| totals.host.count)
    }

    /// Returns the call tree node `id`.
    pub fn node(&self, id: NodeId) -> &CallTreeNode {
        &self.summary.nodes[id.index()]
    }

    /// Returns the ids of all its nodes. Parents precede their children.
    pub fn node_ids(&self) -> impl DoubleEndedIterator<Item = NodeId> + ExactSizeIterator + Clone + use<> {
        (0..self.summary.nodes.len() as u32).map(NodeId)
    }

    /// Returns `id`, its parent, and so on up to its track.
    pub fn ancestors(&self, id: NodeId) -> impl Iterator<Item = NodeId> {
        std::iter::successors(Some(id), |&id| self.node(id).parent)
    }

    /// Returns whether `id` is `root` or one of its descendants.
    pub fn is_in_subtree(&self, id: NodeId, root: NodeId) -> bool {
        self.ancestors(id).any(|ancestor| ancestor == root)
    }

    /// Returns the track, that is the root, above `id`.
    pub fn find_track(&self, id: NodeId) -> NodeId {
        self.ancestors(id).last().unwrap_or(id)
    }

    /// Returns the track of every node, indexed by node id.
    pub fn map_nodes_to_tracks(&self) -> Vec<NodeId> {
        let mut tracks = Vec::with_capacity(self.summary.nodes.len());
        for id in self.node_ids() {
            tracks.push(self.node(id).parent.map_or(id, |parent| tracks[parent.index()]));
        }
        tracks
    }

    /// Appends `node` to the call tree, and returns its id.
    pub(crate) fn add_node(&mut self, node: CallTreeNode) -> NodeId {
        self.summary.nodes.push(node);
        NodeId(self.summary.nodes.len() as u32 - 1)
    }

    /// Appends `span` to the timeline and adds it to its node's totals. Returns its index.
    pub(crate) fn add_span(&mut self, span: Span) -> SpanIndex {
        let totals = self.summary.totals.entry(span.node).or_default();
        totals.host += DurationSum::from_duration(span.host.duration());
        totals.histogram.add(span.host.duration());
        self.timeline.spans.push(span);
        self.timeline.spans.len() as SpanIndex - 1
    }

    /// Returns whether the span at `index` is a call of a step node.
    pub(crate) fn is_step_span(&self, index: SpanIndex) -> bool {
        self.node(self.timeline.span(index).node).kind.is_step()
    }

    /// Returns the track of each step node. A track with several kinds of step is repeated.
    pub fn stepping_tracks(&self) -> impl Iterator<Item = NodeId> {
        self.summary.steps.keys().map(|&step| self.find_track(step))
    }

    /// Returns the names of the nodes from below the track down to `id`.
    pub fn get_name_path(&self, id: NodeId) -> Vec<&str> {
        let nodes = self.ancestors(id).map(|id| self.node(id)).filter(|node| node.kind != NodeKind::Track);
        let mut names: Vec<_> = nodes.map(|node| node.name.as_str()).collect();
        names.reverse();
        names
    }

    /// Returns the metrics of the node `id`, if it has any.
    pub fn totals(&self, id: NodeId) -> Option<&NodeTotals> {
        self.summary.totals.get(&id)
    }
}
