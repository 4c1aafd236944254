//! All metrics of one worker.

use serde::Serialize;
use stepscope_model::{Nanoseconds, Timestamp};
use stepscope_profile::{LinkedOperation, Worker};

use super::blocking_calls::{BlockingCallMetrics, collect_blocking_calls, detect_blocking_launches};
use super::breakdown::StepBreakdown;
use super::counters::{CounterMetrics, MarkMetrics, collect_counters, collect_marks};
use super::cycle::Cycle;
use super::exit::Exit;
use super::gpu_time::GpuTimeBreakdown;
use super::kernels::{KernelMetrics, collect_kernels};
use super::overhead::Overhead;
use super::ranges::{LastRange, OpenRange, RangeMetrics, collect_open_ranges, collect_ranges, find_last_ranges};
use super::simulation::SimulationCheck;
use super::steps::StepMetrics;
use super::traced::TracedMetrics;
use crate::buckets::WorkerBuckets;
use crate::config::AnalysisConfig;

/// The points that one series has across all workers. Each worker's part is clamped to the two limits below.
const TOTAL_SERIES_POINTS: usize = 32_768;
const MIN_SERIES_POINTS: usize = 32;
const MAX_SERIES_POINTS: usize = 1024;

/// A sync level other than `off`: the ranges at whose ends the device was synchronized.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum SyncLevel {
    /// The level `coarsest`.
    Coarsest,
    /// The level `second`.
    Second,
    /// The level `finest`.
    Finest,
}

impl SyncLevel {
    /// Decodes the number that a recording stores, in which 0 is `off`.
    fn from_number(number: u8) -> Option<Self> {
        match number {
            1 => Some(Self::Coarsest),
            2 => Some(Self::Second),
            3 => Some(Self::Finest),
            _ => None,
        }
    }
}

/// The metrics of one stepping thread, or of a process that has none.
#[derive(Clone, Debug, Serialize)]
pub struct WorkerMetrics {
    /// The process's rank, or 0 if it has none.
    pub rank: u32,
    /// The executable's name.
    pub program: String,
    /// The host name.
    pub host: String,
    /// The process id.
    pub pid: Option<u32>,
    /// The stepping thread's name.
    pub thread: Option<String>,
    /// The names of the GPUs that the process used.
    pub devices: Vec<String>,
    /// The time that the input covers.
    pub duration_ns: Nanoseconds,
    /// Whether the input is a stepscope recording rather than another tool's trace.
    pub recorded: bool,
    /// Whether the input ends before the process did.
    pub truncated: bool,
    /// Whether the process is still recording.
    pub live: bool,
    /// The number of events that the recorder dropped, and that no metric includes.
    pub dropped: u64,
    /// Whether the program was built with debug assertions.
    pub debug_build: bool,
    /// The sync level, unless it was off.
    pub sync: Option<SyncLevel>,
    /// Whether `CUDA_LAUNCH_BLOCKING` was set, or the trace shows its effect.
    pub launch_blocking: bool,
    /// Its training steps, or else its most frequent kind of step.
    pub steps: StepMetrics,
    /// Its other kinds of step.
    pub other_steps: Vec<StepMetrics>,
    /// The mean step, split by range. `stepscope-report` labels its rows and writes it under the key `budget`.
    #[serde(skip)]
    pub breakdown: Option<StepBreakdown>,
    /// Every range, with parents before their children.
    pub ranges: Vec<RangeMetrics>,
    /// The traced kernels, by descending total time. It is `None` if no GPU operation was traced.
    pub kernels: Option<Vec<KernelMetrics>>,
    /// The GPU's totals while kernels were traced.
    pub traced: Option<TracedMetrics>,
    /// The traced calls that wait for the GPU, by descending wait. It is `None` if no GPU operation was traced.
    pub blocking_calls: Option<Vec<BlockingCallMetrics>>,
    /// Whether the traced steps support predictions. In a large job, only the simulated workers have it.
    pub simulation: Option<SimulationCheck>,
    /// The GPU's busy and idle time in the mean traced step.
    #[serde(rename = "blame")]
    pub gpu_time: Option<GpuTimeBreakdown>,
    /// The cycle that its steps form, as in gradient accumulation.
    pub cycle: Option<Cycle>,
    /// The number of events that were discarded because their timestamps were invalid or a kernel window was full.
    pub discarded: u64,
    /// The ranges that were open at the end of the recording or trace.
    pub open_ranges: Vec<OpenRange>,
    /// The last range that the timeline shows the stepping thread entering, and its ancestors, outermost first.
    pub last_ranges: Vec<LastRange>,
    /// Its process's recorded exit code, or else the command's exit status if the run has a single process.
    pub exit: Option<Exit>,
    /// Whether its recording ended at the step limit, so that it does not show how the process ended.
    pub reached_step_limit: bool,
    /// Its marks.
    pub marks: Vec<MarkMetrics>,
    /// Its counters, including device memory.
    pub counters: Vec<CounterMetrics>,
    /// The recorder's cost.
    pub overhead: Option<Overhead>,
    /// The warnings that the recorder printed to the process's stderr.
    pub notices: Vec<String>,
}

