//! Building the call tree of an imported trace from the way its ranges nest in time.
//!
//! A range's parent is the innermost range of its thread that encloses it. Steps, marks, counters and async ranges are
//! children of their track instead. Each thread has a track, except that threads whose steps never overlap run one
//! serial loop, and share one.

use rustc_hash::{FxHashMap, FxHashSet};
use stepscope_format::{ASYNC_TRACK_NAME, CallTreeNode, NodeKind, Number};
use stepscope_model::{NestingStack, NodeId, StepKind, StringId, StringTable, ThreadId, truncate_name};

use super::raw_range::{ASYNC_THREAD, RawKind, TimedRange, split_by_thread};
use crate::process::{COUNTER_POSITION_NS, MAX_SERIES_BUCKETS};
use crate::{Process, Span, Tracer};

/// Ranges that nest deeper are discarded.
const MAX_DEPTH: usize = 128;
/// A node has at most this many children that are steps, and this many that are not. Others share an overflow node.
pub(super) const MAX_CHILDREN: usize = 4096;
/// Beyond this many nodes, only tracks, steps and overflow nodes are added.
const MAX_NODES: usize = 65_536;
const OVERFLOW_NAME: &str = "(other ranges)";
/// Each concurrently stepping thread is a worker, and each worker's analysis reads all the events of its process.
const MAX_STEPPING_THREADS: usize = 256;

/// A process has more workers than can be analyzed.
#[derive(Debug, thiserror::Error)]
#[error("{0} threads of one process take steps concurrently, and the limit is {MAX_STEPPING_THREADS}")]
pub(in crate::read) struct TooManySteppingThreads(usize);

/// What identifies a node other than a track. An overflow node has no name.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct NodeKey {
    parent: NodeId,
    kind: NodeKind,
    name: Option<StringId>,
}

/// The children of `parent` that are steps, or those that are not.
#[derive(PartialEq, Eq, Hash)]
struct SiblingGroup {
    parent: NodeId,
    is_step: bool,
}

/// A range that encloses the one that is being added.
#[derive(Clone, Copy)]
struct EnclosingRange {
    node: NodeId,
    kind: RawKind,
}

struct CallTreeBuilder<'a> {
    process: &'a mut Process,
    names: &'a StringTable,
    /// The names of the Python frames that get a node at any depth.
    syncing_frames: &'a FxHashSet<StringId>,
    nodes: FxHashMap<NodeKey, NodeId>,
    sibling_counts: FxHashMap<SiblingGroup, usize>,
}

/// Adds a span for each of the sorted `ranges` to `process`, with their nodes and totals.
pub(super) fn add_ranges(
    process: &mut Process,
    ranges: &[TimedRange],
    names: &StringTable,
    syncing_frames: &FxHashSet<StringId>,
    get_thread_name: impl Fn(ThreadId) -> String,
) -> Result<(), TooManySteppingThreads> {
    let serial_threads = find_serial_threads(ranges)?;
    let mut serial_track = None;
    let mut builder = CallTreeBuilder {
        process,
        names,
        syncing_frames,
        nodes: FxHashMap::default(),
        sibling_counts: FxHashMap::default(),
    };
    for thread_ranges in split_by_thread(ranges) {
        let thread = thread_ranges[0].thread;
        let name = if thread == ASYNC_THREAD { ASYNC_TRACK_NAME.to_owned() } else { get_thread_name(thread) };
        let mut add_track = || builder.add_node(None, NodeKind::Track, &name, None);
        let track =
            if serial_threads.contains(&thread) { *serial_track.get_or_insert_with(add_track) } else { add_track() };
        builder.add_thread_ranges(track, thread_ranges);
    }
    Ok(())
}

/// Returns the threads that have steps, if no two of their steps overlap, and otherwise no threads.
fn find_serial_threads(ranges: &[TimedRange]) -> Result<FxHashSet<ThreadId>, TooManySteppingThreads> {
    let mut steps: Vec<_> = ranges.iter().filter(|range| range.kind == RawKind::Step).collect();
    let threads: FxHashSet<_> = steps.iter().map(|step| step.thread).collect();
    steps.sort_by_key(|step| step.time.nesting_key());
    // A step inside another step of its thread is no evidence of concurrency.
    steps.dedup_by(|step, outer| step.thread == outer.thread && outer.time.encloses(step.time));
    if steps.is_sorted_by(|step, next| step.time.end <= next.time.start) {
        Ok(threads)
    } else if threads.len() > MAX_STEPPING_THREADS {
        Err(TooManySteppingThreads(threads.len()))
    } else {
        Ok(FxHashSet::default())
    }
}

