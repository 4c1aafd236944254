//! The call tree, whose nodes are the keys of all metrics.
//!
//! Each root is a *track*: one worker, or all other threads that share a pool name. Below it, a node stands
//! for all the calls of one name inside one parent.

use std::fmt;

use serde::{Deserialize, Serialize};
use stepscope_model::{NodeId, StepKind};

/// The recorder's counters of device memory in use are named this, a space, and the device's ordinal.
pub const DEVICE_MEMORY_COUNTER_PREFIX: &str = "memory in use on device";
/// The name of the track of the ranges that may end on another thread than they began on.
pub const ASYNC_TRACK_NAME: &str = "(any thread)";

/// What a [`CallTreeNode`] stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum NodeKind {
    /// A root: one worker, or all other threads that share a pool name.
    Track,
    /// The steps of one name. Its parent is a track, whatever ranges were open around it.
    Step(StepKind),
    /// A range.
    Range,
    /// A framework's own operator, in an imported trace.
    Operator,
    /// All the ranges inside its parent that exceed the limit on node count or on depth.
    Overflow,
    /// A mark.
    Mark,
    /// A counter.
    Counter,
}

impl NodeKind {
    /// Returns whether its calls have a duration.
    pub fn is_range(self) -> bool {
        matches!(self, Self::Step(_) | Self::Range | Self::Operator | Self::Overflow)
    }

    /// Returns whether it is a step of any kind.
    pub fn is_step(self) -> bool {
        matches!(self, Self::Step(_))
    }

    /// Returns whether it is a training step.
    pub fn is_training_step(self) -> bool {
        self == Self::Step(StepKind::Training)
    }
}

/// A line of source code. It displays as `file:line`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLocation {
    /// The file's path, as the compiler saw it.
    pub file: String,
    /// The line number, from 1.
    pub line: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// A node of the call tree.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallTreeNode {
    /// A node with a lower id, or `None` for a track.
    pub parent: Option<NodeId>,
    /// What it stands for.
    pub kind: NodeKind,
    /// Its own name, as the program supplied it.
    pub name: String,
    /// The call site of its first call.
    pub source: Option<SourceLocation>,
    /// The color of its first call.
    pub argb: Option<u32>,
}
