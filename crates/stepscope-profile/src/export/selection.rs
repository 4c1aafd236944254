//! Selection of the events that go into one file.

use std::collections::BTreeSet;

use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp};

use super::Export;
use crate::{CallIndex, LinkedOperation, Process, SpanIndex, Step};

const ALL_TIME: Interval = Interval { start: Timestamp::ORIGIN, end: Timestamp(u64::MAX) };

/// The events that one worker owns, in the selected steps. Each list is in the timeline's order.
pub(super) struct Selection<'a> {
    pub(super) process: &'a Process,
    pub(super) steps: Vec<&'a Step>,
    pub(super) spans: Vec<SpanIndex>,
    pub(super) calls: Vec<CallIndex>,
    pub(super) operations: Vec<&'a LinkedOperation>,
    pub(super) nodes: BTreeSet<NodeId>,
    /// From the first step's start to the end of the last one's GPU work, or all time if no steps were requested.
    pub(super) time: Interval,
}

impl<'a> Selection<'a> {
    pub(super) fn new(export: &Export<'a>) -> Self {
        let worker = export.worker;
        let timeline = &worker.process.timeline;
        let steps = export.steps();
        let get_interval = |get_end: fn(&Step) -> Timestamp| match steps.first().zip(steps.last()) {
            _ if export.step_range.is_none() => ALL_TIME,
            Some((first, last)) => Interval { start: first.host.start, end: get_end(last).max(first.host.start) },
            None => Interval::default(),
        };
        let host_time = get_interval(|step| step.host.end);
        let time = get_interval(|step| step.time.end);
        let starts_in = |event: Interval, bounds: Interval| (bounds.start..bounds.end).contains(&event.start);

        let nodes = BTreeSet::from_iter(worker.collect_nodes());
        let spans = (0..).zip(&timeline.spans).filter(|(_, span)| {
            nodes.contains(&span.node)
                && (starts_in(span.host, host_time) || host_time.overlap(span.host) > Nanoseconds::ZERO)
        });
        let owns_call = worker.create_call_filter();
        let calls = (0..)
            .zip(&timeline.calls)
            .filter(|&(index, call)| owns_call(Some(index)) && starts_in(call.time, host_time));
        let mut operations = worker.collect_operations();
        // An operation is selected with its launch, however much later it ran.
        operations.retain(|operation| match timeline.get_launch_call(operation) {
            Some(call) => starts_in(call.time, host_time),
            None => starts_in(operation.time, time),
        });
        Self {
            process: worker.process,
            spans: spans.map(|(index, _)| index).collect(),
            calls: calls.map(|(index, _)| index).collect(),
            steps,
            operations,
            nodes,
            time,
        }
    }
}
