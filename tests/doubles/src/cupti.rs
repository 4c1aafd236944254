//! CUPTI: callbacks around the fake driver's calls, and an activity record for each kernel.
//!
//! Like the real one, it waits for all enqueued work as it attaches and detaches, and blocks launches meanwhile.
//!
//! | Variable | Effect |
//! |---|---|
//! | `DOUBLES_CUPTI_BUSY` | Another profiler is the subscriber |
//! | `DOUBLES_CUPTI_VERSION` | The API version (default 24, for CUDA 12.6). Before 24, detaching crashes after a capture. |

use std::collections::BTreeSet;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, RwLock};

use crate::device::{self, OperationId};
use crate::log::{Call, log};

const LAUNCH_KERNEL: u32 = 307;
pub(crate) const STREAM_SYNCHRONIZE: u32 = 126;
pub(crate) const DRIVER_GET_VERSION: u32 = 2;
const GRAPH_LAUNCH: u32 = 514;
const BEGIN_CAPTURE: u32 = 517;
const END_CAPTURE: u32 = 496;
const FUNCTION_NAMES: [(u32, &CStr); 11] = [
    (GRAPH_LAUNCH, c"cuGraphLaunch"),
    (119, c"cuEventRecord"),
    (125, c"cuStreamQuery"),
    (295, c"cuStreamWaitEvent"),
    (549, c"cuMemCreate"),
    (19, c"cuModuleLoadData"),
    (LAUNCH_KERNEL, c"cuLaunchKernel"),
    (STREAM_SYNCHRONIZE, c"cuStreamSynchronize"),
    (DRIVER_GET_VERSION, c"cuDriverGetVersion"),
    (BEGIN_CAPTURE, c"cuStreamBeginCapture_v2"),
    (END_CAPTURE, c"cuStreamEndCapture"),
];
const DRIVER_API_DOMAIN: u32 = 1;
const CONCURRENT_KERNEL: u32 = 10;
const ERROR_MAX_LIMIT_REACHED: u32 = 12;
const ERROR_MULTIPLE_SUBSCRIBERS: u32 = 39;
const VERSION_12_6: u32 = 24;

/// A `CUpti_ActivityKernel9` as words, up to its name.
type Record = [u64; 14];
type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);

#[derive(Clone, Copy)]
struct BufferCallbacks {
    on_requested: extern "C" fn(&mut *mut u8, &mut usize, &mut usize),
    on_completed: extern "C" fn(usize, u32, *mut u8, usize, usize),
}

impl BufferCallbacks {
    fn request_buffer(self) -> Buffer {
        let mut address = std::ptr::null_mut();
        let mut size = 0;
        (self.on_requested)(&mut address, &mut size, &mut 0);
        Buffer { address: address.expose_provenance(), size, kernels: Vec::new() }
    }
}

/// A buffer that the subscriber has lent, and the kernels whose records it is going to hold.
struct Buffer {
    address: usize,
    size: usize,
    kernels: Vec<Kernel>,
}

impl Buffer {
    fn has_finished(&self) -> bool {
        self.kernels.iter().rev().all(|kernel| device::get_completion_ns(kernel.id).is_some())
    }
}

struct Kernel {
    id: OperationId,
    stream: usize,
    duration_ns: i64,
    correlation_id: u32,
    /// Whether its record has no timestamps even once it has finished.
    is_lost: bool,
}

impl Kernel {
    /// Returns its record, which has zero timestamps unless it has finished.
    fn to_record(&self) -> Record {
        let mut record = Record::default();
        record[0] = CONCURRENT_KERNEL.into();
        if let Some(end_ns) = device::get_completion_ns(self.id).filter(|_| !self.is_lost) {
            record[2] = (end_ns - self.duration_ns) as u64;
            record[3] = end_ns as u64;
        }
        record[5] = (self.stream / 100).saturating_sub(1) as u64;
        record[6] = self.stream as u64;
        record[11] = u64::from(self.correlation_id) << 32;
        record[13] = c"_Z4spinILi4EN3lib5ClockEEvm".as_ptr().expose_provenance() as u64;
        record
    }
}

struct State {
    callback: Option<Callback>,
    enabled_callback_ids: BTreeSet<u32>,
    buffer_callbacks: Option<BufferCallbacks>,
    records_kernels: bool,
    buffers: Vec<Buffer>,
    /// How many of the next kernels get no timestamps.
    lost_record_count: usize,
}

const DETACHED: State = State {
    callback: None,
    enabled_callback_ids: BTreeSet::new(),
    buffer_callbacks: None,
    records_kernels: false,
    buffers: Vec::new(),
    lost_record_count: 0,
};

/// Like the real one's, it restarts with each subscriber.
static NEXT_CORRELATION_ID: AtomicU32 = AtomicU32::new(1);
/// Launches share it. Attaching and detaching hold it exclusively.
static LAUNCH_LOCK: RwLock<()> = RwLock::new(());
static HAS_CAPTURED_GRAPH: AtomicBool = AtomicBool::new(false);

