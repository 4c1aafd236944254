//! The `stepscope` command.

#![forbid(unsafe_code)]

mod completions;
mod console;
mod diff;
mod doctor;
mod export;
mod input;
mod output_file;
mod process_tree;
mod report;
mod run;
mod run_directory;
mod step_limit;
mod supervisor;
mod trace;

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use clap::Parser;
use signal_hook::consts::SIGXFSZ;

/// The exit status for invalid usage and unreadable input, which clap uses too.
const EXIT_FAILURE: u8 = 2;

const EXAMPLES: &str = "Examples:
  stepscope run -- cargo run --release
  stepscope report stepscope-out --html report.html
  stepscope diff runs/main runs/branch --fail-above 5%";

/// Profiles GPU training loops: where each step goes, and what to fix first.
#[derive(Parser)]
#[command(name = "stepscope", version, after_help = EXAMPLES)]
enum Command {
    /// Records a command, prints its report, and exits with its status.
    Run(run::Arguments),
    /// Reports on recordings, or on other tools' traces.
    Report(report::Arguments),
    /// Compares two runs, by step, range and kernel.
    Diff(diff::Arguments),
    /// Writes timelines for Perfetto and HolisticTraceAnalysis, and the tables as CSV.
    Export(export::Arguments),
    /// Asks a running, recording program to trace the kernels of its next steps.
    Trace(trace::Arguments),
    /// Checks what works on this machine, and says how to fix what does not.
    Doctor,
    /// Prints a script that completes these commands in your shell.
    Completions(completions::Arguments),
}

fn main() -> ExitCode {
    // With a handler, a write past `ulimit -f` fails like one to a full disk, instead of killing us in mid-file.
    if !supervisor::is_signal_ignored(SIGXFSZ) {
        let _ = signal_hook::flag::register(SIGXFSZ, Arc::new(AtomicBool::new(false)));
    }
    let result = match Command::parse() {
        Command::Run(arguments) => run::run(&arguments),
        Command::Report(arguments) => report::run(&arguments),
        Command::Diff(arguments) => diff::run(&arguments),
        Command::Export(arguments) => export::run(&arguments),
        Command::Trace(arguments) => trace::run(&arguments),
        Command::Doctor => doctor::run(),
        Command::Completions(arguments) => completions::run(&arguments),
    };
    result.unwrap_or_else(|error| {
        console::print_diagnostic(format_args!("{error:#}"));
        ExitCode::from(EXIT_FAILURE)
    })
}
