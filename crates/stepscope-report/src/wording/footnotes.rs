//! The sentences below the tables: what was excluded, sampled or dropped, and what recording cost.

use stepscope_analysis::metrics::{GpuTimeBreakdown, ShareBasis, StepBreakdown, TracedMetrics, WorkerMetrics};
use stepscope_model::Nanoseconds;
use stepscope_profile::DEVICE_MEMORY_COUNTER_PREFIX;

use super::labels::{escape_backticks, format_range, quote};
use crate::units::{format_duration, format_percent, format_quantity, format_whole_percent, pluralize};

const MAX_COUNTERS: usize = 4;
const MAX_NOTICES: usize = 3;

/// Returns the footnotes for `worker`, which is one of the run's `workers`.
pub(crate) fn collect_footnotes(worker: &WorkerMetrics, workers: &[WorkerMetrics]) -> Vec<String> {
    let has_no_ranges = worker.ranges.is_empty() && !worker.recorded && !worker.truncated;
    let footnotes = [
        describe_dropped_events(workers),
        describe_missing_steps(worker),
        describe_warm_up(worker),
        describe_discarded_events(worker),
        has_no_ranges.then(|| "The trace has no ranges. Capture NVTX too, with `nsys profile -t cuda,nvtx`.".into()),
        describe_gpu_coverage(worker, workers),
        worker.traced.as_ref().map(|traced| describe_traced_steps(traced, worker)),
        describe_counters(worker),
        describe_overhead(worker),
    ];
    let notices = worker.notices.iter().take(MAX_NOTICES).map(|notice| format!("While recording: {notice}."));
    footnotes.into_iter().flatten().chain(notices).collect()
}

fn describe_dropped_events(workers: &[WorkerMetrics]) -> Option<String> {
    let dropped_count = workers.iter().map(|worker| worker.dropped).fold(0, u64::saturating_add);
    (dropped_count > 0).then(|| {
        format!(
            "{} dropped, so the counts and totals are too low. Raise STEPSCOPE_MAX_MEMORY, unless the disk was full.",
            pluralize(dropped_count, "event")
        )
    })
}

fn describe_missing_steps(worker: &WorkerMetrics) -> Option<String> {
    let alternative =
        if worker.recorded { "a span with `layer().step(\"name\")`" } else { "the trace's own with --step" };
    (worker.steps.count == 0 && !worker.truncated)
        .then(|| format!("No steps were found. Mark them with `stepscope::steps(loader)`, or name {alternative}."))
}

fn describe_warm_up(worker: &WorkerMetrics) -> Option<String> {
    let warm_up = worker.steps.warm_up;
    let steps = match warm_up.count.checked_sub(1)? {
        0 => "step 0".into(),
        last => format!("steps 0 to {last}"),
    };
    Some(format!("Excluded as warm-up: {steps} ({}).", format_duration(warm_up.total_ns)))
}

fn describe_discarded_events(worker: &WorkerMetrics) -> Option<String> {
    let reason =
        if worker.recorded { "had no timestamps or overflowed a kernel window" } else { "had invalid timestamps" };
    (worker.discarded > 0).then(|| format!("Discarded {} that {reason}.", pluralize(worker.discarded, "event")))
}

/// Describes which GPU measurements the worker has, or why it has none.
fn describe_gpu_coverage(worker: &WorkerMetrics, workers: &[WorkerMetrics]) -> Option<String> {
    if worker.recorded {
        Some(describe_gpu_sampling(worker))
    } else if worker.traced.is_some() {
        worker.breakdown.as_ref().and_then(describe_share_basis)
    } else if workers.iter().any(|other| other.traced.is_some()) {
        Some("The GPU work is another process's; --json has it.".into())
    } else if worker.truncated {
        Some("What is left of the trace has no GPU events.".into())
    } else {
        Some("The trace has no GPU events. Capture CUDA activity too.".into())
    }
}

fn describe_share_basis(breakdown: &StepBreakdown) -> Option<String> {
    let lag = format_duration(breakdown.queue_lag_ns?);
    Some(match breakdown.basis {
        ShareBasis::GpuSpan => format!("The GPU ran {lag} behind the host, so shares are of GPU spans."),
        ShareBasis::Host => format!("The GPU kept up with the host (lag {lag}), so shares are of host time."),
    })
}

/// Describes how many of a recording's steps have timing events.
fn describe_gpu_sampling(worker: &WorkerMetrics) -> String {
    if worker.ranges.iter().all(|range| range.gpu_span_calls == 0) {
        return "There are no GPU times. On a GPU, call `stepscope::cuda::attach(&stream)` on the thread that \
                launches."
            .into();
    }
    if let Some(breakdown) = &worker.breakdown
        && let Some(basis) = describe_share_basis(breakdown)
    {
        let step_range = worker.ranges.iter().find(|range| Some(range.node) == breakdown.rows[0].node);
        let sampled_count = step_range.map_or(0, |range| range.gpu_span_calls);
        return format!(
            "{basis} GPU spans were sampled in {sampled_count} of {}.",
            pluralize(worker.steps.count, "step")
        );
    }
    "GPU spans are means over the calls that were sampled.".into()
}

