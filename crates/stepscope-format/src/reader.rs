//! Reading frames: [`FrameScanner`] continues past damage, and [`FrameReader`] fails at it.
//!
//! A file that ends inside a frame is *truncated*, which is normal for a live or killed recorder. A header or frame
//! that fails a check is *damaged*. After a damaged body, the next frame's offset is known from the prefix. After a
//! damaged prefix, the scanner *resynchronizes*: it advances one byte at a time until it finds a valid prefix.

use std::collections::VecDeque;
use std::io::{self, BufRead, Read};

use crate::decoder::{BodyDecoder, is_chunks_type};
use crate::frame::{MAX_BODY_LEN, PREFIX_LEN, decode_body_len, verify_body};
use crate::header::{DecodedHeader, decode_header};
use crate::{Damage, DamageKind, Error, Frame, HEADER_LEN, MAGIC, WriteFailure, is_recording};

/// What a [`FrameScanner`] found at one offset.
#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "items are consumed one at a time, and never stored")]
pub(crate) enum ScanItem {
    /// A frame whose body matches its checksum.
    Frame { frame: Frame, offset: u64 },
    /// Damaged bytes.
    Gap {
        damage: Damage,
        /// Whether they may have held a summary or tables. Ids are implicit, so later frames depend on all of those.
        may_hold_definitions: bool,
    },
}

/// Reads a file's frames in order, and reports damage between them.
pub(crate) struct FrameScanner<R> {
    input: R,
    /// The header's content, or the default if the header is damaged or truncated.
    pub(crate) write_failure: WriteFailure,
    pub(crate) header_damage: Option<Damage>,
    /// Bytes that have been read but not consumed.
    buffer: Vec<u8>,
    /// The file offset of the first byte of `buffer`.
    offset: u64,
    decoder: BodyDecoder,
    /// The items that have been decoded but not returned.
    items: VecDeque<ScanItem>,
}

impl<R: BufRead> FrameScanner<R> {
    /// Reads the header.
    pub(crate) fn new(input: R) -> Result<Self, Error> {
        let mut scanner = Self {
            input,
            write_failure: WriteFailure::default(),
            header_damage: None,
            buffer: Vec::new(),
            offset: 0,
            decoder: BodyDecoder::default(),
            items: VecDeque::new(),
        };
        scanner.fill_to(HEADER_LEN + PREFIX_LEN)?;
        if !is_recording(&scanner.buffer) && !MAGIC.starts_with(&scanner.buffer) {
            return Err(Error::NotARecording);
        }
        match scanner.buffer.first_chunk().map(decode_header) {
            Some(DecodedHeader::Valid(write_failure)) => scanner.write_failure = write_failure,
            Some(DecodedHeader::UnsupportedVersion(version)) => return Err(Error::UnsupportedVersion(version)),
            Some(DecodedHeader::Corrupt) => {
                scanner.header_damage = Some(Damage { offset: 0, kind: DamageKind::HeaderChecksum });
            }
            None => {}
        }
        scanner.consume(HEADER_LEN.min(scanner.buffer.len()));
        Ok(scanner)
    }

    /// Returns the file offset of the next item.
    pub(crate) fn offset(&self) -> u64 {
        self.offset
    }

    /// Returns the next frame or gap, or `None` at the end of the file or inside a truncated frame.
    pub(crate) fn next_item(&mut self) -> io::Result<Option<ScanItem>> {
        while self.items.is_empty() && self.scan_frame()? {}
        Ok(self.items.pop_front())
    }

