//! The writer thread's loop.
//!
//! The thread has a file descriptor table of its own, which lacks the program's stderr, so it passes its warnings to
//! the collector.

use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use stepscope_core::get_thread_cpu_time;
use stepscope_format::ProcessInfo;

use super::queue::WriteQueue;
use super::recording_file::RecordingFile;
use crate::batch::Batch;
use crate::config::RecorderConfig;
use crate::error::PANIC_WARNING;
use crate::system;

/// How long a deleted or moved recording stays so before it is restored. A file that reappeared in the middle of a
/// recursive delete would make that fail.
const RESTORE_DELAY: Duration = Duration::from_secs(2);

struct Writer<'a> {
    config: &'a RecorderConfig,
    process: &'a ProcessInfo,
    queue: &'a WriteQueue,
    /// `None` until it has been created.
    file: Option<RecordingFile>,
    /// When the file was first found to be missing from its path.
    missing_since: Option<Instant>,
}

/// Writes each batch from `queue` until the last, and closes the file.
pub(crate) fn run_writer(config: &RecorderConfig, process: &ProcessInfo, queue: &WriteQueue) {
    system::isolate_file_descriptors();
    let writer = Writer { config, process, queue, file: None, missing_since: None };
    if catch_unwind(AssertUnwindSafe(|| writer.write_batches())).is_err() {
        queue.push_warning(PANIC_WARNING.to_owned());
        queue.complete_write(0, false);
    }
    queue.set_writer_exited();
}

impl Writer<'_> {
    /// Writes batches until the last. One that fails is kept, and merged with the next.
    fn write_batches(mut self) {
        let mut unwritten = Batch::default();
        let mut lost_chunk_count = 0;
        let mut previous_flush = 0;
        while let Some((batch, flush)) = self.queue.pop_batch() {
            let is_last = batch.end.is_some();
            unwritten.merge(batch, self.config);
            lost_chunk_count += std::mem::take(&mut unwritten.lost_chunk_count);
            let status = &mut unwritten.summary.status;
            status.lost_chunk_count = lost_chunk_count;
            status.overhead.background_cpu_time += get_thread_cpu_time();

            let is_awaited = is_last || std::mem::replace(&mut previous_flush, flush) != flush;
            let result = self.write_batch(&unwritten, is_awaited);
            self.queue.complete_write(flush, result.is_ok());
            match result {
                Ok(()) => unwritten = Batch::default(),
                Err(error) => {
                    self.warn(format_args!("cannot record in {}: {error}", self.config.output_directory.display()))
                }
            }
            if is_last {
                return;
            }
            if let Some(steps) = self.file.as_ref().and_then(RecordingFile::take_trace_request) {
                self.queue.push_trace_request(steps);
            }
        }
    }

    /// Appends `batch`, creating the file first if necessary. `is_awaited` says that a `flush` or `stop` waits for it.
    fn write_batch(&mut self, batch: &Batch, is_awaited: bool) -> io::Result<()> {
        let mut file = match self.file.take() {
            Some(file) => file,
            None => RecordingFile::create(self.config, self.process)?,
        };
        let result = file.reopen_if_closed().and_then(|()| {
            // If the file cannot be restored, it is still written wherever it is.
            if let Err(error) = self.restore_if_missing(&mut file, is_awaited) {
                self.warn(format_args!("cannot write {} again: {error}", file.path().display()));
            }
            file.write_batch(batch)
        });
        self.file = Some(file);
        result
    }

    /// Copies `file` back into the output directory if it was deleted or moved `RESTORE_DELAY` ago, or `is_awaited`.
    fn restore_if_missing(&mut self, file: &mut RecordingFile, is_awaited: bool) -> io::Result<()> {
        if file.exists_at_path() {
            self.missing_since = None;
            return Ok(());
        }
        self.warn(format_args!("{} was deleted or moved, and will be written there again", file.path().display()));
        if self.missing_since.get_or_insert_with(Instant::now).elapsed() >= RESTORE_DELAY || is_awaited {
            file.recreate()?;
        }
        Ok(())
    }

    fn warn(&self, message: std::fmt::Arguments<'_>) {
        self.queue.push_warning(message.to_string());
    }
}
