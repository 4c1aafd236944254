//! The streams that each thread has attached, to declare that its GPU work runs on them.

use std::cell::RefCell;
use std::ffi::c_void;
use std::sync::{Arc, Weak};

use cudarc::driver::CudaStream;
use parking_lot::Mutex;
use stepscope_core::sampling::{self, StreamKey};
use stepscope_core::timing::{self, StreamTimer};
use stepscope_core::{is_enabled, is_forked_child, is_recording, suppress_annotations, warn_once};
use stepscope_model::DeviceId;

use crate::driver::{Context, Driver, Stream};
use crate::timer::EventTimer;

/// An attached stream. Its handles are valid for as long as this value exists.
struct AttachedStream {
    stream: Stream,
    context: Context,
    /// Keeps the handles valid. `None` for a raw stream, whose caller guarantees that.
    owner: Option<Arc<CudaStream>>,
    /// `None` unless the process is being recorded.
    timer: Option<Arc<dyn StreamTimer>>,
}

impl AttachedStream {
    /// Returns whether the application has dropped the stream. A default stream's `Arc` is often only a temporary.
    fn is_orphaned(&self) -> bool {
        !self.stream.is_default() && self.owner.as_ref().is_some_and(|owner| Arc::strong_count(owner) == 1)
    }
}

/// One thread's attached streams.
struct ThreadStreams(RefCell<Vec<Arc<AttachedStream>>>);

impl Drop for ThreadStreams {
    fn drop(&mut self) {
        // A thread-local that is destroyed after this one may still open ranges, which must not use the streams.
        timing::release_timers();
        release_streams(self.0.take());
    }
}

thread_local!(static THREAD_STREAMS: ThreadStreams = const { ThreadStreams(RefCell::new(Vec::new())) });

/// Every thread's streams, because a graph capture on any of them forbids synchronizing its context.
static ALL_STREAMS: Mutex<Vec<Weak<AttachedStream>>> = Mutex::new(Vec::new());

/// Declares that the calling thread's GPU work runs on `stream`. Call it once for each stream that the thread uses.
///
/// A recording then has the GPU span of this thread's ranges. Those that sync wait for the attached streams' devices
/// rather than the current context, and never while one of the streams is being captured into a graph. Under a profiler
/// or the recorder, the stream is kept alive until [`detach`] or the end of the thread.
pub fn attach(stream: &Arc<CudaStream>) {
    if is_enabled() {
        let context = Context(stream.context().cu_ctx());
        suppress_annotations(|| add_stream(Stream(stream.cu_stream()), context, Some(Arc::clone(stream))));
    }
}

/// [`attach`] for a `CUstream` or `cudaStream_t` from any library. A default stream means the current context's.
///
/// # Safety
///
/// `stream` must be a stream handle, and stay valid until this thread calls [`detach`] or ends.
/// Its context must stay valid until the process ends, as a primary context that is never reset does.
#[expect(unsafe_code, reason = "the driver cannot check a handle")]
pub unsafe fn attach_raw(stream: *mut c_void) {
    if is_enabled() {
        let stream = Stream(stream.cast());
        suppress_annotations(|| match Driver::get().and_then(|driver| driver.get_stream_context(stream)) {
            Ok(context) => add_stream(stream, context, None),
            Err(error) => warn_once(format_args!("cannot attach a stream: {error}")),
        });
    }
}

/// Detaches all the streams that the calling thread has attached.
pub fn detach() {
    let streams = THREAD_STREAMS.try_with(|streams| streams.0.take()).unwrap_or_default();
    if !is_forked_child() && streams.iter().any(|attached| attached.timer.is_some()) {
        sampling::set_timers(Vec::new(), None);
    }
    release_streams(streams);
}

/// Drops `streams`. Once it returns, no thread uses their handles.
fn release_streams(streams: Vec<Arc<AttachedStream>>) {
    if is_forked_child() {
        // Dropping the last reference to a stream or a timer calls the driver.
        return std::mem::forget(streams);
    }
    for mut attached in streams {
        // Another thread holds a reference only while it queries the stream's capture status.
        while let Err(shared) = Arc::try_unwrap(attached) {
            attached = shared;
            std::thread::yield_now();
        }
    }
}

/// Attaches `stream` to the calling thread unless it is attached already, and detaches the thread's orphaned streams.
fn add_stream(stream: Stream, context: Context, owner: Option<Arc<CudaStream>>) {
    let _ = THREAD_STREAMS.try_with(|streams| {
        let mut streams = streams.0.borrow_mut();
        if streams.iter().any(|attached| attached.stream == stream && attached.context == context) {
            return;
        }
        let timer = is_recording().then(|| create_timer_or_warn(stream, context, owner.as_ref())).flatten();
        let new_stream = Arc::new(AttachedStream { stream, context, owner, timer });
        streams.retain(|attached| !attached.is_orphaned());
        {
            let mut all_streams = ALL_STREAMS.lock();
            all_streams.retain(|attached| attached.strong_count() > 0);
            all_streams.push(Arc::downgrade(&new_stream));
        }
        streams.push(new_stream);
        if is_recording() {
            let get_key = |attached: &Arc<AttachedStream>| {
                let device = DeviceId(attached.timer.as_ref()?.device().0);
                Some(StreamKey { device, handle: attached.stream.0.addr() })
            };
            let timers = streams.iter().filter_map(|attached| attached.timer.clone()).collect();
            sampling::set_timers(timers, streams.iter().find_map(get_key));
        }
    });
}

fn create_timer_or_warn(
    stream: Stream,
    context: Context,
    owner: Option<&Arc<CudaStream>>,
) -> Option<Arc<dyn StreamTimer>> {
    let timer = EventTimer::new(context, stream, owner.map(|owner| Arc::clone(owner.context()) as _));
    Some(Arc::new(timer.inspect_err(|error| warn_once(format_args!("cannot time a stream: {error}"))).ok()?))
}

fn get_all_streams() -> Vec<Arc<AttachedStream>> {
    ALL_STREAMS.lock().iter().filter_map(Weak::upgrade).collect()
}

fn get_distinct_contexts(streams: &[Arc<AttachedStream>]) -> Vec<Context> {
    let mut contexts = Vec::new();
    for attached in streams {
        if !contexts.contains(&attached.context) {
            contexts.push(attached.context);
        }
    }
    contexts
}

/// Returns the distinct contexts of the calling thread's streams.
pub(crate) fn get_thread_contexts() -> Vec<Context> {
    THREAD_STREAMS.try_with(|streams| get_distinct_contexts(&streams.0.borrow())).unwrap_or_default()
}

/// Returns how many distinct contexts all threads' streams belong to.
pub(crate) fn count_attached_contexts() -> usize {
    get_distinct_contexts(&get_all_streams()).len()
}

/// Returns whether a default stream or an attached stream of `context`, which must be current, is being captured.
pub(crate) fn is_any_stream_capturing(driver: &Driver, context: Context) -> bool {
    let is_capturing = |attached: &Arc<AttachedStream>| {
        attached.context == context && !attached.stream.is_default() && driver.is_capturing(attached.stream)
    };
    [Stream::LEGACY, Stream::PER_THREAD].into_iter().any(|stream| driver.is_capturing(stream))
        || get_all_streams().iter().any(is_capturing)
}
