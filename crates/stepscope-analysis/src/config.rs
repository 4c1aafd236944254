//! The thresholds of the analysis.

use stepscope_model::Nanoseconds;

/// Every threshold on which a finding, a note or a diff depends. `docs/findings.md` lists the fields.
#[derive(Clone, Debug, PartialEq)]
pub struct AnalysisConfig {
    // Findings and the execution graph.
    /// A cause is a finding only if its removal saves at least this fraction of the step.
    pub min_gain_fraction: f64,
    /// Nothing is predicted if the unchanged simulation differs from the trace by more than this fraction. A run's
    /// steps count as alike if their interquartile range is within it.
    pub max_replay_error: f64,
    /// Nothing is predicted from fewer traced steps than this, unless the run's steps are alike.
    pub min_traced_steps: usize,
    /// The largest plausible fraction of traced host code that is the tracer's own. `torch.profiler` can double it.
    pub max_tracer_fraction: f64,
    /// An operation that starts later than this after its launch and its stream allow waited for something else. It is
    /// also the tolerance between the clocks of the host and the GPU.
    pub max_launch_latency: Nanoseconds,
    /// A launch, a pool allocation, a run of polls or host code that is shorter than this is launch overhead.
    pub min_blocking_time: Nanoseconds,
    /// Host code between two calls is host work from this multiple of the median interval between launches on, or from
    /// the step divided by it.
    pub host_work_ratio: u64,
    /// A step with no other finding is GPU-bound if the GPU is busy for at least this fraction of it.
    pub min_busy_fraction: f64,
    /// More threads than this are not advised, because few machines have that many spare cores for each GPU.
    pub max_additional_threads: u64,
    /// Device memory is growing if its last third exceeds its first third by this ratio.
    pub min_memory_growth: f64,
    // The breakdown of steps, and diffs.
    /// A step is slow if it exceeds the median by this fraction, or by more where steps vary widely.
    pub slow_step_margin: f64,
    /// A part that is under this fraction of a whole is negligible, as in a range's part of a slow step's excess.
    pub min_cause_fraction: f64,
    /// A lasting rise of the median step time by this fraction is a slowdown.
    pub min_slowdown_fraction: f64,
    /// A slowdown needs this many steps before it, and as many after it.
    pub min_slowdown_steps: usize,
    /// A rank whose mean step differs from the median rank's by more than this fraction does not wait for the others.
    pub max_rank_step_difference: f64,
    /// The confidence level of the intervals that come from step-to-step variation, and of a diff's test.
    pub confidence_level: f64,
    /// A diff splits each run's steps into this many batches, whose means it takes to be independent.
    pub diff_batch_count: usize,
    /// A smaller relative difference between two runs is no change, however stable they are.
    pub min_change_fraction: f64,
    // Step timing.
}

impl AnalysisConfig {
    /// The thresholds that the `stepscope` command uses.
    pub const DEFAULT: Self = Self {
        // Findings and the execution graph.
        min_gain_fraction: 0.03,
        max_replay_error: 0.03,
        min_traced_steps: 3,
        max_tracer_fraction: 0.5,
        max_launch_latency: Nanoseconds::from_micros(30),
        min_blocking_time: Nanoseconds::from_micros(100),
        host_work_ratio: 8,
        min_busy_fraction: 0.7,
        max_additional_threads: 64,
        min_memory_growth: 1.05,
        // The breakdown of steps, and diffs.
        slow_step_margin: 0.5,
        min_cause_fraction: 0.1,
        min_slowdown_fraction: 0.2,
        min_slowdown_steps: 9,
        max_rank_step_difference: 0.15,
        confidence_level: 0.99,
        diff_batch_count: 10,
        min_change_fraction: 0.02,
        // Step timing.
    };
}

impl Default for AnalysisConfig {
    fn default() -> Self {
        Self::DEFAULT
    }
}
