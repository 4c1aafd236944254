//! Short labels for rows, workers, ranges and locations.

use stepscope_analysis::Location;
use stepscope_analysis::metrics::{BreakdownRow, RowKind, SyncLevel, TransferKind, TransferMetrics, WorkerMetrics};

use crate::units::pluralize;

pub(super) const BETWEEN_STEPS: &str = "the code between steps";

/// Replaces the backticks in user-supplied `text` with apostrophes, so that they delimit no code span in a sentence.
pub(super) fn escape_backticks(text: &str) -> String {
    text.replace('`', "'")
}

/// Returns `name` as a code span.
pub(super) fn quote(name: &str) -> String {
    format!("`{}`", escape_backticks(name))
}

/// Returns the name of a row's range, or else a label for its kind.
pub(crate) fn get_row_label(row: &BreakdownRow) -> &str {
    match row.kind {
        RowKind::Range => row.name.as_deref().unwrap_or_default(),
        RowKind::BetweenSteps => "between steps",
        RowKind::SelfTime => "in no range",
    }
}

/// Returns the value of `STEPSCOPE_SYNC` that selects `level`.
pub(crate) fn get_sync_level_name(level: SyncLevel) -> &'static str {
    match level {
        SyncLevel::Coarsest => "coarsest",
        SyncLevel::Second => "second",
        SyncLevel::Finest => "finest",
    }
}

/// Returns the direction of `transfers`, and the kind of their host memory.
pub(crate) fn get_transfer_label(transfers: &TransferMetrics) -> String {
    let memory = if transfers.pageable { "pageable" } else { "pinned" };
    match transfers.kind {
        TransferKind::ToDevice => format!("host to device, {memory}"),
        TransferKind::ToHost => format!("device to host, {memory}"),
        TransferKind::SameSide => "device to device".into(),
        TransferKind::Memset => "memset".into(),
    }
}

/// Joins range names from the outermost to the innermost.
pub(crate) fn format_path(path: &[String]) -> String {
    path.join(" > ")
}

/// Returns the worker's rank, process id and thread name. The main thread's name is omitted.
pub(crate) fn format_worker_label(worker: &WorkerMetrics) -> String {
    let mut parts = vec![format!("rank {}", worker.rank)];
    parts.extend(worker.pid.map(|pid| format!("pid {pid}")));
    parts.extend(worker.thread.as_deref().filter(|&name| !matches!(name, "" | "main")).map(quote));
    parts.join(", ")
}

/// Returns `name` as a code span, followed by `source_location` if that is known.
pub(super) fn format_range(name: &str, source_location: Option<&str>) -> String {
    quote(name) + &source_location.map_or_default(|source| format!(" ({source})"))
}

pub(super) fn format_location(location: &Location) -> String {
    match location {
        Location::Range(range) => format_range(range.name(), range.source.as_deref()),
        Location::StepSelfTime => "the step's code in no range".into(),
        Location::BetweenSteps => BETWEEN_STEPS.into(),
    }
}

/// Lists up to three `locations`. If there are more, it gives the first and the number of others.
pub(super) fn format_locations(locations: &[Location]) -> String {
    match locations {
        [] => String::new(),
        [only] => format_location(only),
        [first, second] => format!("{} and {}", format_location(first), format_location(second)),
        [first, rest @ ..] if rest.len() == 2 => format!("{}, {}", format_location(first), format_locations(rest)),
        [first, rest @ ..] => format!("{} and {}", format_location(first), pluralize(rest.len() as u64, "more range")),
    }
}
