//! Expansion of the paths that the user named into input files.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use stepscope_format::{COMPACTION_EXTENSION, EXTENSION};

use super::diagnostics::Diagnostics;
use super::format::{DetectionError, Format, detect_format};
use crate::{Error, InputNote};

/// A file in a supported format.
pub(super) struct Input {
    pub(super) path: PathBuf,
    pub(super) format: Format,
    pub(super) size_bytes: u64,
    /// Whether the user named the file itself, as opposed to its directory.
    pub(super) is_explicit: bool,
}

impl Input {
    fn new(path: &Path, is_explicit: bool) -> Result<Self, DetectionError> {
        Ok(Self {
            path: path.to_owned(),
            format: detect_format(path)?,
            size_bytes: path.metadata()?.len(),
            is_explicit,
        })
    }

    /// Returns whether nothing but its first bytes suggests that it is a trace. It may be a log, for example.
    pub(super) fn may_be_unrelated(&self) -> bool {
        !self.is_explicit && !has_trace_extension(&self.path)
    }
}

fn has_trace_extension(path: &Path) -> bool {
    let extension = path.extension().unwrap_or_default();
    ["json", "gz", "sqlite", "nsys-rep"].iter().any(|known| extension == *known)
}

/// Returns the files in `directory` that are not hidden. Shorter names come first, so that numbered ones are in order.
pub(super) fn list_files(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let entries = fs::read_dir(directory).and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect());
    let mut paths: Vec<PathBuf> = entries.map_err(|error| Error::new(directory, error))?;
    let is_hidden = |path: &Path| path.file_name().is_none_or(|name| name.as_encoded_bytes().starts_with(b"."));
    paths.retain(|path| path.is_file() && !is_hidden(path));
    paths.sort_by(|a, b| (a.as_os_str().len(), a).cmp(&(b.as_os_str().len(), b)));
    Ok(paths)
}

/// Returns the readable inputs that `paths` name or contain, each once.
pub(super) fn collect_inputs(paths: &[PathBuf], diagnostics: &mut Diagnostics) -> Vec<Input> {
    let mut inputs = Vec::new();
    for path in paths {
        let result = if path.is_dir() {
            scan_directory(path, diagnostics)
        } else {
            Input::new(path, true).map(|input| vec![input]).map_err(|cause| Error::new(path, cause))
        };
        inputs.extend(diagnostics.skip_on_error(result).unwrap_or_default());
    }
    let mut seen = BTreeSet::new();
    inputs.retain(|input| seen.insert(input.path.canonicalize().unwrap_or_else(|_| input.path.clone())));
    inputs
}

/// Returns the recordings in `directory`, or its other traces if it has none.
///
/// A file in no supported format is reported only if its extension suggests that it should have been read.
fn scan_directory(directory: &Path, diagnostics: &mut Diagnostics) -> Result<Vec<Input>, Error> {
    let mut recordings = Vec::new();
    let mut traces = Vec::new();
    let mut recording_errors = Vec::new();
    let mut trace_errors = Vec::new();
    for path in list_files(directory)? {
        let extension = path.extension().unwrap_or_default();
        let has_decompressed_copy = extension == "gz" && path.with_extension("").is_file();
        if extension == COMPACTION_EXTENSION || has_decompressed_copy {
            continue;
        }
        match Input::new(&path, false) {
            Ok(input) if input.format == Format::Recording => recordings.push(input),
            Ok(input) => traces.push(input),
            Err(cause) if extension == EXTENSION => recording_errors.push(Error::new(&path, cause)),
            Err(DetectionError::Unsupported(_)) if !has_trace_extension(&path) => {}
            Err(cause) => trace_errors.push(Error::new(&path, cause)),
        }
    }
    if recordings.is_empty() && traces.is_empty() && recording_errors.is_empty() && trace_errors.is_empty() {
        let cause = "the directory holds no recording or trace; subdirectories are not searched, so name one of those";
        return Err(Error::new(directory, cause));
    }
    recording_errors.into_iter().for_each(|error| diagnostics.skip(error));
    if recordings.is_empty() {
        trace_errors.into_iter().for_each(|error| diagnostics.skip(error));
        remove_exported_reports(&mut traces);
        return Ok(traces);
    }
    if !traces.is_empty() {
        diagnostics.add_note(InputNote::OtherToolsSkipped { directory: directory.display().to_string() });
    }
    Ok(recordings)
}

/// Removes each nsys report whose SQLite export is among `traces` too.
fn remove_exported_reports(traces: &mut Vec<Input>) {
    let exports = traces.iter().filter(|input| input.format == Format::Sqlite);
    let stems: BTreeSet<_> = exports.map(|input| input.path.with_extension("")).collect();
    traces.retain(|input| input.format != Format::NsysReport || !stems.contains(&input.path.with_extension("")));
}
