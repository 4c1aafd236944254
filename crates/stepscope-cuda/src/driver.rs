//! The driver calls that stepscope makes, each behind a safe method.
//!
//! They use cudarc's types but not its functions. Those panic on a missing library or symbol, and its safe layer
//! switches the thread's context and takes the application's stored error.

#![expect(unsafe_code, reason = "this is the boundary with the driver")]

use std::ffi::{CStr, c_char, c_int, c_uint};
use std::ptr;

use cudarc::driver::sys::{
    CUcontext, CUdevice, CUdevice_attribute, CUevent, CUresult, CUstream, CUstream_flags, CUstreamCaptureMode,
};
use libloading::Library;
use once_cell::sync::Lazy;

use crate::error::Error;
use crate::library::declare_function_table;

/// The versioned name: the plain `libcuda.so` is often missing, or is the toolkit's stub.
const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

declare_function_table! {
    Driver, Error::OldDriver;
    cuCtxGetCurrent(*mut CUcontext);
    cuCtxGetDevice(*mut CUdevice);
    cuCtxPopCurrent_v2(*mut CUcontext);
    cuCtxPushCurrent_v2(CUcontext);
    cuCtxSynchronize();
    cuDeviceGet(*mut CUdevice, c_int);
    cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice);
    cuDeviceGetCount(*mut c_int);
    cuDeviceGetName(*mut c_char, c_int, CUdevice);
    cuDeviceGetPCIBusId(*mut c_char, c_int, CUdevice);
    cuDeviceGetUuid_v2(*mut [u8; 16], CUdevice);
    cuDevicePrimaryCtxGetState(CUdevice, *mut c_uint, *mut c_int);
    cuDevicePrimaryCtxRelease_v2(CUdevice);
    cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice);
    cuDeviceTotalMem_v2(*mut usize, CUdevice);
    cuDriverGetVersion(*mut c_int);
    cuEventCreate(*mut CUevent, c_uint);
    cuEventDestroy_v2(CUevent);
    cuEventElapsedTime(*mut f32, CUevent, CUevent);
    cuEventQuery(CUevent);
    cuEventRecord(CUevent, CUstream);
    cuGetErrorName(u32, *mut *const c_char);
    cuInit(c_uint);
    cuMemGetInfo_v2(*mut usize, *mut usize);
    cuProfilerStart();
    cuProfilerStop();
    cuStreamCreateWithPriority(*mut CUstream, c_uint, c_int);
    cuStreamDestroy_v2(CUstream);
    cuStreamGetCtx(CUstream, *mut CUcontext);
    cuStreamIsCapturing(CUstream, *mut c_uint);
    cuThreadExchangeStreamCaptureMode(*mut c_uint);
}

/// Calls a driver function and checks its result. Pointer arguments must be live locals, or the handles below.
macro_rules! call {
    ($driver:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: out-pointers are to the caller's locals, and the handle types hold only live handles.
        $driver.check_result(stringify!($name), unsafe { ($driver.$name)($($argument),*) })
    };
}

/// A context handle, which the creator of this value keeps valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Context(pub(crate) CUcontext);

/// A stream handle, which the creator of this value keeps valid.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stream(pub(crate) CUstream);

/// An event handle, which the creator of this value keeps valid.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Event(CUevent);

macro_rules! impl_send_and_sync {
    ($($handle:ty),+) => {$(
        // SAFETY: the driver API may be called with any handle from any thread.
        unsafe impl Send for $handle {}
        // SAFETY: likewise.
        unsafe impl Sync for $handle {}
    )+};
}

impl_send_and_sync!(Context, Stream, Event);

impl Stream {
    pub(crate) const LEGACY: Self = Self(ptr::without_provenance_mut(1));
    pub(crate) const PER_THREAD: Self = Self(ptr::without_provenance_mut(2));

    /// Returns whether this is one of the handles that mean "the current context's default stream".
    pub(crate) fn is_default(self) -> bool {
        self.0.addr() <= Self::PER_THREAD.0.addr()
    }
}

/// A device's memory at one moment, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Memory {
    /// What no process has allocated.
    pub free: u64,
    /// All that can be allocated.
    pub total: u64,
}

/// A CUDA version.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Version {
    pub(crate) major: u32,
    pub(crate) minor: u32,
}

