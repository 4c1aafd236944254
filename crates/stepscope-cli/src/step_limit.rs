//! `stepscope run --steps N`: deciding from the recordings when to stop the command.
//!
//! A recorder closes its file, and so releases the file's lock, when it has seen N steps or when its process exits. A
//! recording is *live* while it is locked. The limit is *reached* when no stepping process is live, and either
//!
//! - a recording holds N steps, or
//! - a recording whose writes failed is closed although its process is still running.
//!
//! If the command exits first but leaves descendants, as `setsid` and daemons do, the limit applies to those.

use std::io::{self, ErrorKind};
use std::process::ExitStatus;
use std::time::{Duration, Instant};

use stepscope_profile::{Process, read_recordings};

use crate::console::print_diagnostic;
use crate::output_file::probe_directory;
use crate::process_tree::format_pids;
use crate::run_directory::RunDirectory;
use crate::supervisor::Supervisor;

const CANNOT_COUNT: &str = "--steps cannot count the steps, so it may never stop the command";
const CHECK_INTERVAL: Duration = Duration::from_millis(200);
/// How long all recordings must stay closed before that is acted on. An exiting process outlives its lock briefly,
/// and a daemon opens its recording after its parent has closed one.
const SETTLE_TIME: Duration = Duration::from_secs(2);

/// What the run's recordings show at one moment.
enum Progress {
    /// No recording can be read yet.
    NotStarted,
    /// A recording is live, and more steps are expected.
    Recording,
    /// A recording holds N steps, and no stepping process is live.
    Reached,
    /// No stepping process is live, and the processes with these pids closed their recordings after failed writes.
    ClosedAfterWriteFailure(Vec<u32>),
    /// All recordings are closed, with fewer than N steps.
    Closed,
}

/// Returns how many steps `process` has recorded, of its most frequent kind.
fn count_steps(process: &Process) -> u64 {
    process.summary.steps.keys().map(|&step| process.step_count(step)).max().unwrap_or(0)
}

fn get_progress(processes: &[Process], step_limit: u64) -> Progress {
    if processes.is_empty() {
        Progress::NotStarted
    } else if processes.iter().any(|process| process.live && (process.write_failed || count_steps(process) > 0)) {
        Progress::Recording
    } else if processes.iter().any(|process| count_steps(process) >= step_limit) {
        Progress::Reached
    } else if processes.iter().any(|process| process.write_failed) {
        let failed = processes.iter().filter(|process| process.write_failed);
        Progress::ClosedAfterWriteFailure(failed.filter_map(|process| process.info.pid()).collect())
    } else if processes.iter().any(|process| process.live) {
        Progress::Recording
    } else {
        Progress::Closed
    }
}

/// Enforces a step limit on one run.
pub(crate) struct StepLimit<'a> {
    step_limit: u64,
    directory: &'a RunDirectory,
    /// When a check last found the run recording or not started.
    last_active: Instant,
    /// The warnings that have been printed, so that each appears once.
    printed_warnings: Vec<&'static str>,
}

/// What to do after a check.
enum Action {
    Wait,
    Stop,
    Return,
}

impl<'a> StepLimit<'a> {
    pub(crate) fn new(step_limit: u64, directory: &'a RunDirectory) -> Self {
        Self { step_limit, directory, last_active: Instant::now(), printed_warnings: Vec::new() }
    }

    /// Waits until the command ends or the limit is reached. Returns its exit status, or `None` if we stopped it.
    pub(crate) fn enforce(mut self, supervisor: &mut Supervisor) -> io::Result<Option<ExitStatus>> {
        loop {
            let next_check = Instant::now() + CHECK_INTERVAL;
            let mut exit = None;
            while Instant::now() < next_check {
                exit = supervisor.poll()?;
            }
            match self.choose_action(supervisor, exit) {
                Action::Wait => {}
                Action::Return => return Ok(exit),
                Action::Stop => {
                    supervisor.stop()?;
                    // A launcher that has succeeded says nothing of the trainer, but a failure must not be hidden.
                    return Ok(exit.filter(|status| !status.success()));
                }
            }
        }
    }

    /// Reads the recordings and decides what to do. `exit` is the command's status, if it has exited.
    fn choose_action(&mut self, supervisor: &Supervisor, exit: Option<ExitStatus>) -> Action {
        let recordings = self.directory.list_recordings().unwrap_or_default();
        let processes = read_recordings(&recordings).map_or(Vec::new(), |profile| profile.processes);
        let progress = get_progress(&processes, self.step_limit);
        if matches!(progress, Progress::NotStarted | Progress::Recording) {
            self.last_active = Instant::now();
        }
        let has_settled = self.last_active.elapsed() > SETTLE_TIME;
        if exit.is_some() && supervisor.list_descendants().is_empty() {
            if matches!(progress, Progress::Recording) {
                self.warn_once("cannot stop the recorded program", "it is not a descendant of the command");
            }
            return Action::Return;
        }
        match &progress {
            Progress::Reached => return Action::Stop,
            Progress::ClosedAfterWriteFailure(pids) if has_settled => {
                let descendants = supervisor.list_descendants();
                if descendants.iter().any(|process| pids.contains(&process.pid.as_raw_pid().cast_unsigned())) {
                    self.warn_once("stopping the command", "its recording has ended, but could not be written in full");
                    return Action::Stop;
                }
                self.warn_once(CANNOT_COUNT, "a recording could not be written in full");
            }
            Progress::NotStarted => match probe_directory(&self.directory.path) {
                // The recorder creates the directory again.
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    self.warn_once(CANNOT_COUNT, format!("cannot write in {}: {error}", self.directory.path.display()));
                }
                _ => {}
            },
            _ => {}
        }
        let Some(status) = exit else { return Action::Wait };
        let pids = format_pids(&supervisor.list_descendants());
        let never_started = matches!(progress, Progress::NotStarted) && !status.success();
        if supervisor.has_received_signal() {
            Action::Stop
        } else if has_settled || never_started {
            let cause = format!("pid {pids}, which the command started, is not recording");
            self.warn_once("leaving a background process running", cause);
            Action::Return
        } else {
            let detail = format!("waiting for pid {pids} to record {} steps; Ctrl-C stops it", self.step_limit);
            self.warn_once("the command has exited", detail);
            Action::Wait
        }
    }

    /// Prints `summary: detail`, unless a warning with the same `summary` has been printed.
    fn warn_once(&mut self, summary: &'static str, detail: impl std::fmt::Display) {
        if !self.printed_warnings.contains(&summary) {
            self.printed_warnings.push(summary);
            print_diagnostic(format_args!("{summary}: {detail}"));
        }
    }
}
