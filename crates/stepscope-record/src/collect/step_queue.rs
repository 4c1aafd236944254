//! One worker's step boundaries, in order, until all that is needed to account for them is known.
//!
//! A boundary waits for the GPU to reach its timing event, since the host can be many steps ahead. One at which the
//! worker moved to another thread waits until the previous thread's events have been read. The end of a resumable
//! step waits for the next boundary, which shows whether the step continues.

use std::collections::VecDeque;

use stepscope_core::event_buffer::{Resumption, StepInfo};
use stepscope_model::{CpuUsage, Interval, Nanoseconds, NodeId, ThreadId, Timestamp};

use super::gpu_events::GpuEventReader;
use super::span_buffer::SpanBuffer;
use super::step_clock::BoundaryTime;
use super::step_stats::StepWork;

/// A boundary takes about as much memory as this many spans.
const BOUNDARY_WEIGHT: usize = 8;

/// A step that has ended on the host.
pub(super) struct EndedStep {
    pub(super) span: Interval,
    /// The number of the timing event at its beginning.
    pub(super) begin_event: Option<u64>,
    /// The time in the inner steps that it holds.
    pub(super) inner_step_time: Nanoseconds,
    pub(super) work: StepWork,
    pub(super) cpu: Option<CpuUsage>,
    /// The spans since the previous step, of which its own is the last. An outer step holds those of a nested one.
    pub(super) spans: Option<Box<SpanBuffer>>,
    /// Whether none of those spans is missing.
    pub(super) is_complete: bool,
    /// Whether kernel tracing slowed it, or starting or stopping that did.
    pub(super) was_traced: bool,
}

impl EndedStep {
    fn weight(&self) -> usize {
        self.spans.as_ref().map_or(0, |spans| spans.weight())
    }

    /// Extends this piece of a step backwards, over the `earlier` pieces. Timing events are numbered per thread.
    fn prepend(&mut self, earlier: Self, is_same_thread: bool) {
        self.span.start = earlier.span.start;
        self.begin_event = earlier.begin_event.filter(|_| is_same_thread);
        self.inner_step_time += earlier.inner_step_time;
        self.cpu = None;
        self.is_complete &= earlier.is_complete;
        self.was_traced |= earlier.was_traced;
        self.spans = earlier.spans.zip(self.spans.take()).map(|(mut spans, later)| {
            spans.append_step_piece(*later, is_same_thread);
            spans
        });
    }
}

/// The step that a boundary is of.
#[derive(Clone, Copy)]
pub(super) struct StepIdentity {
    pub(super) node: NodeId,
    pub(super) info: StepInfo,
    /// Whether it is a named step, or nested in another.
    pub(super) is_inner: bool,
}

pub(super) enum BoundaryKind {
    Begin(StepIdentity),
    End(StepIdentity, EndedStep),
    Cancel(StepIdentity),
    /// The latest step will not be resumed.
    Closed,
    /// Events were dropped, so the steps that were open will have no end.
    Interrupted,
}

pub(super) struct Boundary {
    pub(super) kind: BoundaryKind,
    pub(super) thread: ThreadId,
    pub(super) host: Timestamp,
    /// The number of its timing event.
    pub(super) event: Option<u64>,
}

impl Boundary {
    fn weight(&self) -> usize {
        BOUNDARY_WEIGHT + if let BoundaryKind::End(_, step) = &self.kind { step.weight() } else { 0 }
    }

    /// Returns whether an earlier boundary may have been written by another thread.
    #[inline]
    fn may_follow_other_thread(&self) -> bool {
        match &self.kind {
            BoundaryKind::Begin(step) => step.info.has_moved,
            BoundaryKind::Closed => true,
            _ => false,
        }
    }

    #[inline]
    fn may_be_resumed(&self) -> bool {
        matches!(&self.kind, BoundaryKind::End(step, _) if step.info.resumption != Resumption::Never)
    }

