//! The [`KernelTracer`] implementation, and the collection of a window's activity records.

#![expect(unsafe_code, reason = "CUPTI returns its buffers as raw pointers")]

use std::path::PathBuf;
use std::sync::Arc;

use cudarc::driver::sys::CUcontext;
use parking_lot::Mutex;
use stepscope_core::kernel_tracing::{DetachBlocker, KernelTracer, OperationBatch, OperationSink, TraceSummary};
use stepscope_core::recorder_hooks::notify_tracer_use;
use stepscope_core::{DeviceError, Tick, suppress_annotations};
use stepscope_model::{ClockSyncPoint, StringTable};

use super::library::Cupti;
use super::{buffers, callbacks, records};
use crate::driver::Driver;
use crate::error::Error;
use crate::{nvml, streams};

/// The CUPTI API version of CUDA 12.6, the first whose `cuptiFinalize` is safe in a program that uses graphs.
const MIN_DETACHABLE_VERSION: u32 = 24;

/// The window that is being traced.
#[derive(Clone)]
struct OpenWindow {
    sink: Arc<dyn OperationSink>,
    /// CUPTI's clock and the tick clock when it started.
    start: ClockSyncPoint,
}

static OPEN_WINDOW: Mutex<Option<OpenWindow>> = Mutex::new(None);

/// Loads CUPTI, and returns the path or file name by which it was found.
pub fn find_cupti_library() -> Result<PathBuf, Error> {
    Cupti::get().map(|cupti| cupti.path.clone())
}

/// The kernel tracer for CUDA.
#[derive(Clone, Copy, Debug)]
pub struct CuptiTracer;

impl KernelTracer for CuptiTracer {
    fn count_devices(&self) -> Option<usize> {
        Driver::get().ok().map(count_devices)
    }

    fn attach(&self) -> Result<(), DeviceError> {
        // An injected tool may not have subscribed yet, and would then be the one to fail.
        if std::env::var_os("CUDA_INJECTION64_PATH").is_some_and(|tool| !tool.is_empty()) {
            return Err(Error::CuptiInUse.into());
        }
        let driver = Driver::get()?;
        // CUPTI 13.2 overflows the stack if it cannot initialize, so make sure first that there is a device.
        if count_devices(driver) == 0 {
            return Err(Error::NoDevice.into());
        }
        let cupti = Cupti::get()?;
        if uses_several_gpus(driver) {
            return Err(Error::AttachCouldDeadlock.into());
        }
        buffers::reset();
        let result = callbacks::subscribe(cupti)
            .and_then(|()| cupti.register_buffer_callbacks(on_buffer_requested, on_buffer_completed));
        notify_tracer_use();
        if result.is_err() && cupti.is_subscribed() && self.get_detach_blocker().is_none() {
            self.detach();
        }
        Ok(result?)
    }

    fn start_collecting(&self, sink: Arc<dyn OperationSink>) -> Result<(), DeviceError> {
        let cupti = Cupti::get()?;
        let start = read_clocks(cupti);
        *OPEN_WINDOW.lock() = Some(OpenWindow { sink, start });
        // Calls are recorded first and last, so that every operation has its launch.
        let result = callbacks::set_recording_calls(cupti, true)
            .and_then(|()| cupti.set_activities_enabled(&records::ACTIVITY_KINDS, true));
        Ok(result.inspect_err(|_| self.stop_collecting())?)
    }

    fn count_api_calls(&self) -> usize {
        callbacks::get_call_count()
    }

    fn stop_collecting(&self) {
        if let Ok(cupti) = Cupti::get() {
            let _ = cupti.set_activities_enabled(&records::ACTIVITY_KINDS, false);
            let _ = callbacks::set_recording_calls(cupti, false);
        }
    }

    fn is_trace_complete(&self) -> bool {
        // After an error, such as a GPU fault, no further record is going to complete.
        Cupti::get().and_then(Cupti::flush_completed_buffers).is_err() || buffers::count_in_use() == 0
    }

