//! Events, and their encoding as slots of two words.
//!
//! A slot's *header* word holds its [`SlotTag`] in the low byte, and above that usually a [`RangeToken`]. Its *value*
//! word is usually a tick. An event that needs more than one slot is some operand slots followed by its main slot.

use std::num::NonZeroU64;

use arrayvec::ArrayVec;
use stepscope_model::{CorrelationId, Nanoseconds, StreamId, WindowId, WorkerId};

use super::step_info::StepInfo;
use crate::attributes::Payload;
use crate::callsite::CallsiteId;
use crate::clock::Tick;

/// A mark's text or a thread's name is truncated to this length.
pub(super) const MAX_TEXT_BYTES: usize = 128;
/// The low bits of a header word, which hold the tag.
pub(super) const TAG_BITS: u32 = 8;

/// Matches a range's end to its beginning: its callsite id and the low bits of its start tick, with a clear low byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RangeToken(pub(crate) u64);

impl RangeToken {
    /// Creates the token of a range that began at `start`.
    #[inline(always)]
    pub fn new(callsite: CallsiteId, start: Tick) -> Self {
        Self(start.0 << (TAG_BITS + u16::BITS) | u64::from(callsite.0) << TAG_BITS)
    }

    #[inline(always)]
    pub(crate) fn from_header(header: u64) -> Self {
        Self(header & u64::MAX << TAG_BITS)
    }

    /// Returns the id of the range's callsite.
    #[inline]
    pub fn callsite_id(self) -> CallsiteId {
        CallsiteId((self.0 >> TAG_BITS) as u16)
    }
}

/// The clocks that a thread read at one end of a range, just before it wrote the event for that end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Probe {
    /// None.
    None,
    /// Its CPU clock. The reading is its latest [`Event::CpuTime`].
    Cpu,
    /// That, and its streams' clocks, through its latest [`Event::GpuEvent`].
    Gpu,
}

impl Probe {
    #[inline(always)]
    pub(crate) fn get_begin_tag(self) -> SlotTag {
        [SlotTag::Begin, SlotTag::CpuProbedBegin, SlotTag::GpuProbedBegin][self as usize]
    }

    #[inline(always)]
    pub(crate) fn get_end_tag(self) -> SlotTag {
        [SlotTag::End, SlotTag::CpuProbedEnd, SlotTag::GpuProbedEnd][self as usize]
    }
}

/// The handles among an API call's arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RawHandles {
    /// The stream, by the id that its operations have.
    pub stream: Option<StreamId>,
    /// The event's address.
    pub event: Option<NonZeroU64>,
}

