//! The sentences of each kind of note.

use stepscope_analysis::metrics::{Abstention, SimulationCheck};
use stepscope_analysis::notes::{GpuTiming, MemoryGrowth, PhaseShare};
use stepscope_analysis::{FindingKind, MIN_GAIN_FRACTION, Note};
use stepscope_profile::InputNote;

use super::labels::{BETWEEN_STEPS, escape_backticks, get_sync_level_name, quote};
use super::variation::{describe_cycle, describe_unattributed_time};
use crate::units::{format_duration, format_percent, format_quantity, format_whole_percent, pluralize};

/// Returns `note` as sentences.
pub fn describe_note(note: &Note) -> String {
    match note {
        Note::NoSignificantCause => {
            format!("No single cause costs {} of the step.", format_whole_percent(MIN_GAIN_FRACTION))
        }
        Note::Abstained(check) => describe_abstention(check),
        Note::TracerCost { kind, gain_fraction, has_untraced_steps } => {
            let cause = match kind {
                FindingKind::LaunchBound => "Launches cost",
                FindingKind::HostWork => "Host code costs",
                _ => "Blocking calls cost",
            };
            let measurement = if *has_untraced_steps {
                "trace more steps, with `stepscope trace`"
            } else {
                "time the loop without the profiler, and compare that with the GPU's busy time"
            };
            format!(
                "{cause} {} of a traced step, but the tracer's own cost could explain that. To tell, {measurement}.",
                format_whole_percent(*gain_fraction)
            )
        }
        Note::VaryingShapes(fraction) => format!(
            "Launches cost {} of the step, but a graph needs one shape, and padding these batches would cost as much. \
             Put more work in each launch, with fewer and larger micro-batches or fused kernels.",
            format_whole_percent(*fraction)
        ),
        Note::TruncatedSteps(count) => {
            format!("Records are missing or invalid in {}, which no finding uses.", pluralize(*count, "traced step"))
        }
        Note::LargestPhase(phase) => describe_largest_phase(phase),
        Note::KernelsNotTraced { gpu_timing, largest_phase } => {
            let phase = largest_phase.as_ref().map_or_default(|phase| describe_largest_phase(phase) + " ");
            let coverage = match gpu_timing {
                GpuTiming::Absent => "Only host times were measured",
                GpuTiming::SmallQueueLag => "The GPU keeps up with the host, so the host is the bottleneck",
                GpuTiming::LargeQueueLag => "No kernels were traced",
            };
            format!("{phase}{coverage}. On a GPU, `stepscope run` and `stepscope trace` show what it waits for.")
        }
        Note::Unattributed { fraction, is_inside_graph } => describe_unattributed_time(*fraction, *is_inside_graph),
        Note::Cycle(cycle) => describe_cycle(cycle),
        Note::DebugBuild => "This was a debug build, so host times mislead. Build with --release.".into(),
        Note::SyncEnabled(level) => format!(
            "Sync was on ({}), so the GPU was idle at the ends of ranges and steps were slower.",
            get_sync_level_name(*level)
        ),
        Note::LaunchBlocking => {
            "Each launch waited for its kernel, which slows steps and hides their causes. Unset CUDA_LAUNCH_BLOCKING."
                .into()
        }
        Note::MemoryGrowth(growth) => describe_memory_growth(growth),
        Note::Slowdown { initial_step_ns, final_step_ns } => format!(
            "The run slows over time, from {} to {} a step. Look for state that grows, or a GPU that throttles.",
            format_duration(*initial_step_ns),
            format_duration(*final_step_ns)
        ),
        Note::Input(note) => describe_input_note(note),
    }
}

