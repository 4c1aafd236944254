//! NVML, which can count the machine's GPUs without initializing CUDA.

#![expect(unsafe_code, reason = "this is the boundary with NVML")]

use std::ffi::c_uint;

use libloading::Library;
use once_cell::sync::Lazy;

use crate::error::Error;
use crate::library::declare_function_table;

const LIBRARY_NAME: &str = if cfg!(windows) { "nvml.dll" } else { "libnvidia-ml.so.1" };

declare_function_table! {
    Nvml, Error::OldDriver;
    nvmlDeviceGetCount_v2(*mut c_uint);
    nvmlInit_v2();
    nvmlShutdown();
}

/// Returns how many GPUs the machine has, whatever `CUDA_VISIBLE_DEVICES` selects, or 0 if NVML does not work.
///
/// The count is cached, because initializing NVML takes milliseconds.
pub(crate) fn count_physical_devices() -> usize {
    static COUNT: Lazy<usize> = Lazy::new(query_device_count);
    *COUNT
}

fn query_device_count() -> usize {
    static NVML: Lazy<Option<Nvml>> = Lazy::new(|| {
        // SAFETY: loading NVML runs no code with preconditions.
        Nvml::resolve_symbols(unsafe { Library::new(LIBRARY_NAME) }.ok()?).ok()
    });
    let Some(nvml) = NVML.as_ref() else { return 0 };
    // SAFETY: it has no preconditions.
    if unsafe { (nvml.nvmlInit_v2)() } != 0 {
        return 0;
    }
    let mut count = 0;
    // SAFETY: the out-pointer is a live local.
    unsafe { (nvml.nvmlDeviceGetCount_v2)(&mut count) };
    // SAFETY: NVML counts its initializations, so the program's own stays in effect.
    unsafe { (nvml.nvmlShutdown)() };
    count as usize
}
