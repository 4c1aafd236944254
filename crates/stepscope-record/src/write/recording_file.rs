//! The recording's file: creating it, appending to it, and replacing it with a compacted copy at its size limit.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, fchown};
use std::path::{Path, PathBuf};

use stepscope_format::{
    COMPACTION_EXTENSION, EXTENSION, EncodedChunk, Frame, ProcessInfo, REQUEST_EXTENSION, Tables, WriteFailure,
    encode_header,
};

use super::chunk_writer::ChunkWriter;
use super::compaction::{FileContents, write_compacted};
use crate::batch::Batch;
use crate::config::RecorderConfig;

/// Summaries beyond this size are merged even in a file that has room, because a report has to read them all.
const MAX_UNMERGED_SUMMARY_BYTES: usize = 16 << 20;
/// The mode of a new recording, before the umask.
const DEFAULT_MODE: u32 = 0o666;
/// The mode of a copy until it has the original's.
const PRIVATE_MODE: u32 = 0o600;

/// Identifies a file whatever its path.
#[derive(Clone, Copy, PartialEq, Eq)]
struct FileId {
    device: u64,
    inode: u64,
}

impl From<Metadata> for FileId {
    fn from(metadata: Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino() }
    }
}

/// An open, locked file. The lock tells readers that the process is still recording.
struct LockedFile {
    /// `None` only while it is dropped.
    file: Option<File>,
    id: FileId,
}

impl LockedFile {
    fn new(file: File) -> io::Result<Self> {
        // Some file systems have no locks. Readers then cannot tell that the recording is live, and no more.
        let _ = file.lock();
        Ok(Self { id: file.metadata()?.into(), file: Some(file) })
    }

    /// Creates the file `path`, which must not exist.
    fn create(path: &Path, mode: u32) -> io::Result<Self> {
        Self::new(File::options().read(true).write(true).create_new(true).mode(mode).open(path)?)
    }

    fn get(&self) -> &File {
        self.file.as_ref().expect("the file is open until it is dropped")
    }

    /// Returns whether its descriptor still refers to it. In a shared descriptor table, the program may have closed it.
    fn is_open(&self) -> bool {
        self.get().metadata().is_ok_and(|metadata| self.id == metadata.into())
    }

    /// Gives it the owner, group and mode of `original`, as far as the process may.
    fn copy_permissions(&self, original: &Self) -> io::Result<()> {
        let metadata = original.get().metadata()?;
        let _ = fchown(self.get(), Some(metadata.uid()), Some(metadata.gid()));
        self.get().set_permissions(metadata.permissions())
    }
}

impl Drop for LockedFile {
    fn drop(&mut self) {
        if !self.is_open() {
            // The descriptor is the program's now.
            std::mem::forget(self.file.take());
        }
    }
}

pub(crate) struct RecordingFile {
    path: PathBuf,
    file: LockedFile,
    config: RecorderConfig,
    process: ProcessInfo,
    contents: FileContents,
    /// What the header currently says.
    write_failure: WriteFailure,
}

/// Creates a file in the output directory under a name that is free, and has `fill` write it. Removes it if that fails.
fn create_with_unique_name(
    config: &RecorderConfig,
    process: &ProcessInfo,
    mode: u32,
    fill: impl FnOnce(&LockedFile) -> io::Result<()>,
) -> io::Result<(PathBuf, LockedFile)> {
    fs::create_dir_all(&config.output_directory)?;
    let host = process.host.replace('/', "_");
    let pid = process.pid().unwrap_or_default();
    let mut start_seconds = process.start_unix_ns / 1_000_000_000;
    loop {
        let path = config.output_directory.join(format!("{start_seconds}-{host}-{pid}.{EXTENSION}"));
        match LockedFile::create(&path, mode) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => start_seconds += 1,
            created => {
                let file = created?;
                fill(&file).inspect_err(|_| drop(fs::remove_file(&path)))?;
                return Ok((path, file));
            }
        }
    }
}

