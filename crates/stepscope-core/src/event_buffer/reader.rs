//! The recorder's end of the event buffer.

use std::num::NonZeroU64;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use arrayvec::ArrayVec;
use rustc_hash::FxHashSet;
use stepscope_model::{CorrelationId, Nanoseconds, StreamId, ThreadId, WindowId, WorkerId};

use super::event::{Event, MAX_TEXT_BYTES, Probe, RangeToken, RawHandles, SlotTag, TAG_BITS};
use super::pool::{Block, ClaimedBlock, POOL, Pool};
use super::step_info::StepInfo;
use crate::attributes::Payload;
use crate::clock::{self, Tick};

/// Why [`Reader::create`] failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CreateError {
    /// The process already has its one event buffer.
    AlreadyExists,
    /// The buffer could not be allocated.
    OutOfMemory,
}

/// Reads the events of all threads.
pub struct Reader {
    pool: &'static Pool,
    /// The blocks that are not yet sealed and read, in claim order. For each thread that is the order of its events.
    blocks: Vec<BlockReader>,
    /// Scratch space for [`Self::drain`].
    threads_with_unsealed_block: FxHashSet<ThreadId>,
}

impl Reader {
    /// Allocates the process's event buffer, of about `bytes`, and returns its reader.
    pub fn create(bytes: usize) -> Result<Self, CreateError> {
        if POOL.get().is_some() {
            return Err(CreateError::AlreadyExists);
        }
        let pool = Pool::try_new(bytes).ok_or(CreateError::OutOfMemory)?;
        POOL.set(pool).or(Err(CreateError::AlreadyExists))?;
        clock::select_clock_source();
        Ok(Self::new(POOL.wait()))
    }

    pub(super) fn new(pool: &'static Pool) -> Self {
        Self { pool, blocks: Vec::new(), threads_with_unsealed_block: FxHashSet::default() }
    }

    /// Calls `read_block` on each block that has unread events, and returns how many slots it read in all.
    pub fn drain(&mut self, mut read_block: impl FnMut(ThreadId, &mut BlockReader)) -> usize {
        while let Some(ClaimedBlock { thread, block }) = self.pool.claimed.pop() {
            self.blocks.push(BlockReader { thread, block, next_slot: 0, is_sealed: false });
        }
        self.threads_with_unsealed_block.clear();
        let mut slot_count = 0;
        self.blocks.retain_mut(|reader| {
            // A thread claims its next block before it seals the previous one, whose events come first.
            if self.threads_with_unsealed_block.contains(&reader.thread) {
                return true;
            }
            let first_slot = reader.next_slot;
            let [next_header, _] = &reader.block[first_slot];
            if next_header.load(Ordering::Relaxed) != 0 {
                read_block(reader.thread, reader);
            }
            slot_count += reader.next_slot - first_slot;
            if reader.is_sealed {
                self.pool.recycle_block(reader.block, reader.next_slot);
            } else {
                self.threads_with_unsealed_block.insert(reader.thread);
            }
            !reader.is_sealed
        });
        slot_count
    }

    /// Returns how many ranges, marks and counter values were dropped because the buffer was full.
    pub fn dropped_event_count(&self) -> u64 {
        self.pool.dropped_event_count.load(Ordering::Relaxed)
    }
}

/// Measures what one recorded range costs its thread, in picoseconds: two clock readings and their stores.
pub fn measure_range_cost_ps() -> u64 {
    const RANGES_PER_TRIAL: u64 = 256;
    const TRIAL_COUNT: usize = 8;
    let slot = AtomicU64::new(0);
    let run_trial = |_| {
        let start = Instant::now();
        for _ in 0..2 * RANGES_PER_TRIAL {
            std::hint::black_box(&slot).store(Tick::now().0, Ordering::Release);
        }
        start.elapsed().as_nanos() as u64 * 1000 / RANGES_PER_TRIAL
    };
    (0..TRIAL_COUNT).map(run_trial).min().unwrap_or(0)
}

