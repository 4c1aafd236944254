//! Emitting a range's beginning and end to each enabled sink. Device synchronization is layered above, in `raw`.

use std::num::NonZeroU64;

use stepscope_model::Color;

use crate::attributes::Attributes;
use crate::callsite::{Callsite, CallsiteId};
use crate::clock::Tick;
use crate::event_buffer::{Probe, RangeToken, SlotTag, SlotWords, StepInfo, writer};
pub(crate) use crate::nvtx::Nesting;
use crate::sinks::{EnabledSinks, is_recording};
use crate::{nvtx, sampling, timing};

/// A range that has begun and must be ended once. It is two words, so that it is passed in registers.
#[derive(Debug)]
#[must_use]
pub struct OpenRange {
    /// Flags in the low byte, and the event buffer's [`RangeToken`] above them.
    bits: NonZeroU64,
    /// The id that `nvtx::begin_range` returned.
    nvtx_id: u64,
}

/// Always set, which gives `Option<OpenRange>` a niche.
const IS_OPEN: NonZeroU64 = NonZeroU64::MIN;
const SYNCS_AT_END: u64 = 1 << 1;
const IS_IN_NVTX: u64 = 1 << 2;
const IS_ON_NVTX_STACK: u64 = 1 << 3;
const IS_RECORDED: u64 = 1 << 4;
const HAS_GPU_PROBE: u64 = 1 << 5;
const HAS_CPU_PROBE: u64 = 1 << 6;
const IS_OUTERMOST_TRAINING_STEP: u64 = 1 << 7;

impl OpenRange {
    /// Creates a range that no sink has seen yet.
    #[inline(always)]
    pub(crate) const fn new() -> Self {
        Self { bits: IS_OPEN, nvtx_id: 0 }
    }

    /// Begins a range by writing one slot of the event buffer. Returns `None` if it needs more than that.
    #[inline(always)]
    pub(crate) fn try_begin_fast(callsite: &'static Callsite, attributes: &Attributes) -> Option<Self> {
        if EnabledSinks::load() != EnabledSinks::RECORDER || attributes.needs_sync() || attributes.payload.is_some() {
            return None;
        }
        let token = writer::try_begin_fast(CallsiteId::get_for_fast_path(callsite)?)?;
        Some(Self { bits: IS_OPEN | IS_RECORDED | token.0, nvtx_id: 0 })
    }

    /// Returns whether ending it takes only [`Self::end_fast`].
    #[inline(always)]
    pub(crate) fn can_end_fast(&self) -> bool {
        self.bits.get() as u8 == (IS_OPEN.get() | IS_RECORDED) as u8
    }

    #[inline(always)]
    pub(crate) fn end_fast(self) {
        writer::write_end(SlotTag::End, self.token(), Tick::now());
    }

    /// Sends the range's beginning to the NVTX tool, if one is attached.
    #[inline(always)]
    pub(crate) fn begin_in_nvtx(&mut self, callsite: &'static Callsite, attributes: &Attributes, nesting: Nesting) {
        if EnabledSinks::NVTX.is_enabled() {
            let range = nvtx::begin_range(&callsite.nvtx, callsite.name(), attributes, nesting);
            self.nvtx_id = range.id;
            self.bits |= if range.is_on_stack { IS_IN_NVTX | IS_ON_NVTX_STACK } else { IS_IN_NVTX };
        }
    }

    /// Writes the range's beginning to the event buffer, if recording is enabled.
    #[inline(always)]
    pub(crate) fn begin_in_recorder(&mut self, callsite: &'static Callsite, attributes: &Attributes) {
        if is_recording() {
            self.bits |= record_range_begin(callsite, attributes);
        }
    }

    /// Writes the beginning of a step, which has had `probe`, to the event buffer.
    #[inline]
    pub(crate) fn begin_step_in_recorder(
        &mut self,
        callsite: &'static Callsite,
        step: StepInfo,
        probe: Probe,
        is_outermost_training: bool,
    ) {
        let callsite = CallsiteId::get_or_register(callsite, Color::Argb(step.kind.argb()));
        let flags = if is_outermost_training { IS_OUTERMOST_TRAINING_STEP } else { 0 };
        self.bits |= record_begin(callsite, Some(step.encode()), probe, flags);
    }

    /// Ends the range in every sink that saw it begin.
    #[inline(always)]
    pub(crate) fn end(self) {
        if self.has_flag(IS_RECORDED) {
            let at = Tick::now();
            let probe = if self.has_flag(IS_OUTERMOST_TRAINING_STEP) {
                sampling::probe_training_step_end(at)
            } else if self.has_flag(HAS_GPU_PROBE) {
                timing::record_event()
            } else if self.has_flag(HAS_CPU_PROBE) {
                timing::read_cpu_clock()
            } else {
                Probe::None
            };
            writer::write_end(probe.get_end_tag(), self.token(), at);
        }
        if let Some(range) = self.nvtx_range() {
            nvtx::end_range(range);
        }
    }

    /// Removes the range from the recording. NVTX cannot remove one, so there it ends immediately.
    pub(crate) fn cancel(self) {
        if self.has_flag(IS_RECORDED) {
            writer::write_end(SlotTag::Cancel, self.token(), Tick::default());
        }
        if let Some(range) = self.nvtx_range() {
            nvtx::cancel_range(range);
        }
    }

    #[inline(always)]
    pub(crate) fn set_syncs_at_end(&mut self) {
        self.bits |= SYNCS_AT_END;
    }

    #[inline(always)]
    pub(crate) fn syncs_at_end(&self) -> bool {
        self.has_flag(SYNCS_AT_END)
    }

    #[inline(always)]
    fn nvtx_range(&self) -> Option<nvtx::RangeHandle> {
        self.has_flag(IS_IN_NVTX)
            .then(|| nvtx::RangeHandle { id: self.nvtx_id, is_on_stack: self.has_flag(IS_ON_NVTX_STACK) })
    }

    #[inline(always)]
    fn token(&self) -> RangeToken {
        RangeToken::from_header(self.bits.get())
    }

    #[inline(always)]
    fn has_flag(&self, flag: u64) -> bool {
        self.bits.get() & flag != 0
    }
}

/// Takes the probe for a range's beginning, if it gets one, and writes its event. Returns as [`record_begin`] does.
fn record_range_begin(callsite: &'static Callsite, attributes: &Attributes) -> u64 {
    let id = CallsiteId::get_or_register(callsite, attributes.color);
    let probe = sampling::probe_range_begin(callsite.is_data_load());
    record_begin(id, attributes.payload.map(SlotWords::from_payload), probe, 0)
}

/// Writes a begin event. Returns `flags` and the others to add to [`OpenRange::bits`], or none if the buffer is full.
#[inline(always)]
fn record_begin(callsite: CallsiteId, operand: Option<SlotWords>, probe: Probe, flags: u64) -> u64 {
    let probe_flag = match probe {
        Probe::None => 0,
        Probe::Cpu => HAS_CPU_PROBE,
        Probe::Gpu => HAS_GPU_PROBE,
    };
    let at = Tick::now();
    let token = RangeToken::new(callsite, at);
    let main_slot = SlotWords::new(probe.get_begin_tag(), token.0, at.0);
    let is_written = match operand {
        Some(operand) => writer::append_slots_or_count_drop(&[operand, main_slot]),
        None => writer::append_slots_or_count_drop(&[main_slot]),
    };
    if is_written { token.0 | IS_RECORDED | probe_flag | flags } else { 0 }
}