impl CallTreeBuilder<'_> {
    /// Adds the `ranges` of one thread, which are in nesting order, below `track`.
    fn add_thread_ranges(&mut self, track: NodeId, ranges: &[TimedRange]) {
        let mut stack = NestingStack::<EnclosingRange>::default();
        for range in ranges {
            stack.close_non_enclosing(range.time);
            let can_nest = range.thread != ASYNC_THREAD && range.kind.has_duration();
            let enclosing = stack.innermost().filter(|_| can_nest).map(|open| open.value);
            if enclosing.is_some_and(|enclosing| self.is_hidden(range, enclosing)) {
                continue;
            }
            if stack.depth() == MAX_DEPTH {
                self.process.discarded_event_count += 1;
                continue;
            }
            let parent = enclosing.filter(|_| range.kind != RawKind::Step).map_or(track, |enclosing| enclosing.node);
            let Some(node) = self.find_or_add_node(parent, range) else { continue };
            self.add_span(Span { thread: range.thread, node, host: range.time }, range.number);
            if can_nest {
                stack.push(range.time, EnclosingRange { node, kind: range.kind });
            }
        }
    }

    /// Returns whether `range` gets no span inside `enclosing`.
    ///
    /// Frames and operators only name what the program does not. NVTX has operators only if the program asks for them.
    fn is_hidden(&self, range: &TimedRange, enclosing: EnclosingRange) -> bool {
        match range.kind {
            RawKind::Step => false,
            _ if self.process.node(enclosing.node).kind == NodeKind::Overflow => true,
            RawKind::Frame => enclosing.kind != RawKind::Step && !self.syncing_frames.contains(&range.name),
            RawKind::Operator if self.process.source.tracer == Tracer::Nsys => false,
            RawKind::Operator => !matches!(enclosing.kind, RawKind::Step | RawKind::Phase),
            _ => false,
        }
    }

    /// Returns the node of `range` below `parent`. Beyond the limits, that is an overflow node, or none for a sample.
    fn find_or_add_node(&mut self, parent: NodeId, range: &TimedRange) -> Option<NodeId> {
        let name = self.names.get(range.name);
        let kind = match range.kind {
            RawKind::Step => NodeKind::Step(StepKind::from_name(name)),
            RawKind::Range | RawKind::Phase => NodeKind::Range,
            RawKind::Frame | RawKind::Operator => NodeKind::Operator,
            RawKind::Mark => NodeKind::Mark,
            RawKind::Counter => NodeKind::Counter,
        };
        let key = NodeKey { parent, kind, name: Some(range.name) };
        if let Some(&node) = self.nodes.get(&key) {
            return Some(node);
        }
        let sibling_count = self.sibling_counts.entry(SiblingGroup { parent, is_step: kind.is_step() }).or_default();
        if *sibling_count < MAX_CHILDREN && (kind.is_step() || self.process.summary.nodes.len() < MAX_NODES) {
            *sibling_count += 1;
            let node = self.add_node(Some(parent), kind, name, range.argb);
            self.nodes.insert(key, node);
            return Some(node);
        }
        if !kind.is_range() {
            self.process.discarded_event_count += 1;
            return None;
        }
        let overflow_key = NodeKey { parent, kind: NodeKind::Overflow, name: None };
        if !self.nodes.contains_key(&overflow_key) {
            let node = self.add_node(Some(parent), NodeKind::Overflow, OVERFLOW_NAME, None);
            self.nodes.insert(overflow_key, node);
        }
        Some(self.nodes[&overflow_key])
    }

    fn add_node(&mut self, parent: Option<NodeId>, kind: NodeKind, name: &str, argb: Option<u32>) -> NodeId {
        self.process.add_node(CallTreeNode { parent, kind, name: truncate_name(name).to_owned(), source: None, argb })
    }

    /// Adds `span`, with its payload or counter value `number`, to the timeline and to its node's metrics.
    fn add_span(&mut self, span: Span, number: Option<Number>) {
        let index = self.process.add_span(span);
        let Some(number) = number else { return };
        self.process.timeline.numbers.insert(index, number);
        if let Number::Float(value) = number
            && self.process.node(span.node).kind == NodeKind::Counter
        {
            let counter = self.process.summary.counters.entry(span.node).or_default();
            counter.series.add(span.host.start.0 / COUNTER_POSITION_NS, value, MAX_SERIES_BUCKETS);
            counter.last = value;
        }
    }
}
