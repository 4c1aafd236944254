//! Observations that affect how the findings should be read, but that have no prediction.

use stepscope_model::{Nanoseconds, median};
use stepscope_profile::{DEVICE_MEMORY_COUNTER_PREFIX, InputNote};

use crate::config::AnalysisConfig;
use crate::finding::{Finding, FindingKind};
use crate::metrics::{Abstention, Cycle, RowKind, SimulationCheck, StepBreakdown, SyncLevel, WorkerMetrics};
use crate::numeric::{get_part, round_ns};

/// The device memory that CUPTI 13 does not free each time that it is detached.
const CUPTI_BYTES_PER_WINDOW: f64 = 600e3;

/// An observation that has no prediction.
#[derive(Clone, Debug, PartialEq)]
pub enum Note {
    /// Kernels were traced, and no cause reaches [`MIN_GAIN_FRACTION`](crate::MIN_GAIN_FRACTION).
    NoSignificantCause,
    /// The traced steps support no prediction. The check has the reason.
    Abstained(SimulationCheck),
    /// A cause is no finding, because the tracer's own cost could explain it.
    TracerCost {
        /// The kind of finding that it would be.
        kind: FindingKind,
        /// The fraction of the step that it would gain.
        gain_fraction: f64,
        /// Whether the input has untraced steps, against which the tracer's cost was measured.
        has_untraced_steps: bool,
    },
    /// Launches cost this fraction of the step, but batches vary too much for a CUDA graph to gain it.
    VaryingShapes(f64),
    /// This many traced steps lost records, and no finding uses them.
    TruncatedSteps(u64),
    /// An imported trace has no GPU work and no finding. This is the largest phase of its step.
    LargestPhase(PhaseShare),
    /// A recording has no traced kernels, which most findings need.
    KernelsNotTraced {
        /// What its other measurements show.
        gpu_timing: GpuTiming,
        /// The largest phase of its step, if there is no finding.
        largest_phase: Option<PhaseShare>,
    },
    /// Much of a traced step is time in which a launched operation waits for something that the trace does not show.
    Unattributed {
        /// That time's fraction of the step.
        fraction: f64,
        /// Whether most of it lies between two operations of one graph launch.
        is_inside_graph: bool,
    },
    /// The steps form a cycle, as in gradient accumulation.
    Cycle(Cycle),
    /// The program was built with debug assertions.
    DebugBuild,
    /// The recorder synchronized the device at the ends of ranges.
    SyncEnabled(SyncLevel),
    /// `CUDA_LAUNCH_BLOCKING` was set.
    LaunchBlocking,
    /// Device memory in use grows throughout the run.
    MemoryGrowth(MemoryGrowth),
    /// Step time grows throughout the run.
    Slowdown {
        /// The median step time in the first third of the run.
        initial_step_ns: Nanoseconds,
        /// The median step time in the last third.
        final_step_ns: Nanoseconds,
    },
    /// The reader skipped or reinterpreted part of its input.
    Input(InputNote),
}

/// A top-level part of the step.
#[derive(Clone, Debug, PartialEq)]
pub struct PhaseShare {
    /// The range's name, or `None` for the time between steps.
    pub range_name: Option<String>,
    /// Its fraction of the step time.
    pub share: f64,
}

/// What a recording without traced kernels shows about the GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuTiming {
    /// Nothing: it has no timing events.
    Absent,
    /// The queue lag is under a tenth of the step, so the host is the bottleneck.
    SmallQueueLag,
    /// The queue lag is at least a tenth of the step.
    LargeQueueLag,
}

/// The growth of one device's memory in use.
#[derive(Clone, Debug, PartialEq)]
pub struct MemoryGrowth {
    /// The name of the counter that grows.
    pub counter_name: String,
    /// Its median in the first third of the run.
    pub initial_bytes: f64,
    /// Its median in the last third.
    pub final_bytes: f64,
    /// CUPTI's own memory, if that could be over a tenth of the growth.
    pub cupti: Option<CuptiMemory>,
}

/// The device memory that kernel tracing may have left allocated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CuptiMemory {
    /// The number of kernel windows in the recording.
    pub window_count: u64,
    /// The estimated total for those windows.
    pub bytes: f64,
}

/// Returns the notes on `worker`, given the `findings` of its run and those that were `withheld`.
pub(crate) fn collect_notes(
    worker: &WorkerMetrics,
    findings: &[Finding],
    withheld: &[Finding],
    config: &AnalysisConfig,
) -> Vec<Note> {
    let unattributed = check_unattributed_time(worker, config);
    let unknown = check_abstention(worker).or_else(|| check_tracer_cost(worker, findings, withheld));
    let unpadded_graph_gain = worker.simulation.as_ref().and_then(|check| check.unpadded_graph_gain);
    let unknown = unknown.or(unpadded_graph_gain.map(Note::VaryingShapes));
    let truncated_count = worker.traced.as_ref().map_or(0, |traced| traced.truncated_steps);
    let notes = [
        unattributed.clone(),
        unknown.or_else(|| check_coverage(worker, !findings.is_empty() || unattributed.is_some(), config)),
        worker.cycle.clone().map(Note::Cycle),
        (truncated_count > 0).then_some(Note::TruncatedSteps(truncated_count)),
        worker.debug_build.then_some(Note::DebugBuild),
        worker.sync.map(Note::SyncEnabled),
        worker.launch_blocking.then_some(Note::LaunchBlocking),
        detect_memory_growth(worker, config).map(Note::MemoryGrowth),
        detect_slowdown(worker, config)
            .filter(|_| findings.iter().all(|finding| finding.kind() != FindingKind::Slowdown)),
    ];
    notes.into_iter().flatten().collect()
}

