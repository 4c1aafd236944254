//! Reads any bytes as a file, and reports on the result. The seeds determine which reader is exercised.

#![no_main]

use stepscope_format::{HEADER_LEN, MAGIC};
use stepscope_report::{DiffReport, Report};

/// The size of a frame's prefix: its length, the length's checksum and the body's checksum.
const FRAME_PREFIX_LEN: usize = 12;

/// Recomputes each frame's length and checksums, so that mutations reach the decoder and are not skipped as damage.
fn repair_checksums(bytes: &mut [u8]) {
    let mut remaining = bytes.get_mut(HEADER_LEN..).unwrap_or_default();
    while let Some((prefix, after_prefix)) = remaining.split_first_chunk_mut::<FRAME_PREFIX_LEN>() {
        let [length, length_checksum, body_checksum] = prefix.as_chunks_mut().0 else { return };
        let body_len = (u32::from_le_bytes(*length) as usize).min(after_prefix.len());
        let (body, after_body) = after_prefix.split_at_mut(body_len);
        *length = (body_len as u32).to_le_bytes();
        *length_checksum = crc32fast::hash(length).to_le_bytes();
        *body_checksum = crc32fast::hash(body).to_le_bytes();
        remaining = after_body;
    }
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut bytes = bytes.to_vec();
    // Inputs of odd length keep their damage, which exercises the recovery from it.
    if bytes.starts_with(MAGIC) && bytes.len().is_multiple_of(2) {
        repair_checksums(&mut bytes);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    if let Ok(profile) = stepscope_profile::read(&[file.path().into()], Default::default()) {
        let report = Report::new(&profile);
        assert!(!format!("{report}{}", DiffReport::new(&profile, &profile)).contains('\x1b'));
    }
});