/// States what is unknown, and how to measure it.
fn describe_abstention(check: &SimulationCheck) -> String {
    let steps = pluralize(check.steps, "traced step");
    let reason = match check.abstention {
        None | Some(Abstention::NoWholeStep) => "no step was traced whole. Trace several whole steps".into(),
        Some(Abstention::TooFewSteps { required_count }) => {
            format!("{steps} cannot stand for this run. Trace at least {required_count}, with `stepscope trace`")
        }
        Some(Abstention::LaunchBlocking) => "each launch blocked. Unset CUDA_LAUNCH_BLOCKING".into(),
        Some(Abstention::LaunchesDeferred) => "another thread launches the work, and its waits for the loop are not \
                                               traced. Time the loop without the code in question"
            .into(),
        Some(Abstention::NotReproduced) => format!(
            "the simulation of {steps} is {} off, so they depend on something that the trace lacks. Trace again, with \
             every process that uses the GPU",
            format_percent(check.replay_error.unwrap_or(0.0))
        ),
    };
    format!("What a change on the host would gain is unknown: {reason}.")
}

fn describe_input_note(note: &InputNote) -> String {
    match note {
        InputNote::Damaged { path, first, other_count, unread_from } => {
            let others = if *other_count > 0 { format!(" (and at {other_count} more)") } else { String::new() };
            match unread_from {
                Some(offset) => format!("{path} is {first}{others}. Nothing from byte {offset} on is used."),
                None => format!("{path} is {first}{others}. Its intact frames are used."),
            }
        }
        InputNote::Unreadable { path, cause } => format!("{path} was skipped: {cause}."),
        InputNote::InvalidEvents { path, count, first_cause } => {
            format!("{path} has events that are not valid JSON. Skipped: {count}. The first error: {first_cause}.")
        }
        InputNote::StepsInferred => "The input names no steps, so they were inferred from the repetition in its \
             launches. If one is not a whole iteration of the loop, annotate the loop or pass --step."
            .into(),
        InputNote::NotATrace { path } => format!("{path} is not a trace, and was skipped."),
        InputNote::OtherToolsSkipped { directory } => {
            format!("{directory} also holds other tools' files, which were skipped. Name them to read them.")
        }
        InputNote::LatestOfRuns { run_count, previous_path } => format!(
            "This is the latest of {run_count} runs in the input. To see another, name its files; the one before \
             starts with {previous_path}."
        ),
        InputNote::UncertainRun => "No id shows which recordings belong to this run, so they were grouped by their \
             times, and may be of different jobs. Give all ranks of a job the same `STEPSCOPE_RUN`."
            .into(),
        InputNote::WindowsSkipped { count } => format!(
            "Kernel windows left out to limit the report's memory: {count}. Report on one rank's file to read more of its own."
        ),
        InputNote::LatestOfTraces => {
            "The input has several traces of one process, and this is the last. Name another to see it.".into()
        }
        InputNote::PartialExport { first_step, last_step } => format!(
            "This export has the detail of steps {first_step} to {last_step} only. Times and counts are the \
             whole run's."
        ),
        InputNote::Verbatim(text) => text.clone(),
    }
}

fn describe_largest_phase(phase: &PhaseShare) -> String {
    let share = format_whole_percent(phase.share);
    match &phase.range_name {
        Some(name) => format!("The largest part of the step is {} ({share}).", quote(name)),
        None => format!(
            "The largest part of the step is {BETWEEN_STEPS} ({share}). `stepscope::steps(loader)` times a loader."
        ),
    }
}

fn describe_memory_growth(growth: &MemoryGrowth) -> String {
    let lead = match growth.cupti {
        Some(cupti) => format!(
            "CUPTI may hold {} for the recording's {}. If that is not all of it, look",
            format_quantity(cupti.bytes, "B"),
            pluralize(cupti.window_count, "kernel window")
        ),
        None => "Look".into(),
    };
    format!(
        "The {} keeps growing, from {} to {}. {lead} for tensors that outlive their step.",
        escape_backticks(&growth.counter_name),
        format_quantity(growth.initial_bytes, "B"),
        format_quantity(growth.final_bytes, "B")
    )
}
