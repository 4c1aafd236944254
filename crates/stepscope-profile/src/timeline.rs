//! The individual events of a process: spans, steps, API calls and GPU operations, linked by index.

use std::collections::BTreeMap;
use std::ops::Deref;

use serde::{Deserialize, Serialize};
use stepscope_format::{Number, SourceLocation};
use stepscope_model::{
    ApiCall, ApiCallKind, CopyDirection, CpuUsage, GpuOperation, GpuOperationKind, Interval, Nanoseconds, NodeId,
    SchedulerDelay, StringId, ThreadId, Timestamp,
};

/// An idle GPU starts an operation within this time of its launch, which is about a hundred times the usual latency.
const MAX_IDLE_LAUNCH_LATENCY: Nanoseconds = Nanoseconds::from_millis(1);

/// An index into [`Timeline::spans`].
pub type SpanIndex = u32;
/// An index into [`Timeline::calls`].
pub type CallIndex = u32;

/// One call of a range. A mark or a counter sample is a span of zero duration.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// The thread that made the call.
    pub thread: ThreadId,
    /// Its call tree node.
    pub node: NodeId,
    /// From its opening to its closing, on the host.
    pub host: Interval,
}

/// A step whose spans are all in the timeline.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// Its own span. That of an async step is its last poll.
    pub span: SpanIndex,
    /// Its number on its track.
    pub number: u64,
    /// From the previous step's end to the end of its own host and GPU work.
    pub time: Interval,
    /// Whether its kernels were traced.
    pub traced: bool,
    /// Its host work: from the end of the previous step's span to the end of its own.
    pub host: Interval,
    /// Whether it was traced but overlaps one of [`Timeline::lossy_intervals`]. No metric or finding may use it.
    pub is_truncated: bool,
    /// Whether the start of `time` is an estimate, because the GPU's clock was read at its end but not at its start.
    pub is_estimated: bool,
    /// How many of the run's untraced steps it stands for: the inverse of its probability of being in the timeline.
    pub weight: f64,
    /// The items that it processed, if the program declared them.
    pub items: Option<f64>,
    /// Its thread's CPU time in an interval that ends with `host`. That is `host` itself, or else includes earlier steps.
    pub cpu: Option<CpuUsage>,
    /// The operating system's delays of its thread, in the shortest sampled interval that encloses `host`.
    pub scheduler_delay: Option<SchedulerDelay>,
}

/// The stepping thread on whose behalf an API call was made: the calling thread, or one that waited while the calling
/// thread ran its backward pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallOwner {
    /// The stepping thread.
    pub thread: ThreadId,
    /// Its innermost span during the call.
    pub span: Option<SpanIndex>,
}

/// An [`ApiCall`], to which it dereferences, with its links into the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkedCall {
    /// The call.
    pub inner: ApiCall,
    /// Its effect on a step's time.
    pub kind: ApiCallKind,
    /// The innermost span of the calling thread that encloses it.
    pub span: Option<SpanIndex>,
    /// The stepping thread on whose behalf it was made.
    pub owner: Option<CallOwner>,
}

impl LinkedCall {
    /// Returns whether it enqueues an operation: a launch or a copy.
    pub(crate) fn is_enqueue(&self) -> bool {
        matches!(self.kind, ApiCallKind::Launch | ApiCallKind::Copy)
    }
}

impl Deref for LinkedCall {
    type Target = ApiCall;

    fn deref(&self) -> &ApiCall {
        &self.inner
    }
}

/// A [`GpuOperation`], to which it dereferences, with its link into the timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LinkedOperation {
    /// The operation.
    pub inner: GpuOperation,
    /// The call that launched it.
    pub call: Option<CallIndex>,
}

impl Deref for LinkedOperation {
    type Target = GpuOperation;

    fn deref(&self) -> &GpuOperation {
        &self.inner
    }
}

/// A function of a Python program.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PythonFunction {
    /// Its name, without its module or class.
    pub name: String,
    /// Its file, and the line that the profiler recorded for it.
    pub source: SourceLocation,
}

/// The individual events of one process.
#[derive(Clone, Debug, Default)]
pub struct Timeline {
    /// The spans of all threads, in no particular order.
    pub spans: Vec<Span>,
    /// The steps, in order on each track.
    pub steps: Vec<Step>,
    /// From when the GPU reached a span's start to when it reached its end.
    pub gpu_spans: BTreeMap<SpanIndex, Interval>,
    /// The thread's CPU time in a span, for the spans in which it was measured.
    pub cpu_times: BTreeMap<SpanIndex, Nanoseconds>,
    /// Payloads and counter values.
    pub numbers: BTreeMap<SpanIndex, Number>,
    /// The texts of the marks that have one besides their name.
    pub texts: BTreeMap<SpanIndex, String>,
    /// The trace windows: the sorted, disjoint intervals in which GPU work was traced.
    pub windows: Vec<Interval>,
    /// The sorted, disjoint intervals of host time in which a call, a span or a launched operation may have been lost.
    pub lossy_intervals: Vec<Interval>,
    /// For each span in a trace window, the span that was innermost on its thread when it began.
    pub parents: Vec<Option<SpanIndex>>,
    /// The names of API functions and kernels, indexed by string id.
    pub names: Vec<String>,
    /// The calls that launched, synchronized or allocated, by start time.
    pub calls: Vec<LinkedCall>,
    /// The GPU operations, by start time.
    pub operations: Vec<LinkedOperation>,
    /// The functions that `python_callers` refers to.
    pub python_functions: Vec<PythonFunction>,
    /// For the calls that [`Self::find_python_caller`] knows, an index into `python_functions`.
    pub python_callers: BTreeMap<CallIndex, u32>,
}

