//! `stepscope completions`.

use std::process::ExitCode;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::console::print_line;

const EXAMPLES: &str = "Examples:
  source <(stepscope completions bash)
  stepscope completions fish > ~/.config/fish/completions/stepscope.fish";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Arguments {
    /// The shell that will read the script.
    shell: Shell,
}

pub(crate) fn run(arguments: &Arguments) -> Result<ExitCode> {
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut crate::Command::command(), "stepscope", &mut script);
    print_line(String::from_utf8(script)?.trim_end()).map(|()| ExitCode::SUCCESS)
}
