//! The lock that a recorder holds on its file for as long as it records.

use std::fs::{File, TryLockError};
use std::path::Path;

/// Whether a recorder holds the lock on a recording.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState {
    /// It is still being recorded.
    Locked,
    /// It is not, or it cannot be opened.
    Unlocked,
    /// Its file system has no locks.
    Unsupported,
}

impl LockState {
    /// Returns the state of the recording at `path`.
    pub fn from_path(path: &Path) -> Self {
        File::open(path).map_or(Self::Unlocked, |file| Self::from_file(&file))
    }

    /// Returns the state of `file`. If that is `Unlocked`, `file` holds a shared lock until it is closed.
    pub(super) fn from_file(file: &File) -> Self {
        match file.try_lock_shared() {
            Ok(()) => Self::Unlocked,
            Err(TryLockError::WouldBlock) => Self::Locked,
            Err(TryLockError::Error(_)) => Self::Unsupported,
        }
    }
}
