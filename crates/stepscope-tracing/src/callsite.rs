//! What is computed once for each `tracing` callsite.

use std::ptr;

use stepscope_core::{Attributes, Callsite, Table};
use tracing_core::Metadata;

use crate::fields;

/// How the entries into a step's span map to steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StepMode {
    /// All the entries into one span are one step.
    PerSpan,
    /// Each entry is a step.
    PerEntry,
}

/// What entering a span opens.
#[derive(Clone, Copy)]
pub(crate) struct SpanConfig {
    pub(crate) callsite: &'static Callsite,
    pub(crate) attributes: Attributes,
    pub(crate) step_mode: Option<StepMode>,
    /// `false` for a step span that is itself called `iteration`, whose range would duplicate the step's.
    pub(crate) opens_range: bool,
}

/// One layer's view of a `tracing` callsite.
pub(crate) struct CallsiteInfo {
    metadata: &'static Metadata<'static>,
    /// The result of the layer's rules, before a span's own fields are applied.
    pub(crate) config: SpanConfig,
    /// Whether it declares any field that the layer reads. If not, its spans need no storage.
    pub(crate) has_known_fields: bool,
}

/// The callsites that one layer has seen.
#[derive(Default)]
pub(crate) struct CallsiteCache(Box<Table<CallsiteInfo, 1024>>);

impl CallsiteCache {
    /// Returns the entry for `metadata`. On first use, `configure` makes its configuration from the core's callsite.
    #[inline]
    pub(crate) fn get_or_insert(
        &self,
        metadata: &'static Metadata<'static>,
        configure: impl Fn(&'static Callsite) -> SpanConfig,
    ) -> &CallsiteInfo {
        let create = || CallsiteInfo {
            metadata,
            config: configure(get_core_callsite(metadata)),
            has_known_fields: fields::has_known_fields(metadata),
        };
        self.0.get_or_insert(ptr::from_ref(metadata), |info| ptr::eq(info.metadata, metadata), create)
    }
}

/// Returns the core's callsite for `metadata`. Callsites are never freed, so all layers share them: a program that
/// keeps rebuilding its subscriber leaks nothing.
fn get_core_callsite(metadata: &'static Metadata<'static>) -> &'static Callsite {
    struct Entry {
        metadata: &'static Metadata<'static>,
        callsite: Callsite,
    }
    static CALLSITES: Table<Entry, 1024> = Table::new();

    let create = || Entry {
        metadata,
        callsite: Callsite::new(metadata.name(), metadata.file().unwrap_or(""), metadata.line().unwrap_or(0)),
    };
    &CALLSITES.get_or_insert(ptr::from_ref(metadata), |entry| ptr::eq(entry.metadata, metadata), create).callsite
}
