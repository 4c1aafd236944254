//! Reading files and directories into a [`Profile`].

mod chrome;
mod diagnostics;
mod format;
mod import;
mod inputs;
mod lock;
mod nsys;
mod options;
mod recorded_steps;
mod recording;
mod runs;
mod trace_runs;

use std::path::{Path, PathBuf};

use rayon::prelude::*;
use stepscope_format::ProcessInfo;

pub use self::chrome::exported::is_export;
use self::diagnostics::Diagnostics;
use self::format::Format;
use self::import::{ImportedProcess, ImportedTrace};
use self::inputs::Input;
pub use self::lock::LockState;
pub use self::nsys::nsys_command;
pub use self::options::{Options, Progress};
use self::trace_runs::ImportedFile;
use crate::{Error, InputNote, Profile};

/// Reads files, and the files in directories, as one run. Of recordings from several runs, it takes the latest.
///
/// A file is a recording, an nsys report or SQLite export, or Chrome trace JSON such as PyTorch's, plain or gzipped.
/// The format is detected from the content. A file that cannot be read is skipped with a note; it is an error only if
/// no file can be.
pub fn read(paths: &[PathBuf], options: Options<'_>) -> Result<Profile, Error> {
    let mut diagnostics = Diagnostics::default();
    let (recordings, traces): (Vec<_>, Vec<_>) = inputs::collect_inputs(paths, &mut diagnostics)
        .into_iter()
        .partition(|input| input.format == Format::Recording);
    if let Some(progress) = options.progress {
        progress.begin(traces.iter().map(|input| input.size_bytes).sum());
    }
    let (exports, traces): (Vec<_>, Vec<_>) = traces.into_iter().partition(|input| is_export(&input.path));
    let recordings =
        runs::select_latest_run(recordings.into_iter().map(|input| input.path).collect(), &mut diagnostics);
    if let Some(step) = options.step {
        if let Some(recording) = recordings.first() {
            let cause = format!("a recording's steps are fixed as it is made; open one around `{step}` in the program");
            return Err(Error::new(recording, cause));
        }
        if let Some(export) = exports.first() {
            let cause = format!("an export's steps are fixed; export its source again with `--step {step}`");
            return Err(Error::new(&export.path, cause));
        }
    }

    let mut processes = recording::read_all(&recordings, &mut diagnostics);
    processes.extend(chrome::exported::read_all(&exports, options.progress, &mut diagnostics));
    let imported: Vec<_> = traces.par_iter().map(|input| import_trace(input, options)).collect();
    let mut files = Vec::new();
    for (input, result) in traces.iter().zip(imported) {
        match diagnostics.skip_on_error(result) {
            Some(Some(trace)) if trace.processes.is_empty() => {
                diagnostics.skip(Error::new(&input.path, "it holds no ranges and no GPU work"))
            }
            Some(Some(BuiltTrace { processes, note })) => {
                note.into_iter().for_each(|note| diagnostics.add_note(note));
                files.push(ImportedFile { path: &input.path, processes });
            }
            Some(None) => diagnostics.add_note(InputNote::NotATrace { path: input.path.display().to_string() }),
            None => {}
        }
    }
    processes.extend(trace_runs::select_latest_run(files, &mut diagnostics));
    let mut profile = diagnostics.into_profile(processes)?;
    if let Some(input) = traces.first() {
        finish_imports(&mut profile, options).map_err(|cause| Error::new(&input.path, cause))?;
    }
    sort_by_rank(&mut profile);
    Ok(profile)
}

/// Reads recordings that the caller knows to be of one run. Unlike [`read`], it never splits them into several.
pub fn read_recordings(paths: &[PathBuf]) -> Result<Profile, Error> {
    read_run(paths, Diagnostics::default())
}

/// Like [`read_recordings`], but adds the recordings in `directory` that share a run with any at `paths`.
pub fn read_recordings_with_peers(paths: &[PathBuf], directory: &Path) -> Result<Profile, Error> {
    let mut diagnostics = Diagnostics::default();
    let paths = runs::add_peers(paths, find_recordings(directory)?, &mut diagnostics);
    read_run(&paths, diagnostics)
}

fn read_run(paths: &[PathBuf], mut diagnostics: Diagnostics) -> Result<Profile, Error> {
    let processes = recording::read_all(paths, &mut diagnostics);
    let mut profile = diagnostics.into_profile(processes)?;
    sort_by_rank(&mut profile);
    Ok(profile)
}

fn sort_by_rank(profile: &mut Profile) {
    profile.processes.sort_by_key(|process| (process.rank(), process.info.start_unix_ns));
}

/// The processes of another tool's trace, and what was skipped in it.
struct BuiltTrace {
    processes: Vec<ImportedProcess>,
    note: Option<InputNote>,
}

/// Returns the processes in another tool's trace, or `None` for an unrelated file that was found in a directory.
fn import_trace(input: &Input, options: Options<'_>) -> Result<Option<BuiltTrace>, Error> {
    let without_note = |builders| Some(ImportedTrace { builders, note: None });
    let trace = match input.format {
        Format::NsysReport => nsys::read_report(&input.path).map(without_note),
        Format::Sqlite => nsys::read_export(&input.path).map(without_note),
        _ => chrome::read_trace(&input.path, options.progress),
    };
    match trace {
        Ok(Some(ImportedTrace { builders, note })) => {
            let processes: Result<_, _> = builders.into_iter().map(|builder| builder.build(options.step)).collect();
            Ok(Some(BuiltTrace { processes: processes.map_err(|cause| Error::new(&input.path, cause))?, note }))
        }
        Ok(None) if input.is_explicit => Err(Error::new(&input.path, "it is JSON, but has no `traceEvents`")),
        Ok(None) => Ok(None),
        Err(_) if input.may_be_unrelated() => Ok(None),
        Err(cause) => Err(Error::new(&input.path, cause)),
    }
}

/// Checks that the imported traces have events and the requested steps, drops superseded ones, and assigns ranks.
fn finish_imports(profile: &mut Profile, options: Options<'_>) -> Result<(), String> {
    if profile.processes.is_empty() {
        return Err("it holds no ranges and no GPU work".into());
    }
    if let Some(step) = options.step
        && profile.processes.iter().all(|process| process.summary.steps.is_empty())
    {
        return Err(format!("it has no range called `{step}`"));
    }
    runs::retain_latest_traces(profile);
    // nsys does not record ranks, so its processes are numbered in order.
    if profile.processes.iter().all(|process| process.summary.status.rank.is_none()) {
        for (rank, process) in (0..).zip(&mut profile.processes) {
            process.summary.status.rank = Some(rank);
        }
    }
    Ok(())
}

/// Returns the recordings in `directory`.
pub fn find_recordings(directory: &Path) -> Result<Vec<PathBuf>, Error> {
    let mut paths = inputs::list_files(directory)?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == stepscope_format::EXTENSION));
    Ok(paths)
}

/// Returns the identity of the process that made the recording at `path`, unless its process frame is unreadable.
pub fn read_process_info(path: &Path) -> Option<ProcessInfo> {
    recording::read_first_summary(path).ok()?.process
}
