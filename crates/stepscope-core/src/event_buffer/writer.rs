//! A thread's end of the event buffer.

use std::cell::Cell;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering};

use stepscope_model::ThreadId;

use super::event::{EncodedEvent, RangeToken, SlotTag, SlotWords};
use super::pool::{Block, POOL, Pool, SLOTS_PER_BLOCK, Slot};
use crate::callsite::CallsiteId;
use crate::clock::Tick;

/// The slots at the end of a block that only end events may use. When the pool is empty, new ranges are therefore
/// dropped whole while those that are already open can still end.
const SLOTS_RESERVED_FOR_ENDS: usize = SLOTS_PER_BLOCK / 8;

const SLOTS_PER_CACHE_LINE: usize = 4;

/// One thread's write position.
pub(super) struct Writer {
    pool: &'static OnceLock<Pool>,
    /// The unwritten tail of the thread's block. Empty if the thread has no block.
    free_slots: Cell<Block>,
    /// The fast path may begin a range while more slots than this are free. `usize::MAX` disables it.
    fast_path_threshold: Cell<usize>,
    thread: Cell<Option<ThreadId>>,
    /// Whether an end event was dropped since the last block was claimed.
    has_dropped_end: Cell<bool>,
    /// Whether the thread's [`ExitHook`] has run.
    has_exited: Cell<bool>,
}

/// Writes the thread's exit event when its thread-locals are destroyed.
struct ExitHook;

thread_local! {
    // It has no destructor, which keeps it cheap to access and usable from other thread-locals' destructors.
    static WRITER: Writer = const { Writer::new(&POOL) };
    static EXIT_HOOK: ExitHook = const { ExitHook };
}

/// Publishes a slot. The header is stored last, because the reader takes a non-zero header to mean a complete slot.
#[inline(always)]
fn store_slot([header_word, value_word]: &Slot, header: u64, value: u64) {
    value_word.store(value, Ordering::Relaxed);
    header_word.store(header, Ordering::Release);
}

/// Starts loading the cache line of `slot`. The reader's core wrote it last, and a step's atomic operation would
/// otherwise wait for the stores that miss.
#[inline(always)]
fn prefetch_slot(slot: &Slot) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch has no effect on memory, and a processor without this one ignores it.
    #[expect(unsafe_code, reason = "`std` has no stable prefetch")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) slot, options(readonly, nostack, preserves_flags));
    }
}

/// Writes a one-slot begin event and returns its token, if the fast path is enabled and the current block has room.
#[inline(always)]
pub(crate) fn try_begin_fast(callsite: CallsiteId) -> Option<RangeToken> {
    WRITER.with(|writer| writer.try_begin_fast(callsite))
}

/// Enables or disables [`try_begin_fast`] on the calling thread. GPU timing needs the slow path.
pub(crate) fn set_fast_path_enabled(enabled: bool) {
    WRITER.with(|writer| writer.fast_path_threshold.set(if enabled { SLOTS_RESERVED_FOR_ENDS } else { usize::MAX }));
}

/// Writes an event that ends a range: an end with or without a probe, or `Cancel`.
#[inline(always)]
pub(crate) fn write_end(tag: SlotTag, token: RangeToken, at: Tick) {
    WRITER.with(|writer| writer.write_end(tag, token, at));
}

/// Writes any other event. Returns `false` if the buffer is full.
pub(crate) fn try_append(event: &EncodedEvent) -> bool {
    WRITER.with(|writer| writer.try_append(&event.slots))
}

/// Like [`try_append`], but a failure also increments the count of dropped events that users see.
pub(crate) fn append_or_count_drop(event: &EncodedEvent) -> bool {
    append_slots_or_count_drop(&event.slots)
}

/// [`append_or_count_drop`] for an event's slots. It is inlined, so that a short event never passes through memory.
#[inline(always)]
pub(crate) fn append_slots_or_count_drop(slots: &[SlotWords]) -> bool {
    WRITER.with(|writer| writer.append_or_count_drop(slots))
}

/// Returns the calling thread's id, assigning one on first use.
#[inline]
pub(crate) fn get_thread_id() -> ThreadId {
    WRITER.with(Writer::get_thread_id)
}

impl Writer {
    pub(super) const fn new(pool: &'static OnceLock<Pool>) -> Self {
        Self {
            pool,
            free_slots: Cell::new(&[]),
            fast_path_threshold: Cell::new(SLOTS_RESERVED_FOR_ENDS),
            thread: Cell::new(None),
            has_dropped_end: Cell::new(false),
            has_exited: Cell::new(false),
        }
    }