fn describe_traced_steps(traced: &TracedMetrics, worker: &WorkerMetrics) -> String {
    let mut text = match &worker.gpu_time {
        Some(gpu_time) => describe_gpu_time(gpu_time),
        None if traced.truncated_steps > 0 => "The GPU's busy time is unknown, because records are missing.".into(),
        None => format!("The GPU was busy for {} of the traced time.", format_percent(traced.utilisation)),
    };
    if traced.all_steps_traced {
        text += " All times include the tracer's own cost.";
    } else if let (Some(traced_step), Some(median)) = (traced.step_ns, worker.steps.median_ns) {
        let is_plural = traced.steps != 1;
        text += &format!(
            " The {} took {}{}, against a median of {}, and {} excluded from the step times.",
            pluralize(traced.steps, "traced step"),
            format_duration(traced_step),
            if is_plural { " each" } else { "" },
            format_duration(median),
            if is_plural { "are" } else { "is" }
        );
    }
    if let Some(exposed) = traced.exposed_communication_ns {
        text += &format!(" {} of communication a step does not overlap compute.", format_duration(exposed));
    }
    if traced.launches_deferred {
        text += " Another thread launches the work asynchronously, so only steps have GPU metrics, not ranges.";
    }
    if traced.opaque_graphs {
        text += " Graphs were timed whole; nsys shows their kernels with --cuda-graph-trace=node.";
    }
    if traced.uncorrelated_operations > 0 {
        let operations = pluralize(traced.uncorrelated_operations, "operation");
        text += &format!(" No range has the {operations} whose launch was not traced.");
    }
    text
}

/// Describes the GPU's busy, idle and latency shares, and names the range with the most idle time if that exceeds 5%.
fn describe_gpu_time(gpu_time: &GpuTimeBreakdown) -> String {
    let format_share = |time: Nanoseconds| format_whole_percent(time.as_f64() / gpu_time.step_ns.as_f64().max(1.0));
    let idle_time = gpu_time.idle_by_range.iter().map(|idle| idle.idle_ns).sum();
    let is_unattributed_shown = gpu_time.unattributed_ns >= gpu_time.step_ns / 200;
    let unattributed = if is_unattributed_shown {
        format!(", {} unattributed", format_share(gpu_time.unattributed_ns))
    } else {
        String::new()
    };
    let mut largest_part = String::new();
    if let Some(idle) = gpu_time.idle_by_range.first()
        && idle.idle_ns > gpu_time.step_ns / 20
        && let Some(name) = idle.path.last()
    {
        largest_part = format!(" ({} in {})", format_share(idle.idle_ns), quote(name));
    }
    format!(
        "GPU in a traced step: {} busy, {} idle{largest_part}, {} launch latency{unattributed}.",
        format_share(gpu_time.busy_ns),
        format_share(idle_time),
        format_share(gpu_time.latency_ns)
    )
}

/// Lists the peak of each device memory counter, and the latest value of each other counter.
fn describe_counters(worker: &WorkerMetrics) -> Option<String> {
    let values = worker.counters.iter().take(MAX_COUNTERS).map(|counter| match counter.max {
        Some(peak) if counter.name.starts_with(DEVICE_MEMORY_COUNTER_PREFIX) => {
            format!("{} at most {}", counter.name, format_quantity(peak, "B"))
        }
        _ => format!("{} {}", counter.name, counter.last as f32),
    });
    let values: Vec<_> = values.collect();
    (!values.is_empty()).then(|| format!("Counters: {}.", escape_backticks(&values.join("; "))))
}

fn describe_overhead(worker: &WorkerMetrics) -> Option<String> {
    let overhead = worker.overhead.as_ref()?;
    let format_share = |time: Nanoseconds| format_percent(time.as_f64() / worker.duration_ns.as_f64().max(1.0));
    let mut text = format!(
        "Recording cost the program's threads {} of a core, and its writer {}.",
        format_share(overhead.ranges_ns.saturating_add(overhead.gpu_events_ns)),
        format_share(overhead.writer_ns)
    );
    if let Some(name) = &overhead.most_called_range {
        text += &format!(" Costliest: {}.", format_range(name, overhead.most_called_source.as_deref()));
    }
    if overhead.lost_timelines > 0 {
        let timelines = pluralize(overhead.lost_timelines, "timeline");
        text += &format!(" The disk was too slow for {timelines}; the metrics are complete.");
    }
    Some(text)
}
