//! Replacements for the pool's atomics and queues whose accesses loom can observe.

use std::collections::VecDeque;

use loom::sync::Mutex;
pub(super) use loom::sync::atomic::AtomicU64;

/// The subset of crossbeam's `ArrayQueue` that the pool uses.
pub(super) struct ArrayQueue<T>(Mutex<VecDeque<T>>);

impl<T> ArrayQueue<T> {
    pub(super) fn new(capacity: usize) -> Self {
        Self(Mutex::new(VecDeque::with_capacity(capacity)))
    }

    pub(super) fn force_push(&self, value: T) {
        self.0.lock().unwrap().push_back(value);
    }

    pub(super) fn pop(&self) -> Option<T> {
        self.0.lock().unwrap().pop_front()
    }
}

pub(super) fn try_zeroed_slice_box<T: Default>(len: usize) -> Result<Box<[T]>, ()> {
    Ok((0..len).map(|_| T::default()).collect())
}
