//! The interface between the recorder and a kernel tracer, such as CUPTI.
//!
//! The recorder decides when a *window* of tracing opens and closes. The tracer records each API call in the event
//! buffer of the thread that made it, which ties the call to the enclosing ranges, and passes the GPU's operations to a
//! sink as they complete.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use stepscope_model::{ClockSyncPoint, Color, CorrelationId, GpuOperation, WindowId};

use crate::callsite::{Callsite, CallsiteId};
use crate::clock::Tick;
use crate::error::DeviceError;
use crate::event_buffer::{EncodedEvent, RawHandles, SlotTag, writer};
use crate::suppression::is_suppressed;

/// Traces all of a process's GPU work.
///
/// The calls come from one thread at a time, in this order: `attach`, then any number of windows, each of which is
/// `start_collecting`, `stop_collecting` and `finish_window`, then `detach`. None may invalidate a graph capture.
pub trait KernelTracer: Sync {
    /// Returns how many GPUs the process may use, or `None` if there is no driver. Does not initialize the driver.
    fn count_devices(&self) -> Option<usize>;

    /// Attaches to the process, once the GPU work already enqueued is complete. Fails if that could deadlock.
    fn attach(&self) -> Result<(), DeviceError>;

    /// Starts recording API calls, and passing GPU operations to `sink`.
    fn start_collecting(&self, sink: Arc<dyn OperationSink>) -> Result<(), DeviceError>;

    /// Returns how many API calls it has seen since `start_collecting`.
    fn count_api_calls(&self) -> usize;

    /// Stops recording new API calls and the operations that they launch.
    fn stop_collecting(&self);

    /// Returns whether every recorded operation has finished. Does not wait for the GPU.
    fn is_trace_complete(&self) -> bool;

    /// Passes the window's remaining operations to its sink. Those that have not finished are lost.
    fn finish_window(&self) -> TraceSummary;

    /// Returns why `detach` must not be called now, if it must not.
    fn get_detach_blocker(&self) -> Option<DetachBlocker>;

    /// Detaches from the process, which restores the speed of its launches.
    fn detach(&self);
}

/// Why a tracer has to stay attached.
#[derive(Debug)]
pub enum DetachBlocker {
    /// A graph is being captured. Try again later.
    GraphCapture,
    /// Detaching could crash or deadlock this process, for the given reason.
    Permanent(DeviceError),
}

/// The consumer of one window's GPU operations.
pub trait OperationSink: Send + Sync {
    /// Consumes `batch`. The tracer calls it on any thread, and it must not call the driver.
    fn add_operations(&self, batch: OperationBatch);
}

/// Some of a window's GPU operations.
#[derive(Debug, Default)]
pub struct OperationBatch {
    /// The mangled kernel names, indexed by the operations' string ids.
    pub names: Vec<String>,
    /// The operations, in no particular order. Their timestamps are on the tracer's clock.
    pub operations: Vec<GpuOperation>,
    /// The correlation ids of the operations that have no timestamps.
    pub lost: Vec<CorrelationId>,
}

/// What the tracer knows about a window once it has finished.
#[derive(Clone, Copy, Debug, Default)]
pub struct TraceSummary {
    /// Readings of the tracer's clock (the source) and of [`Tick`] (the target) at the window's start.
    pub first_sync_point: ClockSyncPoint,
    /// The same at its end.
    pub last_sync_point: ClockSyncPoint,
    /// How many operations the tracer dropped without a record, so that their launches are unknown.
    pub dropped_operation_count: u64,
}

static IS_WINDOW_OPEN: AtomicBool = AtomicBool::new(false);
static LATEST_OPENING: Mutex<Option<(WindowId, Tick)>> = Mutex::new(None);

/// Returns the open window and when it opened, if there is one.
///
/// Threads' events are read in any order, so a reader needs this to assign those that precede the opening's own event.
#[inline]
pub fn get_open_window() -> Option<(WindowId, Tick)> {
    if is_window_open() { *LATEST_OPENING.lock() } else { None }
}

pub(crate) fn is_window_open() -> bool {
    IS_WINDOW_OPEN.load(Ordering::Relaxed)
}

/// Records that tracing slows the program from now on, for window `id`, and returns the current tick.
pub fn record_window_opening(id: WindowId) -> Tick {
    let at = Tick::now();
    *LATEST_OPENING.lock() = Some((id, at));
    IS_WINDOW_OPEN.store(true, Ordering::Relaxed);
    writer::try_append(&EncodedEvent::from_id(SlotTag::WindowOpening, id.0, at));
    at
}

/// Records that window `id` no longer slows the program, and returns the current tick.
pub fn record_window_closed(id: WindowId) -> Tick {
    let at = Tick::now();
    IS_WINDOW_OPEN.store(false, Ordering::Relaxed);
    writer::try_append(&EncodedEvent::from_id(SlotTag::WindowClosed, id.0, at));
    at
}

/// Records a call of `function` that the calling thread entered at `start` and left at `end`, unless it is stepscope's.
pub fn record_api_call(function: &'static Callsite, start: Tick, end: Tick, correlation_id: u32, handles: RawHandles) {
    if !is_suppressed() {
        let function = CallsiteId::get_or_register(function, Color::None);
        writer::append_or_count_drop(&EncodedEvent::from_api_call(function, start, end, correlation_id, handles));
    }
}
