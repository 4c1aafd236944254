//! The types through which the rest of the core refers to NVTX ranges, with or without the `nvtx` feature.

/// How a range relates to the other ranges of its thread.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Nesting {
    /// It ends on its thread, normally before the range that encloses it.
    Scoped,
    /// It ends on its thread, but no scope in the program orders its end with those of other ranges.
    Unscoped,
    /// It may end on any thread.
    Free,
}

/// An open NVTX range.
#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "nvtx"), allow(dead_code, reason = "only the NVTX sink reads a handle"))]
pub(crate) struct RangeHandle {
    /// Its serial number on the thread's stack, or else the tool's id for it.
    pub(crate) id: u64,
    /// Whether it is a push/pop range rather than a start/end range.
    pub(crate) is_on_stack: bool,
}
