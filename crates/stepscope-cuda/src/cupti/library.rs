//! Locating and loading CUPTI, and a safe method for each call into it.

#![expect(unsafe_code, reason = "this is the boundary with CUPTI")]

use std::ffi::{CStr, c_char, c_void};
use std::path::PathBuf;
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use cudarc::driver::sys::{CUcontext, CUstream};
use libloading::Library;
use once_cell::sync::Lazy;
use stepscope_model::StreamId;

use super::records::{BufferCompleted, BufferRequested, Callback};
use crate::driver::Driver;
use crate::error::Error;
use crate::library::declare_function_table;

pub(super) const DRIVER_API_DOMAIN: u32 = 1;
/// Earlier major versions lay out their records differently.
const MIN_MAJOR_VERSION: u32 = 12;
const ERROR_MULTIPLE_SUBSCRIBERS: u32 = 39;
const FLAG_FLUSH_FORCED: u32 = 1;

declare_function_table! {
    Functions, Error::OldCupti;
    cuptiActivityDisable(u32);
    cuptiActivityEnable(u32);
    cuptiActivityFlushAll(u32);
    cuptiActivityGetNextRecord(*mut u8, usize, *mut *const u32);
    cuptiActivityGetNumDroppedRecords(CUcontext, u32, *mut usize);
    cuptiActivityRegisterCallbacks(BufferRequested, BufferCompleted);
    cuptiEnableCallback(u32, *mut c_void, u32, u32);
    cuptiFinalize();
    cuptiGetCallbackName(u32, u32, *mut *const c_char);
    cuptiGetStreamIdEx(CUcontext, CUstream, u8, *mut u32);
    cuptiGetTimestamp(*mut u64);
    cuptiGetVersion(*mut u32);
    cuptiSubscribe(*mut *mut c_void, Callback, *mut c_void);
}

/// Calls a CUPTI function and checks its result. Pointer arguments must be live locals, or come from CUPTI.
macro_rules! call {
    ($cupti:expr, $name:ident($($argument:expr),*)) => {
        // SAFETY: the arguments are as the macro's comment requires.
        match unsafe { ($cupti.functions.$name)($($argument),*) } {
            0 => Ok(()),
            ERROR_MULTIPLE_SUBSCRIBERS => Err(Error::CuptiInUse),
            code => Err(Error::Call { call: stringify!($name), code, name: "a CUPTI error".into() }),
        }
    };
}

/// The loaded library.
pub(super) struct Cupti {
    functions: Functions,
    /// The path or file name by which it was found.
    pub(super) path: PathBuf,
    /// Our subscriber's handle, or null while CUPTI is detached.
    subscriber: AtomicPtr<c_void>,
}

