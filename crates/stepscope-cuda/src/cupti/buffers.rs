//! The buffers into which CUPTI writes activity records.
//!
//! A few are kept for reuse, and the rest are freed as CUPTI returns them. CUPTI does not return one that a thread
//! requests while CUPTI is being finalized, so the next attachment reclaims those.

use std::collections::BTreeMap;

use parking_lot::Mutex;

/// Buffers are arrays of `u64`, because records must be aligned to 8 bytes.
const BUFFER_WORDS: usize = 1 << 16;
pub(super) const BUFFER_BYTES: usize = 8 * BUFFER_WORDS;
/// This many are allocated in advance and kept, which spares a launching thread the page faults.
const PREALLOCATED_COUNT: usize = 8;

struct BufferPool {
    /// The buffers that CUPTI holds, by address.
    in_use: BTreeMap<usize, Vec<u64>>,
    free: Vec<Vec<u64>>,
}

static POOL: Mutex<BufferPool> = Mutex::new(BufferPool { in_use: BTreeMap::new(), free: Vec::new() });

fn allocate_buffer() -> Vec<u64> {
    // A zero fill would not fault the pages in.
    vec![1; BUFFER_WORDS]
}

/// Marks every buffer as free. CUPTI must be detached.
pub(super) fn reset() {
    let BufferPool { in_use, free } = &mut *POOL.lock();
    free.extend(std::mem::take(in_use).into_values());
    free.resize_with(PREALLOCATED_COUNT, allocate_buffer);
}

/// Returns a free buffer, allocating one if there is none.
pub(super) fn acquire() -> *mut u8 {
    let BufferPool { in_use, free } = &mut *POOL.lock();
    let mut buffer = free.pop().unwrap_or_else(allocate_buffer);
    let pointer = buffer.as_mut_ptr();
    in_use.insert(pointer.addr(), buffer);
    pointer.cast()
}

/// Takes back a buffer that CUPTI has returned.
pub(super) fn release(buffer: *mut u8) {
    let BufferPool { in_use, free } = &mut *POOL.lock();
    let buffer = in_use.remove(&buffer.addr());
    free.extend(buffer.filter(|_| free.len() < PREALLOCATED_COUNT));
}

/// Returns how many buffers CUPTI holds.
pub(super) fn count_in_use() -> usize {
    POOL.lock().in_use.len()
}
