//! An NVTX injection library that logs each call.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::atomic::{AtomicU64, Ordering};

use nvtx_sys::ffi::NvtxCallbackIdCore::*;
use nvtx_sys::ffi::NvtxCallbackIdCore2::*;
use nvtx_sys::ffi::NvtxCallbackModule::{NVTX_CB_MODULE_CORE as CORE, NVTX_CB_MODULE_CORE2 as CORE2};
use nvtx_sys::ffi::{NvtxExportTableCallbacks, NvtxExportTableID};
use nvtx_sys::{ColorType, EventAttributes, MessageType, PayloadType};

use crate::log::{Call, Event, log};

/// Installs the callbacks, and returns 1 for success. NVTX calls this after it loads the library.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(export_table: extern "C" fn(u32) -> &'static NvtxExportTableCallbacks) -> c_int {
    let get_function_table =
        export_table(NvtxExportTableID::NVTX_ETID_CALLBACKS as u32).GetModuleFunctionTable.unwrap();
    let callbacks = [
        (CORE, NVTX_CBID_CORE_MarkEx as usize, emit_mark as *const ()),
        (CORE, NVTX_CBID_CORE_RangeStartEx as usize, start_range as *const ()),
        (CORE, NVTX_CBID_CORE_RangeEnd as usize, end_range as *const ()),
        (CORE, NVTX_CBID_CORE_RangePushEx as usize, push_range as *const ()),
        (CORE, NVTX_CBID_CORE_RangePop as usize, pop_range as *const ()),
        (CORE, NVTX_CBID_CORE_NameOsThreadA as usize, name_thread as *const ()),
        (CORE2, NVTX_CBID_CORE2_DomainRangeStartEx as usize, start_domain_range as *const ()),
        (CORE2, NVTX_CBID_CORE2_DomainRangeEnd as usize, end_domain_range as *const ()),
        (CORE2, NVTX_CBID_CORE2_DomainRegisterStringA as usize, register_string as *const ()),
    ];
    for (module, id, callback) in callbacks {
        let mut table = std::ptr::null_mut();
        let mut max_id = 0;
        // SAFETY: both out-pointers are live locals.
        unsafe { get_function_table(module, &mut table, &mut max_id) };
        assert!(id <= max_id as usize);
        // SAFETY: the table has an entry for each id up to `max_id`.
        let slot = unsafe { table.wrapping_add(id).read() };
        // SAFETY: the entry points to the function pointer for `id`, and `callback` has its signature.
        unsafe { slot.cast::<*const ()>().write(callback) };
    }
    1
}

fn read_c_string(pointer: *const c_char) -> String {
    // SAFETY: NVTX passes NUL-terminated strings, and our own handles are such strings too.
    unsafe { CStr::from_ptr(pointer) }.to_str().expect("an NVTX name is not UTF-8").to_owned()
}

/// Copies the message, color and payload out of `attributes`.
fn decode_attributes(attributes: &EventAttributes) -> Event {
    assert_eq!(usize::from(attributes.size), size_of::<EventAttributes>());
    // SAFETY: each kind of message is a pointer.
    let message = unsafe { attributes.message.ascii };
    // SAFETY: the kinds of payload that are read below are all 64 bits wide.
    let bits = unsafe { attributes.payload.ullValue };
    let payloads = [
        (PayloadType::NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, format!("{bits}u64")),
        (PayloadType::NVTX_PAYLOAD_TYPE_INT64, format!("{}i64", bits as i64)),
        (PayloadType::NVTX_PAYLOAD_TYPE_DOUBLE, format!("{}f64", f64::from_bits(bits))),
    ];
    Event {
        name: read_c_string(message),
        registered: attributes.messageType == MessageType::NVTX_MESSAGE_TYPE_REGISTERED as i32,
        argb: (attributes.colorType == ColorType::NVTX_COLOR_ARGB as i32).then_some(attributes.color),
        payload: payloads.into_iter().find(|(kind, _)| *kind as i32 == attributes.payloadType).map(|(_, text)| text),
    }
}

extern "C" fn emit_mark(attributes: &EventAttributes) {
    log(|| Call::Mark(decode_attributes(attributes)));
}

extern "C" fn push_range(attributes: &EventAttributes) -> c_int {
    log(|| Call::Push(decode_attributes(attributes)));
    0
}

extern "C" fn pop_range() -> c_int {
    log(|| Call::Pop);
    0
}

extern "C" fn start_range(attributes: &EventAttributes) -> u64 {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let mut id = 1;
    log(|| {
        id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Call::Start(id, decode_attributes(attributes))
    });
    id
}

extern "C" fn end_range(id: u64) {
    log(|| Call::End(id));
}

extern "C" fn start_domain_range(_: *const c_void, attributes: &EventAttributes) -> u64 {
    start_range(attributes)
}

extern "C" fn end_domain_range(_: *const c_void, id: u64) {
    end_range(id);
}

extern "C" fn name_thread(thread: i32, name: *const c_char) {
    log(|| Call::NameThread(thread, read_c_string(name)));
}

/// Returns a leaked copy of `name` as its handle, so that both message types are read the same way.
extern "C" fn register_string(_: *const c_void, name: *const c_char) -> *const c_char {
    log(|| Call::Register(read_c_string(name)));
    (read_c_string(name) + "\0").leak().as_ptr().cast()
}
