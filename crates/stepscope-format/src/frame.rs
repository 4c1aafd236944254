//! Frames. Each is a prefix (the body's length, the CRC-32 of that length, the CRC-32 of the body) and a body, which is
//! one byte of type and a postcard payload. A reader skips the types that it does not know.

use serde::{Deserialize, Serialize};

use crate::header::read_array;
use crate::{EncodedChunk, HEADER_LEN, MAGIC, ProcessInfo, Summary, Tables};

pub(crate) const PREFIX_LEN: usize = 12;
pub(crate) const MAX_BODY_LEN: usize = 256 << 20;

// Any two of these differ in at least two bits, and each differs that much from version 1's type for chunks. So one
// flipped bit cannot make a frame that later ones depend on look like one that they do not.
pub(crate) const PROCESS_TYPE: u8 = 0x11;
pub(crate) const SUMMARY_TYPE: u8 = 0x14;
pub(crate) const CHUNKS_TYPE: u8 = 0x17;
pub(crate) const END_TYPE: u8 = 0x18;
pub(crate) const TABLES_TYPE: u8 = 0x1B;

/// One checksummed unit of a recording.
#[derive(Clone, Debug, PartialEq)]
pub enum Frame {
    /// The first frame.
    Process(ProcessInfo),
    /// The entries that have been added to the shared tables.
    Tables(Tables),
    /// The metrics since the previous summary.
    Summary(Box<Summary>),
    /// Timeline chunks, which refer only to nodes and strings that earlier frames have defined.
    Chunks(Vec<EncodedChunk>),
    /// The last frame of a finished recording.
    End(RecordingEnd),
}

/// How a recording ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecordingEnd {
    /// The code that the process passed to `exit`. `None` if the recording ended before the process did.
    pub exit_code: Option<i32>,
}

impl Frame {
    /// Returns the frame's prefix and body.
    pub fn encode(&self) -> Vec<u8> {
        match self {
            Self::Process(process) => encode_frame(PROCESS_TYPE, process),
            Self::Tables(tables) => encode_frame(TABLES_TYPE, tables),
            Self::Summary(summary) => encode_frame(SUMMARY_TYPE, summary),
            Self::Chunks(chunks) => encode_frame(CHUNKS_TYPE, chunks),
            Self::End(end) => encode_frame(END_TYPE, end),
        }
    }
}

fn encode_frame(frame_type: u8, payload: &impl Serialize) -> Vec<u8> {
    let mut bytes = vec![0; PREFIX_LEN];
    bytes.push(frame_type);
    postcard::to_extend(payload, &mut bytes).expect("serializing into a Vec cannot fail");
    let (prefix, body) = bytes.split_at_mut(PREFIX_LEN);
    let length = (body.len() as u32).to_le_bytes();
    let words = [length, crc32fast::hash(&length).to_le_bytes(), crc32fast::hash(body).to_le_bytes()];
    prefix.copy_from_slice(words.as_flattened());
    bytes
}

/// Returns the body length in the frame prefix that `bytes` starts with, or `None` if there is no valid prefix.
pub(crate) fn decode_body_len(bytes: &[u8]) -> Option<usize> {
    let prefix = bytes.get(..PREFIX_LEN)?;
    let length = u32::from_le_bytes(read_array(prefix, 0)) as usize;
    let checksum = u32::from_le_bytes(read_array(prefix, 4));
    ((1..=MAX_BODY_LEN).contains(&length) && checksum == crc32fast::hash(&prefix[..4])).then_some(length)
}

/// Returns whether the body of `frame_bytes`, a prefix and a body, matches the body checksum in the prefix.
pub(crate) fn verify_body(frame_bytes: &[u8]) -> bool {
    frame_bytes.len() > PREFIX_LEN
        && u32::from_le_bytes(read_array(frame_bytes, 8)) == crc32fast::hash(&frame_bytes[PREFIX_LEN..])
}

/// Returns whether a file that starts with `bytes` is a recording: it has the magic, or a valid first frame prefix.
pub fn is_recording(bytes: &[u8]) -> bool {
    bytes.starts_with(MAGIC) || bytes.get(HEADER_LEN..).and_then(decode_body_len).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{ReadLimits, Recording, WriteFailure, encode_header};

    #[test]
    fn a_frame_of_an_unknown_type_is_skipped_and_is_not_damage() {
        let end = RecordingEnd { exit_code: Some(3) };
        let file = [
            encode_header(WriteFailure::default()),
            Frame::Process(ProcessInfo::default()).encode(),
            encode_frame(0x2E, &"data that a later release adds"),
            Frame::End(end).encode(),
        ];
        let recording = Recording::read(&file.concat()[..], ReadLimits::NONE).unwrap();
        assert_eq!((recording.end, recording.damage), (Some(end), Vec::new()));
    }
}