    /// Consumes the bytes of one frame, and appends what they yield to `items`. Returns `false` if the input ends first.
    fn scan_frame(&mut self) -> io::Result<bool> {
        let offset = self.offset;
        if offset < HEADER_LEN as u64 || !self.fill_to(PREFIX_LEN)? {
            return Ok(false);
        }
        let (frame_len, prefix_damage) = match decode_body_len(&self.buffer) {
            Some(body_len) => (PREFIX_LEN + body_len, None),
            None => {
                let is_zero = self.buffer[..PREFIX_LEN] == [0; PREFIX_LEN];
                let kind = if is_zero { DamageKind::ZeroFilled } else { DamageKind::FrameLength };
                (self.find_next_prefix()?, Some(Damage { offset, kind }))
            }
        };
        if !self.fill_to(frame_len)? {
            return Ok(false);
        }
        self.decode_frame(frame_len, prefix_damage);
        self.consume(frame_len);
        Ok(true)
    }

    /// Appends the items that the first `frame_len` buffered bytes yield.
    fn decode_frame(&mut self, frame_len: usize, prefix_damage: Option<Damage>) {
        let offset = self.offset;
        let frame_bytes = &self.buffer[..frame_len];
        let decoded = match verify_body(frame_bytes) {
            true => self.decoder.decode(&frame_bytes[PREFIX_LEN..]).ok_or(DamageKind::InvalidContent),
            false => Err(DamageKind::FrameChecksum),
        };
        match (decoded, prefix_damage) {
            (Ok(frames), _) => {
                self.items.extend(prefix_damage.map(|damage| ScanItem::Gap { damage, may_hold_definitions: false }));
                self.items.extend(frames.into_iter().map(|frame| ScanItem::Frame { frame, offset }));
            }
            // Without a valid length, the gap may span any number of frames.
            (Err(_), Some(damage)) => self.items.push_back(ScanItem::Gap { damage, may_hold_definitions: true }),
            (Err(kind), None) => {
                let is_process_frame = offset == HEADER_LEN as u64;
                let may_hold_definitions = !is_process_frame && !is_chunks_type(frame_bytes[PREFIX_LEN]);
                self.items.push_back(ScanItem::Gap { damage: Damage { offset, kind }, may_hold_definitions });
            }
        }
    }

    /// Buffers input up to the next valid prefix, and returns its index in the buffer. If there is none within the
    /// maximum length of a frame, returns the number of bytes searched.
    fn find_next_prefix(&mut self) -> io::Result<usize> {
        const READ_AHEAD: usize = 4096;
        for index in 1..PREFIX_LEN + MAX_BODY_LEN {
            if self.buffer.len() < index + PREFIX_LEN {
                self.fill_to(index + READ_AHEAD)?;
            }
            if self.buffer.len() < index + PREFIX_LEN {
                return Ok(self.buffer.len());
            }
            if decode_body_len(&self.buffer[index..]).is_some() {
                return Ok(index);
            }
        }
        Ok(PREFIX_LEN + MAX_BODY_LEN)
    }

    /// Reads until the buffer holds at least `length` bytes. Returns `false` if the input ends first.
    fn fill_to(&mut self, length: usize) -> io::Result<bool> {
        let missing = length.saturating_sub(self.buffer.len());
        self.input.by_ref().take(missing as u64).read_to_end(&mut self.buffer)?;
        Ok(self.buffer.len() >= length)
    }

    fn consume(&mut self, length: usize) {
        self.buffer.drain(..length);
        self.offset += length as u64;
    }
}

/// Reads a file's frames in order. Any damage is an error; truncation just ends the sequence.
pub struct FrameReader<R>(FrameScanner<R>);

impl<R: BufRead> FrameReader<R> {
    /// Reads and validates the header.
    pub fn new(input: R) -> Result<Self, Error> {
        let scanner = FrameScanner::new(input)?;
        match scanner.header_damage {
            Some(damage) => Err(Error::Damaged(damage)),
            None => Ok(Self(scanner)),
        }
    }

    /// Returns the next complete frame, if there is one.
    pub fn next_frame(&mut self) -> Result<Option<Frame>, Error> {
        match self.0.next_item()? {
            None => Ok(None),
            Some(ScanItem::Frame { frame, .. }) => Ok(Some(frame)),
            Some(ScanItem::Gap { damage, .. }) => Err(Error::Damaged(damage)),
        }
    }
}