/// Returns the paths to try, newest version first. A CUPTI that is newer than the driver does not work with it.
fn list_candidate_paths(driver_major_version: u32) -> Vec<PathBuf> {
    // The empty directory stands for the loader's own search path.
    let mut directories = vec![PathBuf::new()];
    let toolkits = ["CUDA_HOME", "CUDA_PATH"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
    for toolkit in toolkits.chain(["/usr/local/cuda".into()]) {
        directories.extend([toolkit.join("lib64"), toolkit.join("extras/CUPTI/lib64")]);
    }
    let mut paths = Vec::new();
    for major in (MIN_MAJOR_VERSION..=driver_major_version).rev() {
        paths.extend(directories.iter().map(|directory| directory.join(format!("libcupti.so.{major}"))));
    }
    paths
}

impl Cupti {
    /// Returns the library, loading it on first use.
    pub(super) fn get() -> Result<&'static Self, Error> {
        static CUPTI: Lazy<Result<Cupti, Error>> = Lazy::new(|| {
            let driver_major_version = Driver::get()?.get_version()?.major;
            for path in list_candidate_paths(driver_major_version) {
                // SAFETY: loading CUPTI runs no code with preconditions.
                if let Ok(library) = unsafe { Library::new(path.as_os_str()) } {
                    let functions = Functions::resolve_symbols(library)?;
                    return Ok(Cupti { functions, path, subscriber: AtomicPtr::default() });
                }
            }
            Err(Error::NoCupti(driver_major_version.max(MIN_MAJOR_VERSION)))
        });
        CUPTI.as_ref().map_err(Error::clone)
    }

    /// Returns `CUPTI_API_VERSION`, which `cupti_version.h` maps to CUDA releases.
    pub(super) fn get_api_version(&self) -> Result<u32, Error> {
        let mut version = 0;
        call!(self, cuptiGetVersion(&mut version)).map(|()| version)
    }

    /// Attaches CUPTI, with `callback` as the process's one subscriber.
    pub(super) fn subscribe(&self, callback: Callback) -> Result<(), Error> {
        let mut handle = ptr::null_mut();
        call!(self, cuptiSubscribe(&mut handle, callback, ptr::null_mut()))?;
        self.subscriber.store(handle, Ordering::Relaxed);
        Ok(())
    }

    pub(super) fn is_subscribed(&self) -> bool {
        !self.subscriber.load(Ordering::Relaxed).is_null()
    }

    /// Enables or disables the subscriber's callback for the driver function with callback id `id`.
    pub(super) fn set_callback_enabled(&self, id: u32, enabled: bool) -> Result<(), Error> {
        let subscriber = self.subscriber.load(Ordering::Relaxed);
        call!(self, cuptiEnableCallback(enabled.into(), subscriber, DRIVER_API_DOMAIN, id))
    }

    /// Returns the name of the driver function with callback id `id`, if there is one.
    pub(super) fn get_function_name(&self, id: u32) -> Option<&'static str> {
        let mut name = ptr::null();
        call!(self, cuptiGetCallbackName(DRIVER_API_DOMAIN, id, &mut name)).ok().filter(|()| !name.is_null())?;
        // SAFETY: the name is a static string in a library that stays loaded.
        unsafe { CStr::from_ptr(name) }.to_str().ok()
    }

    pub(super) fn register_buffer_callbacks(
        &self,
        on_requested: BufferRequested,
        on_completed: BufferCompleted,
    ) -> Result<(), Error> {
        call!(self, cuptiActivityRegisterCallbacks(on_requested, on_completed))
    }

    pub(super) fn set_activities_enabled(&self, kinds: &[u32], enabled: bool) -> Result<(), Error> {
        kinds.iter().try_for_each(|&kind| {
            if enabled { call!(self, cuptiActivityEnable(kind)) } else { call!(self, cuptiActivityDisable(kind)) }
        })
    }

    /// Makes CUPTI return each buffer whose operations have all finished.
    pub(super) fn flush_completed_buffers(&self) -> Result<(), Error> {
        call!(self, cuptiActivityFlushAll(0))
    }

    /// Makes CUPTI return every buffer. An unfinished operation's record has no timestamps.
    pub(super) fn flush_all_buffers(&self) -> Result<(), Error> {
        call!(self, cuptiActivityFlushAll(FLAG_FLUSH_FORCED))
    }

    /// Iterates over pointers to the records in a buffer that CUPTI has returned.
    pub(super) fn iterate_records<'a>(&'a self, buffer: &'a mut [u8]) -> impl Iterator<Item = *const u32> + 'a {
        let mut record = ptr::null();
        std::iter::from_fn(move || {
            call!(self, cuptiActivityGetNextRecord(buffer.as_mut_ptr(), buffer.len(), &mut record)).ok()?;
            Some(record)
        })
    }

    /// Returns how many records CUPTI has dropped since the previous call, for lack of buffer space.
    pub(super) fn take_dropped_record_count(&self) -> u64 {
        let mut count = 0;
        call!(self, cuptiActivityGetNumDroppedRecords(ptr::null_mut(), 0, &mut count)).map_or(0, |()| count as u64)
    }

    /// Returns the id that records have for `stream`. If `is_per_thread`, a null handle is the thread's default stream.
    pub(super) fn get_stream_id(&self, context: CUcontext, stream: CUstream, is_per_thread: bool) -> Option<StreamId> {
        let mut id = 0;
        call!(self, cuptiGetStreamIdEx(context, stream, is_per_thread.into(), &mut id)).ok().map(|()| StreamId(id))
    }

    /// Returns the current time on the clock that records use, in nanoseconds.
    pub(super) fn get_timestamp(&self) -> u64 {
        let mut now = 0;
        call!(self, cuptiGetTimestamp(&mut now)).map_or(0, |()| now)
    }

    /// Detaches CUPTI. Only disabling its records would leave launches slow.
    pub(super) fn flush_and_finalize(&self) {
        let _ = self.flush_all_buffers();
        let _ = call!(self, cuptiFinalize());
        self.subscriber.store(ptr::null_mut(), Ordering::Relaxed);
    }
}
