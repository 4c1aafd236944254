//! The opening of the report on a run that lacks ranks, failed, was truncated or is live: how it ended, and where each
//! worker was.

use std::cmp::Reverse;
use std::collections::HashMap;

use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::{Exit, RankStatus, WorkerMetrics};

use super::writer::TextWriter;
use crate::units::{format_duration, pluralize};
use crate::wording::format_worker_label;

const MAX_WORKERS: usize = 6;
const MAX_THREADS: usize = 4;
/// The number of innermost ranges shown for a thread.
const MAX_RANGES: usize = 5;
/// The number of ranges of consecutive ranks that a sentence lists.
const MAX_RANK_RANGES: usize = 8;

/// Writes which ranks are missing, whether the run failed, is live or is truncated, and where each worker was last.
///
/// It writes nothing for a complete run that finished successfully.
pub(crate) fn write_run_status(writer: &mut TextWriter, analysis: &Analysis) {
    if let Some(sentence) = describe_missing_ranks(&analysis.ranks) {
        writer.write_paragraph(&sentence);
        writer.write_blank_line();
    }
    let workers = &analysis.workers;
    let command_failure = analysis.exit.filter(|exit| exit.is_failure());
    if let Some(exit) = command_failure
        && workers.iter().all(|worker| worker.reached_step_limit)
    {
        writer.write_paragraph(&format!("The command failed after the recorded steps: {}.", describe_exit(exit)));
        writer.write_blank_line();
        return;
    }
    let Some(headline) = describe_ending(analysis) else { return };
    writer.write_paragraph(&headline);
    for worker in sort_by_likely_cause(analysis).into_iter().take(MAX_WORKERS) {
        let progress = match worker.steps.count.checked_sub(1) {
            Some(number) => format!("last finished step {number}"),
            None => "no step finished".into(),
        };
        let marker = describe_worker_state(worker, analysis).map_or_default(|state| format!(" ({state})"));
        writer.write_indented("  ", &format!("{}: {progress}{marker}", format_worker_label(worker)));
        if command_failure.is_some() || has_failed(worker) {
            write_last_ranges(writer, worker);
        }
        write_open_ranges(writer, worker);
    }
    write_omitted_count(writer, "  ", workers.len().saturating_sub(MAX_WORKERS), "more worker");
    if command_failure.is_some() && workers.iter().any(|worker| worker.truncated) {
        writer.write_paragraph("The recording is truncated, so the rest of this report may lack the last steps.");
    } else if command_failure.is_some() {
        writer.write_paragraph("The rest of this report covers only the steps up to the failure.");
    }
    writer.write_blank_line();
}

fn has_failed(worker: &WorkerMetrics) -> bool {
    worker.exit.is_some_and(Exit::is_failure)
}

fn is_dead(worker: &WorkerMetrics, ranks: &RankStatus) -> bool {
    ranks.dead.binary_search(&worker.rank).is_ok()
}

fn describe_missing_ranks(ranks: &RankStatus) -> Option<String> {
    let world_size = ranks.world_size.filter(|_| !ranks.missing.is_empty())?;
    let present_count = world_size as usize - ranks.missing.len();
    let missing = format_ranks(&ranks.missing);
    Some(format!("This report covers {present_count} of {world_size} ranks. The input has nothing from {missing}."))
}

/// Formats ascending `ranks`, as in `rank 2` or `ranks 0, 4 to 7`.
fn format_ranks(ranks: &[u32]) -> String {
    let ranges: Vec<_> = ranks.chunk_by(|rank, next| rank + 1 == *next).collect();
    let format_range = |range: &&[u32]| match range {
        [first, _, .., last] => format!("{first} to {last}"),
        _ => range.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
    };
    let listed: Vec<_> = ranges.iter().take(MAX_RANK_RANGES).map(format_range).collect();
    let omitted_count: usize = ranges.iter().skip(MAX_RANK_RANGES).map(|range| range.len()).sum();
    let omitted = if omitted_count > 0 { format!(" and {omitted_count} more") } else { String::new() };
    format!("{} {}{omitted}", if ranks.len() == 1 { "rank" } else { "ranks" }, listed.join(", "))
}

