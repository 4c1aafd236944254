//! Decoding the bodies of frames of any format version.

use crate::frame::{CHUNKS_TYPE, END_TYPE, PROCESS_TYPE, SUMMARY_TYPE, TABLES_TYPE};
use crate::{Frame, version_1};

/// Decodes the bodies of one file's frames, in order. The type of each says which format version it is of.
#[derive(Default)]
pub(crate) struct BodyDecoder {
    version_1: version_1::Decoder,
}

impl BodyDecoder {
    /// Returns the frames that `body` stands for: none if its type is unknown, and `None` if it is malformed.
    pub(crate) fn decode(&mut self, body: &[u8]) -> Option<Vec<Frame>> {
        let (&frame_type, payload) = body.split_first()?;
        let frame = match frame_type {
            PROCESS_TYPE => postcard::from_bytes(payload).map(Frame::Process),
            TABLES_TYPE => postcard::from_bytes(payload).map(Frame::Tables),
            SUMMARY_TYPE => postcard::from_bytes(payload).map(Frame::Summary),
            CHUNKS_TYPE => postcard::from_bytes(payload).map(Frame::Chunks),
            END_TYPE => postcard::from_bytes(payload).map(Frame::End),
            ..=version_1::MAX_FRAME_TYPE => return self.version_1.decode(body),
            _ => return Some(Vec::new()),
        };
        Some(vec![frame.ok()?])
    }
}

/// Returns whether a frame of `frame_type` holds chunks, on which no other frame depends.
pub(crate) fn is_chunks_type(frame_type: u8) -> bool {
    matches!(frame_type, CHUNKS_TYPE | version_1::CHUNKS_TYPE)
}
