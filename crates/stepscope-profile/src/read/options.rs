//! The options of a read, and its progress reporting.

/// Receives the progress of a long read.
pub trait Progress: Sync {
    /// Adds `bytes` to the total that is to be read.
    fn begin(&self, bytes: u64);
    /// Adds `bytes` to the amount that has been read.
    fn advance(&self, bytes: u64);
}

/// The options of [`read`](crate::read).
#[derive(Clone, Copy, Default)]
pub struct Options<'a> {
    /// In another tool's trace, the name of the ranges that are steps, in which `*` matches any text. By default they
    /// are those that have a `step_num` or are called `iteration`, or else `ProfilerStep#N`, or else they are inferred.
    pub step: Option<&'a str>,
    /// The receiver of progress updates.
    pub progress: Option<&'a dyn Progress>,
}
