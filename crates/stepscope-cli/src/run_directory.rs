//! The output directory of `stepscope run`, which other runs may share.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stepscope_profile::{ProcessInfo, find_recordings, read_process_info};

use crate::output_file::probe_directory;

/// The variable that holds the run id.
pub(crate) const RUN_ID_VARIABLE: &str = "STEPSCOPE_RUN";

/// The directory that one run records into. Dropping it removes the directory if this run created it and left it empty.
pub(crate) struct RunDirectory {
    /// Absolute, since the command may change its working directory.
    pub(crate) path: PathBuf,
    /// Unique to this invocation of `stepscope run`.
    pub(crate) invocation_id: String,
    /// The user's run id, which invocations on other nodes may share, or else `invocation_id`.
    pub(crate) run_id: String,
    was_created: bool,
    /// The recordings that were there before the run. A damaged one has no run id to exclude it by.
    earlier_recordings: BTreeSet<PathBuf>,
}

impl RunDirectory {
    /// Creates the directory if necessary, checks that it can be written, and generates an invocation id.
    pub(crate) fn create(path: &Path) -> Result<Self> {
        let path = std::path::absolute(path)?;
        let was_created = !path.exists();
        fs::create_dir_all(&path).with_context(|| format!("cannot create the directory {}", path.display()))?;
        let earlier_recordings = find_recordings(&path)?.into_iter().collect();
        let invocation_id = format!("{:016x}", fastrand::u64(..));
        // Trimmed, as the recorder trims it.
        let user_run_id = std::env::var_os(RUN_ID_VARIABLE).map(|value| value.to_string_lossy().trim().to_owned());
        let run_id = user_run_id.filter(|run_id| !run_id.is_empty()).unwrap_or_else(|| invocation_id.clone());
        let directory = Self { path, invocation_id, run_id, was_created, earlier_recordings };
        probe_directory(&directory.path).with_context(|| format!("cannot write in {}", directory.path.display()))?;
        Ok(directory)
    }

    /// Returns the command's recordings, and any damaged new ones. There are none while the directory does not exist.
    pub(crate) fn list_recordings(&self) -> Result<Vec<PathBuf>> {
        if !self.path.exists() {
            return Ok(Vec::new());
        }
        let mut recordings = find_recordings(&self.path)?;
        recordings.retain(|path| !self.earlier_recordings.contains(path));
        recordings.retain(|path| read_process_info(path).is_none_or(|process| self.is_own_process(&process)));
        Ok(recordings)
    }

    /// Returns whether the command started `process`.
    fn is_own_process(&self, process: &ProcessInfo) -> bool {
        let has_run_id = |id: &String| process.run_id.as_ref() == Some(id);
        match &process.invocation_id {
            // A nested `stepscope run` replaces the invocation id, and keeps the run id.
            Some(invocation_id) => *invocation_id == self.invocation_id || has_run_id(&self.invocation_id),
            // A wrapper such as docker may pass on the run id alone.
            None => has_run_id(&self.run_id),
        }
    }
}

impl Drop for RunDirectory {
    fn drop(&mut self) {
        if self.was_created {
            // This fails unless the directory is empty.
            let _ = fs::remove_dir(&self.path);
        }
    }
}
