//! Insertion of inferred steps into a process whose call tree already exists, as a recording's does.
//!
//! Each trace window is searched separately, and only its steps are counted. A node that has a call inside a step moves
//! below the step's node, with its descendants and its totals for the whole run. A parent must precede its children, so
//! a node moves by way of a copy, and the original is left without calls.

use stepscope_format::{CallTreeNode, NodeKind};
use stepscope_model::{Interval, NodeId, StepKind, ThreadId};

use super::{InferredSteps, NamedRange, infer_steps, list_named_calls};
use crate::gpu::attribution::SpansByThread;
use crate::{Process, Span, SpanIndex};

/// Adds a step span for each step that the launches imply, unless `process` has steps. Returns whether it added any.
pub(in crate::gpu) fn add_inferred_steps(process: &mut Process, spans_by_thread: &SpansByThread) -> bool {
    if process.summary.nodes.iter().any(|node| node.kind.is_step()) {
        return false;
    }
    let steps_by_window = infer_steps_by_window(process, spans_by_thread);
    let Some(first_thread) = steps_by_window.first().map(|steps| steps.thread) else { return false };
    let get_spans = |thread| spans_by_thread.get(&thread).map_or_default(Vec::as_slice);
    let step_node = add_step_node(process, first_thread, get_spans(first_thread));
    let mut is_in_step = vec![false; process.summary.nodes.len()];
    for InferredSteps { thread, intervals, .. } in steps_by_window {
        let spans = get_spans(thread);
        for host in intervals {
            let first = spans.partition_point(|&span| process.timeline.span(span).host.start < host.start);
            let later_spans = spans[first..].iter().map(|&span| process.timeline.span(span));
            for span in later_spans.take_while(|span| span.host.start < host.end) {
                is_in_step[span.node.index()] |= host.encloses(span.host);
            }
            process.add_span(Span { thread, node: step_node, host });
        }
    }
    move_nodes(process, &is_in_step, step_node);
    true
}

/// Returns the steps of each trace window whose launches repeat.
fn infer_steps_by_window(process: &Process, spans_by_thread: &SpansByThread) -> Vec<InferredSteps> {
    let timeline = &process.timeline;
    let mut ranges: Vec<_> = (spans_by_thread.values().flatten())
        .map(|&index| {
            let Span { thread, node, host } = *timeline.span(index);
            let node = process.node(node);
            NamedRange { thread, time: host, name: &node.name, is_operator: node.kind == NodeKind::Operator }
        })
        .collect();
    ranges.sort_by_key(|range| range.time.start);
    let calls = list_named_calls(timeline);
    let infer_in_window = |window: &Interval| {
        let calls = &calls[..calls.partition_point(|call| call.time.start <= window.end)];
        let calls = &calls[calls.partition_point(|call| call.time.start < window.start)..];
        let ranges = &ranges[..ranges.partition_point(|range| range.time.start <= window.end)];
        let ranges = &ranges[ranges.partition_point(|range| range.time.start < window.start)..];
        infer_steps(calls, ranges, |_| String::new())
    };
    timeline.windows.iter().filter_map(infer_in_window).collect()
}

/// Moves the nodes for which `is_moved` is set, and their descendants, below `step_node`.
fn move_nodes(process: &mut Process, is_moved: &[bool], step_node: NodeId) {
    let mut copies = vec![None::<NodeId>; is_moved.len()];
    for id in process.node_ids() {
        let moved_parent = process.node(id).parent.and_then(|parent| copies[parent.index()]);
        let Some(parent) = moved_parent.or(is_moved[id.index()].then_some(step_node)) else { continue };
        let copy = process.add_node(CallTreeNode { parent: Some(parent), ..process.node(id).clone() });
        copies[id.index()] = Some(copy);
        if let Some(totals) = process.summary.totals.remove(&id) {
            process.summary.totals.insert(copy, totals);
        }
    }
    let span_nodes = process.timeline.spans.iter_mut().map(|span| &mut span.node);
    for node in span_nodes.chain(process.summary.status.open_ranges.iter_mut().map(|range| &mut range.node)) {
        *node = copies.get(node.index()).copied().flatten().unwrap_or(*node);
    }
}

/// Adds the step node to the track of the `spans` of `thread`, or to a new track if it has none.
fn add_step_node(process: &mut Process, thread: ThreadId, spans: &[SpanIndex]) -> NodeId {
    let create_node = |parent, kind, name| CallTreeNode { parent, kind, name, source: None, argb: None };
    let track = match spans.first() {
        Some(&span) => process.find_track(process.timeline.span(span).node),
        None => process.add_node(create_node(None, NodeKind::Track, format!("thread {thread}"))),
    };
    process.add_node(create_node(Some(track), NodeKind::Step(StepKind::Training), StepKind::TRAINING_NAME.to_owned()))
}
