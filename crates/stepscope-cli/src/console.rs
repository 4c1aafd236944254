//! Printing that never panics. `println!` and `eprintln!` do, once the reader of a pipe has exited.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::Context;
use stepscope_model::escape_control_chars;

/// Prints a line on stdout.
pub(crate) fn print_line(text: impl Display) -> anyhow::Result<()> {
    ignore_broken_pipe(writeln!(io::stdout(), "{text}")).context("cannot write to stdout")
}

/// Prints `stepscope: MESSAGE` on stderr. A failure is ignored, since there is nowhere to report it.
pub(crate) fn print_diagnostic(message: impl Display) {
    let line = format!("stepscope: {}\n", escape_control_chars(&message.to_string()));
    let _ = io::stderr().write_all(line.as_bytes());
}

/// Prints an empty line on stderr, to separate diagnostics from the command's output and from the report.
pub(crate) fn print_separator() {
    let _ = io::stderr().write_all(b"\n");
}

/// Treats `EPIPE` as success: a reader such as `head` has all that it asked for.
pub(crate) fn ignore_broken_pipe(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}
