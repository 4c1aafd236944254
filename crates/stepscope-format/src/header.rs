//! The file header: magic, version, write failure and checksum. All integers are little-endian.

/// The file name extension of a recording.
pub const EXTENSION: &str = "stepscope";
/// The extension of a file beside a live recording that requests kernel tracing. It holds a step count, as text.
pub const REQUEST_EXTENSION: &str = "trace-request";
/// The extension of the temporary file that a recorder writes while it compacts its recording.
pub const COMPACTION_EXTENSION: &str = "thinning";
/// The first bytes of a recording. Like PNG's, they reveal a transfer that treated the file as text.
pub const MAGIC: &[u8; 12] = b"\x89STEPSCOPE\r\n";
/// The format version that is written, and the newest that can be read.
pub const VERSION: u32 = 2;
/// The number of bytes before the first frame.
pub const HEADER_LEN: usize = 32;

const VERSION_OFFSET: usize = 12;
const EVENT_COUNT_OFFSET: usize = 16;
const OS_ERROR_OFFSET: usize = 24;
const CHECKSUM_OFFSET: usize = 28;

/// The recorder's latest failed write. It is stored in the header, which can be rewritten in place on a full disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WriteFailure {
    /// The number of ranges, marks and counter values that are in no frame.
    pub unwritten_event_count: u64,
    /// The `errno` of the write, or 0.
    pub os_error: i32,
}

/// Returns the first [`HEADER_LEN`] bytes of a recording.
pub fn encode_header(write_failure: WriteFailure) -> Vec<u8> {
    encode_header_of_version(VERSION, write_failure)
}

fn encode_header_of_version(version: u32, write_failure: WriteFailure) -> Vec<u8> {
    let mut bytes = MAGIC.to_vec();
    bytes.extend(version.to_le_bytes());
    bytes.extend(write_failure.unwritten_event_count.to_le_bytes());
    bytes.extend(write_failure.os_error.to_le_bytes());
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// The result of validating a header.
pub(crate) enum DecodedHeader {
    Valid(WriteFailure),
    UnsupportedVersion(u32),
    Corrupt,
}

/// Validates a complete header and returns its content.
pub(crate) fn decode_header(bytes: &[u8; HEADER_LEN]) -> DecodedHeader {
    let version = u32::from_le_bytes(read_array(bytes, VERSION_OFFSET));
    let write_failure = WriteFailure {
        unwritten_event_count: u64::from_le_bytes(read_array(bytes, EVENT_COUNT_OFFSET)),
        os_error: i32::from_le_bytes(read_array(bytes, OS_ERROR_OFFSET)),
    };
    let has_checksum_of = |known_version| {
        bytes[CHECKSUM_OFFSET..] == encode_header_of_version(known_version, write_failure)[CHECKSUM_OFFSET..]
    };
    // A later version may change the layout, so its checksum cannot be verified. But a flipped bit in a known version
    // number leaves the checksum that this version would have written.
    let is_flipped_version = (1..=VERSION).any(|known| (version ^ known).is_power_of_two() && has_checksum_of(known));
    if (1..=VERSION).contains(&version) && bytes.starts_with(MAGIC) && has_checksum_of(version) {
        DecodedHeader::Valid(write_failure)
    } else if version > VERSION && bytes.starts_with(MAGIC) && !is_flipped_version {
        DecodedHeader::UnsupportedVersion(version)
    } else {
        DecodedHeader::Corrupt
    }
}

/// Returns the `N` bytes at `offset`.
pub(crate) fn read_array<const N: usize>(bytes: &[u8], offset: usize) -> [u8; N] {
    *bytes[offset..].first_chunk().expect("the caller has checked the length")
}
