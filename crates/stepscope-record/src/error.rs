//! The recorder's error type.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

/// Printed if one of the recorder's threads panics.
pub(crate) const PANIC_WARNING: &str = "recording has stopped after an internal error; please report it";

/// Why the recorder could not start, flush or stop.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A process has at most one recorder in its life.
    #[error("this process has already started a recorder")]
    AlreadyStarted,
    /// The caller is a forked child, which has none of the recorder's threads.
    #[error("the recorder belongs to the process from which this one was forked")]
    ForkedChild,
    /// The process cannot allocate the recorder's memory limit.
    #[error("{} MiB of memory are not available; lower STEPSCOPE_MAX_MEMORY, or raise the process's limit", .0 >> 20)]
    OutOfMemory(usize),
    /// A background thread could not be created.
    #[error("cannot spawn a thread: {0}")]
    Spawn(#[source] io::Error),
    /// The recorder's threads did not finish in time.
    #[error("timed out after {timeout:?} flushing the recording in {}; it is truncated", directory.display())]
    Timeout {
        /// How long the caller waited.
        timeout: Duration,
        /// The output directory.
        directory: PathBuf,
    },
    /// The file could not be written, or the recorder failed. A warning has given the reason.
    #[error("the recording could not be written in full")]
    Incomplete,
}
