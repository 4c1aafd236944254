//! A set of benchmarks, run as a command-line program.

use std::io::{ErrorKind, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use serde::Serialize;

use crate::benchmark::{AnyBenchmark, Benchmark, SweepOutcome};
use crate::error::Error;
use crate::options::Options;
use crate::sweep::Sweep;

/// Benchmarks that the command line selects from.
#[derive(Default)]
#[must_use]
pub struct Suite<'a> {
    benchmarks: Vec<Box<dyn AnyBenchmark + 'a>>,
}

#[derive(Serialize)]
struct JsonOutput<'a> {
    schema: u32,
    benchmarks: &'a [Sweep],
}

impl<'a> Suite<'a> {
    /// Creates an empty suite.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a benchmark.
    pub fn with<I: Copy + 'a, D: 'a>(mut self, benchmark: Benchmark<'a, I, D>) -> Self {
        self.benchmarks.push(Box::new(benchmark));
        self
    }

    /// Parses the program's arguments and runs the suite. The exit status is 2 after any error.
    pub fn main(self) -> ExitCode {
        let options = Options::parse();
        if cfg!(debug_assertions) && !options.list {
            stepscope_core::warn_once(
                "this is a debug build, so host times are not representative; build with --release",
            );
        }
        match self.run(&options, &mut std::io::stdout()) {
            Ok(_) => ExitCode::SUCCESS,
            // A reader such as `head` may close the pipe early.
            Err(Error::Print(error)) if error.kind() == ErrorKind::BrokenPipe => ExitCode::SUCCESS,
            Err(error) => {
                stepscope_core::warn_once(error);
                ExitCode::from(2)
            }
        }
    }

    /// Runs the benchmarks that `options` selects, and prints to `output`. A program can flatten [`Options`] into its
    /// own flags.
    ///
    /// An error ends only its own benchmark. All completed points are printed before the first error is returned.
    pub fn run(mut self, options: &Options, output: &mut dyn Write) -> Result<Vec<Sweep>, Error> {
        self.select_benchmarks(&options.names)?;
        let mut print = |text: &str| writeln!(output, "{text}").map_err(Error::Print);
        let mut sweeps = Vec::new();
        if options.list {
            for benchmark in &self.benchmarks {
                print(benchmark.name())?;
            }
            return Ok(sweeps);
        }
        if let Some(directory) = &options.plot {
            std::fs::create_dir_all(directory).map_err(|error| Error::Write { path: directory.clone(), error })?;
        }
        let mut first_error = None;
        for benchmark in &mut self.benchmarks {
            let SweepOutcome { sweep, error } =
                benchmark.run_up_to(options.up_to.unwrap_or(usize::MAX), &options.to_plan());
            // Running output of memory at the largest size must not discard the other results.
            first_error = first_error.or(error);
            if !options.json {
                print(&format!("{}{sweep}", if sweeps.is_empty() { "" } else { "\n" }))?;
            }
            if let Some(directory) = &options.plot {
                save_plot(&sweep, directory)?;
            }
            sweeps.push(sweep);
        }
        if options.json {
            let json = serde_json::to_string_pretty(&JsonOutput { schema: 1, benchmarks: &sweeps });
            print(&json.map_err(|error| Error::Print(error.into()))?)?;
        }
        first_error.map_or(Ok(sweeps), Err)
    }

    /// Keeps only the benchmarks in `names`, or all of them if it is empty. Fails if a name is unknown.
    fn select_benchmarks(&mut self, names: &[String]) -> Result<(), Error> {
        let known_names: Vec<String> = self.benchmarks.iter().map(|benchmark| benchmark.name().to_owned()).collect();
        if let Some(name) = names.iter().find(|name| !known_names.contains(name)) {
            return Err(Error::UnknownBenchmark { name: name.clone(), known_names });
        }
        self.benchmarks.retain(|benchmark| names.is_empty() || names.iter().any(|name| name == benchmark.name()));
        Ok(())
    }
}

/// Writes the plot of `sweep` to `directory/NAME.svg`, unless the sweep has no points.
fn save_plot(sweep: &Sweep, directory: &Path) -> Result<(), Error> {
    let Some(svg) = sweep.plot() else { return Ok(()) };
    let path = directory.join(sweep.name.replace(std::path::is_separator, "-") + ".svg");
    std::fs::write(&path, svg).map_err(|error| Error::Write { path, error })
}
