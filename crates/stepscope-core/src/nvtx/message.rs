//! Names, colors and payloads in the form that NVTX takes.

use std::ffi::CString;
use std::fmt::Display;
use std::ptr;

use nvtx::sys::{self, ColorType, MessageType, MessageValue, PayloadType, PayloadValue};
use stepscope_model::{Color, escape_control_chars};

use crate::attributes::{Attributes, Payload};
use crate::name::NameBuffer;

/// A sanitized name that is ready to send to the tool.
#[derive(Debug)]
pub(super) struct Message {
    text: CString,
    /// The tool's handle for `text`, or 0. It is stored as an integer, which is `Send` and `Sync`.
    handle: usize,
    /// The color derived from the name.
    default_argb: Option<u32>,
}

impl Message {
    pub(super) fn unregistered(name: &dyn Display) -> Self {
        let text = sanitize_name(name);
        Self { default_argb: Color::FromName.argb(&text), text: to_c_string(text), handle: 0 }
    }

    /// Registers `name` with the tool. That makes it cheaper to send, and only on such a name can
    /// `nsys -c nvtx` start a capture.
    #[cold]
    #[expect(unsafe_code, reason = "the safe wrappers cannot name the default domain")]
    pub(super) fn register(name: &dyn Display) -> Self {
        let message = Self::unregistered(name);
        // SAFETY: null stands for the default domain, and `text` is NUL-terminated and outlives the call.
        let handle = unsafe { sys::ffi::nvtxDomainRegisterStringA(ptr::null_mut(), message.text.as_ptr()) };
        Self { handle: handle.expose_provenance(), ..message }
    }

    pub(super) fn is_registered(&self) -> bool {
        self.handle != 0
    }

    /// Returns the NVTX event for one range or mark. It may point into `self`.
    #[inline(always)]
    pub(super) fn to_event(&self, attributes: &Attributes) -> sys::EventAttributes {
        let argb = match attributes.color {
            Color::FromName => self.default_argb,
            Color::None => None,
            Color::Argb(argb) => Some(argb),
        };
        let (message_type, message) = if self.is_registered() {
            let registered = ptr::with_exposed_provenance_mut(self.handle);
            (MessageType::NVTX_MESSAGE_TYPE_REGISTERED, MessageValue { registered })
        } else {
            (MessageType::NVTX_MESSAGE_TYPE_ASCII, MessageValue { ascii: self.text.as_ptr() })
        };
        let (payload_type, payload) = match attributes.payload {
            None => (PayloadType::NVTX_PAYLOAD_UNKNOWN, PayloadValue { ullValue: 0 }),
            Some(Payload::Unsigned(n)) => (PayloadType::NVTX_PAYLOAD_TYPE_UNSIGNED_INT64, PayloadValue { ullValue: n }),
            Some(Payload::Signed(n)) => (PayloadType::NVTX_PAYLOAD_TYPE_INT64, PayloadValue { llValue: n }),
            Some(Payload::Float(n)) => (PayloadType::NVTX_PAYLOAD_TYPE_DOUBLE, PayloadValue { dValue: n }),
        };
        sys::EventAttributes {
            version: sys::NVTX_VERSION as u16,
            size: sys::NVTX_EVENT_ATTRIBUTES_SIZE as u16,
            category: 0,
            colorType: argb.map_or(ColorType::NVTX_COLOR_UNKNOWN, |_| ColorType::NVTX_COLOR_ARGB).into(),
            color: argb.unwrap_or(0),
            payloadType: payload_type.into(),
            reserved0: 0,
            payload,
            messageType: message_type.into(),
            message,
        }
    }
}

/// Returns `name` truncated to the length limit, with control characters escaped.
pub(super) fn sanitize_name(name: &dyn Display) -> String {
    escape_control_chars(NameBuffer::default().format(name))
}

pub(super) fn to_c_string(sanitized: String) -> CString {
    CString::new(sanitized).expect("a sanitized name holds no NUL")
}
