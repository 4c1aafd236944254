//! `stepscope report`.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, ensure};
use stepscope_profile::Profile;
use stepscope_report::Report;

use crate::console::{print_diagnostic, print_line, print_separator};
use crate::input::InputOptions;
use crate::output_file::{Destination, check_writable, write_atomically};

/// How much of an existing file is searched for the end of a report page's title.
const MAX_PAGE_HEAD_BYTES: u64 = 64 << 10;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stepscope report recordings/\n  stepscope report run.nsys-rep --json\n  stepscope report trace.json.gz --step train_step"
)]
pub(crate) struct Arguments {
    /// Recordings, nsys reports or SQLite exports, PyTorch or Chrome traces, or directories of them.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    #[command(flatten)]
    options: ReportOptions,
}

/// How the input is read, and which forms of the report are written.
#[derive(clap::Args)]
pub(crate) struct ReportOptions {
    #[command(flatten)]
    pub(crate) input: InputOptions,
    /// Print JSON instead of text.
    #[arg(long)]
    json: bool,
    /// Print every finding, and every row of each table.
    #[arg(long)]
    all: bool,
    /// Also write the report as one self-contained web page.
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
}

impl ReportOptions {
    /// Redirects the stdout of `command` to stderr if ours has to hold nothing but JSON.
    pub(crate) fn redirect_stdout_if_json(&self, command: &mut Command) {
        if self.json {
            command.stdout(io::stderr());
        }
    }

    /// Fails if the `--html` path cannot be written, or holds a file other than a report page.
    pub(crate) fn check_html_path(&self) -> Result<()> {
        let Some(path) = &self.html else { return Ok(()) };
        if let Destination::File { existing: Some(metadata), .. } = check_writable(path)? {
            ensure!(
                metadata.len() == 0
                    || is_report_page(path).with_context(|| format!("cannot read {}", path.display()))?,
                "{} exists, and is not a stepscope report page; give --html another path",
                path.display()
            );
        }
        Ok(())
    }

    /// Writes the page if one was requested, and prints the report. A failure of either does not prevent the other.
    pub(crate) fn write_report(&self, profile: &Profile) -> Result<()> {
        let report = Report::new(profile);
        let page_result = self.html.as_ref().map_or(Ok(()), |path| self.write_page(path, &report.to_html(profile)));
        let print_result = if self.json {
            print_line(serde_json::to_string(&report)?)
        } else if self.all {
            print_line(report.to_unfolded_text())
        } else {
            print_line(report)
        };
        page_result.and(print_result)
    }

    fn write_page(&self, path: &Path, page: &str) -> Result<()> {
        // Another file may have appeared there since the first check.
        self.check_html_path()?;
        write_atomically(path, page)?;
        print_diagnostic(format_args!("wrote {}", path.display()));
        print_separator();
        Ok(())
    }
}

pub(crate) fn run(Arguments { paths, options }: &Arguments) -> Result<ExitCode> {
    options.check_html_path()?;
    options.write_report(&options.input.read_profile(paths)?)?;
    Ok(ExitCode::SUCCESS)
}

/// Returns whether the file at `path` starts as the report page of every release does: with a doctype, a content
/// security policy that allows no requests, and a title that ends in ` · stepscope`.
fn is_report_page(path: &Path) -> io::Result<bool> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_PAGE_HEAD_BYTES).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).split_once("</title>").is_some_and(|(head, _)| {
        head.starts_with("<!doctype html>") && head.contains("default-src 'none'") && head.ends_with(" · stepscope")
    }))
}
