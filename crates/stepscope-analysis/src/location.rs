//! References to ranges that stay valid without the profile.

use stepscope_model::NodeId;
use stepscope_profile::{CallTreeNode, Process, Worker};

/// A range in the call tree.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RangeRef {
    /// The names of the ranges from the outermost to this one.
    pub path: Vec<String>,
    /// Its source location, as `file:line`.
    pub source: Option<String>,
}

impl RangeRef {
    pub(crate) fn new(process: &Process, node: NodeId) -> Self {
        Self { path: get_path(process, node), source: get_source_location(process.node(node)) }
    }

    /// Returns the range's own name, which is the last in its path.
    pub fn name(&self) -> &str {
        self.path.last().map_or("", String::as_str)
    }
}

/// The part of a training loop in which a cost occurs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    /// Inside a range.
    Range(RangeRef),
    /// Inside the step, but outside all of its child ranges.
    StepSelfTime,
    /// Between two steps, and outside all ranges.
    BetweenSteps,
}

impl Location {
    /// Returns the location whose innermost call tree node is `node`.
    pub(crate) fn new(worker: &Worker<'_>, node: Option<NodeId>) -> Self {
        match node {
            None => Self::BetweenSteps,
            Some(_) if node == worker.step => Self::StepSelfTime,
            Some(node) => Self::Range(RangeRef::new(worker.process, node)),
        }
    }

    /// Returns the range's name, if the location is a range.
    pub fn range_name(&self) -> Option<&str> {
        match self {
            Self::Range(range) => Some(range.name()),
            Self::StepSelfTime | Self::BetweenSteps => None,
        }
    }
}

/// Returns the names of the ranges from the outermost to `node`.
pub(crate) fn get_path(process: &Process, node: NodeId) -> Vec<String> {
    process.get_name_path(node).into_iter().map(str::to_owned).collect()
}

/// Returns the source location of `node`, as `file:line`.
pub(crate) fn get_source_location(node: &CallTreeNode) -> Option<String> {
    node.source.as_ref().map(ToString::to_string)
}

/// Returns the name of the thread, or group of threads, whose call tree contains `node`.
pub(crate) fn get_thread_name(process: &Process, node: NodeId) -> String {
    process.node(process.find_track(node)).name.clone()
}
