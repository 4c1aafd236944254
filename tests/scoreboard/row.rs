//! One row of the scoreboard: an input, its expected result, and the check that compares them.

use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};

use stepscope_analysis::Analysis;
use stepscope_model::Nanoseconds;
use stepscope_tests::Recorded;

/// A section of the scoreboard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Table {
    /// Files that are hard to read.
    Reading,
    /// Loops that are hard to diagnose.
    Verdicts,
    /// Ordinary trainers.
    Jobs,
    /// Loops with one planted fault.
    Planted,
}

/// The result of a row's check.
pub(crate) struct Outcome {
    pub(crate) has_passed: bool,
    /// What stepscope gave.
    pub(crate) actual: String,
}

impl Outcome {
    pub(crate) fn new(has_passed: bool, actual: impl Into<String>) -> Self {
        Self { has_passed, actual: actual.into() }
    }
}

pub(crate) struct Row {
    pub(crate) table: Table,
    /// A path relative to `SHARED`, or a description of a generated input.
    pub(crate) input: String,
    pub(crate) expected: String,
    check: Box<dyn Fn() -> Outcome>,
}

impl Row {
    /// Creates a row whose `check` reads or generates its own input.
    pub(crate) fn new(table: Table, input: &str, expected: &str, check: impl Fn() -> Outcome + 'static) -> Self {
        Self { table, input: input.into(), expected: expected.into(), check: Box::new(check) }
    }

    /// Creates a row whose `check` receives the analysis of `path`, which is relative to `SHARED`.
    pub(crate) fn for_file(
        table: Table,
        path: &str,
        expected: &str,
        check: impl Fn(&Recorded) -> Outcome + 'static,
    ) -> Self {
        let owned_path = path.to_owned();
        Self::new(table, path, expected, move || match Recorded::read(get_shared_path(&owned_path)) {
            Ok(recorded) => check(&recorded),
            Err(error) => Outcome::new(false, error.to_string()),
        })
    }

    /// Runs the check. A panic fails the row.
    pub(crate) fn evaluate(&self) -> Outcome {
        panic::catch_unwind(AssertUnwindSafe(&self.check))
            .unwrap_or_else(|_| Outcome::new(false, "a panic, whose message is on stderr"))
    }
}

/// Returns `path` within the directory that `SHARED` names.
pub(crate) fn get_shared_path(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("SHARED").expect("SHARED is not set")).join(path)
}

/// Returns whether `actual` differs from `expected_ms` milliseconds by at most the fraction `tolerance` of it.
pub(crate) fn is_near_ms(actual: Option<Nanoseconds>, expected_ms: f64, tolerance: f64) -> bool {
    actual.is_some_and(|actual| (actual.as_f64() / 1e6 - expected_ms).abs() <= tolerance * expected_ms)
}

/// Lists each finding's kind, range, step time and prediction.
pub(crate) fn summarize_findings(analysis: &Analysis) -> String {
    let summaries = analysis.findings.iter().map(|finding| {
        let range = finding.range_name().map_or_default(|name| format!(" in {name}"));
        let prediction = finding.predicted_step_ns.map_or_default(|step| format!(" -> {:.3}", step.as_f64() / 1e6));
        format!("{:?}{range}, {:.3}{prediction} ms", finding.kind(), finding.step_ns.as_f64() / 1e6)
    });
    if analysis.findings.is_empty() { "no finding".into() } else { summaries.collect::<Vec<_>>().join("; ") }
}