impl Timeline {
    /// Returns the span at `index`.
    pub fn span(&self, index: SpanIndex) -> &Span {
        &self.spans[index as usize]
    }

    /// Returns the call at `index`.
    pub fn call(&self, index: CallIndex) -> &LinkedCall {
        &self.calls[index as usize]
    }

    /// Returns the name of a function or kernel.
    pub fn name(&self, id: StringId) -> &str {
        &self.names[id.index()]
    }

    /// Returns a kernel's full name, or the name that PyTorch's profiler has for an operation of another kind.
    pub fn get_operation_name(&self, kind: GpuOperationKind) -> &str {
        match kind {
            GpuOperationKind::Kernel(name) => self.name(name),
            GpuOperationKind::Graph => "CUDA graph",
            GpuOperationKind::Memset { .. } => "Memset (Device)",
            GpuOperationKind::Copy { direction, pageable, .. } => match (direction, pageable) {
                (CopyDirection::HostToDevice, true) => "Memcpy HtoD (Pageable -> Device)",
                (CopyDirection::HostToDevice, false) => "Memcpy HtoD (Pinned -> Device)",
                (CopyDirection::DeviceToHost, true) => "Memcpy DtoH (Device -> Pageable)",
                (CopyDirection::DeviceToHost, false) => "Memcpy DtoH (Device -> Pinned)",
                (CopyDirection::SameSide, _) => "Memcpy DtoD (Device -> Device)",
            },
        }
    }

    /// Returns the call that launched `operation`.
    pub fn get_launch_call(&self, operation: &LinkedOperation) -> Option<&LinkedCall> {
        operation.call.map(|call| self.call(call))
    }

    /// Returns the node of the innermost range around the launch of `operation`, preferring the call's owner thread.
    pub fn get_launch_node(&self, operation: &LinkedOperation) -> Option<NodeId> {
        let call = self.get_launch_call(operation)?;
        let span = call.owner.and_then(|owner| owner.span).or(call.span)?;
        Some(self.span(span).node)
    }

    /// Returns the innermost Python function around `call` that is the program's own and not a framework's.
    ///
    /// It is known for a sync, copy, poll or allocation in a trace that has Python stacks.
    pub fn find_python_caller(&self, call: CallIndex) -> Option<&PythonFunction> {
        self.python_functions.get(*self.python_callers.get(&call)? as usize)
    }

    /// Returns the start of the first operation, if that waited for work which the trace does not have.
    ///
    /// A tool may omit the operations that were launched before it started. The GPU was not idle until this time.
    pub fn find_unrecorded_backlog_end(&self) -> Option<Timestamp> {
        let first = self.operations.first()?;
        let latency = first.time.start.saturating_since(self.get_launch_call(first)?.time.end);
        (latency > MAX_IDLE_LAUNCH_LATENCY).then_some(first.time.start)
    }

    /// Returns the thread that took `step`.
    pub fn get_step_thread(&self, step: &Step) -> ThreadId {
        self.span(step.span).thread
    }

    /// Returns the one of `steps`, which must be in order, whose host work includes `span`.
    pub fn find_enclosing_step<'a>(&self, span: &Span, steps: &[&'a Step]) -> Option<&'a Step> {
        let step = steps[..steps.partition_point(|step| step.host.start <= span.host.start)].last().copied();
        step.filter(|step| span.host.end <= step.host.end && self.get_step_thread(step) == span.thread)
    }

    /// Returns those of `innermost` and its ancestors that enclose `time`, from the inside out.
    pub fn find_enclosing_spans(
        &self,
        innermost: Option<SpanIndex>,
        time: Interval,
    ) -> impl Iterator<Item = SpanIndex> {
        let ancestors = std::iter::successors(innermost, |&span| *self.parents.get(span as usize)?);
        ancestors.filter(move |&span| self.span(span).host.encloses(time))
    }

    /// Returns whether `time` overlaps one of the lossy intervals. Touching one is not overlapping it.
    pub fn is_lossy(&self, time: Interval) -> bool {
        let first_candidate = self.lossy_intervals.partition_point(|lossy| lossy.end <= time.start);
        self.lossy_intervals.get(first_candidate).is_some_and(|lossy| lossy.start < time.end)
    }

    /// Returns the trace window that encloses `time`.
    pub(crate) fn find_enclosing_window(&self, time: Interval) -> Option<Interval> {
        let first_candidate = self.windows.partition_point(|window| window.end < time.end);
        self.windows.get(first_candidate).copied().filter(|window| window.encloses(time))
    }

    /// Returns whether `time` intersects or touches a trace window.
    pub fn is_traced(&self, time: Interval) -> bool {
        let first_candidate = self.windows.partition_point(|window| window.end < time.start);
        self.windows.get(first_candidate).is_some_and(|window| window.start <= time.end)
    }
}
