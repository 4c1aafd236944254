//! The CUDA driver. Handles are the numbers that `device` describes.
//!
//! `DOUBLES_DEVICES` is the number of devices (default 1). With `DOUBLES_UNINITIALIZED` set, the driver needs a
//! `cuInit`. Functions whose names start with `double` are the tests' interface, and take the application's part.

use std::cell::RefCell;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};

use crate::log::{Call, log};
use crate::{cupti, device};

const ERROR_NOT_INITIALIZED: u32 = 3;
const ERROR_NO_DEVICE: u32 = 100;
const ERROR_INVALID_CONTEXT: u32 = 201;

/// The error that syncs and events return once the GPU has faulted.
static FAULT_CODE: AtomicU32 = AtomicU32::new(0);
static HAS_CALLED_INIT: AtomicBool = AtomicBool::new(false);
/// Bit `n` is set once context `n` has been current on some thread.
static ACTIVE_CONTEXTS: AtomicU64 = AtomicU64::new(0);

thread_local!(static CONTEXT_STACK: RefCell<[usize; 8]> = const { RefCell::new([0; 8]) });

fn get_current_context() -> usize {
    CONTEXT_STACK.with_borrow(|stack| stack[0])
}

fn push_context(context: usize) {
    ACTIVE_CONTEXTS.fetch_or(1 << context, Ordering::Relaxed);
    CONTEXT_STACK.with_borrow_mut(|stack| {
        stack.rotate_right(1);
        stack[0] = context;
    });
}

fn pop_context() -> usize {
    CONTEXT_STACK.with_borrow_mut(|stack| {
        let context = std::mem::take(&mut stack[0]);
        stack.rotate_left(1);
        context
    })
}

pub(crate) fn get_device_count() -> c_int {
    std::env::var("DOUBLES_DEVICES").map_or(1, |count| count.parse().unwrap())
}

fn initialize() -> u32 {
    HAS_CALLED_INIT.store(true, Ordering::Relaxed);
    if get_device_count() == 0 { ERROR_NO_DEVICE } else { 0 }
}

fn is_initialized() -> bool {
    get_device_count() > 0
        && (HAS_CALLED_INIT.load(Ordering::Relaxed) || std::env::var_os("DOUBLES_UNINITIALIZED").is_none())
}

/// Runs `action`, and returns the success code.
fn run_infallible(action: impl FnOnce()) -> u32 {
    action();
    0
}

/// Stores an out-parameter, and returns the success code.
fn write_out<T>(out: &mut T, value: T) -> u32 {
    *out = value;
    0
}

fn write_string(out: *mut c_char, length: c_int, text: &CStr) -> u32 {
    assert!(text.count_bytes() < length as usize);
    // SAFETY: the caller's buffer holds `length` bytes.
    unsafe { out.copy_from(text.as_ptr(), text.count_bytes() + 1) };
    0
}

/// Returns `result`, or an error if the thread has no context.
fn require_context(result: u32) -> u32 {
    if get_current_context() == 0 { ERROR_INVALID_CONTEXT } else { result }
}

/// Returns the result of `call`, or the fault's code if the GPU has faulted.
fn run_unless_faulted(call: impl FnOnce() -> u32) -> u32 {
    match FAULT_CODE.load(Ordering::Relaxed) {
        0 => call(),
        code => code,
    }
}

macro_rules! export_functions {
    ($($name:ident($($argument:tt: $kind:ty),*) => $result:expr;)+) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name($($argument: $kind),*) -> u32 {
            // These are called thousands of times.
            if !matches!(stringify!($name), "cuEventCreate" | "cuEventDestroy_v2") {
                log(|| Call::Cuda(stringify!($name).into(), get_current_context()));
            }
            $result
        }
    )+};
}

