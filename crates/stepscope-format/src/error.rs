//! Errors, and the description of damage.

use std::io;

use serde::{Deserialize, Serialize};

use crate::VERSION;

/// Why a recording cannot be read.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file has another format.
    #[error("it is not a stepscope recording")]
    NotARecording,
    /// The file has this format version, which is newer than [`VERSION`].
    #[error("it has format version {0}, and this stepscope reads up to {VERSION}; upgrade stepscope")]
    UnsupportedVersion(u32),
    /// Its bytes have changed since they were written.
    #[error("it is {0}")]
    Damaged(Damage),
    /// A read failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// A header or frame that failed validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("damaged at byte {offset}: {kind}")]
pub struct Damage {
    /// The file offset at which the header or frame starts.
    pub offset: u64,
    /// Which check failed.
    pub kind: DamageKind,
}

/// The check that a header or frame failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum DamageKind {
    /// The header does not match its checksum.
    #[error("the header does not match its checksum")]
    HeaderChecksum,
    /// A frame's length is out of range or does not match its checksum.
    #[error("invalid frame length")]
    FrameLength,
    /// A frame's body does not match its checksum.
    #[error("the frame does not match its checksum")]
    FrameChecksum,
    /// A frame's prefix is all zeros, as after a power failure.
    #[error("zeros in place of a frame")]
    ZeroFilled,
    /// A frame matches its checksum, but does not decode or refers to something undefined.
    #[error("invalid frame content")]
    InvalidContent,
    /// Reading the frame failed with this `errno`.
    #[error("{}", io::Error::from_raw_os_error(*.0))]
    ReadFailed(i32),
}