    fn finish_window(&self) -> TraceSummary {
        let Ok(cupti) = Cupti::get() else { return TraceSummary::default() };
        let _ = cupti.flush_all_buffers();
        let window = OPEN_WINDOW.lock().take();
        TraceSummary {
            first_sync_point: window.map_or_default(|window| window.start),
            last_sync_point: read_clocks(cupti),
            dropped_operation_count: cupti.take_dropped_record_count(),
        }
    }

    fn get_detach_blocker(&self) -> Option<DetachBlocker> {
        if Cupti::get().and_then(Cupti::get_api_version).is_ok_and(|version| version < MIN_DETACHABLE_VERSION) {
            Some(DetachBlocker::Permanent(Error::DetachCouldCrash.into()))
        } else if Driver::get().is_ok_and(uses_several_gpus) {
            Some(DetachBlocker::Permanent(Error::DetachCouldDeadlock.into()))
        } else {
            callbacks::is_capture_open().then_some(DetachBlocker::GraphCapture)
        }
    }

    fn detach(&self) {
        if let Ok(driver) = Driver::get() {
            callbacks::finalize(driver);
        }
    }
}

/// Returns how many devices the process sees, or at most will see once the program has initialized CUDA.
///
/// Initializing CUDA here could break a program that goes on to fork, or to select its devices.
fn count_devices(driver: &Driver) -> usize {
    if let Ok(devices) = driver.list_devices() {
        return devices.len();
    }
    // CUDA reads the list up to its first invalid entry, and hides every device for "" or "-1".
    let is_valid = |entry: &&str| entry.trim().starts_with(char::is_alphanumeric);
    let selection = std::env::var("CUDA_VISIBLE_DEVICES");
    let selected_count = selection.map_or(usize::MAX, |list| list.split(',').take_while(is_valid).count());
    nvml::count_physical_devices().min(selected_count)
}

/// Returns whether the process has contexts on several GPUs. Contexts that are not primary count once they are seen.
fn uses_several_gpus(driver: &Driver) -> bool {
    driver.count_active_primary_contexts() > 1
        || streams::count_attached_contexts() > 1
        || callbacks::has_seen_several_contexts()
}

fn read_clocks(cupti: &Cupti) -> ClockSyncPoint {
    ClockSyncPoint { source: cupti.get_timestamp(), target: Tick::now().0 }
}

extern "C" fn on_buffer_requested(buffer: &mut *mut u8, size: &mut usize, max_records: &mut usize) {
    *buffer = suppress_annotations(buffers::acquire);
    *size = buffers::BUFFER_BYTES;
    // As many as fit.
    *max_records = 0;
}

extern "C" fn on_buffer_completed(_: CUcontext, _stream_id: u32, buffer: *mut u8, _size: usize, valid_size: usize) {
    suppress_annotations(|| {
        // SAFETY: CUPTI has finished with a buffer from our pool, and `valid_size` is at most its size.
        let bytes = unsafe { std::slice::from_raw_parts_mut(buffer, valid_size) };
        let window = OPEN_WINDOW.lock().clone();
        if let (Some(window), Ok(cupti)) = (window, Cupti::get()) {
            window.sink.add_operations(parse_buffer(cupti, bytes, window.start.source));
        }
        buffers::release(buffer);
    });
}

/// Returns the operations in a completed `buffer`, without those that ended before the CUPTI time `window_start`.
fn parse_buffer(cupti: &Cupti, buffer: &mut [u8], window_start: u64) -> OperationBatch {
    let mut names = StringTable::default();
    let mut batch = OperationBatch::default();
    for record in cupti.iterate_records(buffer) {
        // SAFETY: the record is in a completed buffer.
        let Some(operation) = (unsafe { records::parse_operation(record, &mut names) }) else { continue };
        match operation.time {
            // It was launched as the previous window stopped.
            Some(time) if time.end.0 < window_start => {}
            Some(time) => batch.operations.push(operation.with_time(time)),
            None => batch.lost.push(operation.correlation_id),
        }
    }
    OperationBatch { names: names.into_strings(), ..batch }
}
