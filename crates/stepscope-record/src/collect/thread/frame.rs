//! An entry of a thread's stack of open ranges.

use stepscope_core::Payload;
use stepscope_core::event_buffer::RangeToken;
use stepscope_model::{Nanoseconds, NodeId, Timestamp};

use crate::collect::step_queue::StepIdentity;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FrameKind {
    Range,
    /// A range that has the same node as the enclosing range, whose time includes its own.
    Merged,
    Step,
}

/// The probe at a range's beginning.
#[derive(Clone, Copy)]
pub(super) struct BeginProbe {
    /// The number of its timing event.
    pub(super) event: Option<u64>,
    pub(super) cpu_time: Nanoseconds,
    /// The negated base-2 logarithm of the probability of that event.
    pub(super) weight_log2: u8,
}

/// What the frame of a step has besides.
pub(super) struct OpenStep {
    pub(super) token: RangeToken,
    pub(super) identity: StepIdentity,
}

/// An open range.
#[derive(Clone, Copy)]
pub(super) struct Frame {
    pub(super) token: RangeToken,
    pub(super) node: NodeId,
    pub(super) kind: FrameKind,
    pub(super) start: Timestamp,
    /// Whether it is, or lies in, an inner step: a named step, or a nested one.
    pub(super) is_in_inner_step: bool,
    /// The thread's total time in inner steps when it began.
    pub(super) inner_step_time_at_start: Nanoseconds,
    pub(super) begin_probe: Option<BeginProbe>,
    pub(super) payload: Option<Payload>,
}

impl Frame {
    #[inline(always)]
    pub(super) fn new(
        token: RangeToken,
        node: NodeId,
        kind: FrameKind,
        start: Timestamp,
        is_in_inner_step: bool,
    ) -> Self {
        let inner_step_time_at_start = Nanoseconds::ZERO;
        Self { token, node, kind, start, is_in_inner_step, inner_step_time_at_start, begin_probe: None, payload: None }
    }
}
