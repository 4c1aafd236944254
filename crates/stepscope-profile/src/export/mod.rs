//! Export of a profile as Chrome trace JSON, one file per worker, in the dialect of PyTorch's profiler.
//!
//! Viewers read only the events. So that we can read a file back losslessly, it also holds [`ExportMetadata`], and each
//! event has a [`Tag`].

mod document;
mod event;
mod file;
mod gpu;
mod host;
mod metadata;
mod selection;
mod tag;
mod tracks;

pub use self::file::Export;
pub(crate) use self::metadata::{ExportMetadata, VERSION, VERSION_KEY};
pub(crate) use self::tag::{CallTag, OperationTag, SpanTag, Tag};
