//! Benchmark errors.

use std::path::PathBuf;
use std::time::Duration;

/// Any error from the code that is timed.
pub type Failure = Box<dyn std::error::Error + Send + Sync>;

/// An error that prevented a benchmark from producing or printing its results.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The operation, or the preparation of its data, failed.
    #[error("{0:#}")]
    Operation(Failure),
    /// Creating, recording or reading a stream's events failed.
    #[error("cannot time a stream: {0}")]
    Device(Failure),
    /// A stream is being captured, so nothing runs on it.
    #[error("a stream is being captured into a graph; end the capture, and time the graph's launch")]
    Capturing,
    /// A [`Length::Between`](crate::Length::Between) has a minimum above its maximum.
    #[error("--least ({least:?}) exceeds --most ({most:?})")]
    InvalidBounds {
        /// The minimum duration.
        least: Duration,
        /// The maximum duration.
        most: Duration,
    },
    /// The plan's timed length is zero calls.
    #[error("`Plan::timed` is 0 calls; expected at least 1")]
    NoTimedCalls,
    /// One point of a sweep failed.
    #[error("{point_name}: {error}")]
    Point {
        /// `benchmark/variant/input`, or `benchmark/input` if preparing the data failed.
        point_name: String,
        /// The cause.
        error: Box<Error>,
    },
    /// The command line named a benchmark that is not in the suite.
    #[error("unknown benchmark `{name}`; choose from: {}", known_names.join(", "))]
    UnknownBenchmark {
        /// The requested name.
        name: String,
        /// The names of the suite's benchmarks.
        known_names: Vec<String>,
    },
    /// A plot could not be saved.
    #[error("cannot write {}: {error}", path.display())]
    Write {
        /// The file or directory.
        path: PathBuf,
        /// The I/O error.
        error: std::io::Error,
    },
    /// The results could not be printed.
    #[error("cannot print the results: {0}")]
    Print(std::io::Error),
}