export_functions! {
    cuCtxGetCurrent(out: &mut usize) => write_out(out, get_current_context());
    cuCtxGetDevice(out: &mut c_int) => require_context(write_out(out, get_current_context() as c_int - 1));
    cuCtxPopCurrent_v2(out: &mut usize) => write_out(out, pop_context());
    cuCtxPushCurrent_v2(context: usize) => run_infallible(|| push_context(context));
    cuCtxSynchronize() =>
        require_context(run_unless_faulted(|| run_infallible(|| device::synchronize_context(get_current_context()))));
    cuDeviceGet(out: &mut c_int, ordinal: c_int) => write_out(out, ordinal);
    cuDeviceGetAttribute(out: &mut c_int, attribute: c_int, _: c_int) => write_out(out, attribute);
    cuDeviceGetCount(out: &mut c_int) =>
        if is_initialized() { write_out(out, get_device_count()) } else { ERROR_NOT_INITIALIZED };
    cuDeviceGetName(out: *mut c_char, length: c_int, _: c_int) => write_string(out, length, c"Double");
    cuDeviceGetPCIBusId(out: *mut c_char, length: c_int, _: c_int) => write_string(out, length, c"0000:01:00.0");
    cuDeviceGetUuid_v2(out: &mut [u8; 16], device: c_int) => write_out(out, [device as u8 + 1; 16]);
    cuDevicePrimaryCtxGetState(device: c_int, _: &mut u32, is_active: &mut c_int) =>
        write_out(is_active, (ACTIVE_CONTEXTS.load(Ordering::Relaxed) >> (device + 1) & 1) as c_int);
    cuDevicePrimaryCtxRelease_v2(_: c_int) => 0;
    cuDevicePrimaryCtxRetain(out: &mut usize, device: c_int) => write_out(out, device as usize + 1);
    cuDeviceTotalMem_v2(out: &mut usize, _: c_int) => write_out(out, 8 << 30);
    cuDriverGetVersion(out: &mut c_int) =>
        run_infallible(|| cupti::run_with_callbacks(cupti::DRIVER_GET_VERSION, 100 * get_current_context(), [0; 2], |_| *out = 12_040));
    cuEventCreate(out: &mut usize, _: u32) => require_context(write_out(out, device::create_event()));
    cuEventDestroy_v2(_: usize) => run_infallible(device::destroy_event);
    cuEventElapsedTime(out: &mut f32, from: usize, to: usize) => run_unless_faulted(|| {
        let elapsed_ns = device::query_event(from).and_then(|from_ns| Ok(device::query_event(to)? - from_ns));
        elapsed_ns.map_or_else(|code| code, |elapsed_ns| write_out(out, elapsed_ns as f32 / 1e6))
    });
    cuEventQuery(event: usize) => run_unless_faulted(|| device::query_event(event).err().unwrap_or(0));
    cuEventRecord(event: usize, stream: usize) => run_unless_faulted(|| run_infallible(|| device::record_event(event, stream)));
    cuGetErrorName(_: u32, out: &mut *const c_char) => write_out(out, c"CUDA_ERROR_DOUBLE".as_ptr());
    cuInit(_: u32) => initialize();
    cuMemGetInfo_v2(free: &mut usize, total: &mut usize) =>
        require_context(write_out(free, 5 << 30) | write_out(total, 8 << 30));
    cuProfilerStart() => require_context(0);
    cuProfilerStop() => require_context(0);
    cuStreamCreateWithPriority(out: &mut usize, _: u32, _: c_int) =>
        require_context(write_out(out, 100 * get_current_context() + 99));
    cuStreamDestroy_v2(_: usize) => 0;
    cuStreamGetCtx(stream: usize, out: &mut usize) =>
        write_out(out, if stream < 100 { get_current_context() } else { stream / 100 });
    cuStreamIsCapturing(stream: usize, out: &mut u32) => write_out(out, u32::from(device::is_capturing(stream)));
    cuThreadExchangeStreamCaptureMode(mode: &mut u32) => run_infallible(|| device::exchange_capture_mode(mode));

    doubleBeginCapture(stream: usize) => run_infallible(|| cupti::set_capturing(stream, true));
    doubleEndCapture(stream: usize) => run_infallible(|| cupti::set_capturing(stream, false));
    doubleCountEvents() => device::count_live_events() as u32;
    doubleDestroyStream(stream: usize) => run_infallible(|| device::destroy_stream(stream));
    doubleFault(code: usize) => FAULT_CODE.swap(code as u32, Ordering::Relaxed);
    doubleLaunch(stream: usize, duration_ns: usize) => run_infallible(|| cupti::launch_kernel(stream, duration_ns as i64, None));
    doubleLaunchCollective(stream: usize, participant_count: usize) =>
        run_infallible(|| cupti::launch_kernel(stream, 10_000, Some(participant_count)));
    doubleLaunchGraph(stream: usize, node_count: usize) => run_infallible(|| cupti::launch_graph(stream, node_count));
    doubleLoseRecords(count: usize) => run_infallible(|| cupti::lose_records(count));
    doubleCallFunction(id: usize, parameters: &[usize; 3]) =>
        run_infallible(|| cupti::run_with_callbacks(id as u32, parameters[0], [parameters[1], parameters[2]], |_| {}));
    doubleSynchronize(stream: usize) => run_infallible(|| cupti::run_with_callbacks(cupti::STREAM_SYNCHRONIZE, stream, [stream, 0], |_| {
        device::synchronize_streams(|other| other == stream)
    }));
}
