//! An insert-only, lock-free hash table, for lookups on the hot path.

use std::hash::{BuildHasher, Hash};

use once_cell::race::OnceBox;
use rustc_hash::FxBuildHasher;

use crate::suppression::suppress_annotations;

/// A hash set whose values are never removed. Neither lookup nor insertion takes a lock.
///
/// Each bucket is a linked list of write-once nodes, so `BUCKET_COUNT` should be near the expected number of values.
pub struct Table<T, const BUCKET_COUNT: usize>([OnceBox<Node<T>>; BUCKET_COUNT]);

struct Node<T> {
    hash: u64,
    value: T,
    next: OnceBox<Node<T>>,
}

impl<T, const BUCKET_COUNT: usize> Table<T, BUCKET_COUNT> {
    /// Creates an empty table.
    pub const fn new() -> Self {
        Self([const { OnceBox::new() }; BUCKET_COUNT])
    }

    /// Returns the value under `key` that `is_match` accepts. If there is none, inserts what `create` returns, if any.
    ///
    /// Threads that race to insert the same key all get the first one's value.
    #[inline]
    pub(crate) fn get_or_try_insert(
        &self,
        key: impl Hash,
        is_match: impl Fn(&T) -> bool,
        mut create: impl FnMut() -> Option<T>,
    ) -> Option<&T> {
        let hash = FxBuildHasher.hash_one(key);
        let mut link = &self.0[hash as usize % BUCKET_COUNT];
        loop {
            let create_node = || create().map(|value| Box::new(Node { hash, value, next: OnceBox::new() })).ok_or(());
            let node = link.get_or_try_init(|| suppress_annotations(create_node)).ok()?;
            if node.hash == hash && is_match(&node.value) {
                return Some(&node.value);
            }
            link = &node.next;
        }
    }

    /// Returns the value under `key` that `is_match` accepts. If there is none, inserts what `create` returns.
    #[inline]
    pub fn get_or_insert(&self, key: impl Hash, is_match: impl Fn(&T) -> bool, create: impl Fn() -> T) -> &T {
        self.get_or_try_insert(key, is_match, || Some(create())).expect("`create` always returns a value")
    }
}

impl<T, const BUCKET_COUNT: usize> Default for Table<T, BUCKET_COUNT> {
    fn default() -> Self {
        Self::new()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn racing_threads_agree_on_each_keys_value() {
        let table = Table::<(u32, usize), 4>::new();
        let insert_all = |thread| -> Vec<_> {
            (0..500).map(|key| *table.get_or_insert(key, |value| value.0 == key, || (key, thread))).collect()
        };
        let [first, second] = std::thread::scope(|scope| {
            [0, 1].map(|thread| scope.spawn(move || insert_all(thread))).map(|thread| thread.join().unwrap())
        });
        assert_eq!(first, second);
        assert!(first.iter().map(|value| value.0).eq(0..500));
    }
}
