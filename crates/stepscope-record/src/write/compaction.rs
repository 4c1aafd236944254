//! Compaction: copying a recording with its summaries merged into one, and only a selection of its chunks.
//!
//! The file may be larger than the recorder's memory, so it is read twice: once to merge the summaries and select the
//! chunks, and once to copy those. The copy takes at most half of the remaining room, in bytes and in chunks.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Seek, Write};

use stepscope_format::{EncodedChunk, Frame, FrameReader, Summary, Tables, WriteFailure, encode_header, select_chunks};

use super::chunk_writer::ChunkWriter;
use crate::batch::Batch;
use crate::config::RecorderConfig;

/// The sizes by which a file is found to need compaction.
#[derive(Clone, Copy, Default)]
pub(super) struct FileContents {
    pub(super) total_bytes: usize,
    pub(super) chunk_count: usize,
    /// The size of the summaries that have been appended since the last compaction.
    pub(super) unmerged_summary_bytes: usize,
}

/// Writes the compaction of the recording `source`, followed by `batch`, to the empty file `destination`.
pub(super) fn write_compacted(
    source: &File,
    batch: &Batch,
    config: &RecorderConfig,
    destination: &File,
) -> io::Result<FileContents> {
    let mut output = BufWriter::new(destination);
    output.write_all(&encode_header(WriteFailure::default()))?;

    let mut tables = Tables::default();
    let mut summary = Summary::default();
    let mut merge_summary = |later| {
        summary.merge(later);
        summary.limit_series(config.max_total_buckets());
    };
    let mut candidates = Vec::new();
    for_each_frame(source, |frame| {
        match frame {
            Frame::Process(_) => output.write_all(&frame.encode())?,
            Frame::Tables(later) => tables.merge(later),
            Frame::Summary(later) => merge_summary(*later),
            Frame::Chunks(chunks) => candidates.extend(chunks.iter().map(EncodedChunk::info)),
            Frame::End(_) => {}
        }
        Ok(())
    })?;
    tables.merge(batch.tables.clone());
    merge_summary(batch.summary.clone());
    candidates.extend(batch.chunks().map(EncodedChunk::info));
    output.write_all(&Frame::Summary(Box::new(summary)).encode())?;
    output.write_all(&Frame::Tables(tables).encode())?;

    let max_bytes = config.max_file_bytes.saturating_sub(output.stream_position()? as usize) / 2;
    let max_chunks = config.max_chunks() / 2;
    if candidates.len() > max_chunks {
        // Charging each chunk at least this much makes the limit on bytes enforce the limit on chunks too.
        let min_size = max_bytes / max_chunks;
        candidates.iter_mut().for_each(|candidate| candidate.size = candidate.size.max(min_size));
    }
    let is_selected = select_chunks(&candidates, max_bytes);
    copy_selected_chunks(source, batch, &is_selected, &mut output)?;
    if let Some(end) = batch.end {
        output.write_all(&Frame::End(end).encode())?;
    }
    Ok(FileContents {
        total_bytes: output.stream_position()? as usize,
        chunk_count: is_selected.iter().filter(|&&is_selected| is_selected).count(),
        unmerged_summary_bytes: 0,
    })
}

/// Writes each chunk of `source` and `batch` whose entry in `is_selected` is set.
fn copy_selected_chunks(source: &File, batch: &Batch, is_selected: &[bool], output: impl Write) -> io::Result<()> {
    let mut is_selected = is_selected.iter();
    let mut writer = ChunkWriter::new(output);
    let mut copy = |chunk: &EncodedChunk| if is_selected.next() == Some(&true) { writer.write(chunk) } else { Ok(()) };
    for_each_frame(source, |frame| match frame {
        Frame::Chunks(chunks) => chunks.iter().try_for_each(&mut copy),
        _ => Ok(()),
    })?;
    batch.chunks().try_for_each(copy)?;
    writer.flush()
}

fn for_each_frame(mut file: &File, mut visit: impl FnMut(Frame) -> io::Result<()>) -> io::Result<()> {
    file.rewind()?;
    let mut reader = FrameReader::new(BufReader::new(file)).map_err(io::Error::other)?;
    while let Some(frame) = reader.next_frame().map_err(io::Error::other)? {
        visit(frame)?;
    }
    Ok(())
}
