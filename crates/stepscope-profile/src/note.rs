//! Notes on the input: what was left out of a profile, and why.

use serde::{Deserialize, Serialize};
use stepscope_format::Damage;

/// A fact about the input that the reader of a report has to know. Paths are lossy UTF-8, since exports store notes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InputNote {
    /// A recording is damaged, and its intact part was read.
    Damaged {
        /// The recording.
        path: String,
        /// The damage with the lowest offset.
        first: Damage,
        /// The number of further damaged frames.
        other_count: usize,
        /// The offset from which no frame could be used, if there is one.
        unread_from: Option<u64>,
    },
    /// A file or directory could not be read, and was skipped.
    Unreadable {
        /// The file or directory.
        path: String,
        /// The message of the error, without its path.
        cause: String,
    },
    /// Some events of a trace are not valid JSON, and were skipped.
    InvalidEvents {
        /// The trace.
        path: String,
        /// The number of those events.
        count: u64,
        /// The first syntax error, with its offset.
        first_cause: String,
    },
    /// A process names no steps, and they were inferred from the repetition in its launches.
    StepsInferred,
    /// A file in a directory looked like a trace but is none, and was skipped.
    NotATrace {
        /// The file.
        path: String,
    },
    /// A directory holds both recordings and other tools' traces, and only the recordings were read.
    OtherToolsSkipped {
        /// The directory.
        directory: String,
    },
    /// The recordings or traces are of several runs, and only the latest was read.
    LatestOfRuns {
        /// The number of runs.
        run_count: usize,
        /// The first file of the run before the latest.
        previous_path: String,
    },
    /// The recordings' ids do not show which of them are one run, so they were grouped by their times.
    UncertainRun,
    /// There are several traces of one process, and only the last was read.
    LatestOfTraces,
    /// The recordings hold more traced kernels than a report reads.
    WindowsSkipped {
        /// The number of kernel windows that were left out.
        count: usize,
    },
    /// The input is an export whose timeline has only some steps. Its metrics are still the whole run's.
    PartialExport {
        /// The number of the first step.
        first_step: u64,
        /// The number of the last step.
        last_step: u64,
    },
    /// A note from an export that stored its notes as sentences.
    Verbatim(String),
}