/// A consumer of one thread's events.
pub trait EventVisitor {
    /// Consumes the next event.
    fn visit(&mut self, event: Event<'_>);
}

/// The read position in one block.
pub struct BlockReader {
    thread: ThreadId,
    block: Block,
    next_slot: usize,
    is_sealed: bool,
}

impl BlockReader {
    /// Decodes each unread event and passes it to `visitor`.
    #[inline]
    pub fn read_events(&mut self, visitor: &mut impl EventVisitor) {
        // The operands that precede the next main slot.
        let mut payload = None;
        let mut step = None;
        let mut handles = RawHandles::default();
        let mut operand = 0;
        let mut operand_header_data = 0;
        let mut text = ArrayVec::<u8, MAX_TEXT_BYTES>::new();

        for [header, value] in &self.block[self.next_slot..] {
            let header = header.load(Ordering::Acquire);
            if header == 0 {
                return;
            }
            self.next_slot += 1;
            let value = value.load(Ordering::Relaxed);
            let tag = SlotTag::from_header(header);
            let header_data = header >> TAG_BITS;
            let token = RangeToken::from_header(header);
            let callsite = token.callsite_id();
            let at = Tick(value);
            match tag {
                // Most events are one of these two. With constant fields, the inlined visitor's branches fold away.
                SlotTag::Begin if payload.is_none() && step.is_none() => {
                    visitor.visit(Event::Begin { token, at, probe: Probe::None, payload: None });
                }
                SlotTag::End => visitor.visit(Event::End { token, at, probe: Probe::None }),
                SlotTag::Begin | SlotTag::CpuProbedBegin | SlotTag::GpuProbedBegin => match step.take() {
                    Some(step) => visitor.visit(Event::BeginStep { token, at, probe: tag.get_probe(), step }),
                    None => visitor.visit(Event::Begin { token, at, probe: tag.get_probe(), payload: payload.take() }),
                },
                SlotTag::CpuProbedEnd | SlotTag::GpuProbedEnd => {
                    visitor.visit(Event::End { token, at, probe: tag.get_probe() });
                }
                SlotTag::StepClosed => visitor.visit(Event::StepClosed { worker: WorkerId(header_data as u32), at }),
                SlotTag::Cancel => visitor.visit(Event::Cancel { token }),
                SlotTag::FreeRange => visitor.visit(Event::FreeRange { callsite, start: Tick(operand), end: at }),
                SlotTag::Mark => {
                    let bytes = text.take();
                    let text = &String::from_utf8_lossy(&bytes);
                    visitor.visit(Event::Mark { callsite, at, text, payload: payload.take() });
                }
                SlotTag::Counter => visitor.visit(Event::Counter { callsite, at, value: f64::from_bits(operand) }),
                SlotTag::ItemsPerStep => visitor.visit(Event::ItemsPerStep(f64::from_bits(value))),
                SlotTag::FlopsPerStep => visitor.visit(Event::FlopsPerStep(f64::from_bits(value))),
                SlotTag::GpuEvent => visitor.visit(Event::GpuEvent { at }),
                SlotTag::CpuTime => visitor.visit(Event::CpuTime(Nanoseconds(value))),
                SlotTag::ApiCall => {
                    let correlation_id = CorrelationId(operand_header_data);
                    let start = Tick(operand);
                    let handles = std::mem::take(&mut handles);
                    visitor.visit(Event::ApiCall { function: callsite, start, end: at, correlation_id, handles });
                }
                SlotTag::WindowOpening => visitor.visit(Event::WindowOpening { id: WindowId(header_data as u32), at }),
                SlotTag::WindowClosed => visitor.visit(Event::WindowClosed { id: WindowId(header_data as u32), at }),
                SlotTag::ThreadName => {
                    visitor
                        .visit(Event::ThreadName { name: &String::from_utf8_lossy(&text.take()), os_id: value as u32 });
                }
                SlotTag::EndDropped => visitor.visit(Event::EndDropped),
                SlotTag::ThreadExit => visitor.visit(Event::ThreadExit),
                SlotTag::Seal => {
                    self.is_sealed = true;
                    return;
                }
                SlotTag::UnsignedPayload => payload = Some(Payload::Unsigned(value)),
                SlotTag::SignedPayload => payload = Some(Payload::Signed(value.cast_signed())),
                SlotTag::FloatPayload => payload = Some(Payload::Float(f64::from_bits(value))),
                SlotTag::Step => step = Some(StepInfo::from_bits(header_data, value)),
                SlotTag::Handles => {
                    let stream = header_data.checked_sub(1).map(|id| StreamId(id as u32));
                    handles = RawHandles { stream, event: NonZeroU64::new(value) };
                }
                SlotTag::Operand => {
                    operand = value;
                    operand_header_data = header_data;
                }
                SlotTag::Text => text.extend(value.to_le_bytes().into_iter().take(header_data as usize)),
            }
        }
    }
}
