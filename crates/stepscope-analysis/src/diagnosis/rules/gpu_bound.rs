//! Steps whose time is the GPU's own work: its kernels, or its copies. These findings predict nothing.

use stepscope_model::Nanoseconds;

use crate::diagnosis::context::AnalysisContext;
use crate::evidence::{CopyBound, Evidence, GpuBacklog, GpuBusy, KernelShare};
use crate::finding::Finding;
use crate::metrics::{Abstention, ShareBasis, TracedMetrics, TransferKind, WorkerMetrics, is_communication_kernel};
use crate::numeric::round_ns;

/// Returns a finding if traced steps show a busy GPU or, without usable ones, if timing events show a backlog.
pub(super) fn find_gpu_bound(context: &AnalysisContext<'_>) -> Option<Finding> {
    let check = context.simulation_check.as_ref();
    // The GPU's busy time needs no simulation, but it does need steps that stand for the run.
    let is_usable = |abstention| matches!(abstention, Abstention::LaunchesDeferred | Abstention::NotReproduced);
    let (Some(check), Some(traced)) =
        (check.filter(|check| check.abstention.is_none_or(is_usable)), &context.metrics.traced)
    else {
        return Some(context.create_finding(Evidence::GpuBacklog(check_queue_lag(context.metrics)?), None, None));
    };
    let busy_fraction = compute_busy_fraction(context, traced)?;
    if busy_fraction < context.config.min_busy_fraction {
        return None;
    }
    let evidence = match check_copies(context.metrics, traced, busy_fraction) {
        Some(copies) => Evidence::CopyBound(copies),
        None => Evidence::GpuBusy(collect_kernel_evidence(context, busy_fraction)?),
    };
    Some(Finding { step_count: check.steps, ..context.create_finding(evidence, None, None) })
}

/// Returns the GPU's busy time in the traced steps, as a fraction of their own time without any measured tracer cost.
fn compute_busy_fraction(context: &AnalysisContext<'_>, traced: &TracedMetrics) -> Option<f64> {
    let mut step_ns = traced.step_ns?.as_f64();
    if let Some(model) = context.model.as_ref().filter(|_| !traced.all_steps_traced) {
        step_ns = step_ns.min(model.get_baseline_step_ns());
    }
    Some((traced.busy_ns?.as_f64() / step_ns.max(1.0)).min(1.0))
}

fn collect_kernel_evidence(context: &AnalysisContext<'_>, busy_fraction: f64) -> Option<GpuBusy> {
    let host_fraction = context.model.as_ref().map_or(1.0 - busy_fraction, |model| {
        let host_causes = model.graph.causes.list().into_iter().filter(|cause| cause.kind.is_on_host());
        1.0 - model.predict_step_ns_without(host_causes) / context.step_ns().max(1.0)
    });
    // Communication that costs anything has a finding of its own.
    let kernels = context.metrics.kernels.as_ref()?.iter();
    let top_kernels = kernels.filter(|kernel| !is_communication_kernel(&kernel.full_name)).take(2);
    Some(GpuBusy {
        busy_fraction,
        is_saturated: host_fraction < context.config.min_gain_fraction,
        top_kernels: top_kernels
            .map(|kernel| KernelShare { name: kernel.name.clone(), fraction: kernel.share })
            .collect(),
    })
}

/// Returns the copies between host and device in the direction that takes longest, if they take longer than all kernels.
fn check_copies(metrics: &WorkerMetrics, traced: &TracedMetrics, busy_fraction: f64) -> Option<CopyBound> {
    let list_transfers = |kind| traced.transfers.iter().filter(move |transfer| transfer.kind == kind);
    let sum_time = |kind| list_transfers(kind).map(|transfer| transfer.total_ns).sum::<Nanoseconds>();
    let direction = [TransferKind::ToHost, TransferKind::ToDevice].into_iter().max_by_key(|&kind| sum_time(kind))?;
    let copy_time = sum_time(direction);
    let kernel_time: Nanoseconds = metrics.kernels.iter().flatten().map(|kernel| kernel.total_ns).sum();
    if copy_time <= kernel_time || traced.opaque_graphs {
        return None;
    }
    let transfer_time: Nanoseconds = traced.transfers.iter().map(|transfer| transfer.total_ns).sum();
    let step_fraction = busy_fraction * copy_time.as_f64() / (kernel_time + transfer_time).as_f64();
    let bytes: f64 = list_transfers(direction).map(|transfer| transfer.bytes as f64).sum();
    let copy_ns = round_ns(step_fraction * traced.step_ns?.as_f64());
    let bytes_per_second = 1e9 * bytes / copy_time.as_f64();
    Some(CopyBound { direction, step_fraction, bytes: bytes_per_second * copy_ns.as_f64() / 1e9, bytes_per_second })
}

/// Returns the queue lag if it exceeds two steps. Timing events cannot show idle gaps, but such a backlog rules them
/// out.
fn check_queue_lag(metrics: &WorkerMetrics) -> Option<GpuBacklog> {
    let breakdown = metrics.breakdown.as_ref()?;
    let queue_lag_ns = breakdown.queue_lag_ns?;
    let has_backlog = breakdown.basis == ShareBasis::GpuSpan && Some(queue_lag_ns / 2) > metrics.steps.mean_ns;
    has_backlog.then_some(GpuBacklog { queue_lag_ns })
}