/// One event on a thread.
#[derive(Clone, Copy, Debug, PartialEq)]
#[expect(missing_docs, reason = "the variants' own docs cover their fields")]
pub enum Event<'a> {
    /// A range began.
    Begin { token: RangeToken, at: Tick, probe: Probe, payload: Option<Payload> },
    /// A step began.
    BeginStep { token: RangeToken, at: Tick, probe: Probe, step: StepInfo },
    /// A range or step ended.
    End { token: RangeToken, at: Tick, probe: Probe },
    /// The latest step of `worker` will not be resumed.
    StepClosed { worker: WorkerId, at: Tick },
    /// An open step was cancelled, and must not be counted.
    Cancel { token: RangeToken },
    /// A range that may have begun on another thread ended.
    FreeRange { callsite: CallsiteId, start: Tick, end: Tick },
    /// A mark. Its `text`, unless empty, replaces its callsite's name.
    Mark { callsite: CallsiteId, at: Tick, text: &'a str, payload: Option<Payload> },
    /// A counter's new value.
    Counter { callsite: CallsiteId, at: Tick, value: f64 },
    /// How many items each of the thread's steps processes from here on.
    ItemsPerStep(f64),
    /// How many floating-point operations each performs.
    FlopsPerStep(f64),
    /// The thread's next GPU timing event was enqueued on each of its attached streams.
    GpuEvent { at: Tick },
    /// A reading of the thread's CPU clock.
    CpuTime(Nanoseconds),
    /// A driver API call, made while kernels are traced.
    ApiCall { function: CallsiteId, start: Tick, end: Tick, correlation_id: CorrelationId, handles: RawHandles },
    /// A kernel tracing window is about to open, and slows the program from here on.
    WindowOpening { id: WindowId, at: Tick },
    /// The window has closed, and no longer slows the program.
    WindowClosed { id: WindowId, at: Tick },
    /// The thread's name, and its id in the operating system.
    ThreadName { name: &'a str, os_id: u32 },
    /// A range's end was dropped, so the thread's stack of open ranges is no longer known.
    EndDropped,
    /// The thread is exiting. Its thread-locals' destructors may still write events.
    ThreadExit,
}

macro_rules! define_slot_tags {
    ($first:ident, $($(#[$doc:meta])* $name:ident,)+) => {
        /// What a slot holds. No tag is zero, which marks an unwritten slot.
        #[derive(Clone, Copy, PartialEq, Eq)]
        #[repr(u8)]
        pub(crate) enum SlotTag {
            $first = 1,
            $($(#[$doc])* $name,)+
        }

        impl SlotTag {
            #[inline]
            pub(super) fn from_header(header: u64) -> Self {
                const ALL: &[SlotTag] = &[SlotTag::$first, $(SlotTag::$name),+];
                ALL[usize::from(header as u8) - 1]
            }
        }
    };
}

define_slot_tags! {
    Begin,
    End,
    CpuProbedBegin,
    CpuProbedEnd,
    GpuProbedBegin,
    GpuProbedEnd,
    StepClosed,
    Cancel,
    FreeRange,
    Mark,
    Counter,
    ItemsPerStep,
    FlopsPerStep,
    GpuEvent,
    CpuTime,
    ApiCall,
    WindowOpening,
    WindowClosed,
    ThreadName,
    EndDropped,
    ThreadExit,
    /// Nothing more will be written to this block.
    Seal,
    // The rest are operands of the main slot that follows.
    UnsignedPayload,
    SignedPayload,
    FloatPayload,
    /// A step's number. The header holds the rest of its [`StepInfo`].
    Step,
    /// An API call's event. The header holds its stream's id plus one, or 0.
    Handles,
    /// A counter's value, or the start tick of a free range or an API call. An API call's has its correlation id in
    /// the header.
    Operand,
    /// Up to eight bytes of text. The header holds their count.
    Text,
}

impl SlotTag {
    /// Returns the probe of a begin or end event with this tag.
    #[inline]
    pub(super) fn get_probe(self) -> Probe {
        match self {
            Self::CpuProbedBegin | Self::CpuProbedEnd => Probe::Cpu,
            Self::GpuProbedBegin | Self::GpuProbedEnd => Probe::Gpu,
            _ => Probe::None,
        }
    }
}

/// The content of one slot.
#[derive(Clone, Copy)]
pub(crate) struct SlotWords {
    pub(super) header: u64,
    pub(super) value: u64,
}

impl SlotWords {
    /// The low byte of `header_data` must be clear.
    #[inline(always)]
    pub(crate) fn new(tag: SlotTag, header_data: u64, value: u64) -> Self {
        Self { header: header_data | tag as u64, value }
    }

    #[inline]
    pub(crate) fn from_payload(payload: Payload) -> Self {
        match payload {
            Payload::Unsigned(number) => Self::new(SlotTag::UnsignedPayload, 0, number),
            Payload::Signed(number) => Self::new(SlotTag::SignedPayload, 0, number.cast_unsigned()),
            Payload::Float(number) => Self::new(SlotTag::FloatPayload, 0, number.to_bits()),
        }
    }
}

impl StepInfo {
    #[inline]
    pub(crate) fn encode(self) -> SlotWords {
        SlotWords::new(SlotTag::Step, self.to_bits() << TAG_BITS, self.number)
    }
}

/// The slots of one event, ready to be written.
#[derive(Default)]
pub(crate) struct EncodedEvent {
    /// The longest event is a mark: its text, a payload and the main slot.
    pub(super) slots: ArrayVec<SlotWords, { MAX_TEXT_BYTES / 8 + 2 }>,
}

impl EncodedEvent {
    /// Creates an event of one slot. The arguments are those of [`Self::push_slot`].
    #[inline]
    pub(crate) fn from_slot(tag: SlotTag, header_data: u64, value: u64) -> Self {
        let mut event = Self::default();
        event.push_slot(tag, header_data, value);
        event
    }

    /// Creates the event that gives the calling thread `name`.
    pub(crate) fn from_thread_name(name: &str) -> Self {
        let mut event = Self::default();
        event.push_text(name);
        // SAFETY: the call has no preconditions.
        #[expect(unsafe_code, reason = "`std` has no such function")]
        let os_id = unsafe { libc::gettid() };
        event.push_slot(SlotTag::ThreadName, 0, os_id as u64);
        event
    }

    /// Creates an event with the tag `WindowOpening`, `WindowClosed` or `StepClosed`, for the window or worker `id`.
    pub(crate) fn from_id(tag: SlotTag, id: u32, at: Tick) -> Self {
        Self::from_slot(tag, u64::from(id) << TAG_BITS, at.0)
    }

    #[inline]
    pub(crate) fn from_api_call(
        function: CallsiteId,
        start: Tick,
        end: Tick,
        correlation_id: u32,
        handles: RawHandles,
    ) -> Self {
        let mut event = Self::from_slot(SlotTag::Operand, u64::from(correlation_id) << TAG_BITS, start.0);
        if handles != RawHandles::default() {
            let stream = handles.stream.map_or(0, |stream| u64::from(stream.0) + 1);
            event.push_slot(SlotTag::Handles, stream << TAG_BITS, handles.event.map_or(0, NonZeroU64::get));
        }
        event.push_slot(SlotTag::ApiCall, RangeToken::new(function, start).0, end.0);
        event
    }

    /// Appends a slot. The arguments are those of [`SlotWords::new`].
    #[inline]
    pub(crate) fn push_slot(&mut self, tag: SlotTag, header_data: u64, value: u64) {
        self.slots.push(SlotWords::new(tag, header_data, value));
    }

    #[inline]
    pub(crate) fn push_payload(&mut self, payload: Option<Payload>) {
        self.slots.extend(payload.map(SlotWords::from_payload));
    }

    /// Appends the first [`MAX_TEXT_BYTES`] of `text`, eight bytes per slot.
    pub(crate) fn push_text(&mut self, text: &str) {
        for chunk in text.as_bytes()[..text.floor_char_boundary(MAX_TEXT_BYTES)].chunks(8) {
            let mut bytes = [0; 8];
            bytes[..chunk.len()].copy_from_slice(chunk);
            self.push_slot(SlotTag::Text, (chunk.len() as u64) << TAG_BITS, u64::from_le_bytes(bytes));
        }
    }
}
