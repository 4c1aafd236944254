//! Detection of a file's format from its content, and decoding of text files.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use stepscope_format::{EXTENSION, MAGIC, is_recording};

use super::Progress;

/// The number of bytes that detection looks at.
const PREFIX_LEN: u64 = 512;
const GZIP_MAGIC: &[u8] = b"\x1F\x8B";
/// Those of zip, xz, bzip2 and zstd.
const ARCHIVE_MAGICS: [&[u8]; 4] = [b"PK\x03\x04", b"\xFD7zXZ", b"BZh", b"\x28\xB5\x2F\xFD"];
const TAR_MAGIC: &[u8] = b"ustar";
const TAR_MAGIC_OFFSET: usize = 257;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Format {
    Recording,
    Sqlite,
    NsysReport,
    Json,
}

/// Why a file has no [`Format`].
#[derive(Debug, thiserror::Error)]
pub(super) enum DetectionError {
    #[error("{0}")]
    Unsupported(&'static str),
    #[error(transparent)]
    Io(#[from] io::Error),
}

/// Returns the format of the file at `path`.
pub(super) fn detect_format(path: &Path) -> Result<Format, DetectionError> {
    use DetectionError::Unsupported;

    if !path.metadata()?.is_file() {
        return Err(Unsupported("it is a pipe or a device, which cannot be read twice; save it to a file first"));
    }
    let prefix = read_prefix(File::open(path)?)?;
    let is_truncated_recording =
        MAGIC.starts_with(&prefix) && path.extension().is_some_and(|extension| extension == EXTENSION);
    let is_archive = ARCHIVE_MAGICS.iter().any(|magic| prefix.starts_with(magic))
        || prefix.get(TAR_MAGIC_OFFSET..).is_some_and(|rest| rest.starts_with(TAR_MAGIC));
    if is_recording(&prefix) || is_truncated_recording {
        Ok(Format::Recording)
    } else if prefix.starts_with(b"SQLite format 3\0") {
        Ok(Format::Sqlite)
    } else if prefix.starts_with(b"NVIDIA Tegra Profiler Report") {
        Ok(Format::NsysReport)
    } else if prefix.starts_with(b"U3w[END]NVIDIA") {
        Err(Unsupported("it is a raw nsys capture; convert it to a report with Nsight Systems' QdstrmImporter"))
    } else if prefix.is_empty() {
        Err(Unsupported("it is empty"))
    } else if is_archive {
        Err(Unsupported("it is an archive, or compressed with something other than gzip; unpack it first"))
    } else if starts_like_json_trace(path)? {
        Ok(Format::Json)
    } else if prefix.starts_with(GZIP_MAGIC) {
        Err(Unsupported("it is gzipped, but not JSON; unpack it first"))
    } else {
        Err(Unsupported("it is not a stepscope recording, an nsys report or export, or a Chrome or PyTorch trace"))
    }
}

/// Returns whether the text at `path` starts an object or an array of objects, or is blank as far as is looked.
fn starts_like_json_trace(path: &Path) -> io::Result<bool> {
    let mut prefix = read_prefix(open_text(path, None)?)?;
    prefix.retain(|byte| !byte.is_ascii_whitespace());
    Ok(matches!(prefix[..], [b'{', ..] | [b'[', b'{' | b']', ..] | [b'['] | []))
}

/// Returns the first bytes of `input`.
pub(super) fn read_prefix(input: impl Read) -> io::Result<Vec<u8>> {
    let mut prefix = Vec::new();
    input.take(PREFIX_LEN).read_to_end(&mut prefix)?;
    Ok(prefix)
}

/// Opens the file at `path` as UTF-8, undoing gzip and any encoding that a byte-order mark declares.
pub(super) fn open_text<'a>(path: &Path, progress: Option<&'a dyn Progress>) -> io::Result<impl Read + use<'a>> {
    let mut file = BufReader::with_capacity(1 << 16, ProgressReader { file: File::open(path)?, progress });
    let decompressed: Box<dyn Read> =
        if file.fill_buf()?.starts_with(GZIP_MAGIC) { Box::new(MultiGzDecoder::new(file)) } else { Box::new(file) };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(decompressed))
}

/// Reports the bytes that are read from `file` to `progress`.
struct ProgressReader<'a> {
    file: File,
    progress: Option<&'a dyn Progress>,
}

impl Read for ProgressReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let byte_count = self.file.read(buffer)?;
        if let Some(progress) = self.progress {
            progress.advance(byte_count as u64);
        }
        Ok(byte_count)
    }
}