    #[inline]
    fn get_thread_id(&self) -> ThreadId {
        static NEXT_ID: AtomicU32 = AtomicU32::new(0);
        let id = self.thread.get().unwrap_or_else(|| ThreadId(NEXT_ID.fetch_add(1, Ordering::Relaxed)));
        self.thread.set(Some(id));
        id
    }

    #[inline(always)]
    fn try_begin_fast(&self, callsite: CallsiteId) -> Option<RangeToken> {
        let free_slots = self.free_slots.get();
        if free_slots.len() <= self.fast_path_threshold.get() {
            return None;
        }
        self.free_slots.set(&free_slots[1..]);
        prefetch_slot(&free_slots[SLOTS_RESERVED_FOR_ENDS]);
        let at = Tick::now();
        let token = RangeToken::new(callsite, at);
        store_slot(&free_slots[0], token.0 | SlotTag::Begin as u64, at.0);
        Some(token)
    }

    #[inline(always)]
    pub(super) fn write_end(&self, tag: SlotTag, token: RangeToken, at: Tick) {
        match self.free_slots.get() {
            // The block's last slot is reserved for the seal.
            [slot, remaining @ ..] if !remaining.is_empty() => {
                self.free_slots.set(remaining);
                store_slot(slot, token.0 | tag as u64, at.0);
            }
            _ => self.write_end_in_next_block(tag, token, at),
        }
    }

    #[cold]
    fn write_end_in_next_block(&self, tag: SlotTag, token: RangeToken, at: Tick) {
        if !self.append_or_count_drop(&[SlotWords::new(tag, token.0, at.0)]) {
            self.has_dropped_end.set(true);
        }
    }

    #[inline(always)]
    pub(super) fn append_or_count_drop(&self, event: &[SlotWords]) -> bool {
        let is_written = self.try_append(event);
        if !is_written && let Some(pool) = self.pool.get() {
            pool.dropped_event_count.fetch_add(1, Ordering::Relaxed);
        }
        is_written
    }

    #[inline(always)]
    fn try_append(&self, event: &[SlotWords]) -> bool {
        let has_room =
            self.free_slots.get().len() >= event.len() + SLOTS_RESERVED_FOR_ENDS || self.try_claim_next_block();
        if has_room {
            self.write_event(event);
            // No hook runs after a late destructor to seal its block, so each of its events gets a block of its own.
            if self.has_exited.get() {
                self.seal_block();
            }
        }
        has_room
    }

    /// Writes `event` to the current block, which must have room for it.
    #[inline(always)]
    fn write_event(&self, event: &[SlotWords]) {
        let (slots, remaining) = self.free_slots.get().split_at(event.len());
        self.free_slots.set(remaining);
        // In reverse, so that a reader who sees the first slot sees them all.
        for (slot, words) in slots.iter().zip(event).rev() {
            store_slot(slot, words.header, words.value);
        }
    }

    /// Seals the current block and moves to a new one. Returns `false`, keeping the current one, if none is free.
    #[cold]
    fn try_claim_next_block(&self) -> bool {
        let Some(block) = self.pool.get().and_then(|pool| pool.claim_block(self.get_thread_id())) else { return false };
        let is_first_block = self.free_slots.get().is_empty() && !self.has_exited.get();
        self.seal_block();
        self.free_slots.set(block);
        block[..SLOTS_RESERVED_FOR_ENDS].iter().step_by(SLOTS_PER_CACHE_LINE).for_each(prefetch_slot);
        if is_first_block {
            // The first access registers the hook's destructor. It fails if thread-locals are already destroyed.
            self.has_exited.set(EXIT_HOOK.try_with(|_| ()).is_err());
            self.write_event(&EncodedEvent::from_thread_name(std::thread::current().name().unwrap_or("")).slots);
        }
        if self.has_dropped_end.take() {
            self.write_event(&[SlotWords::new(SlotTag::EndDropped, 0, 0)]);
        }
        true
    }

    /// Releases the current block, if there is one, so that the reader can recycle it.
    fn seal_block(&self) {
        if let Some(slot) = self.free_slots.take().first() {
            store_slot(slot, SlotTag::Seal as u64, 0);
        }
    }
}

impl Drop for ExitHook {
    fn drop(&mut self) {
        WRITER.with(|writer| {
            if writer.free_slots.get().len() > 1 || writer.try_claim_next_block() {
                writer.write_event(&[SlotWords::new(SlotTag::ThreadExit, 0, 0)]);
            }
            writer.has_exited.set(true);
            writer.seal_block();
        });
    }
}