impl RecordingFile {
    /// Creates a recording that holds only its header and `process`.
    pub(crate) fn create(config: &RecorderConfig, process: &ProcessInfo) -> io::Result<Self> {
        let preamble = [encode_header(WriteFailure::default()), Frame::Process(process.clone()).encode()].concat();
        let (path, file) =
            create_with_unique_name(config, process, DEFAULT_MODE, |file| file.get().write_all(&preamble))?;
        Ok(Self {
            path,
            file,
            config: config.clone(),
            process: process.clone(),
            contents: FileContents { total_bytes: preamble.len(), ..FileContents::default() },
            write_failure: WriteFailure::default(),
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    /// Returns `false` if the file, or a directory above it, has been deleted or moved.
    pub(super) fn exists_at_path(&self) -> bool {
        match fs::metadata(&self.path) {
            Ok(metadata) => self.file.id == metadata.into(),
            Err(error) => !matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory),
        }
    }

    /// Recreates a deleted or moved recording: copies the open file into the output directory, and switches to the copy.
    pub(super) fn recreate(&mut self) -> io::Result<()> {
        let copy_contents = |copy: &LockedFile| {
            copy.copy_permissions(&self.file)?;
            self.file.get().rewind()?;
            io::copy(&mut self.file.get().take(self.contents.total_bytes as u64), &mut copy.get()).map(drop)
        };
        (self.path, self.file) = create_with_unique_name(&self.config, &self.process, PRIVATE_MODE, copy_contents)?;
        Ok(())
    }

    /// Opens the file again if the program has closed its descriptor, which may by now refer to another file.
    pub(super) fn reopen_if_closed(&mut self) -> io::Result<()> {
        if !self.file.is_open() {
            let file = File::options().read(true).write(true).open(&self.path)?;
            if self.file.id != file.metadata()?.into() {
                return Err(io::Error::other("the program closed the recording, and another file has replaced it"));
            }
            // Forgotten rather than dropped, because the new descriptor may have the same number.
            std::mem::forget(std::mem::replace(&mut self.file, LockedFile::new(file)?));
        }
        Ok(())
    }

    /// Removes the request file that `stepscope trace` writes, if there is one, and returns its step count.
    pub(super) fn take_trace_request(&self) -> Option<u64> {
        let request_path = self.path.with_extension(REQUEST_EXTENSION);
        let steps = fs::read_to_string(&request_path).ok()?.trim().parse().ok()?;
        fs::remove_file(request_path).ok().map(|()| steps)
    }

    /// Adds `batch`. On failure the file is unchanged, except that its header says how many events are missing.
    pub(crate) fn write_batch(&mut self, batch: &Batch) -> io::Result<()> {
        let result = self.append_or_compact(batch);
        let write_failure = match &result {
            Ok(()) => WriteFailure::default(),
            Err(error) => {
                WriteFailure { unwritten_event_count: batch.event_count(), os_error: error.raw_os_error().unwrap_or(0) }
            }
        };
        if write_failure != self.write_failure && self.file.get().write_all_at(&encode_header(write_failure), 0).is_ok()
        {
            self.write_failure = write_failure;
        }
        result
    }

    /// Appends `batch`, or compacts the file together with it if appending would exceed a limit.
    fn append_or_compact(&mut self, batch: &Batch) -> io::Result<()> {
        let mut definitions = Frame::Summary(Box::new(batch.summary.clone())).encode();
        if batch.tables != Tables::default() {
            definitions.extend(Frame::Tables(batch.tables.clone()).encode());
        }
        let end_frame = batch.end.map_or_default(|end| Frame::End(end).encode());
        // A chunk's size is an upper bound, which covers its share of a frame's prefix.
        let chunk_bytes: usize = batch.chunks().map(EncodedChunk::size).sum();
        let appended = FileContents {
            total_bytes: self.contents.total_bytes + definitions.len() + chunk_bytes + end_frame.len(),
            chunk_count: self.contents.chunk_count + batch.chunks().count(),
            unmerged_summary_bytes: self.contents.unmerged_summary_bytes + definitions.len(),
        };
        if appended.total_bytes > self.config.max_file_bytes
            || appended.chunk_count > self.config.max_chunks()
            || appended.unmerged_summary_bytes > MAX_UNMERGED_SUMMARY_BYTES.max(appended.total_bytes / 4)
        {
            drop(definitions);
            return self.compact(batch);
        }
        let mut file = self.file.get();
        let old_end = self.contents.total_bytes as u64;
        let mut append = || {
            file.seek(SeekFrom::Start(old_end))?;
            file.write_all(&definitions)?;
            let mut chunk_writer = ChunkWriter::new(file);
            batch.chunks().try_for_each(|chunk| chunk_writer.write(chunk))?;
            chunk_writer.flush()?;
            file.write_all(&end_frame)?;
            file.stream_position()
        };
        let new_end = append().inspect_err(|_| drop(file.set_len(old_end)))?;
        self.contents = FileContents { total_bytes: new_end as usize, ..appended };
        Ok(())
    }

    /// Replaces the file with a compacted copy that includes `batch`.
    ///
    /// The old file is intact until the rename, so neither a kill nor a reader can see a partial result.
    fn compact(&mut self, batch: &Batch) -> io::Result<()> {
        if !self.exists_at_path() {
            // The rename would replace whatever is there now.
            self.recreate()?;
        }
        let temporary_path = self.path.with_extension(COMPACTION_EXTENSION);
        let _ = fs::remove_file(&temporary_path);
        let copy = LockedFile::create(&temporary_path, PRIVATE_MODE)?;
        let write_and_rename = || {
            let contents = write_compacted(self.file.get(), batch, &self.config, copy.get())?;
            copy.copy_permissions(&self.file)?;
            copy.get().sync_data()?;
            fs::rename(&temporary_path, &self.path)?;
            io::Result::Ok(contents)
        };
        self.contents = write_and_rename().inspect_err(|_| drop(fs::remove_file(&temporary_path)))?;
        self.file = copy;
        self.write_failure = WriteFailure::default();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::BufReader;
    use std::os::fd::{AsRawFd, FromRawFd};

    use stepscope_format::Recording;

    use super::*;

    #[test]
    #[expect(unsafe_code, reason = "the test replaces a descriptor, as a program that closes them all does")]
    fn in_a_shared_descriptor_table_a_reused_descriptor_is_neither_written_nor_closed() {
        let directory = tempfile::tempdir().unwrap();
        let config = RecorderConfig::new(directory.path().into());
        let mut recording = RecordingFile::create(&config, &ProcessInfo::default()).unwrap();
        let log = tempfile::tempfile().unwrap();
        // SAFETY: both descriptors are this test's.
        let descriptor = unsafe { libc::dup2(log.as_raw_fd(), recording.file.get().as_raw_fd()) };

        recording.reopen_if_closed().unwrap();
        recording.write_batch(&Batch { end: Some(Default::default()), ..Batch::default() }).unwrap();
        let reader = BufReader::new(File::open(recording.path()).unwrap());
        drop(recording);

        assert!(Recording::read(reader, stepscope_format::ReadLimits::NONE).unwrap().end.is_some());
        // SAFETY: the recording has left the descriptor open, which is what is being tested.
        assert_eq!(unsafe { File::from_raw_fd(descriptor) }.metadata().unwrap().len(), 0);
    }
}