static HAS_SHUT_DOWN: AtomicBool = AtomicBool::new(false);

unsafe extern "C" {
    fn atexit(handler: extern "C" fn()) -> i32;
}

/// Stands for the real one's exit handlers, after which flushing crashes.
extern "C" fn shut_down() {
    HAS_SHUT_DOWN.store(true, Ordering::Relaxed);
}

fn lock_state() -> MutexGuard<'static, State> {
    static STATE: Mutex<State> = Mutex::new(DETACHED);
    STATE.lock().unwrap()
}

fn get_version() -> u32 {
    std::env::var("DOUBLES_CUPTI_VERSION").map_or(VERSION_12_6, |version| version.parse().unwrap())
}

/// Runs `body`, the driver function with callback id `id`, between its callbacks. `body` gets the correlation id.
///
/// The callbacks see the context of `stream`, and `parameters` as the function's first two.
pub(crate) fn run_with_callbacks(id: u32, stream: usize, parameters: [usize; 2], body: impl FnOnce(u32)) {
    let correlation_id = NEXT_CORRELATION_ID.fetch_add(1, Ordering::Relaxed);
    let callback =
        Some(lock_state()).and_then(|state| state.callback.filter(|_| state.enabled_callback_ids.contains(&id)));
    let mut correlation_data = 0_u64;
    let return_value = 0_u32;
    let mut call_back = |is_exit: usize| {
        let parameters = (&raw const parameters).expose_provenance();
        let return_value = (&raw const return_value).expose_provenance();
        let correlation_data = (&raw mut correlation_data).expose_provenance();
        // A `CUpti_CallbackData`.
        let data =
            [is_exit, 0, parameters, return_value, 0, stream / 100, 0, correlation_data, correlation_id as usize];
        callback.inspect(|callback| callback(std::ptr::null_mut(), DRIVER_API_DOMAIN, id, data.as_ptr().cast()));
    };
    call_back(0);
    body(correlation_id);
    call_back(1);
}

/// Launches a kernel, which is a collective if it has a `participant_count`. A capturing stream runs nothing.
pub(crate) fn launch_kernel(stream: usize, duration_ns: i64, participant_count: Option<usize>) {
    run_with_callbacks(LAUNCH_KERNEL, stream, [0; 2], |correlation_id| {
        enqueue_kernel(stream, duration_ns, participant_count, correlation_id);
    });
}

/// Launches a graph of `node_count` short kernels, which share one correlation id.
pub(crate) fn launch_graph(stream: usize, node_count: usize) {
    run_with_callbacks(GRAPH_LAUNCH, stream, [0; 2], |correlation_id| {
        (0..node_count).for_each(|_| enqueue_kernel(stream, 100, None, correlation_id));
    });
}

/// Leaves the next `count` traced kernels without timestamps, as CUPTI does when its device buffers are full.
pub(crate) fn lose_records(count: usize) {
    lock_state().lost_record_count = count;
}

/// Enqueues a kernel, and assigns it a record. Like the real one's worker thread, returns full buffers as they finish.
fn enqueue_kernel(stream: usize, duration_ns: i64, participant_count: Option<usize>, correlation_id: u32) {
    let _shared = LAUNCH_LOCK.read().unwrap();
    if device::is_capturing(stream) {
        return;
    }
    let id = device::enqueue(stream, duration_ns, participant_count);
    let is_full = |buffer: &Buffer| (buffer.kernels.len() + 1) * size_of::<Record>() > buffer.size;
    let mut state = lock_state();
    let Some(callbacks) = state.buffer_callbacks.filter(|_| state.records_kernels) else { return };
    let needs_buffer = state.buffers.last().is_none_or(is_full);
    if needs_buffer {
        state.buffers.push(callbacks.request_buffer());
    }
    let is_lost = state.lost_record_count > 0;
    state.lost_record_count -= usize::from(is_lost);
    state.buffers.last_mut().unwrap().kernels.push(Kernel { id, stream, duration_ns, correlation_id, is_lost });
    drop(state);
    if needs_buffer {
        return_buffers(|buffer| is_full(buffer) && buffer.has_finished());
    }
}

/// Fills in the buffers that `is_due` selects, and returns them to the subscriber. Records are not in launch order.
fn return_buffers(is_due: impl Fn(&Buffer) -> bool) {
    let mut state = lock_state();
    let Some(callbacks) = state.buffer_callbacks else { return };
    let due_buffers: Vec<_> = state.buffers.extract_if(.., |buffer| is_due(buffer)).collect();
    drop(state);
    for buffer in due_buffers {
        let records: Vec<_> = buffer.kernels.iter().rev().map(Kernel::to_record).collect();
        let address = std::ptr::with_exposed_provenance_mut::<u8>(buffer.address);
        // SAFETY: `enqueue_kernel` assigns a buffer only as many kernels as it has room for.
        unsafe { address.copy_from(records.as_ptr().cast(), size_of_val(&*records)) };
        (callbacks.on_completed)(0, 0, address, buffer.size, size_of_val(&*records));
    }
}

