//! `stepscope diff`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::slice::from_ref;

use anyhow::{Result, ensure};
use stepscope_model::parse_percentage;
use stepscope_report::DiffReport;

use crate::console::print_line;
use crate::input::{InputOptions, warn_of_bad_files};

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stepscope diff runs/main runs/branch --fail-above 5%")]
pub(crate) struct Arguments {
    /// The earlier run: a recording, a trace, or a directory of them.
    before: PathBuf,
    /// The later run, in any of those forms.
    after: PathBuf,
    /// Exit with 1 if the step has grown by more than this, and by more than the noise; with 2 if a run is incomplete.
    #[arg(long, value_name = "PERCENT", value_parser = parse_percentage)]
    fail_above: Option<f64>,
    /// Print JSON instead of text.
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: InputOptions,
}

pub(crate) fn run(Arguments { before, after, fail_above, json, input }: &Arguments) -> Result<ExitCode> {
    let (before, after) = input.with_progress_bar(|options| {
        let read_profile = |path| stepscope_profile::read(from_ref(path), options).inspect(warn_of_bad_files);
        rayon::join(|| read_profile(before), || read_profile(after))
    })?;
    let report = DiffReport::new(&before?, &after?);
    ensure!(
        report.diff.step.is_some() || fail_above.is_none(),
        "--fail-above compares the step time, and one of the runs has no steps"
    );
    if *json { print_line(serde_json::to_string(&report)?) } else { print_line(&report) }?;
    let Some(max_fraction) = *fail_above else { return Ok(ExitCode::SUCCESS) };
    if report.diff.regressed_by(max_fraction) {
        return Ok(ExitCode::FAILURE);
    }
    ensure!(
        report.diff.is_conclusive(),
        "--fail-above needs two complete runs. {}",
        report.describe_defects().join(" ")
    );
    Ok(ExitCode::SUCCESS)
}
