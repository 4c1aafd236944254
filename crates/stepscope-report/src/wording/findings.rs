//! The title and the evidence of each kind of finding.

use stepscope_analysis::evidence::{GpuBusy, HostWork, HostWorkEffect};
use stepscope_analysis::metrics::TransferKind;
use stepscope_analysis::{Evidence, Finding, FindingKind};

use super::labels::{format_location, format_locations, format_range, quote};
use super::ranks::{describe_rotating_straggler, describe_straggler};
use super::variation::{describe_cpu_contention, describe_loader_wait, describe_slow_steps, describe_slowdown};
use crate::units::{
    fit_to_width, format_count, format_duration, format_mean_count, format_quantity, format_whole_percent, pluralize,
};

/// Libraries' kernel names list their tuning parameters, which would fill several lines.
const MAX_KERNEL_NAME_WIDTH: usize = 64;

pub(crate) fn get_finding_title(kind: FindingKind) -> &'static str {
    match kind {
        FindingKind::Sync => "The host waits for the GPU",
        FindingKind::HostWork => "Host code delays the step",
        FindingKind::LaunchBound => "The step is launch-bound",
        FindingKind::Allocation => "Device memory is allocated in the step",
        FindingKind::PageableCopy => "A copy goes through pageable memory",
        FindingKind::Compilation => "GPU code is loaded in the step",
        FindingKind::CopyBound => "The step is copy-bound",
        FindingKind::SlowSteps => "Some steps are slow",
        FindingKind::Slowdown => "The run slows down part-way",
        FindingKind::CpuContention => "The loop waits for a CPU core",
        FindingKind::Straggler => "One rank delays the others",
        FindingKind::Communication => "Communication does not overlap compute",
        FindingKind::GpuBound => "The step is GPU-bound",
    }
}

/// Returns the sentences that state what the run shows for `finding`.
pub fn describe_evidence(finding: &Finding) -> String {
    match &finding.evidence {
        Evidence::Sync(sync) => format!(
            "The host waits {} a step in {}, in {} of {}{}. The GPU's queue is then empty, so it is idle until the \
             next launch.",
            format_duration(sync.wait_ns),
            format_locations(&sync.locations),
            format_call_count(sync.call_count),
            format_functions(&sync.functions),
            sync.python_caller.as_ref().map_or_default(|caller| format!(
                " from {}",
                format_range(&caller.name, Some(&caller.source.to_string()))
            ))
        ),
        Evidence::HostWork(work) => describe_host_work(work),
        Evidence::LoaderWait(wait) => describe_loader_wait(wait),
        Evidence::LaunchBound(launches) => format!(
            "The GPU is idle between launches. A step has {} with a median duration of {}, and the CPU time per kernel \
             launch is {}. The most, {}, come from {}.",
            pluralize(launches.operation_count, "operation"),
            format_duration(launches.median_operation_ns),
            format_duration(launches.cpu_ns_per_launch),
            format_count(launches.top_operation_count),
            format_location(&launches.top_location)
        ),
        Evidence::Allocation(allocation) => format!(
            "Memory is allocated or freed {:.1} times a step in {}, which blocks the host for {} ({}).",
            allocation.call_count,
            format_locations(&allocation.locations),
            format_duration(allocation.host_ns),
            format_functions(&allocation.functions)
        ),
        Evidence::Compilation(loads) => format!(
            "GPU code is compiled or loaded {:.1} times a step in {}, which blocks the host for {} ({}).",
            loads.call_count,
            format_locations(&loads.locations),
            format_duration(loads.host_ns),
            format_functions(&loads.functions)
        ),
        Evidence::CopyBound(copies) => format!(
            "{} take {} of each step: {} at {}.",
            if copies.direction == TransferKind::ToDevice { "Uploads" } else { "Downloads" },
            format_whole_percent(copies.step_fraction),
            format_quantity(copies.bytes, "B"),
            format_quantity(copies.bytes_per_second, "B/s")
        ),
        Evidence::PageableCopy(copy) => format!(
            "Each step copies {} through pageable memory in {}, which blocks the host for {}.",
            format_quantity(copy.bytes, "B"),
            format_locations(&copy.locations),
            format_duration(copy.host_ns)
        ),
        Evidence::SlowSteps(steps) => describe_slow_steps(steps),
        Evidence::Slowdown(slowdown) => describe_slowdown(slowdown),
        Evidence::CpuContention(contention) => describe_cpu_contention(contention),
        Evidence::Straggler(straggler) => describe_straggler(finding, straggler),
        Evidence::RotatingStraggler(straggler) => describe_rotating_straggler(straggler),
        Evidence::Communication(communication) => format!(
            "For {} of each step the GPU runs only communication kernels, mostly those of {}.",
            format_duration(communication.exposed_ns),
            format_location(&communication.location)
        ),
        Evidence::GpuBusy(busy) => describe_gpu_busy(busy),
        Evidence::GpuBacklog(backlog) => {
            format!(
                "The GPU runs {} behind the host, so it always has work queued.",
                format_duration(backlog.queue_lag_ns)
            )
        }
    }
}

fn format_call_count(mean: f64) -> String {
    let count = format_mean_count(mean);
    format!("{count} {}", if count == "1" { "call" } else { "calls" })
}

fn format_functions(functions: &[String]) -> String {
    functions.iter().map(|function| quote(function)).collect::<Vec<_>>().join(" and ")
}

fn describe_host_work(work: &HostWork) -> String {
    let effect = match work.effect {
        HostWorkEffect::GpuIdle(fraction) => format!("The GPU waits {}", format_whole_percent(fraction)),
        HostWorkEffect::LaunchDelay(fraction) => format!("Launches wait {}", format_whole_percent(fraction)),
    };
    let duration = format_duration(work.work_ns);
    let cost = if work.has_gpu_launches {
        format!("in which the host spends {duration} in long intervals with no launch")
    } else {
        format!("which takes {duration} and launches nothing")
    };
    format!("{effect} of each step for {}, {cost}.", format_location(&work.location))
}

fn describe_gpu_busy(busy: &GpuBusy) -> String {
    let remainder =
        if busy.is_saturated { "nothing on the host delays it" } else { "no single cause explains the rest" };
    let mut text =
        format!("The GPU is busy for {} of each step, and {remainder}.", format_whole_percent(busy.busy_fraction));
    let kernels = busy.top_kernels.iter();
    let kernels: Vec<_> = kernels
        .map(|kernel| {
            format!(
                "{} ({})",
                quote(fit_to_width(&kernel.name, MAX_KERNEL_NAME_WIDTH).trim_end()),
                format_whole_percent(kernel.fraction)
            )
        })
        .collect();
    if !kernels.is_empty() {
        text += &format!(" The top kernels are {}.", kernels.join(" and "));
    }
    text
}