fn check_abstention(worker: &WorkerMetrics) -> Option<Note> {
    let check = worker.simulation.as_ref()?;
    // Blocking launches have a note of their own.
    (check.abstention? != Abstention::LaunchBlocking).then(|| Note::Abstained(check.clone()))
}

/// Returns a note on the withheld finding of `worker`, unless one of `findings` is of the same kind.
fn check_tracer_cost(worker: &WorkerMetrics, findings: &[Finding], withheld: &[Finding]) -> Option<Note> {
    let withheld = withheld.iter().find(|finding| finding.rank == worker.rank)?;
    findings.iter().all(|finding| finding.kind() != withheld.kind()).then_some(Note::TracerCost {
        kind: withheld.kind(),
        gain_fraction: withheld.gain_fraction(),
        has_untraced_steps: !worker.traced.as_ref()?.all_steps_traced,
    })
}

/// Returns a note unless the unattributed part of the traced steps is negligible.
fn check_unattributed_time(worker: &WorkerMetrics, config: &AnalysisConfig) -> Option<Note> {
    let gpu_time = worker.gpu_time.as_ref()?;
    let fraction = gpu_time.unattributed_ns.as_f64() / gpu_time.step_ns.as_f64().max(1.0);
    let is_inside_graph = gpu_time.unattributed_in_graph_ns > gpu_time.unattributed_ns / 2;
    (fraction >= config.min_cause_fraction).then_some(Note::Unattributed { fraction, is_inside_graph })
}

/// Returns a note if there are no findings, or if the input lacks the kernels that most findings need.
fn check_coverage(worker: &WorkerMetrics, has_findings: bool, config: &AnalysisConfig) -> Option<Note> {
    let breakdown = worker.breakdown.as_ref()?;
    if worker.traced.is_some() {
        return (!has_findings && !worker.launch_blocking).then_some(Note::NoSignificantCause);
    }
    let largest_phase = if has_findings { None } else { find_largest_phase(breakdown, config) };
    if !worker.recorded {
        return largest_phase.map(Note::LargestPhase);
    }
    let gpu_timing = match breakdown.queue_lag_ns {
        Some(lag) if Some(round_ns(lag.as_f64() / config.min_cause_fraction)) < worker.steps.mean_ns => {
            GpuTiming::SmallQueueLag
        }
        Some(_) => GpuTiming::LargeQueueLag,
        None => GpuTiming::Absent,
    };
    Some(Note::KernelsNotTraced { gpu_timing, largest_phase })
}

fn find_largest_phase(breakdown: &StepBreakdown, config: &AnalysisConfig) -> Option<PhaseShare> {
    let phases = breakdown.rows.iter().filter(|row| row.is_phase() || row.kind == RowKind::BetweenSteps);
    let largest = phases.max_by(|a, b| a.share.total_cmp(&b.share))?;
    (largest.share > config.min_cause_fraction)
        .then(|| PhaseShare { range_name: largest.name.clone(), share: largest.share })
}

/// The medians of the first and last thirds of a series.
struct Trend {
    initial: f64,
    last: f64,
}

/// Returns the trend of `values` if the medians of their three thirds rise steadily, by over `min_ratio` in total.
fn detect_upward_trend(values: &[f64], min_ratio: f64, config: &AnalysisConfig) -> Option<Trend> {
    if values.len() < config.min_slowdown_steps {
        return None;
    }
    let median_of_third = |index| median(get_part(values, index, 3).iter().copied());
    let initial = median_of_third(0)?;
    let middle = median_of_third(1)?;
    let last = median_of_third(2)?;
    // A single jump is a change of phase, not a trend, so both increases must be a real part of the total.
    let is_steady = (middle - initial).min(last - middle) > config.min_cause_fraction * (last - initial);
    (last > initial * min_ratio && is_steady).then_some(Trend { initial, last })
}

/// Returns the growth of the first device memory counter that has an upward trend.
fn detect_memory_growth(worker: &WorkerMetrics, config: &AnalysisConfig) -> Option<MemoryGrowth> {
    let window_count = worker.traced.as_ref().filter(|_| worker.recorded).map_or(0, |traced| traced.windows as u64);
    let cupti = CuptiMemory { window_count, bytes: window_count as f64 * CUPTI_BYTES_PER_WINDOW };
    worker.counters.iter().filter(|counter| counter.name.starts_with(DEVICE_MEMORY_COUNTER_PREFIX)).find_map(
        |counter| {
            let values: Vec<_> = counter.series.iter().map(|point| point.mean).collect();
            let trend = detect_upward_trend(&values, config.min_memory_growth, config)?;
            Some(MemoryGrowth {
                counter_name: counter.name.clone(),
                initial_bytes: trend.initial,
                final_bytes: trend.last,
                cupti: (cupti.bytes > config.min_cause_fraction * (trend.last - trend.initial)).then_some(cupti),
            })
        },
    )
}

fn detect_slowdown(worker: &WorkerMetrics, config: &AnalysisConfig) -> Option<Note> {
    if worker.steps.measured < 3 * config.min_slowdown_steps as u64 {
        return None;
    }
    let step_times: Vec<_> = worker.steps.steady_series().map(|point| point.mean.as_f64()).collect();
    let trend = detect_upward_trend(&step_times, 1.0 + config.min_slowdown_fraction, config)?;
    Some(Note::Slowdown {
        initial_step_ns: Nanoseconds::from_f64(trend.initial),
        final_step_ns: Nanoseconds::from_f64(trend.last),
    })
}
