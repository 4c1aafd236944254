//! The comparison of two runs as text and JSON.

use std::fmt;

use serde::{Serialize, Serializer};
use stepscope_analysis::diff::{Change, Condition, ConditionChange, Defect, Design, RangeTimeKind};
use stepscope_analysis::{AnalysisConfig, Diff};
use stepscope_profile::Profile;

use crate::text::TextWriter;
use crate::units::{format_duration, format_duration_or_dash, format_percent, pluralize};
use crate::wording::{format_path, get_sync_level_name};

const MAX_TABLE_ROWS: usize = 10;

/// A comparison of two runs that displays as text and serializes as JSON.
#[derive(Clone, Debug)]
pub struct DiffReport {
    /// The data that it presents.
    pub diff: Diff,
}

#[derive(Serialize)]
struct LabelledChange {
    name: String,
    #[serde(flatten)]
    change: Change,
}

/// A diff with its labels and sentences, in the layout of the JSON.
#[derive(Serialize)]
struct LabelledDiff {
    step: Option<LabelledChange>,
    ranges: Vec<LabelledChange>,
    kernels: Vec<LabelledChange>,
    notes: Vec<String>,
}

impl DiffReport {
    /// Compares the run `after` with the run `before`.
    pub fn new(before: &Profile, after: &Profile) -> Self {
        Self { diff: Diff::new(before, after) }
    }

    /// Returns a sentence for each reason why the runs cannot show that the step has not grown.
    pub fn describe_defects(&self) -> Vec<String> {
        let earlier = self.diff.before_defects.iter().map(|defect| describe_defect("earlier", defect));
        earlier.chain(self.diff.after_defects.iter().map(|defect| describe_defect("later", defect))).collect()
    }

    fn add_labels(&self) -> LabelledDiff {
        let diff = &self.diff;
        let ranges = diff.ranges.iter().map(|range| {
            let kind = match range.item.kind {
                RangeTimeKind::GpuBusy => "GPU busy",
                RangeTimeKind::Host => "host",
            };
            LabelledChange { name: format!("{} ({kind})", format_path(&range.item.path)), change: range.change }
        });
        let kernels =
            diff.kernels.iter().map(|kernel| LabelledChange { name: kernel.item.clone(), change: kernel.change });
        LabelledDiff {
            step: diff.step.map(|change| LabelledChange { name: "step".into(), change }),
            ranges: ranges.collect(),
            kernels: kernels.collect(),
            notes: self
                .describe_defects()
                .into_iter()
                .chain(diff.conditions.iter().map(describe_condition_change))
                .collect(),
        }
    }
}

impl Serialize for DiffReport {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.add_labels().serialize(serializer)
    }
}

impl fmt::Display for DiffReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let diff = self.add_labels();
        let mut writer = TextWriter::default();
        match &diff.step {
            Some(step) => writer.write_paragraph(&describe_step_change(&step.change)),
            None => writer.write_paragraph("One of the runs has no steps, so ranges are compared per call."),
        }
        for note in &diff.notes {
            writer.write_paragraph(note);
        }
        write_changes(&mut writer, "Ranges that changed", &diff.ranges);
        write_changes(&mut writer, "Kernels that changed", &diff.kernels);
        f.write_str(&writer.finish())
    }
}

fn describe_step_change(step: &Change) -> String {
    let times = format!("{} -> {}", format_duration_or_dash(step.before_ns), format_duration_or_dash(step.after_ns));
    let Some(noise) = step.noise_ns else { return format!("There are too few steps to test the step: {times}.") };
    let fraction = step.fraction().unwrap_or(0.0);
    let outcome = if step.changed {
        format!("{} {}", format_percent(fraction.abs()), if fraction > 0.0 { "longer" } else { "shorter" })
    } else if fraction.abs() > AnalysisConfig::DEFAULT.min_change_fraction {
        "within noise".into()
    } else {
        "unchanged".into()
    };
    let design = match step.design {
        Design::Unpaired => "",
        Design::Paired => " between steps of equal number",
        Design::PerItem => " for equal numbers of items",
    };
    format!("The step is {outcome}: {times}, with noise of {}{design}.", format_duration(noise))
}

/// Describes a `defect` of the run that `run_name` identifies.
fn describe_defect(run_name: &str, defect: &Defect) -> String {
    match *defect {
        Defect::MissingRanks { first_rank, count: 1 } => format!("The {run_name} run lacks rank {first_rank}."),
        Defect::MissingRanks { first_rank, count } => {
            format!("The {run_name} run lacks {count} ranks, of which the first is {first_rank}.")
        }
        Defect::Truncated(rank) => format!("In the {run_name} run, the file of rank {rank} is truncated."),
        Defect::Failed { rank, exit_code } => format!("In the {run_name} run, rank {rank} exited with {exit_code}."),
        Defect::TooFewSteps(count) => format!("The {run_name} run has only {}.", pluralize(count, "measured step")),
    }
}

fn describe_condition_change(change: &ConditionChange) -> String {
    let name = match change.before {
        Condition::Device(_) => "the GPU",
        Condition::Sync(_) => "sync",
        Condition::LaunchBlocking(_) => "CUDA_LAUNCH_BLOCKING",
        Condition::DebugBuild(_) => "debug assertions",
        Condition::AllStepsTraced(_) => "tracing of every step",
    };
    format!(
        "The runs differ in {name}: {}, then {}.",
        get_condition_value(&change.before),
        get_condition_value(&change.after)
    )
}

fn get_condition_value(condition: &Condition) -> &str {
    match *condition {
        Condition::Device(ref name) => name.as_deref().unwrap_or("unknown"),
        Condition::Sync(level) => level.map_or("off", get_sync_level_name),
        Condition::LaunchBlocking(is_on) | Condition::DebugBuild(is_on) | Condition::AllStepsTraced(is_on) => {
            if is_on {
                "on"
            } else {
                "off"
            }
        }
    }
}

/// Writes a table of the first `changes`, unless there are none.
fn write_changes(writer: &mut TextWriter, title: &str, changes: &[LabelledChange]) {
    if changes.is_empty() {
        return;
    }
    let suffix = if changes.len() > MAX_TABLE_ROWS {
        format!(" ({MAX_TABLE_ROWS} of {})", changes.len())
    } else {
        String::new()
    };
    writer.write_blank_line();
    writer.write_row(&format!("{title}{suffix}"), ["before", "after", "change", "noise"]);
    for LabelledChange { name, change } in changes.iter().take(MAX_TABLE_ROWS) {
        let cells = [
            format_duration_or_dash(change.before_ns),
            format_duration_or_dash(change.after_ns),
            change.fraction().map_or_default(|fraction| format!("{:+.1}%", 100.0 * fraction)),
            format_duration_or_dash(change.noise_ns),
        ];
        writer.write_row(name, cells);
    }
}
