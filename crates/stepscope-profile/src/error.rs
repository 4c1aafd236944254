//! The error for unreadable input.

use std::path::{Path, PathBuf};

pub(crate) type Cause = Box<dyn std::error::Error + Send + Sync>;

/// A file or directory that cannot be read, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot read {}: {cause}", path.display())]
pub struct Error {
    /// The file or directory.
    pub path: PathBuf,
    pub(crate) cause: Cause,
}

impl Error {
    pub(crate) fn new(path: &Path, cause: impl Into<Cause>) -> Self {
        Self { path: path.to_owned(), cause: cause.into() }
    }
}