/// Returns the sentence that introduces the workers' last positions, or `None` if the run finished successfully.
fn describe_ending(analysis: &Analysis) -> Option<String> {
    let workers = &analysis.workers;
    let is_truncated = workers.iter().any(|worker| worker.truncated);
    let qualifier = if is_truncated { " recorded" } else { "" };
    if let Some(exit) = analysis.exit.filter(|exit| exit.is_failure()) {
        Some(format!("The command failed: {}. Where it was last{qualifier}:", describe_exit(exit)))
    } else if !analysis.ranks.dead.is_empty() {
        let verb = if analysis.ranks.dead.len() == 1 { "is" } else { "are" };
        let dead = format_ranks(&analysis.ranks.dead);
        Some(format!("The job is still running, but {dead} {verb} dead. Where each rank was last recorded:"))
    } else if workers.iter().any(|worker| worker.live) {
        Some("The program is still running. Where it is now:".into())
    } else if analysis.exit.is_none()
        && let Some(exit) = workers.iter().find(|worker| has_failed(worker)).and_then(|worker| worker.exit)
    {
        Some(format!("A process failed: {}. Where the run was last{qualifier}:", describe_exit(exit)))
    } else if is_truncated {
        let cause = "the program was stopped, or the file is incomplete";
        Some(format!("The recording is truncated: {cause}. Where it was last recorded:"))
    } else {
        None
    }
}

/// Returns the workers with the likeliest cause of a failure or hang first: one that is dead or has failed, one that is
/// behind the others, or one in a range that few of them are in.
fn sort_by_likely_cause(analysis: &Analysis) -> Vec<&WorkerMetrics> {
    let get_innermost = |worker: &WorkerMetrics| worker.open_ranges.last().map(|range| range.path.clone());
    let mut worker_counts = HashMap::<_, usize>::new();
    for worker in &analysis.workers {
        *worker_counts.entry(get_innermost(worker)).or_default() += 1;
    }
    let mut sorted: Vec<_> = analysis.workers.iter().collect();
    sorted.sort_by_cached_key(|worker| {
        let has_stopped = is_dead(worker, &analysis.ranks) || has_failed(worker);
        (Reverse(has_stopped), worker.steps.count, worker_counts[&get_innermost(worker)])
    });
    sorted
}

/// Returns what distinguishes the ending of `worker` from that of the run's other workers.
fn describe_worker_state(worker: &WorkerMetrics, analysis: &Analysis) -> Option<String> {
    if analysis.workers.len() == 1 {
        None
    } else if has_failed(worker) {
        worker.exit.map(describe_exit)
    } else if is_dead(worker, &analysis.ranks) {
        Some("dead".into())
    } else {
        (worker.truncated && !worker.live).then(|| "truncated".into())
    }
}

fn describe_exit(exit: Exit) -> String {
    let Some(signal) = exit.signal else {
        return format!("it exited with status {}", exit.code.unwrap_or_default());
    };
    let name = signal_hook::low_level::signal_name(signal).map_or_default(|name| format!(" ({name})"));
    format!("it was killed by signal {signal}{name}")
}

/// Writes the last ranges that the stepping thread entered, unless it still has open ranges, which are more exact.
fn write_last_ranges(writer: &mut TextWriter, worker: &WorkerMetrics) {
    let has_open_range =
        worker.open_ranges.iter().any(|range| worker.thread.as_ref().is_none_or(|thread| *thread == range.thread));
    if has_open_range || worker.last_ranges.is_empty() {
        return;
    }
    let innermost = &worker.last_ranges[worker.last_ranges.len().saturating_sub(MAX_RANGES)..];
    let names: Vec<_> = innermost.iter().map(|range| range.name.as_str()).collect();
    let source = innermost.iter().rev().find_map(|range| Some((&range.name, range.source.as_ref()?)));
    let source = source.map_or_default(|(name, source)| format!(" ({name} is at {source})"));
    // A truncated recording may lack the thread's final ranges.
    let verb = if worker.truncated { "recorded" } else { "entered" };
    writer.write_indented("    ", &format!("last ranges {verb}: {}{source}", names.join(" > ")));
}

/// Writes each thread's open ranges, starting with the thread whose innermost range is oldest.
fn write_open_ranges(writer: &mut TextWriter, worker: &WorkerMetrics) {
    let mut threads: Vec<_> = worker.open_ranges.chunk_by(|a, b| a.thread_id == b.thread_id).collect();
    threads.sort_by_key(|ranges| Reverse(ranges.last().map(|range| range.age_ns)));
    for ranges in threads.iter().take(MAX_THREADS) {
        let innermost = &ranges[ranges.len().saturating_sub(MAX_RANGES)..];
        let open = innermost
            .iter()
            .map(|range| format!("{} ({})", range.path.last().map_or("", |name| name), format_duration(range.age_ns)));
        writer.write_indented("    ", &format!("{}: {}", ranges[0].thread, open.collect::<Vec<_>>().join(" > ")));
    }
    write_omitted_count(writer, "    ", threads.len().saturating_sub(MAX_THREADS), "more thread");
}

fn write_omitted_count(writer: &mut TextWriter, indent: &str, omitted_count: usize, noun: &str) {
    if omitted_count > 0 {
        writer.write_indented(indent, &format!("and {}, which --json lists", pluralize(omitted_count as u64, noun)));
    }
}
