//! The callback that CUPTI runs on the program's threads, at the entry and the exit of the enabled driver functions.

#![expect(unsafe_code, reason = "CUPTI calls back with raw pointers")]

use std::cell::Cell;
use std::ffi::c_void;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use once_cell::sync::OnceCell;
use parking_lot::Mutex;
use stepscope_core::kernel_tracing::record_api_call;
use stepscope_core::recorder_hooks::notify_tracer_use;
use stepscope_core::{Callsite, Tick, suppress_annotations};
use stepscope_model::ApiCallKind;

use super::handles::HandleLayout;
use super::library::{Cupti, DRIVER_API_DOMAIN};
use super::records::CallbackData;
use crate::driver::Driver;
use crate::error::Error;

/// An upper bound on the driver's callback ids.
const MAX_CALLBACK_ID: u32 = 2048;

/// What the callback does for a driver function.
enum Handler {
    /// Records the call. Enabled only during a window.
    Record {
        function: Callsite,
        handles: Option<HandleLayout>,
    },
    BeginCapture,
    EndCapture,
    /// Finalizes CUPTI, if that has been requested.
    Finalize,
}

impl Handler {
    fn from_function_name(name: &'static str) -> Option<Self> {
        if name.starts_with("cuStreamBeginCapture") {
            Some(Self::BeginCapture)
        } else if name.starts_with("cuStreamEndCapture") {
            Some(Self::EndCapture)
        } else if name == "cuDriverGetVersion" {
            Some(Self::Finalize)
        } else {
            ApiCallKind::from_function_name(name).map(|_| Self::Record {
                function: Callsite::new(name, "", 0),
                handles: HandleLayout::from_function_name(name),
            })
        }
    }
}

/// Indexed by callback id.
static HANDLERS: OnceCell<Vec<Option<Handler>>> = OnceCell::new();
static IS_RECORDING_CALLS: AtomicBool = AtomicBool::new(false);
static CALL_COUNT: AtomicUsize = AtomicUsize::new(0);
/// The stream handle of each graph capture that has begun since CUPTI was attached, and not ended.
static CAPTURING_STREAMS: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The address of the first context in which a call was recorded, or 0.
static FIRST_CONTEXT: AtomicUsize = AtomicUsize::new(0);
static HAS_SEEN_SECOND_CONTEXT: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Per thread, so that another thread's call of the same driver function cannot finalize CUPTI.
    static IS_FINALIZE_REQUESTED: Cell<bool> = const { Cell::new(false) };
}

/// Subscribes to CUPTI, and enables the callbacks that stay on until [`finalize`].
pub(super) fn subscribe(cupti: &Cupti) -> Result<(), Error> {
    CAPTURING_STREAMS.lock().clear();
    FIRST_CONTEXT.store(0, Ordering::Relaxed);
    cupti.subscribe(on_driver_call)?;
    set_handlers_enabled(cupti, true, |handler| !matches!(handler, Handler::Record { .. }))
}

/// Starts or stops recording API calls. Starting resets their count.
pub(super) fn set_recording_calls(cupti: &Cupti, enabled: bool) -> Result<(), Error> {
    if enabled {
        CALL_COUNT.store(0, Ordering::Relaxed);
    }
    IS_RECORDING_CALLS.store(enabled, Ordering::Relaxed);
    set_handlers_enabled(cupti, enabled, |handler| matches!(handler, Handler::Record { .. }))
}

fn set_handlers_enabled(cupti: &Cupti, enabled: bool, is_selected: impl Fn(&Handler) -> bool) -> Result<(), Error> {
    let get_handler = |id| Handler::from_function_name(cupti.get_function_name(id)?);
    let handlers = HANDLERS.get_or_init(|| (0..MAX_CALLBACK_ID).map(get_handler).collect());
    for (id, handler) in (0..).zip(handlers) {
        if handler.as_ref().is_some_and(&is_selected) {
            cupti.set_callback_enabled(id, enabled)?;
        }
    }
    Ok(())
}