    /// Returns whether it can be accounted for as soon as the boundaries before it have been.
    #[inline]
    pub(super) fn is_ready_at_once(&self) -> bool {
        self.event.is_none() && !self.may_follow_other_thread() && !self.may_be_resumed()
    }

    /// Returns its times, given its thread's `reader`.
    #[inline]
    pub(super) fn get_time(&self, step: &StepIdentity, reader: &GpuEventReader) -> BoundaryTime {
        let completion = match self.event {
            Some(event) => reader.get_arrival_time(event).map(|arrival| arrival.max(self.host)),
            None => (!step.info.has_timers).then_some(self.host),
        };
        BoundaryTime { host: self.host, completion }
    }
}

#[derive(Default)]
pub(super) struct StepQueue {
    /// By host time.
    boundaries: VecDeque<Boundary>,
    /// Their approximate memory, in units of one span.
    weight: usize,
    /// The end of the pieces so far of a step that has been resumed.
    suspended: Option<Boundary>,
}

impl StepQueue {
    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.boundaries.is_empty() && self.suspended.is_none()
    }

    /// Returns whether its latest step may have another piece.
    pub(super) fn may_resume_step(&self) -> bool {
        self.boundaries.back().map_or(self.suspended.is_some(), Boundary::may_be_resumed)
    }

    /// Returns whether its boundaries alone, without their spans, exceed `max_weight`.
    pub(super) fn is_overfull(&self, max_weight: usize) -> bool {
        self.boundaries.len() * BOUNDARY_WEIGHT > max_weight
    }

    /// Inserts `boundary`, without its spans if they would take the queue past `max_weight`.
    pub(super) fn push(&mut self, mut boundary: Boundary, max_weight: usize) {
        let total_weight = self.weight + self.suspended.as_ref().map_or(0, Boundary::weight) + boundary.weight();
        if let BoundaryKind::End(_, step) = &mut boundary.kind {
            step.spans.take_if(|_| total_weight > max_weight);
        }
        self.weight += boundary.weight();
        let index = self.boundaries.partition_point(|queued| queued.host <= boundary.host);
        self.boundaries.insert(index, boundary);
    }

    /// Removes the first boundary, unless it has to wait. The pieces of a resumed step come out as one step.
    ///
    /// All threads' events before `drained_until` have been pushed, and `is_awaiting_gpu` says whether a boundary's
    /// event is unread. With [`Timestamp::MAX`], no further boundary is expected.
    pub(super) fn pop(
        &mut self,
        drained_until: Timestamp,
        is_awaiting_gpu: impl Fn(&Boundary) -> bool,
    ) -> Option<Boundary> {
        let is_in_order = |boundary: &Boundary| !boundary.may_follow_other_thread() || boundary.host <= drained_until;
        loop {
            let first = self.boundaries.front().filter(|first| is_in_order(first) && !is_awaiting_gpu(first))?;
            let mut is_resumed = false;
            if first.may_be_resumed() {
                match self.boundaries.get(1).filter(|next| is_in_order(next)).map(|next| &next.kind) {
                    Some(BoundaryKind::Begin(next)) => is_resumed = next.info.resumption == Resumption::Resumed,
                    None if drained_until != Timestamp::MAX => return None,
                    _ => {}
                }
            }
            let mut boundary = self.pop_front()?;
            if let BoundaryKind::End(identity, step) = &mut boundary.kind
                && !identity.is_inner
                && let Some(Boundary { kind: BoundaryKind::End(earlier_identity, earlier), thread, .. }) =
                    self.suspended.take()
                && earlier_identity.info.number == identity.info.number
            {
                step.prepend(earlier, thread == boundary.thread);
            }
            if !is_resumed {
                return Some(boundary);
            }
            self.suspended = Some(boundary);
            self.pop_front();
        }
    }

    fn pop_front(&mut self) -> Option<Boundary> {
        self.boundaries.pop_front().inspect(|boundary| self.weight -= boundary.weight())
    }
}
