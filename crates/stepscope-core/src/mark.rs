//! Annotations other than ranges: marks, counters, thread names and the amount of work in a step.

use std::fmt::Display;
use std::panic::Location;

use stepscope_model::Color;

use crate::attributes::{Attributes, Payload};
use crate::callsite::{Callsite, CallsiteId};
use crate::clock::Tick;
use crate::event_buffer::{EncodedEvent, RangeToken, SlotTag, writer};
use crate::name::NameBuffer;
use crate::nvtx;
use crate::sinks::{EnabledSinks, is_recording};
use crate::startup::is_enabled;

/// Text that replaces the callsite's name on one mark.
#[derive(Clone, Copy)]
pub struct MarkText<'a> {
    /// The text. It is formatted only if a sink takes it.
    pub text: &'a dyn Display,
    /// Whether recordings store it. An NVTX tool gets it either way.
    pub is_recorded: bool,
}

/// Emits a mark at the current time. Call it only if [`is_enabled`] has returned `true`.
pub fn mark(callsite: &'static Callsite, text: Option<MarkText<'_>>, attributes: &Attributes) {
    let is_for_nvtx = EnabledSinks::NVTX.is_enabled();
    let is_text_recorded = text.is_some_and(|text| text.is_recorded);
    let mut buffer = NameBuffer::default();
    let text = text.filter(|_| is_for_nvtx || is_text_recorded).map(|text| buffer.format(text.text));
    if is_for_nvtx {
        nvtx::mark(&callsite.nvtx, callsite.name(), text, attributes);
    }
    if is_recording() {
        let mut event = EncodedEvent::default();
        if let Some(text) = text.filter(|_| is_text_recorded) {
            event.push_text(text);
        }
        event.push_payload(attributes.payload);
        record_instant(&mut event, SlotTag::Mark, CallsiteId::get_or_register(callsite, attributes.color));
    }
}

/// Completes `event` with a main slot that holds the current time, and writes it.
fn record_instant(event: &mut EncodedEvent, tag: SlotTag, callsite: CallsiteId) {
    let at = Tick::now();
    event.push_slot(tag, RangeToken::new(callsite, at).0, at.0);
    writer::append_or_count_drop(event);
}

/// Records the current value of something that varies, such as a learning rate. NVTX gets it as a mark's payload.
#[inline]
#[track_caller]
pub fn counter(name: impl Display, value: impl Into<Payload>) {
    if is_enabled() {
        emit_counter(Callsite::at(Location::caller(), &name), value.into());
    }
}

fn emit_counter(callsite: &'static Callsite, value: Payload) {
    if EnabledSinks::NVTX.is_enabled() {
        nvtx::mark(&callsite.nvtx, callsite.name(), None, &Attributes { payload: Some(value), ..Attributes::DEFAULT });
    }
    if is_recording() {
        let mut event = EncodedEvent::default();
        event.push_slot(SlotTag::Operand, 0, value.as_f64().to_bits());
        record_instant(&mut event, SlotTag::Counter, CallsiteId::get_or_register(callsite, Color::FromName));
    }
}

/// Sets how many items (examples, tokens) a training step processes, from this step on. Reports then give items/s.
///
/// Call it once, or in each step if the number varies.
#[inline]
pub fn items_per_step(items: impl Into<Payload>) {
    record_step_work(SlotTag::ItemsPerStep, items.into());
}

/// [`items_per_step`] for floating-point operations.
#[inline]
pub fn flops_per_step(flops: impl Into<Payload>) {
    record_step_work(SlotTag::FlopsPerStep, flops.into());
}

#[inline]
fn record_step_work(tag: SlotTag, amount: Payload) {
    if is_enabled() && is_recording() {
        writer::append_or_count_drop(&EncodedEvent::from_slot(tag, 0, amount.as_f64().to_bits()));
    }
}

/// Names the calling thread in timelines. The default is the name that [`std::thread::Builder`] gave it.
pub fn name_thread(name: impl Display) {
    if !is_enabled() {
        return;
    }
    if EnabledSinks::NVTX.is_enabled() {
        nvtx::name_thread(&name);
    }
    if is_recording() {
        writer::try_append(&EncodedEvent::from_thread_name(NameBuffer::default().format(&name)));
    }
}
