//! `stepscope run`.

use std::ffi::OsString;
use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Context, Result, ensure};
use clap::ValueHint;
use stepscope_profile::{INVOCATION_ID_VARIABLE, Profile, nsys_command, read_recordings_with_peers};

use crate::console::{print_diagnostic, print_separator};
use crate::process_tree::ProcessTree;
use crate::report::ReportOptions;
use crate::run_directory::{RUN_ID_VARIABLE, RunDirectory};
use crate::step_limit::StepLimit;
use crate::supervisor::{Supervisor, to_shell_status};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stepscope run -- cargo run --release\n  stepscope run --steps 200 -o runs/a -- ./train"
)]
pub(crate) struct Arguments {
    /// The directory for the recordings.
    #[arg(short, long, value_name = "DIR", default_value = "stepscope-out")]
    output: PathBuf,
    /// Stop the command after this many training steps.
    #[arg(long, value_name = "N")]
    steps: Option<NonZeroU64>,
    /// Capture with Nsight Systems instead, which also serves a program that has no annotations.
    #[arg(long, conflicts_with = "steps")]
    nsys: bool,
    #[command(flatten)]
    report: ReportOptions,
    /// The command and its arguments.
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND", value_hint = ValueHint::CommandWithArguments)]
    command: Vec<OsString>,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let has_step_name = arguments.report.input.step.is_some();
    ensure!(arguments.nsys || !has_step_name, "--step names a range, and needs --nsys; did you mean --steps?");
    // The page may go into the output directory, so that is created first.
    let directory = RunDirectory::create(&arguments.output)?;
    arguments.report.check_html_path()?;
    let exit =
        if arguments.nsys { run_under_nsys(arguments, &directory)? } else { run_recorded(arguments, &directory)? };
    Ok(ExitCode::from(to_shell_status(exit)))
}

/// Runs the command with the recorder on, and prints the report. Returns its exit status, or `None` if we stopped it.
fn run_recorded(arguments: &Arguments, directory: &RunDirectory) -> Result<Option<ExitStatus>> {
    let program = &arguments.command[0];
    let mut command = Command::new(program);
    command.args(&arguments.command[1..]);
    command.env("STEPSCOPE_RECORD", &directory.path).env(RUN_ID_VARIABLE, &directory.run_id);
    command.env(INVOCATION_ID_VARIABLE, &directory.invocation_id);
    command.envs(arguments.steps.map(|steps| ("STEPSCOPE_STEPS", steps.to_string())));
    if std::env::var_os("STEPSCOPE_KERNELS").is_none() {
        command.env("STEPSCOPE_KERNELS", "auto");
    }
    arguments.report.redirect_stdout_if_json(&mut command);

    let mut supervisor = Supervisor::spawn(command, Some(ProcessTree::new(&directory.invocation_id)))
        .with_context(|| format!("cannot run {}", program.display()))?;
    let exit = match arguments.steps {
        Some(steps) => StepLimit::new(steps.get(), directory).enforce(&mut supervisor)?,
        None => Some(supervisor.wait()?),
    };
    drop(supervisor);

    keep_failure_status(exit, report_on_recordings(arguments, directory, exit))
}

/// Prints the report on a command that ended with `exit`, and on the ranks of its job that other nodes started.
fn report_on_recordings(arguments: &Arguments, directory: &RunDirectory, exit: Option<ExitStatus>) -> Result<()> {
    let recordings = directory.list_recordings()?;
    if recordings.is_empty() {
        print_diagnostic(format_args!("nothing was recorded. {}", explain_missing_recording(exit)));
        return Ok(());
    }
    announce_output(format_args!("recorded in {}", arguments.output.display()));
    let profile = Profile { exit, ..read_recordings_with_peers(&recordings, &directory.path)? };
    arguments.report.write_report(&profile)
}

/// Returns `exit`. A failure of the `report` is an error only if the command succeeded, and is otherwise printed.
fn keep_failure_status(exit: Option<ExitStatus>, report: Result<()>) -> Result<Option<ExitStatus>> {
    match report {
        Err(error) if to_shell_status(exit) != 0 => print_diagnostic(format_args!("{error:#}")),
        report => report?,
    }
    Ok(exit)
}

/// Runs the command under `nsys profile`, and prints the report. Returns the exit status, which nsys passes on.
fn run_under_nsys(arguments: &Arguments, directory: &RunDirectory) -> Result<Option<ExitStatus>> {
    let capture_path = arguments.output.join(format!("{}.nsys-rep", directory.invocation_id));
    let mut command = nsys_command();
    command.args(["profile", "--trace=cuda,nvtx", "--sample=none", "--cpuctxsw=none", "--cuda-graph-trace=node"]);
    // nsys expands `%` in the name of its output.
    command.arg("--output").arg(capture_path.to_string_lossy().replace('%', "%%")).args(&arguments.command);
    arguments.report.redirect_stdout_if_json(&mut command);

    let status =
        Supervisor::spawn(command, None).context("cannot run nsys; put it on the PATH, or name it in NSYS")?.wait()?;
    let exit = Some(status);
    ensure!(
        capture_path.exists(),
        "nsys ended with status {} and wrote no report to {}",
        to_shell_status(exit),
        capture_path.display()
    );
    announce_output(format_args!("captured in {}", capture_path.display()));
    let profile = arguments.report.input.read_profile(&[capture_path]);
    keep_failure_status(exit, profile.and_then(|profile| arguments.report.write_report(&Profile { exit, ..profile })))
}

/// Prints `message` between empty lines, which separate the command's output from the report.
fn announce_output(message: impl std::fmt::Display) {
    print_separator();
    print_diagnostic(message);
    print_separator();
}

/// Returns the likely reason why a command that ended with `exit` left no recording.
fn explain_missing_recording(exit: Option<ExitStatus>) -> String {
    match to_shell_status(exit) {
        0 => {
            "The program has to depend on `stepscope` with its `record` feature, which is on by default, and reach an \
              annotation such as `stepscope::steps(loader)`. A wrapper such as sudo or docker has to pass on the \
              STEPSCOPE_ variables."
                .into()
        }
        status => format!(
            "The command ended with status {status} before it reached an annotation, or its recording was deleted."
        ),
    }
}
