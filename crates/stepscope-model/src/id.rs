//! Identifiers. Each is a distinct type, and serializes as a plain integer.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! define_ids {
    ($($(#[$doc:meta])+ $name:ident($integer:ty);)+) => {$(
        $(#[$doc])+
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(pub $integer);

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    )+};
}

define_ids! {
    /// A thread within its process. The recorder never reuses one; an imported trace has the OS thread id.
    ThreadId(u32);
    /// A node of a process's call tree, by its index in the node table.
    NodeId(u32);
    /// A string, by its index in a [`StringTable`](crate::StringTable) or the list made from one.
    StringId(u32);
    /// A GPU, by its ordinal within the process.
    DeviceId(u32);
    /// A CUDA stream within its process.
    StreamId(u32);
    /// A CUDA event within its process. An id may be reused once its event is destroyed.
    EventId(u32);
    /// A kernel tracing window within its process.
    WindowId(u32);
    /// A loop whose steps follow one another, whichever thread runs each.
    WorkerId(u32);
    /// The id that an API call shares with the GPU operations that it launched.
    CorrelationId(u64);
}

impl NodeId {
    /// Returns its index in the node table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl StringId {
    /// Returns its index in the string table.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}
