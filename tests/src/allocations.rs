//! An allocator that counts what each thread allocates, and that can annotate its calls.

#![expect(unsafe_code, reason = "an allocator is an unsafe trait")]

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};

thread_local!(static ALLOCATED_BYTES: Cell<usize> = const { Cell::new(0) });

static IS_ANNOTATED: AtomicBool = AtomicBool::new(false);

/// The system allocator, with a per-thread count of allocated bytes.
pub struct CountingAllocator;

// SAFETY: every call is forwarded unchanged to `System`.
unsafe impl GlobalAlloc for CountingAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATED_BYTES.set(ALLOCATED_BYTES.get() + layout.size());
        let _range = IS_ANNOTATED.load(Ordering::Relaxed).then(|| {
            stepscope::counter("allocation size", layout.size());
            stepscope::mark!(format_args!("allocation of {} bytes", layout.size()));
            stepscope::range!(format_args!("alloc, aligned to {}", layout.align()))
        });
        // SAFETY: the caller upholds the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller upholds the same contract.
        unsafe { System.dealloc(pointer, layout) }
    }
}

/// Makes every later allocation emit a counter, a mark and a range, each with a run-time name.
pub fn annotate_allocations() {
    IS_ANNOTATED.store(true, Ordering::Relaxed);
}

/// Returns the bytes that `action` allocates on this thread, freed or not.
pub fn allocated_bytes(action: impl FnOnce()) -> usize {
    let before = ALLOCATED_BYTES.get();
    action();
    ALLOCATED_BYTES.get() - before
}