impl Driver {
    /// Returns the driver, loading it on first use.
    pub(crate) fn get() -> Result<&'static Self, Error> {
        static DRIVER: Lazy<Result<Driver, Error>> =
            Lazy::new(|| {
                // SAFETY: loading the driver runs no code with preconditions, and does not initialize CUDA.
                let library = unsafe { Library::new(LIBRARY_NAME) };
                Driver::resolve_symbols(library.map_err(|error| {
                    Error::NoDriver(std::error::Error::source(&error).unwrap_or(&error).to_string())
                })?)
            });
        DRIVER.as_ref().map_err(Error::clone)
    }

    /// Converts the result `code` of the function `call` into a `Result`.
    fn check_result(&self, call: &'static str, code: u32) -> Result<(), Error> {
        if code == CUresult::CUDA_SUCCESS as u32 {
            Ok(())
        } else if code == CUresult::CUDA_ERROR_NO_DEVICE as u32 {
            Err(Error::NoDevice)
        } else {
            let mut name = ptr::null();
            // SAFETY: the out-pointer is a live local.
            unsafe { (self.cuGetErrorName)(code, &mut name) };
            // SAFETY: the driver gives a static string, or null for a code that it does not know.
            let name = if name.is_null() { c"an unknown error" } else { unsafe { CStr::from_ptr(name) } };
            Err(Error::Call { call, code, name: name.to_string_lossy().into_owned() })
        }
    }

    /// Returns the calling thread's context. It has none before the application has initialized CUDA.
    pub(crate) fn get_current_context(&self) -> Result<Context, Error> {
        let mut context = ptr::null_mut();
        match call!(self, cuCtxGetCurrent(&mut context)) {
            Err(error) if !error.has_code(CUresult::CUDA_ERROR_NOT_INITIALIZED) => Err(error),
            _ if context.is_null() => Err(Error::NoContext),
            _ => Ok(Context(context)),
        }
    }

    /// Runs `action` with `context` current, and then restores the thread's context.
    pub(crate) fn with_context<R>(
        &self,
        context: Context,
        action: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        if self.get_current_context() == Ok(context) {
            return action();
        }
        call!(self, cuCtxPushCurrent_v2(context.0))?;
        let result = action();
        call!(self, cuCtxPopCurrent_v2(&mut ptr::null_mut()))?;
        result
    }

    /// Waits for all work in the current context. That invalidates a graph capture on any of its streams.
    pub(crate) fn synchronize_context(&self) -> Result<(), Error> {
        call!(self, cuCtxSynchronize())
    }

    pub(crate) fn set_profiler_enabled(&self, enabled: bool) -> Result<(), Error> {
        if enabled { call!(self, cuProfilerStart()) } else { call!(self, cuProfilerStop()) }
    }

    pub(crate) fn get_stream_context(&self, stream: Stream) -> Result<Context, Error> {
        let mut context = ptr::null_mut();
        call!(self, cuStreamGetCtx(stream.0, &mut context)).map(|()| Context(context))
    }

    /// Returns whether `stream` is being captured into a graph. The legacy stream answers for all blocking streams.
    pub(crate) fn is_capturing(&self, stream: Stream) -> bool {
        let mut status = 0;
        match call!(self, cuStreamIsCapturing(stream.0, &mut status)) {
            Ok(()) => status != 0,
            Err(error) => error.has_code(CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT),
        }
    }

    /// Returns the newest CUDA version that the driver supports.
    pub(crate) fn get_version(&self) -> Result<Version, Error> {
        let mut encoded = 0;
        call!(self, cuDriverGetVersion(&mut encoded))?;
        Ok(Version { major: encoded as u32 / 1000, minor: encoded as u32 % 1000 / 10 })
    }

    /// Lets the calling thread query events while another captures a graph, which would otherwise be invalidated.
    pub(crate) fn relax_capture_mode(&self) -> Result<(), Error> {
        call!(
            self,
            cuThreadExchangeStreamCaptureMode(&mut (CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as c_uint))
        )
    }

    /// Creates a non-blocking stream at the highest priority, so that it shares no hardware queue with the program's.
    pub(crate) fn create_side_stream(&self) -> Result<Stream, Error> {
        const HIGHEST_PRIORITY: c_int = -100; // The driver clamps it to the supported range.
        let flags = CUstream_flags::CU_STREAM_NON_BLOCKING as c_uint;
        let mut stream = ptr::null_mut();
        call!(self, cuStreamCreateWithPriority(&mut stream, flags, HIGHEST_PRIORITY)).map(|()| Stream(stream))
    }

    pub(crate) fn destroy_stream(&self, stream: Stream) -> Result<(), Error> {
        call!(self, cuStreamDestroy_v2(stream.0))
    }

    /// Creates an event with timing enabled.
    pub(crate) fn create_event(&self) -> Result<Event, Error> {
        let mut event = ptr::null_mut();
        call!(self, cuEventCreate(&mut event, 0)).map(|()| Event(event))
    }

    pub(crate) fn destroy_event(&self, event: Event) -> Result<(), Error> {
        call!(self, cuEventDestroy_v2(event.0))
    }

    pub(crate) fn record_event(&self, event: Event, stream: Stream) -> Result<(), Error> {
        call!(self, cuEventRecord(event.0, stream.0))
    }

    pub(crate) fn is_event_complete(&self, event: Event) -> Result<bool, Error> {
        none_if_not_ready(call!(self, cuEventQuery(event.0))).map(|complete| complete.is_some())
    }

    /// Returns the nanoseconds from one event to another, or `None` until both are complete. Does not block.
    pub(crate) fn get_elapsed_ns(&self, from: Event, to: Event) -> Result<Option<i64>, Error> {
        let mut milliseconds = 0.0;
        let result = call!(self, cuEventElapsedTime(&mut milliseconds, from.0, to.0));
        none_if_not_ready(result.map(|()| (f64::from(milliseconds) * 1e6).round() as i64))
    }

    pub(crate) fn get_current_device(&self) -> Result<CUdevice, Error> {
        let mut device = 0;
        call!(self, cuCtxGetDevice(&mut device)).map(|()| device)
    }

    /// Initializes CUDA, which creates no context, and returns the visible devices. Fails if there are none.
    pub(crate) fn initialize_and_list_devices(&self) -> Result<Vec<CUdevice>, Error> {
        call!(self, cuInit(0))?;
        Some(self.list_devices()?).filter(|devices| !devices.is_empty()).ok_or(Error::NoDevice)
    }

    /// Returns how many devices have an active primary context.
    pub(crate) fn count_active_primary_contexts(&self) -> usize {
        let is_active = |&device: &CUdevice| {
            let mut flags = 0;
            let mut active = 0;
            call!(self, cuDevicePrimaryCtxGetState(device, &mut flags, &mut active)).is_ok() && active != 0
        };
        self.list_devices().unwrap_or_default().into_iter().filter(is_active).count()
    }

    /// Returns the visible devices. Fails if CUDA is not initialized.
    pub(crate) fn list_devices(&self) -> Result<Vec<CUdevice>, Error> {
        let mut count = 0;
        let mut device = 0;
        call!(self, cuDeviceGetCount(&mut count))?;
        (0..count).map(|ordinal| call!(self, cuDeviceGet(&mut device, ordinal)).map(|()| device)).collect()
    }

    pub(crate) fn get_attribute(&self, device: CUdevice, attribute: CUdevice_attribute) -> Result<u32, Error> {
        let mut value = 0;
        call!(self, cuDeviceGetAttribute(&mut value, attribute, device)).map(|()| value as u32)
    }

    pub(crate) fn get_device_name(&self, device: CUdevice) -> Result<String, Error> {
        read_c_string(|buffer, length| call!(self, cuDeviceGetName(buffer, length, device)))
    }

    /// Returns the UUID of `device`, which under MIG is that of its compute instance.
    pub(crate) fn get_device_uuid(&self, device: CUdevice) -> Result<[u8; 16], Error> {
        let mut uuid = [0; 16];
        call!(self, cuDeviceGetUuid_v2(&mut uuid, device)).map(|()| uuid)
    }

    pub(crate) fn get_pci_id(&self, device: CUdevice) -> Result<String, Error> {
        read_c_string(|buffer, length| call!(self, cuDeviceGetPCIBusId(buffer, length, device)))
    }

    pub(crate) fn get_total_memory(&self, device: CUdevice) -> Result<u64, Error> {
        let mut bytes = 0;
        call!(self, cuDeviceTotalMem_v2(&mut bytes, device)).map(|()| bytes as u64)
    }

    /// Returns the free and total memory of the current context's device.
    pub(crate) fn get_memory(&self) -> Result<Memory, Error> {
        let (mut free, mut total) = (0, 0);
        call!(self, cuMemGetInfo_v2(&mut free, &mut total)).map(|()| Memory { free: free as u64, total: total as u64 })
    }

    /// Runs `action` in the device's primary context, which exists at least for that long.
    pub(crate) fn with_primary_context<R>(
        &self,
        device: CUdevice,
        action: impl FnOnce() -> Result<R, Error>,
    ) -> Result<R, Error> {
        let mut context = ptr::null_mut();
        call!(self, cuDevicePrimaryCtxRetain(&mut context, device))?;
        let result = self.with_context(Context(context), action);
        call!(self, cuDevicePrimaryCtxRelease_v2(device))?;
        result
    }
}

fn none_if_not_ready<T>(result: Result<T, Error>) -> Result<Option<T>, Error> {
    match result {
        Err(error) if error.has_code(CUresult::CUDA_ERROR_NOT_READY) => Ok(None),
        other => other.map(Some),
    }
}

/// Returns the string that `fill` writes into a buffer, given its address and length.
fn read_c_string(fill: impl FnOnce(*mut c_char, c_int) -> Result<(), Error>) -> Result<String, Error> {
    let mut buffer = [0_u8; 256];
    // The last byte stays zero, whatever the driver writes.
    fill(buffer.as_mut_ptr().cast(), buffer.len() as c_int - 1)?;
    Ok(CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into_owned())
}

impl Error {
    fn has_code(&self, expected: CUresult) -> bool {
        matches!(self, Self::Call { code, .. } if *code == expected as u32)
    }
}
