//! The sentences of the findings and notes that come from the breakdowns of one worker's steps.

use stepscope_analysis::evidence::{CpuContention, CpuDelayKind, LoaderWait, SlowStepCause, SlowSteps, Slowdown};
use stepscope_analysis::metrics::Cycle;

use super::labels::{format_location, format_locations, quote};
use crate::units::{format_count, format_duration, format_whole_percent, pluralize};

pub(super) fn describe_loader_wait(wait: &LoaderWait) -> String {
    let is_single = wait.thread_count == 1;
    let activity = if wait.is_prefetching {
        let verb = if is_single { "is" } else { "are" };
        format!("{verb} busy {} of the time", format_whole_percent(wait.busy_fraction))
    } else {
        format!("{} only during that wait", if is_single { "works" } else { "work" })
    };
    format!(
        "The loop waits {} of each step in {} for {}, whose {} {activity}.",
        format_whole_percent(wait.wait_fraction),
        format_location(&wait.wait_location),
        format_location(&wait.loader_location),
        pluralize(wait.thread_count, "thread"),
    )
}

pub(super) fn describe_slow_steps(steps: &SlowSteps) -> String {
    let growth = format_duration(steps.growth_ns);
    let cause = match &steps.cause {
        SlowStepCause::Unknown => "None of them is known in detail.".into(),
        SlowStepCause::Unattributed => format!("Code in no range adds {growth} to them."),
        SlowStepCause::ExtraCalls(location) => format!("Extra calls of {} add {growth}.", format_location(location)),
        SlowStepCause::GpuWork(location) => {
            format!("Only they have the GPU work of {}, which adds {growth}.", format_location(location))
        }
        SlowStepCause::HostTime(location)
        | SlowStepCause::Loading(location)
        | SlowStepCause::ModelHostTime(location) => {
            format!("Host time in {} adds {growth} to them.", format_location(location))
        }
    };
    let mut text = format!(
        "{} of {} steps take {}, where most take {}. {cause}",
        format_count(steps.slow_step_count),
        format_count(steps.step_count),
        format_duration(steps.slow_step_ns),
        format_duration(steps.normal_step_ns)
    );
    if steps.may_be_gpu_wait {
        text += " If that time is a wait for the GPU, their batches may just be larger. \
                 To tell, give the launches and the wait a range each.";
    }
    text
}

pub(super) fn get_slow_step_advice(cause: &SlowStepCause) -> &'static str {
    match cause {
        SlowStepCause::Unknown => "Find the cause in a recording or an export that holds one of them, and remove it",
        SlowStepCause::Unattributed => "Put ranges around what the loop does only occasionally",
        SlowStepCause::ExtraCalls(_) | SlowStepCause::GpuWork(_) => {
            "If that is evaluation, put it in `stepscope::step_named(\"eval\")`; otherwise do it less often"
        }
        SlowStepCause::HostTime(_) => "Move that to a background thread, or do it less often",
        SlowStepCause::Loading(_) => "Prefetch more batches, and keep the loader running from one epoch to the next",
        SlowStepCause::ModelHostTime(_) => {
            "Look there for occasional work: compiling or tuning for a new shape, allocation, or garbage collection"
        }
    }
}

pub(super) fn describe_slowdown(slowdown: &Slowdown) -> String {
    let side = if slowdown.is_on_host { "host time" } else { "GPU work" };
    let ranges = match &slowdown.locations[..] {
        [] => "many ranges".into(),
        locations => format_locations(locations),
    };
    format!(
        "From step {} on, steps take {} instead of {}. What grew is the {side} of {ranges}.",
        slowdown.first_step,
        format_duration(slowdown.later_step_ns),
        format_duration(slowdown.earlier_step_ns)
    )
}

pub(super) fn get_slowdown_advice(slowdown: &Slowdown) -> &'static str {
    if slowdown.is_on_host {
        "Find what changed at that step, such as the data's source, a cache that filled or a schedule"
    } else {
        "Find what changed at that step, such as the batch's shape, unfrozen layers or the GPU's clock"
    }
}

pub(super) fn describe_cpu_contention(contention: &CpuContention) -> String {
    let reason = match contention.kind {
        CpuDelayKind::RunQueue => "no CPU core is free",
        CpuDelayKind::Throttled => "its cgroup has exhausted its CPU quota",
        CpuDelayKind::Stopped => "its process is stopped, as by SIGSTOP",
    };
    let mut text = format!(
        "The stepping thread cannot run for {} a step, mostly because {reason}.",
        format_duration(contention.delay_ns)
    );
    if contention.slow_step_count > 0 {
        text += &format!(" That explains {}.", pluralize(contention.slow_step_count, "slow step"));
    }
    text
}

pub(super) fn get_contention_advice(kind: CpuDelayKind) -> &'static str {
    match kind {
        CpuDelayKind::RunQueue => "Run fewer busy threads or processes on these cores, or give the job more cores",
        CpuDelayKind::Throttled => "Raise the container's CPU limit, or run fewer busy threads in it",
        CpuDelayKind::Stopped => "Find what stops the process, such as a debugger, job control or a scheduler",
    }
}

pub(super) fn describe_cycle(cycle: &Cycle) -> String {
    format!(
        "The steps form a cycle of {}, as in gradient accumulation: {} recurs every {}.",
        cycle.steps,
        quote(&cycle.range),
        format_duration(cycle.cycle_ns)
    )
}

pub(super) fn describe_unattributed_time(fraction: f64, is_inside_graph: bool) -> String {
    let share = format_whole_percent(fraction);
    if is_inside_graph {
        format!(
            "{share} of the step is unattributed, inside one graph launch: the GPU runs nothing between two of the \
             graph's operations. Look for a host node, a wait for an external event, or nodes that were not traced."
        )
    } else {
        format!(
            "{share} of the step is unattributed: work has been launched, but the GPU runs none of it. It may wait for \
             another stream, rank or process, or run work that was not traced."
        )
    }
}
