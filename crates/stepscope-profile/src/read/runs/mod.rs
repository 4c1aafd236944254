//! Selecting one run from the recordings or traces of several.

mod grouping;
mod member;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use self::grouping::{Group, group_into_runs};
use self::member::read_members;
use super::diagnostics::Diagnostics;
use crate::{InputNote, Process, Profile};

/// Returns those of the recordings at `paths` that belong to the run that started last.
pub(super) fn select_latest_run(paths: Vec<PathBuf>, diagnostics: &mut Diagnostics) -> Vec<PathBuf> {
    if paths.len() == 1 {
        return paths;
    }
    let mut members = read_members(paths, diagnostics);
    // A file that ends inside its process frame cannot be assigned to a run, and holds no data to misattribute.
    let unidentified: Vec<_> = members.extract_if(.., |member| !member.has_info && !member.has_summary).collect();
    let mut runs = group_into_runs(members);
    let latest = runs.pop().unwrap_or_default();
    for member in runs.iter().flat_map(|run| &run.members).filter(|member| !member.is_complete()) {
        diagnostics.note_damage(&member.path, &member.damage, None);
    }
    if let Some(previous) = runs.last() {
        let previous_path = previous.members[0].path.display().to_string();
        diagnostics.add_note(InputNote::LatestOfRuns { run_count: runs.len() + 1, previous_path });
    }
    if latest.is_uncertain {
        diagnostics.add_note(InputNote::UncertainRun);
    }
    latest.members.into_iter().chain(unidentified).map(|member| member.path).collect()
}

/// Returns `paths`, and the intact recordings among `candidates` that share a run with one of them.
pub(super) fn add_peers(paths: &[PathBuf], candidates: Vec<PathBuf>, diagnostics: &mut Diagnostics) -> Vec<PathBuf> {
    let mut selected: BTreeSet<_> = paths.iter().cloned().collect();
    // An error in one of `paths` is reported when that is read in full, and other errors are irrelevant.
    let mut members = read_members(candidates, &mut Diagnostics::default());
    members.retain(|member| member.is_complete());
    let mut runs = group_into_runs(members);
    runs.retain(|run| run.members.iter().any(|member| selected.contains(&member.path)));
    if runs.iter().any(|run| run.is_uncertain) {
        diagnostics.add_note(InputNote::UncertainRun);
    }
    selected.extend(runs.into_iter().flat_map(|Group { members, .. }| members).map(|member| member.path));
    selected.into_iter().collect()
}

/// Of the traces that a repeating profiler schedule took of one process, retains the last.
///
/// Traces with the same rank and pid are successive, rather than concurrent, if their step numbers do not overlap.
pub(super) fn retain_latest_traces(profile: &mut Profile) {
    let get_key = |process: &Process| (process.summary.status.rank, process.info.pid());
    let mut latest_first_steps = BTreeMap::new();
    for process in &profile.processes {
        if let Some(first_step) = process.timeline.steps.iter().map(|step| step.number).min() {
            let latest = latest_first_steps.entry(get_key(process)).or_insert(first_step);
            *latest = first_step.max(*latest);
        }
    }
    let process_count = profile.processes.len();
    profile.processes.retain(|process| {
        let last_step = process.timeline.steps.iter().map(|step| step.number).max();
        last_step.is_none_or(|last_step| last_step >= latest_first_steps[&get_key(process)])
    });
    if profile.processes.len() < process_count {
        profile.notes.push(InputNote::LatestOfTraces);
    }
}
