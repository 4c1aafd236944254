//! The stream and event handles among a driver function's parameters.

#![expect(unsafe_code, reason = "CUPTI passes parameters through a raw pointer")]

use std::ffi::c_void;
use std::num::NonZeroU64;

use stepscope_core::event_buffer::RawHandles;

use super::library::Cupti;
use super::records::CallbackData;

/// Which of a function's leading parameters, all of which are pointers, are a stream and an event.
#[derive(Clone, Copy)]
pub(super) struct HandleLayout {
    stream_index: Option<usize>,
    event_index: Option<usize>,
    /// Whether a null stream means the calling thread's default stream, rather than the legacy one.
    is_per_thread: bool,
}

impl HandleLayout {
    /// Returns the layout of the function `name`, if it records, waits, polls or synchronizes through a handle.
    pub(super) fn from_function_name(name: &str) -> Option<Self> {
        let base_name = name.strip_suffix("_ptsz");
        let (stream_index, event_index) = match base_name.unwrap_or(name) {
            "cuEventRecord" | "cuEventRecordWithFlags" => (Some(1), Some(0)),
            "cuStreamWaitEvent" => (Some(0), Some(1)),
            "cuEventQuery" | "cuEventSynchronize" => (None, Some(0)),
            "cuStreamQuery" | "cuStreamSynchronize" => (Some(0), None),
            _ => return None,
        };
        Some(Self { stream_index, event_index, is_per_thread: base_name.is_some() })
    }

    /// Reads the handles of `call`.
    ///
    /// # Safety
    ///
    /// `call` must be the data of a running callback for the function that this layout was made from.
    pub(super) unsafe fn read(self, call: &CallbackData) -> RawHandles {
        let parameters = call.parameters.cast::<*mut c_void>();
        // SAFETY: the function has a pointer parameter at each index of its layout.
        let read_parameter = |index| unsafe { *parameters.wrapping_add(index) };
        let get_stream_id =
            |stream: *mut c_void| Cupti::get().ok()?.get_stream_id(call.context, stream.cast(), self.is_per_thread);
        RawHandles {
            stream: self.stream_index.map(read_parameter).and_then(get_stream_id),
            event: self.event_index.and_then(|index| NonZeroU64::new(read_parameter(index).addr() as u64)),
        }
    }
}
