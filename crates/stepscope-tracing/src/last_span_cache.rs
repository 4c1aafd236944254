//! A one-entry, per-thread cache of the configuration of the span that the thread created last.
//!
//! Most spans are entered once, immediately after they are created. A hit saves looking the span up in the registry
//! and locking its extensions, which would be a third of the layer's cost.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering};

use tracing_core::span::Id;

use crate::callsite::{CallsiteCache, SpanConfig};

#[derive(Clone, Copy, PartialEq, Eq)]
struct CacheKey {
    /// Identifies the layer, by the address of its callsite cache.
    layer: *const CallsiteCache,
    span_id: u64,
    generation: u64,
}

thread_local! {
    static KEY: Cell<CacheKey> = const { Cell::new(CacheKey { layer: std::ptr::null(), span_id: 0, generation: 0 }) };
    static CONFIG: Cell<Option<SpanConfig>> = const { Cell::new(None) };
}

static GENERATION: AtomicU64 = AtomicU64::new(0);

#[inline]
fn create_key(layer: &CallsiteCache, span: &Id) -> CacheKey {
    CacheKey { layer, span_id: span.into_u64(), generation: GENERATION.load(Ordering::Relaxed) }
}

#[inline]
pub(crate) fn store(layer: &CallsiteCache, span: &Id, config: SpanConfig) {
    KEY.set(create_key(layer, span));
    CONFIG.set(Some(config));
}

/// Removes and returns the configuration of `span`, if it is the cached one.
#[inline]
pub(crate) fn take(layer: &CallsiteCache, span: &Id) -> Option<SpanConfig> {
    if KEY.get() == create_key(layer, span) { CONFIG.take() } else { None }
}

/// Invalidates every thread's cache, because any of them may hold the span whose fields have just changed.
pub(crate) fn invalidate_all() {
    GENERATION.fetch_add(1, Ordering::Relaxed);
}
