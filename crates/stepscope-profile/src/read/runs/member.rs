//! The facts about one recording that decide which run it belongs to.

use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use rayon::prelude::*;
use stepscope_format::{Damage, ProcessInfo, Recording};

use crate::Error;
use crate::read::diagnostics::Diagnostics;
use crate::read::lock::LockState;
use crate::read::recording::{read_all_summaries, read_first_summary};

/// The longest time that is assumed to pass between the starts of one run's recordings, where a file's content is not
/// available to tell: it is damaged, or too old to be worth reading in full.
pub(super) const MAX_START_SKEW_NS: u64 = 300_000_000_000;

/// One recording.
pub(super) struct Member {
    pub(super) path: PathBuf,
    /// If `has_info` is false, only the start time is set, as an estimate.
    pub(super) info: ProcessInfo,
    pub(super) has_info: bool,
    pub(super) has_summary: bool,
    pub(super) rank: Option<u32>,
    pub(super) world_size: Option<u32>,
    /// When the recording ended, or `u64::MAX` if it is live.
    pub(super) end_unix_ns: u64,
    pub(super) damage: Vec<Damage>,
}

/// Reads the recordings at `paths`, and skips those that do not open.
///
/// A rank can be set at any time, so it is taken from the last status. That needs the whole file, which is not read if
/// it was last modified long before the latest recording started.
pub(super) fn read_members(paths: Vec<PathBuf>, diagnostics: &mut Diagnostics) -> Vec<Member> {
    let results: Vec<_> = paths.into_par_iter().map(Member::read_beginning).collect();
    let mut members: Vec<_> = results.into_iter().filter_map(|result| diagnostics.skip_on_error(result)).collect();
    let latest_start_unix_ns = members.iter().map(|member| member.info.start_unix_ns).max().unwrap_or(0);
    members.par_iter_mut().for_each(|member| {
        let is_recent = member.end_unix_ns >= latest_start_unix_ns.saturating_sub(MAX_START_SKEW_NS);
        if is_recent && let Ok(recording) = read_all_summaries(&member.path) {
            member.apply_last_status(&recording);
        }
        if LockState::from_path(&member.path) == LockState::Locked {
            member.end_unix_ns = u64::MAX;
        }
    });
    members
}

impl Member {
    /// Reads the file up to its first summary. Its modification time stands for its end.
    fn read_beginning(path: PathBuf) -> Result<Self, Error> {
        let Recording { process, summary, has_summary, damage, .. } = read_first_summary(&path)?;
        let modified_unix_ns = get_modified_unix_ns(&path);
        let has_info = process.is_some();
        let info = process.unwrap_or_else(|| ProcessInfo {
            start_unix_ns: parse_start_unix_ns(&path).or(modified_unix_ns).unwrap_or(0),
            ..Default::default()
        });
        Ok(Self {
            path,
            info,
            has_info,
            has_summary,
            rank: summary.status.rank,
            world_size: summary.status.world_size,
            end_unix_ns: modified_unix_ns.unwrap_or(u64::MAX),
            damage,
        })
    }

    fn apply_last_status(&mut self, recording: &Recording) {
        let status = &recording.summary.status;
        self.rank = status.rank;
        self.world_size = status.world_size;
        self.end_unix_ns = self.info.start_unix_ns.saturating_add(status.timestamp.0);
    }

    /// Returns whether it has both its ids and its rank, that is, its process frame and a summary.
    pub(super) fn is_complete(&self) -> bool {
        self.has_info && self.has_summary
    }
}

/// Returns the start time that the recorder put in the file's name, `SECONDS-HOST-PID`.
fn parse_start_unix_ns(path: &Path) -> Option<u64> {
    let seconds = path.file_name()?.to_str()?.split_once('-')?.0.parse().ok()?;
    Duration::from_secs(seconds).as_nanos().try_into().ok()
}

fn get_modified_unix_ns(path: &Path) -> Option<u64> {
    path.metadata().ok()?.modified().ok()?.duration_since(UNIX_EPOCH).ok()?.as_nanos().try_into().ok()
}
