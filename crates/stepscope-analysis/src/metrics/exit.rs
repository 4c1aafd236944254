//! How the profiled command ended.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde::Serialize;

/// The exit status of the profiled command, or of one of its processes. Exactly one field is set.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Exit {
    /// The exit code, if the command exited.
    pub code: Option<i32>,
    /// The number of the signal that terminated it, if one did.
    pub signal: Option<i32>,
}

impl Exit {
    /// Creates the status of a process that exited with `code`.
    pub fn from_code(code: i32) -> Self {
        Self { code: Some(code), signal: None }
    }

    /// Returns whether the command exited with a non-zero code or was terminated by a signal.
    pub fn is_failure(self) -> bool {
        self.code != Some(0)
    }
}

impl From<ExitStatus> for Exit {
    fn from(status: ExitStatus) -> Self {
        Self { code: status.code(), signal: status.signal() }
    }
}