pub(crate) fn set_capturing(stream: usize, is_capturing: bool) {
    HAS_CAPTURED_GRAPH.store(true, Ordering::Relaxed);
    let id = if is_capturing { BEGIN_CAPTURE } else { END_CAPTURE };
    run_with_callbacks(id, stream, [stream, 0], |_| device::set_capturing(stream, is_capturing));
}

/// Waits for all enqueued work, with launches blocked.
fn quiesce_gpus() {
    let _exclusive = LAUNCH_LOCK.write().unwrap();
    device::synchronize_streams(|_| true);
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetVersion(version: &mut u32) -> u32 {
    *version = get_version();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiSubscribe(handle: &mut usize, callback: Callback, _: *mut c_void) -> u32 {
    log(|| Call::Cuda("cuptiSubscribe".into(), 0));
    assert!(crate::driver::get_device_count() > 0, "CUPTI 13.2 overflows the stack when there is no device");
    if std::env::var_os("DOUBLES_CUPTI_BUSY").is_some() || lock_state().callback.replace(callback).is_some() {
        return ERROR_MULTIPLE_SUBSCRIBERS;
    }
    quiesce_gpus();
    NEXT_CORRELATION_ID.store(1, Ordering::Relaxed);
    // SAFETY: the library is never unloaded.
    unsafe { atexit(shut_down) };
    *handle = 1;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiEnableCallback(enable: u32, _: *mut c_void, domain: u32, id: u32) -> u32 {
    if domain == DRIVER_API_DOMAIN {
        let ids = &mut lock_state().enabled_callback_ids;
        if enable == 0 {
            ids.remove(&id)
        } else {
            ids.insert(id)
        };
    }
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetCallbackName(_: u32, id: u32, out: &mut *const c_char) -> u32 {
    FUNCTION_NAMES.iter().find(|(known_id, _)| *known_id == id).map_or(1, |(_, name)| {
        *out = name.as_ptr();
        0
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetTimestamp(out: &mut i64) -> u32 {
    *out = device::get_time_ns();
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityEnable(kind: u32) -> u32 {
    lock_state().records_kernels |= kind == CONCURRENT_KERNEL;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityDisable(kind: u32) -> u32 {
    lock_state().records_kernels &= kind != CONCURRENT_KERNEL;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityRegisterCallbacks(
    on_requested: extern "C" fn(&mut *mut u8, &mut usize, &mut usize),
    on_completed: extern "C" fn(usize, u32, *mut u8, usize, usize),
) -> u32 {
    lock_state().buffer_callbacks = Some(BufferCallbacks { on_requested, on_completed });
    0
}

/// Returns the buffers whose kernels have all finished, or with a non-zero `flags` all.
#[unsafe(no_mangle)]
extern "C" fn cuptiActivityFlushAll(flags: u32) -> u32 {
    assert!(!HAS_SHUT_DOWN.load(Ordering::Relaxed), "CUPTI was flushed after its exit handlers had run");
    return_buffers(|buffer| flags != 0 || buffer.has_finished());
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityGetNumDroppedRecords(_: usize, _: u32, out: &mut usize) -> u32 {
    *out = 0;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiGetStreamIdEx(_: usize, stream: usize, _: u8, out: &mut u32) -> u32 {
    *out = stream as u32;
    0
}

#[unsafe(no_mangle)]
extern "C" fn cuptiActivityGetNextRecord(buffer: *mut u8, valid_size: usize, record: &mut *mut u8) -> u32 {
    *record = if record.is_null() { buffer } else { record.wrapping_add(size_of::<Record>()) };
    if *record < buffer.wrapping_add(valid_size) { 0 } else { ERROR_MAX_LIMIT_REACHED }
}

/// Like the real one when another thread is launching, it requests a buffer and never returns it.
#[unsafe(no_mangle)]
extern "C" fn cuptiFinalize() -> u32 {
    static LEAKED_BUFFERS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
    log(|| Call::Cuda("cuptiFinalize".into(), 0));
    let crashes = get_version() < VERSION_12_6 && HAS_CAPTURED_GRAPH.load(Ordering::Relaxed);
    assert!(!crashes, "CUPTI before 12.6 crashes when it is finalized in a program that uses graphs");
    quiesce_gpus();
    if let Some(callbacks) = std::mem::replace(&mut *lock_state(), DETACHED).buffer_callbacks {
        let mut leaked = LEAKED_BUFFERS.lock().unwrap();
        leaked.insert(callbacks.request_buffer().address);
        assert!(leaked.len() < 20, "each window leaks a buffer");
    }
    0
}
