//! What to do about each kind of finding, and what that would gain.

use stepscope_analysis::evidence::{HostWork, LaunchRemedy, RequiredThreads};
use stepscope_analysis::{Evidence, Finding};
use stepscope_profile::Role;

use super::ranks::{format_straggler_advice, get_communication_advice};
use super::remedies::{Topic, get_remedy, get_vendor_terms};
use super::variation::{get_contention_advice, get_slow_step_advice, get_slowdown_advice};
use crate::units::{format_count, format_duration, pluralize};

/// Returns what to do about `finding`, without a final full stop.
pub fn describe_advice(finding: &Finding) -> String {
    let framework = finding.source.framework;
    let terms = get_vendor_terms(finding.source.vendor);
    let format_remedy = |topic| get_remedy(topic, framework).replace("{graph}", terms.graph);
    match &finding.evidence {
        Evidence::Sync(sync) if sync.may_order_streams => format!(
            "If the wait only orders two streams, {}. Otherwise it is for a value. {}",
            format_remedy(Topic::StreamOrdering),
            format_remedy(Topic::ReadBack)
        ),
        Evidence::Sync(_) => format_remedy(Topic::ReadBack),
        Evidence::HostWork(work) => advise_on_host_work(finding, work),
        Evidence::LoaderWait(wait) if !wait.is_prefetching => advise_threads(wait.required_threads, |threads| {
            format!("Prefetch: load the next batches during the step, behind a bounded channel, on {threads} in total")
        }),
        Evidence::LoaderWait(wait) => {
            advise_threads(wait.required_threads, |threads| format!("Give it more workers, {threads} in total"))
        }
        Evidence::LaunchBound(launches) => match launches.remedy {
            LaunchRemedy::CudaGraph => format_remedy(Topic::Graph),
            LaunchRemedy::FusedOptimizer { .. } => format_remedy(Topic::FusedOptimizer),
        },
        Evidence::Allocation(_) => format_remedy(Topic::Allocation),
        Evidence::Compilation(_) => format_remedy(Topic::Compilation),
        Evidence::PageableCopy(_) => format_remedy(Topic::PinnedMemory),
        Evidence::CopyBound(_) => {
            "Copy less: send a compact type and convert it on the device, or keep the data on the device".into()
        }
        Evidence::SlowSteps(steps) => get_slow_step_advice(&steps.cause).into(),
        Evidence::Slowdown(slowdown) => get_slowdown_advice(slowdown).into(),
        Evidence::CpuContention(contention) => get_contention_advice(contention.kind).into(),
        Evidence::Straggler(straggler) => format_straggler_advice(straggler),
        Evidence::RotatingStraggler(_) => {
            "Give the ranks equal work in each step, as by grouping samples of similar length into each global batch"
                .into()
        }
        Evidence::Communication(communication) => get_communication_advice(communication.collective).into(),
        Evidence::GpuBusy(busy) => {
            let lead = if busy.is_saturated { "Only less GPU work will help" } else { "Less GPU work will help most" };
            format!("{lead}: {}, and {} on the top kernels", format_remedy(Topic::GpuWork), terms.kernel_profiler)
        }
        Evidence::GpuBacklog(_) => {
            "Only less GPU work will help; `stepscope run` shows which kernels take the time".into()
        }
    }
}

/// Advises another thread only for code on which the model's computation need not wait.
fn advise_on_host_work(finding: &Finding, work: &HostWork) -> String {
    let is_loading = work.role == Some(Role::Loading);
    if work.role.is_some_and(Role::is_model_computation) || (work.has_gpu_launches && !is_loading) {
        let target = work.overlappable_ns.map_or("remove it".into(), |ns| format!("cut it to {}", format_duration(ns)));
        return format!("Find that code with a CPU profiler or more ranges, and {target}");
    }
    advise_threads(work.required_threads, |threads| {
        let alternative = work.overlappable_ns.map_or_default(|ns| format!(", or cut it to {}", format_duration(ns)));
        if !is_loading {
            return format!("Run it on {threads} in the background, behind a bounded channel{alternative}");
        }
        // A loader's existing workers deliver one batch a step, however much of their work the loop waits for.
        let shortest_step = finding.predicted_interval.map(|limits| limits.low_ns).or(finding.predicted_step_ns);
        let speedup = finding.step_ns.0 / shortest_step.map_or(1, |step| step.0.max(1)) + 1;
        let remedy = get_remedy(Topic::Prefetch, finding.source.framework);
        remedy.replace("{threads}", threads).replace("{speedup}", &format_count(speedup)) + &alternative
    })
}

/// Returns the result of `format_advice` for the thread count, or advises optimizing if that count is impractical.
fn advise_threads(required: RequiredThreads, format_advice: impl FnOnce(&str) -> String) -> String {
    let threads = pluralize(required.count, "thread");
    if required.is_practical {
        format_advice(&threads)
    } else {
        format!("Make that work cheaper, since hiding it takes {threads}")
    }
}

/// Returns the advice for `finding`, its predicted step time and the number of steps that it rests on.
pub(crate) fn describe_advice_with_prediction(finding: &Finding) -> String {
    let advice = describe_advice(finding);
    let steps = pluralize(finding.step_count, "step");
    let Some(predicted) = finding.predicted_step_ns else { return format!("{advice} (from {steps}).") };
    let speedup = finding.step_ns.as_f64() / predicted.as_f64().max(1.0);
    let limits = finding.predicted_interval.map(|limits| [limits.low_ns, limits.high_ns].map(format_duration));
    let limits = limits.filter(|[low, high]| low != high).map_or_default(|[low, high]| format!("{low} to {high}, "));
    let mut text = format!(
        "{advice}: {} -> about {} a step ({speedup:.2}x; {limits}from {steps}).",
        format_duration(finding.step_ns),
        format_duration(predicted)
    );
    if let Some(cumulative) = finding.cumulative_step_ns {
        text += &format!(" With the earlier fixes too, {}.", format_duration(cumulative));
    }
    if let Evidence::LaunchBound(launches) = &finding.evidence
        && let LaunchRemedy::FusedOptimizer { graph_step_ns } = launches.remedy
    {
        let graph = get_vendor_terms(finding.source.vendor).graph;
        text += &format!(" The whole step as a {graph} would take {}.", format_duration(graph_step_ns));
    }
    text
}