/// Detaches CUPTI. With other threads running, that is safe only in the exit callback of a driver call, so this makes
/// a call that has no effect and needs no context.
pub(super) fn finalize(driver: &Driver) {
    IS_FINALIZE_REQUESTED.set(true);
    let _ = driver.get_version();
    // The callback does not run if it could not be enabled.
    finalize_if_requested();
}

fn finalize_if_requested() {
    if IS_FINALIZE_REQUESTED.take()
        && let Ok(cupti) = Cupti::get()
    {
        cupti.flush_and_finalize();
    }
}

pub(super) fn get_call_count() -> usize {
    CALL_COUNT.load(Ordering::Relaxed)
}

pub(super) fn is_capture_open() -> bool {
    !CAPTURING_STREAMS.lock().is_empty()
}

/// Returns whether calls in more than one context have been recorded.
pub(super) fn has_seen_several_contexts() -> bool {
    HAS_SEEN_SECOND_CONTEXT.load(Ordering::Relaxed)
}

extern "C" fn on_driver_call(_user_data: *mut c_void, domain: u32, id: u32, data: *const c_void) {
    let handlers = HANDLERS.get().filter(|_| domain == DRIVER_API_DOMAIN);
    let Some(handler) = handlers.and_then(|handlers| handlers.get(id as usize)?.as_ref()) else { return };
    // SAFETY: this is the data of every callback in the driver API domain.
    let call = unsafe { &*data.cast::<CallbackData>() };
    // SAFETY: CUPTI reserves the word for this subscriber, from this call's entry to its exit.
    let Some(entry_tick) = (unsafe { call.correlation_data.as_mut() }) else { return };
    if call.is_exit == 0 {
        *entry_tick = Tick::now().0;
        return;
    }
    match handler {
        Handler::Record { function, handles } => {
            // The tick is unset if the callback was enabled after the call's entry.
            if IS_RECORDING_CALLS.load(Ordering::Relaxed) && *entry_tick != 0 {
                let end = Tick::now();
                // SAFETY: the layout is that of this callback's function.
                let handles = handles.map_or_default(|layout| unsafe { layout.read(call) });
                record_api_call(function, Tick(*entry_tick), end, call.correlation_id, handles);
                count_call(call);
            }
        }
        Handler::BeginCapture | Handler::EndCapture => {
            // SAFETY: the first parameter of these functions is the stream.
            let stream = unsafe { *call.parameters.cast::<usize>() };
            // SAFETY: at a call's exit, this points to its `CUresult`.
            let has_succeeded = unsafe { call.return_value.as_ref() } == Some(&0);
            if matches!(handler, Handler::EndCapture) {
                // Ending an invalidated capture fails, but ends it too.
                remove_capturing_stream(stream);
            } else if has_succeeded {
                suppress_annotations(|| CAPTURING_STREAMS.lock().push(stream));
            }
        }
        Handler::Finalize => finalize_if_requested(),
    }
}

/// Removes one capture on `stream`. There is none if it began before CUPTI was attached.
fn remove_capturing_stream(stream: usize) {
    let mut streams = CAPTURING_STREAMS.lock();
    if let Some(index) = streams.iter().position(|&capturing| capturing == stream) {
        streams.swap_remove(index);
    }
}

/// Counts a recorded call, and notes its context.
fn count_call(call: &CallbackData) {
    CALL_COUNT.fetch_add(1, Ordering::Relaxed);
    let context = call.context.addr();
    if context != 0 && FIRST_CONTEXT.load(Ordering::Relaxed) != context && !has_seen_several_contexts() {
        match FIRST_CONTEXT.compare_exchange(0, context, Ordering::Relaxed, Ordering::Relaxed) {
            Ok(_) => notify_tracer_use(),
            Err(first) if first != context => HAS_SEEN_SECOND_CONTEXT.store(true, Ordering::Relaxed),
            Err(_) => {}
        }
    }
}
