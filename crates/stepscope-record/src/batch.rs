//! The unit of data that the collector passes to the writer.

use stepscope_format::{EncodedChunk, RecordingEnd, Summary, Tables};

use crate::config::RecorderConfig;

/// Why a batch is taken.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum BatchReason {
    Periodic,
    /// The program waits for it.
    Flush,
    End,
}

/// What has been collected and not yet written. Its size stays bounded however many batches are merged into it.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) tables: Tables,
    pub(crate) summary: Summary,
    pub(crate) segments: Vec<EncodedChunk>,
    pub(crate) window_parts: Vec<EncodedChunk>,
    /// How many chunks merging has discarded.
    pub(crate) lost_chunk_count: u64,
    /// Set if the recording ends with this batch.
    pub(crate) end: Option<RecordingEnd>,
}

impl Batch {
    pub(crate) fn merge(&mut self, later: Self, config: &RecorderConfig) {
        self.tables.merge(later.tables);
        self.summary.merge(later.summary);
        self.summary.limit_series(config.max_total_buckets());
        self.segments.extend(later.segments);
        self.window_parts.extend(later.window_parts);
        let discarded_count = EncodedChunk::compact(&mut self.segments, config.max_queued_chunk_bytes())
            + EncodedChunk::compact(&mut self.window_parts, config.max_queued_window_bytes());
        self.lost_chunk_count += later.lost_chunk_count + discarded_count as u64;
        self.end = later.end;
    }

    pub(crate) fn chunks(&self) -> impl Iterator<Item = &EncodedChunk> + Clone {
        self.segments.iter().chain(&self.window_parts)
    }

    /// Returns how many ranges, marks and counter values it covers.
    pub(crate) fn event_count(&self) -> u64 {
        self.summary.totals.values().map(|totals| totals.host.count).sum()
    }
}
