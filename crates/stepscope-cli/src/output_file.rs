//! Writing output files atomically.
//!
//! A file is first *staged*: written and synced under a hidden temporary name in its destination's directory. It is
//! then *committed* by a rename, so that the destination holds either its old content or all of the new. A symlink is
//! followed, not replaced. A *stream* (a pipe, a device, or a descriptor such as `/dev/stdout`) is written directly.

use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rustix::fs::{Access, access};
use tempfile::{NamedTempFile, TempPath};

use crate::console::ignore_broken_pipe;

/// Where the bytes for an output path go.
pub(crate) enum Destination {
    /// A regular file. `path` is no symlink, and `existing` describes the file that is there, if one is.
    File {
        path: PathBuf,
        existing: Option<Metadata>,
    },
    Stream(Metadata),
}

impl Destination {
    /// Follows the symlinks at `path`. Fails for a directory, a read-only file, or a path that cannot be looked up.
    fn resolve(path: &Path) -> io::Result<Self> {
        // This also fails for a symlink cycle, so the loop below ends.
        let existing = match fs::metadata(path) {
            Ok(metadata) => Some(metadata),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let mut path = std::path::absolute(path)?;
        let mut is_descriptor = false;
        while !is_descriptor && let Ok(target) = fs::read_link(&path) {
            let directory = get_directory(&path).canonicalize()?;
            is_descriptor = directory.starts_with("/proc");
            if !is_descriptor {
                path = directory.join(target);
            }
        }
        if path.as_os_str().as_encoded_bytes().ends_with(b"/") || existing.as_ref().is_some_and(Metadata::is_dir) {
            return Err(ErrorKind::IsADirectory.into());
        }
        match existing {
            Some(metadata) if is_descriptor || !metadata.is_file() => Ok(Self::Stream(metadata)),
            existing => {
                if existing.is_some() {
                    access(&path, Access::WRITE_OK)?;
                }
                Ok(Self::File { path, existing })
            }
        }
    }
}

fn get_directory(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn describe_failure(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// Checks, as far as is possible without changing it, that `path` can be written. Returns its destination.
pub(crate) fn check_writable(path: &Path) -> Result<Destination> {
    let destination = Destination::resolve(path).with_context(|| describe_failure(path))?;
    if let Destination::File { path: resolved, .. } = &destination {
        probe_directory(get_directory(resolved)).with_context(|| describe_failure(path))?;
    }
    Ok(destination)
}

/// Checks that a file can be created in `directory`, and that there is space to write to it.
pub(crate) fn probe_directory(directory: &Path) -> io::Result<()> {
    tempfile::tempfile_in(directory)?.write_all(b"\n")
}

/// Replaces the file at `path` with `content`, atomically.
pub(crate) fn write_atomically(path: &Path, content: &str) -> Result<()> {
    StagedFile::write(path, |output| output.write_all(content.as_bytes()))?.commit()
}

/// A complete file that has not replaced its destination yet. Dropping it deletes the temporary file.
#[must_use]
pub(crate) struct StagedFile {
    /// `None` for a stream, which has been written already.
    temporary_path: Option<TempPath>,
    destination: PathBuf,
}

impl StagedFile {
    /// Stages what `write_content` writes as the new content of `path`.
    pub(crate) fn write(
        path: &Path,
        write_content: impl FnOnce(&mut BufWriter<&File>) -> io::Result<()>,
    ) -> Result<Self> {
        let write_to = |file: &File| {
            let mut output = BufWriter::new(file);
            write_content(&mut output)?;
            output.flush()
        };
        let stage = || -> io::Result<Self> {
            match Destination::resolve(path)? {
                Destination::Stream(metadata) => {
                    ignore_broken_pipe(write_to(&open_stream(path, &metadata)?))?;
                    Ok(Self { temporary_path: None, destination: path.to_owned() })
                }
                Destination::File { path, existing } => {
                    let file = create_temporary_file(get_directory(&path), existing.as_ref())?;
                    write_to(file.as_file())?;
                    // Some file systems report a full disk only here.
                    file.as_file().sync_data()?;
                    Ok(Self { temporary_path: Some(file.into_temp_path()), destination: path })
                }
            }
        };
        stage().with_context(|| describe_failure(path))
    }

    /// Renames the temporary file over the destination.
    pub(crate) fn commit(self) -> Result<()> {
        let Some(temporary_path) = self.temporary_path else { return Ok(()) };
        temporary_path
            .persist(&self.destination)
            .map_err(io::Error::from)
            .with_context(|| describe_failure(&self.destination))
    }
}

/// Creates a hidden file in `directory` with the mode and owner of `replaced`, or else with the umask's default mode.
fn create_temporary_file(directory: &Path, replaced: Option<&Metadata>) -> io::Result<NamedTempFile> {
    let permissions = replaced.map_or(Permissions::from_mode(0o666), Metadata::permissions);
    let file = tempfile::Builder::new().prefix(".stepscope-").permissions(permissions).tempfile_in(directory)?;
    if let Some(replaced) = replaced {
        // Only root may change the owner, and some file systems have no modes. The mode is never wider for that.
        let _ = fchown(&file, Some(replaced.uid()), Some(replaced.gid()));
        let _ = file.as_file().set_permissions(replaced.permissions());
    }
    Ok(file)
}

/// Opens the stream at `path`. Our own stdout is duplicated instead, so that its other output shares one file offset.
fn open_stream(path: &Path, metadata: &Metadata) -> io::Result<File> {
    let stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let is_stdout = stdout.metadata().is_ok_and(|own| own.dev() == metadata.dev() && own.ino() == metadata.ino());
    if is_stdout { Ok(stdout) } else { File::options().append(true).open(path) }
}
