//! The recorder's settings, and the limits that are derived from them.

use std::path::PathBuf;

use stepscope_core::kernel_tracing::KernelTracer;

use crate::trace::Schedule;

/// The recorder has no use for more memory than this, so a higher limit is lowered to it.
const MAX_USEFUL_MEMORY_BYTES: usize = 1 << 30;

/// How to record.
#[derive(Clone)]
pub struct RecorderConfig {
    /// The directory in which the file is created.
    pub output_directory: PathBuf,
    /// The id by which a report groups processes into one run.
    pub run_id: Option<String>,
    /// The fraction of a step's time that recording may add. At 1 or more, every step is timed on the GPU.
    pub max_overhead: f64,
    /// The limit on the file's size.
    pub max_file_bytes: usize,
    /// The limit on the recorder's memory.
    pub max_memory_bytes: usize,
    /// The number of training steps after which the recording ends.
    pub max_steps: Option<u64>,
    /// Which steps get their kernels traced.
    pub trace_schedule: Schedule,
    /// What traces them. Without one, no kernels are traced.
    pub kernel_tracer: Option<&'static dyn KernelTracer>,
}

impl RecorderConfig {
    /// The lowest valid `max_file_bytes`.
    pub const MIN_FILE_BYTES: usize = 1 << 20;
    /// The lowest valid `max_memory_bytes`.
    pub const MIN_MEMORY_BYTES: usize = 8 << 20;

    /// Creates the default configuration.
    pub fn new(output_directory: PathBuf) -> Self {
        Self {
            output_directory,
            run_id: None,
            max_overhead: 0.01,
            max_file_bytes: 256 << 20,
            max_memory_bytes: 64 << 20,
            max_steps: None,
            trace_schedule: Schedule::Off,
            kernel_tracer: None,
        }
    }

    /// Returns it with its limits clamped to their valid ranges, and a directory that survives a `chdir`.
    pub(crate) fn normalize(self) -> Self {
        Self {
            output_directory: std::path::absolute(&self.output_directory).unwrap_or(self.output_directory),
            max_file_bytes: self.max_file_bytes.max(Self::MIN_FILE_BYTES),
            max_memory_bytes: self.max_memory_bytes.clamp(Self::MIN_MEMORY_BYTES, MAX_USEFUL_MEMORY_BYTES),
            ..self
        }
    }

    pub(crate) fn event_buffer_bytes(&self) -> usize {
        self.max_memory_bytes / 16 * 5
    }

    /// Returns how many spans may await the decision to retain or discard them.
    pub(crate) fn max_buffered_spans(&self) -> usize {
        // A span takes 24 bytes, in a vector that may be half empty, and less once it is encoded for the write queue.
        (self.max_memory_bytes / 8 / 48).min(self.max_queued_chunk_bytes() / 24)
    }

    /// Returns how many bytes of encoded timelines may await the disk.
    pub(crate) fn max_queued_chunk_bytes(&self) -> usize {
        (self.max_memory_bytes / 16).min(self.max_file_bytes / 4)
    }

    /// Returns how many bytes of encoded trace windows may await the disk.
    pub(crate) fn max_queued_window_bytes(&self) -> usize {
        (self.max_memory_bytes / 8).min(self.max_window_bytes())
    }

    /// Returns the limit on one encoded trace window, which leaves room for it in a compacted file.
    pub(crate) fn max_window_bytes(&self) -> usize {
        self.max_file_bytes / 4
    }

    /// Returns the limit on the names of kernels and API functions.
    pub(crate) fn max_string_bytes(&self) -> usize {
        (self.max_memory_bytes / 32).min(self.max_file_bytes / 8)
    }

    /// Returns the limit on call tree nodes. A node's histogram can reach a few kilobytes, on disk and in memory.
    pub(crate) fn max_nodes(&self) -> usize {
        (self.max_memory_bytes / 16384).min(self.max_file_bytes / 8192)
    }

    /// Returns how many buckets all series may have together. It also limits the per-step totals of the initial steps.
    pub(crate) fn max_total_buckets(&self) -> usize {
        (self.max_memory_bytes / 1024).min(self.max_file_bytes / 256)
    }

    pub(crate) fn max_buckets_per_series(&self) -> u64 {
        self.max_total_buckets() as u64 / 4
    }

    /// Returns the limit on chunks in the file. Compaction holds an index entry for each in memory.
    pub(crate) fn max_chunks(&self) -> usize {
        self.max_memory_bytes / 1024
    }
}
