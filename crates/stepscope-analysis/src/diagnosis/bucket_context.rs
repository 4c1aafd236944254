//! The inputs of the rules that compare [buckets](crate::buckets), and their predictions.

use stepscope_model::{Nanoseconds, NodeId};
use stepscope_profile::Worker;

use crate::buckets::{Activity, MeanBuckets, StepBuckets, WorkerBuckets};
use crate::config::AnalysisConfig;
use crate::evidence::Evidence;
use crate::finding::{Finding, PredictionInterval};
use crate::location::{Location, RangeRef};
use crate::metrics::WorkerMetrics;
use crate::numeric::round_ns;
use crate::statistics::compute_margin;

/// The time that removing a cause would save in one step.
#[derive(Clone, Copy)]
pub(super) struct StepGain {
    pub(super) gain_ns: f64,
    /// The step's sampling weight.
    pub(super) weight: f64,
    /// The variance of the time that the step would take without the cause, in square nanoseconds.
    pub(super) variance: f64,
}

/// The time that removing a cause would save in the mean step.
#[derive(Clone, Copy)]
pub(super) struct Gain {
    pub(super) mean_ns: f64,
    /// The half-width of the confidence interval of `mean_ns`.
    pub(super) margin_ns: f64,
    /// The number of steps that the estimate rests on.
    pub(super) step_count: usize,
}

/// The factors on the steps' weights that make their weighted time equal the run's, and divide it by its step count.
///
/// A step of weight 1 is in the timeline for certain, as stalls are, and counts exactly once. The sampled steps stand for
/// the rest of the run's time. If none is sampled, the timeline may be an excerpt, which stands for the whole.
#[derive(Clone, Copy)]
struct WeightCalibration {
    certain_factor: f64,
    sampled_factor: f64,
}

impl WeightCalibration {
    /// Calibrates `steps` to a run of `step_count` steps whose mean is `step_ns`.
    fn new(steps: &[StepBuckets<'_>], step_count: u64, step_ns: f64) -> Self {
        let sum_time_ns = |is_sampled: bool| -> f64 {
            let selected = steps.iter().filter(|buckets| (buckets.step.weight > 1.0) == is_sampled);
            selected.map(|buckets| buckets.step.weight * buckets.time_ns()).sum()
        };
        let certain_ns = sum_time_ns(false).max(1.0);
        let sampled_ns = sum_time_ns(true);
        let max_certain_factor = step_ns / certain_ns;
        if sampled_ns == 0.0 {
            return Self { certain_factor: max_certain_factor, sampled_factor: 0.0 };
        }
        let certain_factor = max_certain_factor.min(1.0 / step_count as f64);
        Self { certain_factor, sampled_factor: (step_ns - certain_factor * certain_ns) / sampled_ns }
    }

    fn get_factor(self, weight: f64) -> f64 {
        if weight > 1.0 { self.sampled_factor } else { self.certain_factor }
    }
}

/// One worker that has measured steps, with their breakdowns.
pub(super) struct BucketContext<'a> {
    pub(super) worker: Worker<'a>,
    pub(super) metrics: &'a WorkerMetrics,
    pub(super) buckets: &'a WorkerBuckets<'a>,
    pub(super) config: &'a AnalysisConfig,
    /// The mean step time.
    pub(super) step_time: Nanoseconds,
    /// The GPU's compute time per traced step, or 0 without traced kernels.
    pub(super) gpu_compute_ns: f64,
    calibration: WeightCalibration,
}

impl<'a> BucketContext<'a> {
    /// Returns `None` if the worker has no measured step.
    pub(super) fn new(
        worker: Worker<'a>,
        metrics: &'a WorkerMetrics,
        buckets: &'a WorkerBuckets<'a>,
        config: &'a AnalysisConfig,
    ) -> Option<Self> {
        let step_time = metrics.steps.mean_ns?;
        let gpu_compute_ns = estimate_gpu_compute_ns(&worker, buckets);
        let calibration = WeightCalibration::new(&buckets.measured, metrics.steps.measured, step_time.as_f64());
        Some(Self { worker, metrics, buckets, config, step_time, gpu_compute_ns, calibration })
    }

    /// Returns the breakdowns of the measured steps, in order.
    pub(super) fn steps(&self) -> &'a [StepBuckets<'a>] {
        &self.buckets.measured
    }

    /// Returns the location whose innermost call tree node is `node`.
    pub(super) fn locate(&self, node: Option<NodeId>) -> Location {
        Location::new(&self.worker, node)
    }

    /// Returns the gain in the mean step, from the `step_gains` of those measured steps that have one.
    ///
    /// Its variance is the steps' own, plus the Horvitz-Thompson variance of sampling them.
    pub(super) fn estimate_gain(&self, step_gains: impl IntoIterator<Item = StepGain>) -> Gain {
        let mut mean_ns = 0.0;
        let mut mean_variance = 0.0;
        for StepGain { gain_ns, weight, variance } in step_gains {
            let factor = self.calibration.get_factor(weight);
            mean_ns += factor * weight * gain_ns;
            mean_variance += factor.powi(2) * weight * ((weight - 1.0).max(0.0) * gain_ns.powi(2) + weight * variance);
        }
        let step_count = self.steps().len();
        Gain { mean_ns, margin_ns: compute_margin(mean_variance, step_count, self.config.confidence_level), step_count }
    }

    /// Limits `gain` of a cause on the host, so that the step remains as long as the GPU's work in it.
    ///
    /// Step times that were measured on the GPU include that work already. Those from the host's clock alone may not.
    pub(super) fn limit_host_gain(&self, gain: Gain) -> Gain {
        if self.metrics.steps.gpu_ends > 0 {
            return gain;
        }
        Gain { mean_ns: gain.mean_ns.min(self.step_time.as_f64() - self.gpu_compute_ns).max(0.0), ..gain }
    }

    /// Creates a finding for this worker that holds the range `node` responsible.
    pub(super) fn create_finding(&self, evidence: Evidence, node: Option<NodeId>, gain: Gain) -> Finding {
        let step_ns = self.step_time.as_f64();
        let predict = |gain_ns: f64| round_ns(step_ns - gain_ns.clamp(0.0, step_ns));
        Finding {
            evidence,
            range: node.map(|node| RangeRef::new(self.worker.process, node)),
            rank: self.metrics.rank,
            step_ns: self.step_time,
            predicted_step_ns: Some(predict(gain.mean_ns)),
            predicted_interval: Some(PredictionInterval {
                low_ns: predict(gain.mean_ns + gain.margin_ns),
                high_ns: predict(gain.mean_ns - gain.margin_ns),
            }),
            cumulative_step_ns: None,
            step_count: gain.step_count as u64,
            source: self.worker.process.source,
        }
    }
}

/// Returns the GPU's compute time in the mean traced step, in nanoseconds.
///
/// If no step was traced whole, it returns a lower bound: lost records can only reduce the windows' total, and that
/// covers at most their steps and one more at each end.
fn estimate_gpu_compute_ns(worker: &Worker<'_>, buckets: &WorkerBuckets<'_>) -> f64 {
    if !buckets.traced.is_empty() {
        return MeanBuckets::new(buckets.traced.iter()).sum_ns(|bucket| bucket.activity == Activity::GpuBusy);
    }
    let compute_time = buckets.gpu_track.sum_compute_time();
    if compute_time == Nanoseconds::ZERO {
        return 0.0;
    }
    let traced_count = worker.collect_steps().iter().filter(|step| step.traced).count();
    compute_time.as_f64() / (traced_count + 2 * worker.process.timeline.windows.len()).max(1) as f64
}