impl WorkerMetrics {
    /// Computes all metrics but `gpu_time`, `cycle` and `simulation` for `worker`, which is one of `worker_count` in its run.
    pub(crate) fn new(worker: &Worker<'_>, worker_count: usize, exit: Option<Exit>, config: &AnalysisConfig) -> Self {
        let process = worker.process;
        let info = &process.info;
        let status = &process.summary.status;
        let nodes = worker.collect_nodes();
        let operations = worker.collect_operations();
        let is_intact = |operation: &&LinkedOperation| {
            let launch = process.timeline.get_launch_call(operation);
            !process.timeline.is_lossy(launch.map_or(operation.time, |call| call.time))
        };
        let intact_operations: Vec<_> = operations.iter().copied().filter(is_intact).collect();
        let max_points = (TOTAL_SERIES_POINTS / worker_count).clamp(MIN_SERIES_POINTS, MAX_SERIES_POINTS);
        let steps = worker.step.map_or_default(|node| StepMetrics::new(process, node, max_points));
        let other_step_nodes =
            nodes.iter().filter(|&&node| Some(node) != worker.step && process.summary.steps.contains_key(&node));
        Self {
            rank: process.rank(),
            program: info.program.clone(),
            host: info.host.clone(),
            pid: info.pid(),
            thread: worker.track().map(|root| process.node(root).name.clone()),
            devices: process.device_names().map(str::to_owned).collect(),
            duration_ns: status.timestamp - Timestamp::ORIGIN,
            recorded: status.overhead.range_ps > 0,
            truncated: process.truncated,
            live: process.live,
            dropped: if worker.is_first { status.dropped_event_count } else { 0 },
            debug_build: info.debug_build,
            sync: SyncLevel::from_number(status.sync_level),
            launch_blocking: info.launch_blocking || detect_blocking_launches(&process.timeline, &operations),
            other_steps: other_step_nodes.map(|&node| StepMetrics::new(process, node, max_points)).collect(),
            breakdown: StepBreakdown::new(worker, &steps, config),
            ranges: collect_ranges(worker, &nodes, steps.warm_up.count),
            kernels: (!operations.is_empty()).then(|| collect_kernels(process, &intact_operations)),
            traced: (!operations.is_empty()).then(|| TracedMetrics::new(worker, &operations)),
            blocking_calls: (!operations.is_empty()).then(|| collect_blocking_calls(worker, &operations, config)),
            simulation: None,
            gpu_time: None,
            cycle: None,
            discarded: if worker.is_first { process.discarded_event_count } else { 0 },
            open_ranges: collect_open_ranges(process, &nodes),
            last_ranges: find_last_ranges(worker),
            exit: process.exit_code.map(Exit::from_code).or(exit),
            reached_step_limit: status.reached_step_limit,
            marks: collect_marks(process, &nodes),
            counters: collect_counters(process, &nodes, max_points),
            overhead: Overhead::new(worker),
            notices: status.warnings.clone(),
            steps,
        }
    }

    /// Sets the metrics that come from the `buckets` of `worker`.
    pub(crate) fn add_bucket_metrics(&mut self, worker: &Worker<'_>, buckets: &WorkerBuckets<'_>) {
        self.gpu_time = GpuTimeBreakdown::new(worker.process, buckets);
        self.cycle = self.steps.mean_ns.and_then(|mean| Cycle::detect(worker.process, &buckets.measured, mean));
    }
}
