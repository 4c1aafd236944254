//! The blocks, and the queues through which they circulate between writers and the reader.

use std::sync::OnceLock;
use std::sync::atomic::Ordering;

use stepscope_model::ThreadId;
#[cfg(not(test))]
use {bytemuck::try_zeroed_slice_box, crossbeam_queue::ArrayQueue, std::sync::atomic::AtomicU64};

#[cfg(test)]
use super::loom_types::{ArrayQueue, AtomicU64, try_zeroed_slice_box};

/// A header word and a value word.
pub(super) type Slot = [AtomicU64; 2];
pub(super) type Block = &'static [Slot];

/// Every live thread that has recorded an event holds a block, so blocks are small.
pub(super) const SLOTS_PER_BLOCK: usize = if cfg!(test) { 8 } else { 256 };

pub(super) struct ClaimedBlock {
    pub(super) thread: ThreadId,
    pub(super) block: Block,
}

/// Each queue has capacity for every block, so `force_push` never displaces one.
pub(super) struct Pool {
    /// Blocks that have been used before. They are claimed first, so that a quiet program never faults in the rest.
    recycled: ArrayQueue<Block>,
    unused: ArrayQueue<Block>,
    /// Blocks that writers have claimed and the reader has not yet seen, in the order of their claims.
    pub(super) claimed: ArrayQueue<ClaimedBlock>,
    pub(super) dropped_event_count: AtomicU64,
}

pub(super) static POOL: OnceLock<Pool> = OnceLock::new();

impl Pool {
    /// Allocates a pool of about `bytes`, which is never freed. Returns `None` if the allocation fails.
    pub(super) fn try_new(bytes: usize) -> Option<Self> {
        let block_count = (bytes / size_of::<[Slot; SLOTS_PER_BLOCK]>()).max(1);
        let slots: Block = Box::leak(try_zeroed_slice_box(block_count * SLOTS_PER_BLOCK).ok()?);
        let unused = ArrayQueue::new(block_count);
        for block in slots.chunks(SLOTS_PER_BLOCK) {
            unused.force_push(block);
        }
        Some(Self {
            recycled: ArrayQueue::new(block_count),
            unused,
            claimed: ArrayQueue::new(block_count),
            dropped_event_count: AtomicU64::new(0),
        })
    }

    /// Takes a free block for `thread` and announces it to the reader. Returns `None` if none is free.
    pub(super) fn claim_block(&self, thread: ThreadId) -> Option<Block> {
        let block = self.recycled.pop().or_else(|| self.unused.pop())?;
        self.claimed.force_push(ClaimedBlock { thread, block });
        Some(block)
    }

    /// Clears the first `used_slots` of `block`, and makes it free.
    pub(super) fn recycle_block(&self, block: Block, used_slots: usize) {
        for [header, _] in &block[..used_slots] {
            header.store(0, Ordering::Relaxed);
        }
        self.recycled.force_push(block);
    }
}
