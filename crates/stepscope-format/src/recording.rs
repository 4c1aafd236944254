//! A whole file, decoded and validated.
//!
//! A damaged header, process frame or chunk frame loses only its own content. A damaged summary or table ends the
//! read, because later frames number their nodes and strings from those that it defined, and totals would have a hole.

use std::collections::{BTreeMap, BTreeSet};
use std::io::BufRead;

use stepscope_model::WindowId;

use crate::chunk::retain_selected;
use crate::reader::{FrameScanner, ScanItem};
use crate::validation::{is_valid_segment, is_valid_window, validate_summary};
use crate::{
    Chunk, Damage, DamageKind, EncodedChunk, Error, Frame, ProcessInfo, RecordingEnd, Segment, Summary, Tables,
    TraceWindow, WindowPart, WriteFailure,
};

/// How many encoded bytes of each kind of chunk to decode. [`select_chunks`](crate::select_chunks) picks which.
#[derive(Clone, Copy, Debug)]
pub struct ReadLimits {
    /// For segments.
    pub segment_bytes: usize,
    /// For trace windows.
    pub window_bytes: usize,
}

impl ReadLimits {
    /// No chunks.
    pub const NONE: Self = Self { segment_bytes: 0, window_bytes: 0 };
    /// All chunks.
    pub const ALL: Self = Self { segment_bytes: usize::MAX, window_bytes: usize::MAX };
}

/// The intact content of a file. Every node id, string id and span index in it is valid.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Recording {
    /// The recorded process. `None` if its frame is truncated or damaged.
    pub process: Option<ProcessInfo>,
    /// The shared tables.
    pub tables: Tables,
    /// The whole run's metrics.
    pub summary: Summary,
    /// Whether `summary` holds at least one summary frame.
    pub has_summary: bool,
    /// The threads' timeline segments, in file order.
    pub segments: Vec<Segment>,
    /// The intervals in which kernels were traced.
    pub windows: Vec<TraceWindow>,
    /// The number of further windows, which exceeded the limit.
    pub skipped_window_count: usize,
    /// The write failure in the header.
    pub write_failure: WriteFailure,
    /// The end frame, if it was read.
    pub end: Option<RecordingEnd>,
    /// The damage that was found, by offset.
    pub damage: Vec<Damage>,
    /// The offset of the damage that ended the read, if any did.
    pub unread_from: Option<u64>,
}

/// An encoded chunk, and the file offset of its frame.
struct LocatedChunk {
    frame_offset: u64,
    chunk: EncodedChunk,
}

/// The selection among the chunks read so far that fits in a limit, and more until they take twice that.
struct ChunkSelection {
    chunks: Vec<LocatedChunk>,
    bytes: usize,
    max_bytes: usize,
}

impl ChunkSelection {
    fn new(max_bytes: usize) -> Self {
        Self { chunks: Vec::new(), bytes: 0, max_bytes }
    }

    fn add(&mut self, located: LocatedChunk) {
        self.bytes += located.chunk.size();
        self.chunks.push(located);
        if self.bytes / 2 > self.max_bytes {
            self.compact();
        }
    }

    fn compact(&mut self) {
        retain_selected(&mut self.chunks, |located| located.chunk.info(), self.max_bytes);
        self.bytes = self.max_bytes;
    }

    fn finish(mut self) -> Vec<LocatedChunk> {
        self.compact();
        self.chunks
    }
}

impl Recording {
    /// Reads a file, and decodes the chunks that fit in `limits`.
    pub fn read(input: impl BufRead, limits: ReadLimits) -> Result<Self, Error> {
        Self::read_until(input, limits, |_| false)
    }

    /// Reads a file up to its first summary, which is enough to identify the process and its rank.
    pub fn read_first_summary(input: impl BufRead) -> Result<Self, Error> {
        Self::read_until(input, ReadLimits::NONE, |recording| recording.has_summary)
    }

