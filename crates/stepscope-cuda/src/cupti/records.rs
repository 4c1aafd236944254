//! The prefixes of CUPTI's structures that the tracer reads. Later CUPTI versions only append fields.

#![expect(unsafe_code, reason = "records are accessed through raw pointers")]

use std::ffi::{CStr, c_char, c_void};

use cudarc::driver::sys::CUcontext;
use stepscope_model::{
    CopyDirection, CorrelationId, DeviceId, GpuOperation, GpuOperationKind, Interval, StreamId, StringTable, Timestamp,
};

pub(super) type Callback = extern "C" fn(*mut c_void, u32, u32, *const c_void);
pub(super) type BufferRequested = extern "C" fn(&mut *mut u8, &mut usize, &mut usize);
pub(super) type BufferCompleted = extern "C" fn(CUcontext, u32, *mut u8, usize, usize);

const MEMCPY: u32 = 1;
const MEMSET: u32 = 2;
const CONCURRENT_KERNEL: u32 = 10;
const PEER_MEMCPY: u32 = 22;
/// The activity kinds that are collected. Plain `KERNEL` would serialize kernels.
pub(super) const ACTIVITY_KINDS: [u32; 4] = [MEMCPY, MEMSET, CONCURRENT_KERNEL, PEER_MEMCPY];

const MEMORY_KIND_PAGEABLE: u8 = 1;
const MEMORY_KIND_PINNED: u8 = 2;

/// `CUpti_CallbackData`.
#[repr(C)]
pub(super) struct CallbackData {
    pub(super) is_exit: u32,
    _function_name: *const c_char,
    /// A struct with one field for each of the function's parameters.
    pub(super) parameters: *const c_void,
    pub(super) return_value: *const u32,
    _symbol_name: *const c_char,
    pub(super) context: CUcontext,
    _context_id: u32,
    /// A word that the subscriber may use from a call's entry to its exit.
    pub(super) correlation_data: *mut u64,
    pub(super) correlation_id: u32,
}

/// Where an operation ran. Kernel, copy and memset records all have these three fields in a row.
#[derive(Clone, Copy)]
#[repr(C)]
struct RecordLocation {
    device: u32,
    _context: u32,
    stream: u32,
}

/// `CUpti_ActivityKernel9` and later.
#[repr(C)]
struct KernelRecord {
    _configuration: [u32; 4],
    start: u64,
    end: u64,
    _completed: u64,
    location: RecordLocation,
    _grid_block_and_memory: [u32; 10],
    correlation_id: u32,
    _grid_id: i64,
    name: *const c_char,
}

/// The common prefix of `CUpti_ActivityMemcpy5`, `CUpti_ActivityMemset4`, `CUpti_ActivityMemcpyPtoP4` and later.
#[repr(C)]
struct MemoryRecord {
    _kind: u32,
    // These four bytes are a memset's value.
    _copy_kind: u8,
    source_kind: u8,
    destination_kind: u8,
    _flags: u8,
    bytes: u64,
    start: u64,
    end: u64,
    location: RecordLocation,
    /// The correlation id is the first, or in a peer copy the fifth.
    ids: [u32; 5],
}

/// Parses a record of one of the [`ACTIVITY_KINDS`], interning a kernel's name in `kernel_names`.
///
/// Returns `None` if the record is of another kind. The operation's time is `None` if it has no valid timestamps.
///
/// # Safety
///
/// `record` must point to a record in a buffer that CUPTI has returned.
pub(super) unsafe fn parse_operation(
    record: *const u32,
    kernel_names: &mut StringTable,
) -> Option<GpuOperation<Option<Interval>>> {
    // SAFETY: every record starts with its kind.
    let activity_kind = unsafe { *record };
    if activity_kind == CONCURRENT_KERNEL {
        // SAFETY: the kind determines the layout, and records are aligned to 8 bytes.
        let kernel: &KernelRecord = unsafe { &*record.cast() };
        // SAFETY: a name that is not null is a string that lives until CUPTI is finalized.
        let name = if kernel.name.is_null() { c"" } else { unsafe { CStr::from_ptr(kernel.name) } };
        let kind = GpuOperationKind::Kernel(kernel_names.intern(name.to_bytes()));
        Some(create_operation(kind, kernel.location, validate_time(kernel.start, kernel.end), kernel.correlation_id))
    } else if ACTIVITY_KINDS.contains(&activity_kind) {
        // SAFETY: as above. The shortest of the three kinds is longer than `MemoryRecord`.
        let memory: &MemoryRecord = unsafe { &*record.cast() };
        let kind =
            if activity_kind == MEMSET { GpuOperationKind::Memset { bytes: memory.bytes } } else { parse_copy(memory) };
        let correlation_id = memory.ids[if activity_kind == PEER_MEMCPY { 4 } else { 0 }];
        Some(create_operation(kind, memory.location, validate_time(memory.start, memory.end), correlation_id))
    } else {
        None
    }
}

fn parse_copy(record: &MemoryRecord) -> GpuOperationKind {
    let is_host = |memory_kind| matches!(memory_kind, MEMORY_KIND_PAGEABLE | MEMORY_KIND_PINNED);
    GpuOperationKind::Copy {
        direction: CopyDirection::from_endpoints(is_host(record.source_kind), is_host(record.destination_kind)),
        pageable: [record.source_kind, record.destination_kind].contains(&MEMORY_KIND_PAGEABLE),
        bytes: record.bytes,
    }
}

/// Returns the interval between two CUPTI timestamps. CUPTI writes zeros for an operation that it could not time.
fn validate_time(start: u64, end: u64) -> Option<Interval> {
    (start != 0 && start <= end).then_some(Interval { start: Timestamp(start), end: Timestamp(end) })
}

fn create_operation(
    kind: GpuOperationKind,
    at: RecordLocation,
    time: Option<Interval>,
    correlation_id: u32,
) -> GpuOperation<Option<Interval>> {
    let correlation_id = CorrelationId(correlation_id.into());
    GpuOperation { kind, device: DeviceId(at.device), stream: StreamId(at.stream), time, correlation_id }
}
