//! Writing batches to the recording's file, on a thread of its own so that a stalled disk blocks nothing else.

mod chunk_writer;
mod compaction;
mod queue;
mod recording_file;
mod writer_thread;

pub(crate) use queue::{Requests, WriteQueue};
#[cfg(test)]
pub(crate) use recording_file::RecordingFile;
pub(crate) use writer_thread::run_writer;
