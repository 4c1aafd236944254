//! Grouping other tools' traces into runs.
//!
//! Taken in order of start time, a trace begins a new run if it starts after every trace of the current run has ended,
//! is of another process, and cannot be another rank of that run. A trace whose clock is unknown joins the latest run.

use std::path::Path;

use stepscope_model::{Interval, Nanoseconds, Timestamp};

use super::diagnostics::Diagnostics;
use super::import::ImportedProcess;
use crate::{InputNote, Process};

/// The clocks of the hosts of one job agree within this time.
const MAX_CLOCK_SKEW: Nanoseconds = Nanoseconds::from_secs(300);

/// The processes of one file.
pub(super) struct ImportedFile<'a> {
    pub(super) path: &'a Path,
    pub(super) processes: Vec<ImportedProcess>,
}

impl ImportedFile<'_> {
    /// Returns the interval in Unix time that covers all its processes.
    fn get_unix_time(&self) -> Option<Interval> {
        let times = self.processes.iter().filter_map(|imported| imported.unix_time);
        times.reduce(|a, b| Interval { start: a.start.min(b.start), end: a.end.max(b.end) })
    }

    fn get_rank(&self) -> Option<u32> {
        self.processes.first()?.process.summary.status.rank
    }

    fn get_pid(&self) -> Option<u32> {
        self.processes.first()?.process.info.pid()
    }

    /// Returns whether it is of another run than `run`, whose last event was `gap` before its own first.
    fn is_of_another_run(&self, run: &[&Self], gap: Nanoseconds) -> bool {
        let rank = self.get_rank();
        let is_same_process = run.iter().any(|other| other.get_pid() == self.get_pid() && other.get_rank() == rank);
        let is_new_rank = rank.is_some() && run.iter().all(|other| other.get_rank() != rank);
        !is_same_process && (!is_new_rank || gap > MAX_CLOCK_SKEW)
    }
}

/// Returns the processes of those `files` that belong to the run that started last, in the order of `files`.
pub(super) fn select_latest_run(files: Vec<ImportedFile<'_>>, diagnostics: &mut Diagnostics) -> Vec<Process> {
    let mut timed_files: Vec<_> = files.iter().filter_map(|file| Some((file.get_unix_time()?, file))).collect();
    timed_files.sort_by_key(|&(time, _)| time);
    let mut runs = Vec::<Vec<&ImportedFile<'_>>>::new();
    let mut run_start = Timestamp::ORIGIN;
    let mut run_end = Timestamp::ORIGIN;
    for (time, file) in timed_files {
        match runs.last_mut() {
            Some(run) if time.start <= run_end || !file.is_of_another_run(run, time.start - run_end) => run.push(file),
            _ => {
                runs.push(vec![file]);
                run_start = time.start;
            }
        }
        run_end = run_end.max(time.end);
    }
    if let [.., previous, _] = &runs[..] {
        let previous_path = previous[0].path.display().to_string();
        diagnostics.add_note(InputNote::LatestOfRuns { run_count: runs.len(), previous_path });
    }
    let latest_files = files.into_iter().filter(|file| file.get_unix_time().is_none_or(|time| time.start >= run_start));
    latest_files.flat_map(|file| file.processes).map(|imported| imported.process).collect()
}
