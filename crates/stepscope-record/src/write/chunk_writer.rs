//! Grouping chunks into frames.

use std::io::{self, Write};

use stepscope_format::{EncodedChunk, Frame};

/// Frames are about this large, which bounds both the writer's memory and what one damaged byte loses.
const FRAME_BYTES: usize = 256 << 10;

pub(super) struct ChunkWriter<W> {
    output: W,
    chunks: Vec<EncodedChunk>,
    bytes: usize,
}

impl<W: Write> ChunkWriter<W> {
    pub(super) fn new(output: W) -> Self {
        Self { output, chunks: Vec::new(), bytes: 0 }
    }

    pub(super) fn write(&mut self, chunk: &EncodedChunk) -> io::Result<()> {
        self.bytes += chunk.size();
        self.chunks.push(chunk.clone());
        if self.bytes > FRAME_BYTES { self.flush() } else { Ok(()) }
    }

    /// Writes the chunks that it holds, if there are any, as one frame.
    pub(super) fn flush(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.bytes) == 0 {
            return Ok(());
        }
        self.output.write_all(&Frame::Chunks(std::mem::take(&mut self.chunks)).encode())
    }
}