    /// Reads frames until `is_done` or the end of the usable ones. Damage is an error only if no frame is usable.
    fn read_until(input: impl BufRead, limits: ReadLimits, is_done: fn(&Self) -> bool) -> Result<Self, Error> {
        let mut scanner = FrameScanner::new(input)?;
        let damage = Vec::from_iter(scanner.header_damage);
        let mut recording = Self { write_failure: scanner.write_failure, damage, ..Self::default() };
        let mut segments = ChunkSelection::new(limits.segment_bytes);
        let mut window_parts = ChunkSelection::new(limits.window_bytes);
        let mut window_ids = BTreeSet::new();
        let mut node_depths = Vec::new();
        while recording.unread_from.is_none() && !is_done(&recording) {
            let Some((frame, frame_offset)) = recording.read_next_frame(&mut scanner) else { break };
            match frame {
                Frame::Process(process) => recording.process = Some(process),
                Frame::Tables(tables) => recording.tables.merge(tables),
                Frame::Summary(summary) if validate_summary(&summary, &mut node_depths) => {
                    recording.summary.merge(*summary);
                    recording.has_summary = true;
                }
                Frame::Summary(_) => {
                    recording.stop_at(Damage { offset: frame_offset, kind: DamageKind::InvalidContent });
                }
                Frame::Chunks(chunks) => {
                    for chunk in chunks {
                        window_ids.extend(chunk.window);
                        let selection = if chunk.window.is_some() { &mut window_parts } else { &mut segments };
                        selection.add(LocatedChunk { frame_offset, chunk });
                    }
                }
                Frame::End(end) => recording.end = Some(end),
            }
        }
        let window_parts = window_parts.finish();
        let read_ids: BTreeSet<_> = window_parts.iter().filter_map(|located| located.chunk.window).collect();
        recording.skipped_window_count = window_ids.len() - read_ids.len();
        recording.decode_chunks(segments.finish().into_iter().chain(window_parts));
        match recording.damage.first() {
            Some(&damage) if recording.process.is_none() && !recording.has_summary => Err(Error::Damaged(damage)),
            _ => Ok(recording),
        }
    }

    /// Returns the next usable frame and its offset, and records the damage before it.
    fn read_next_frame(&mut self, scanner: &mut FrameScanner<impl BufRead>) -> Option<(Frame, u64)> {
        let fatal_damage = loop {
            match scanner.next_item().transpose()? {
                Ok(ScanItem::Frame { frame, offset }) => return Some((frame, offset)),
                Ok(ScanItem::Gap { damage, may_hold_definitions: false }) => self.damage.push(damage),
                Ok(ScanItem::Gap { damage, may_hold_definitions: true }) => break damage,
                Err(error) => {
                    let kind = DamageKind::ReadFailed(error.raw_os_error().unwrap_or(0));
                    break Damage { offset: scanner.offset(), kind };
                }
            }
        };
        self.stop_at(fatal_damage);
        None
    }

    fn stop_at(&mut self, damage: Damage) {
        self.damage.push(damage);
        self.unread_from = Some(damage.offset);
    }

    /// Appends each valid chunk to `segments` or `windows`, and records the frames of the others as damaged.
    fn decode_chunks(&mut self, chunks: impl Iterator<Item = LocatedChunk>) {
        let node_count = self.summary.nodes.len();
        let mut windows = BTreeMap::<WindowId, (u64, Vec<WindowPart>)>::new();
        let mut invalid_offsets = Vec::new();
        for LocatedChunk { frame_offset, chunk } in chunks {
            match chunk.decode() {
                Some(Chunk::Segment(segment)) if is_valid_segment(&segment, node_count) => self.segments.push(segment),
                Some(Chunk::WindowPart(id, part)) => {
                    windows.entry(id).or_insert((frame_offset, Vec::new())).1.push(part)
                }
                Some(Chunk::Unknown) => {}
                _ => invalid_offsets.push(frame_offset),
            }
        }
        for (first_frame_offset, parts) in windows.into_values() {
            let window = TraceWindow::assemble(parts);
            if is_valid_window(&window, node_count, self.tables.strings.len()) {
                self.windows.push(window);
            } else {
                invalid_offsets.push(first_frame_offset);
            }
        }
        self.damage
            .extend(invalid_offsets.into_iter().map(|offset| Damage { offset, kind: DamageKind::InvalidContent }));
        self.damage.sort_by_key(|damage| damage.offset);
        self.damage.dedup();
    }
}
