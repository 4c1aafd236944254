//! `stepscope trace`.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use stepscope_profile::{LockState, REQUEST_EXTENSION, find_recordings};

use crate::console::print_line;
use crate::output_file::write_atomically;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  stepscope trace recordings/ --steps 20")]
pub(crate) struct Arguments {
    /// A recording that is being made, or a directory of them.
    path: PathBuf,
    /// How many steps to trace.
    #[arg(long, value_name = "N", default_value = "16")]
    steps: NonZeroU64,
}

pub(crate) fn run(Arguments { path, steps }: &Arguments) -> Result<ExitCode> {
    let mut recordings = if path.is_dir() { find_recordings(path)? } else { vec![path.clone()] };
    recordings.retain(|recording| LockState::from_path(recording) != LockState::Unlocked);
    ensure!(!recordings.is_empty(), "no running program is recording into {}", path.display());
    for request in recordings.iter().map(|recording| recording.with_extension(REQUEST_EXTENSION)) {
        write_atomically(&request, &steps.to_string())?;
    }
    let count = recordings.len();
    let path = path.display();
    print_line(format_args!(
        "Asked {count} process(es) to trace {steps} steps. Once they have: stepscope report {path}"
    ))?;
    Ok(ExitCode::SUCCESS)
}
