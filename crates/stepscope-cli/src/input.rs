//! Reading a run, with a progress bar when that takes a while.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use stepscope_profile::{InputNote, Options, Profile, Progress};

use crate::console::print_diagnostic;

const PROGRESS_BAR_DELAY: Duration = Duration::from_millis(500);

/// How a run is read.
#[derive(clap::Args, Default)]
pub(crate) struct InputOptions {
    /// In another tool's trace, the name of the ranges that are steps, in which * matches any text [default: iteration,
    /// or ProfilerStep#N, or inferred].
    #[arg(long, value_name = "PATTERN")]
    pub(crate) step: Option<String>,
}

/// A progress bar that stays hidden for reads that finish quickly.
struct DelayedProgressBar(ProgressBar);

impl Progress for DelayedProgressBar {
    fn begin(&self, bytes: u64) {
        self.0.inc_length(bytes);
    }

    fn advance(&self, bytes: u64) {
        self.0.inc(bytes);
        if self.0.is_hidden() && self.0.elapsed() > PROGRESS_BAR_DELAY {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
    }
}

/// Names on stderr the damaged, unreadable and truncated parts of `profile`, for the commands that print no report.
pub(crate) fn warn_of_bad_files(profile: &Profile) {
    for note in &profile.notes {
        match note {
            InputNote::Damaged { path, first, .. } => print_diagnostic(format_args!("{path} is {first}")),
            InputNote::Unreadable { path, cause } => print_diagnostic(format_args!("cannot read {path}: {cause}")),
            _ => {}
        }
    }
    let truncated = profile.processes.iter().filter(|process| process.truncated && !process.live);
    let ranks: Vec<_> = truncated.map(|process| process.rank().to_string()).collect();
    if !ranks.is_empty() {
        print_diagnostic(format_args!("the input is truncated for rank {}", ranks.join(", ")));
    }
}

impl InputOptions {
    pub(crate) fn read_profile(&self, paths: &[PathBuf]) -> Result<Profile> {
        Ok(self.with_progress_bar(|options| stepscope_profile::read(paths, options))??)
    }

    /// Calls `read` with options that report to one progress bar, and returns its result.
    pub(crate) fn with_progress_bar<T>(&self, read: impl FnOnce(Options<'_>) -> T) -> Result<T> {
        let style = ProgressStyle::with_template("Reading {wide_bar} {bytes}/{total_bytes}")?;
        let bar =
            DelayedProgressBar(ProgressBar::with_draw_target(Some(0), ProgressDrawTarget::hidden()).with_style(style));
        let result = read(Options { step: self.step.as_deref(), progress: Some(&bar) });
        bar.0.finish_and_clear();
        Ok(result)
    }
}
