//! The call log that the doubles write, with one line of JSON per call.

use std::fs::File;
use std::io::Write;
use std::sync::LazyLock;
use std::time::Instant;

use serde::{Deserialize, Serialize};

/// The environment variable with the log file's path. If it is unset or empty, nothing is logged.
pub const LOG: &str = "DOUBLES_LOG";

/// The log entry for one call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Line {
    /// The caller's thread id.
    pub thread: i32,
    /// Nanoseconds since the first call.
    pub at: u64,
    /// The function and its arguments.
    pub call: Call,
}

/// A function that was called, with its arguments.
#[derive(Debug, Serialize, Deserialize)]
pub enum Call {
    /// `nvtxRangePushEx`.
    Push(Event),
    /// `nvtxRangePop`.
    Pop,
    /// `nvtxRangeStartEx`, with the id that it returned.
    Start(u64, Event),
    /// `nvtxRangeEnd`.
    End(u64),
    /// `nvtxMarkEx`.
    Mark(Event),
    /// `nvtxDomainRegisterStringA`.
    Register(String),
    /// `nvtxNameOsThreadA`.
    NameThread(i32, String),
    /// A driver function, and the context that was current.
    Cuda(String, usize),
}

/// The attributes of a range or mark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event {
    /// The message.
    pub name: String,
    /// Whether the message was passed as a registered string.
    pub registered: bool,
    /// The color.
    pub argb: Option<u32>,
    /// The payload, written with its type: `7u64`, `-7i64` or `0.5f64`.
    pub payload: Option<String>,
}

struct LogFile {
    file: File,
    start_time: Instant,
}

/// Appends the result of `create_call` to the log. If logging is disabled, `create_call` does not run.
#[inline]
pub(crate) fn log(create_call: impl FnOnce() -> Call) {
    static LOG_FILE: LazyLock<Option<LogFile>> = LazyLock::new(|| {
        let path = std::env::var_os(LOG).filter(|path| !path.is_empty())?;
        let file = File::options().append(true).create(true).open(path).expect("cannot open the call log");
        Some(LogFile { file, start_time: Instant::now() })
    });
    if let Some(LogFile { file, start_time }) = &*LOG_FILE {
        // SAFETY: `gettid` has no preconditions.
        let thread = unsafe { libc::gettid() };
        let line = Line { thread, at: start_time.elapsed().as_nanos() as u64, call: create_call() };
        let text = serde_json::to_string(&line).expect("cannot serialize a call") + "\n";
        (&*file).write_all(text.as_bytes()).expect("cannot write to the call log");
    }
}
