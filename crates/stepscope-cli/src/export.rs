//! `stepscope export`.

use std::collections::BTreeSet;
use std::fs;
use std::io::Write;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use stepscope_profile::{Export, Step, is_export};
use stepscope_report::{CsvFile, Report};

use crate::console::print_line;
use crate::input::{InputOptions, warn_of_bad_files};
use crate::output_file::StagedFile;

/// The maximum number of step ranges that a message lists.
const MAX_LISTED_RANGES: usize = 8;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  stepscope export recordings/ -o traces\n  stepscope export run.nsys-rep -o traces --steps 10-19"
)]
pub(crate) struct Arguments {
    /// Recordings, nsys reports or SQLite exports, PyTorch or Chrome traces, or directories of them.
    #[arg(required = true, value_name = "PATH")]
    paths: Vec<PathBuf>,
    /// The directory for one rank-N.json per worker, and for the CSV tables.
    #[arg(short, long, value_name = "DIR")]
    output: PathBuf,
    /// Put only these steps in the timelines, ends included.
    #[arg(long, value_name = "FIRST-LAST", value_parser = parse_steps)]
    steps: Option<RangeInclusive<u64>>,
    #[command(flatten)]
    input: InputOptions,
}

fn parse_steps(text: &str) -> Result<RangeInclusive<u64>, &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let steps = first.parse().ok().zip(last.parse().ok()).map(|(first, last)| first..=last);
    steps.filter(|steps| !steps.is_empty()).ok_or("expected a step's number, or a range such as 10-19")
}

pub(crate) fn run(Arguments { paths, output, steps, input }: &Arguments) -> Result<ExitCode> {
    let profile = input.read_profile(paths)?;
    warn_of_bad_files(&profile);
    let exports = profile.exports(steps.clone());
    if steps.is_some() && collect_steps(&exports).is_empty() {
        let available = describe_steps(&collect_steps(&profile.exports(None)));
        bail!("the input has no timeline for any of those steps. It has {available}");
    }
    fs::create_dir_all(output).with_context(|| format!("cannot create the directory {}", output.display()))?;
    let tables = Report::new(&profile).to_csv();
    check_output_directory(output, &exports, &tables)?;

    // All files are staged before any is committed, so that a full disk cannot leave a mix of two exports.
    let mut staged_files = Vec::new();
    for export in &exports {
        staged_files.push(StagedFile::write(&output.join(export.file_name()), |file| export.write(file))?);
    }
    for CsvFile { name, contents } in tables {
        staged_files.push(StagedFile::write(&output.join(name), |file| file.write_all(contents.as_bytes()))?);
    }
    staged_files.into_iter().try_for_each(StagedFile::commit)?;

    let files =
        if let [only] = &exports[..] { only.file_name() } else { format!("{} rank-N.json files", exports.len()) };
    let steps = describe_steps(&collect_steps(&exports));
    print_line(format_args!("Wrote {files} and the CSV tables in {}, with {steps}.", output.display()))?;
    Ok(ExitCode::SUCCESS)
}

/// Fails if writing `exports` and `tables` would overwrite a file that is not ours, or mix with another run's export.
///
/// PyTorch's traces often have the same names as ours, and readers treat all files in a directory as one run.
fn check_output_directory(directory: &Path, exports: &[Export<'_>], tables: &[CsvFile]) -> Result<()> {
    let names: BTreeSet<_> = exports.iter().map(Export::file_name).collect();
    if !names.iter().any(|name| is_export(&directory.join(name)))
        && let Some(table) = tables.iter().map(|table| directory.join(table.name)).find(|path| path.exists())
    {
        bail!("{} exists, with no export beside it; choose another directory", table.display());
    }
    for entry in fs::read_dir(directory).with_context(|| format!("cannot read {}", directory.display()))? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if names.contains(&*name) {
            ensure!(is_export(&path), "{} exists, and is not an export; choose another directory", path.display());
        } else if !name.starts_with('.') {
            // Readers skip hidden files, such as one that a killed export had staged.
            ensure!(!is_export(&path), "{} is of another run; remove it, or choose another directory", path.display());
        }
    }
    Ok(())
}

fn collect_steps<'a>(exports: &[Export<'a>]) -> Vec<&'a Step> {
    exports.iter().flat_map(Export::steps).collect()
}

/// Returns a phrase such as `steps 0-63, 97 (kernels in 20-39)`.
fn describe_steps(steps: &[&Step]) -> String {
    let all = format_ranges(steps.iter().map(|step| step.number).collect());
    let traced = format_ranges(steps.iter().filter(|step| step.traced).map(|step| step.number).collect());
    if all.is_empty() {
        "no steps".into()
    } else if traced.is_empty() || traced == all {
        format!("steps {all}")
    } else {
        format!("steps {all} (kernels in {traced})")
    }
}

/// Formats `numbers` as ranges of consecutive values, such as `0-63, 97`.
fn format_ranges(numbers: BTreeSet<u64>) -> String {
    let numbers = Vec::from_iter(numbers);
    let mut ranges = numbers.chunk_by(|previous, number| previous + 1 == *number).map(|range| match range {
        [first, .., last] => format!("{first}-{last}"),
        single => single[0].to_string(),
    });
    let listed = ranges.by_ref().take(MAX_LISTED_RANGES).collect::<Vec<_>>().join(", ");
    if ranges.next().is_some() { listed + " and more" } else { listed }
}
