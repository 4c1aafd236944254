//! Time in which the operating system kept the stepping thread from running.
//!
//! Delays are sampled in intervals that may hold several steps. A normal step gets its proportional part of them. A slow
//! step gets all that fits in the time for which its thread was off the CPU, so that no range is blamed for a delay. In
//! both, a delay counts only as far as the step waited for the host.

use stepscope_model::SchedulerDelay;

use super::baseline::Baseline;
use crate::buckets::{Activity, StepBuckets};
use crate::diagnosis::bucket_context::{BucketContext, StepGain};
use crate::evidence::{CpuContention, CpuDelayKind, Evidence};
use crate::finding::Finding;
use crate::numeric::round_ns;

/// The delays of one worker's steps.
#[derive(Default)]
pub(super) struct Contention {
    gains: Vec<StepGain>,
    /// The weighted sum of the delays of each kind, indexed like [`DELAY_KINDS`].
    totals_ns: [f64; 3],
    /// The weighted number of steps that are slow only because of a delay.
    slow_step_count: f64,
}

const DELAY_KINDS: [CpuDelayKind; 3] = [CpuDelayKind::RunQueue, CpuDelayKind::Throttled, CpuDelayKind::Stopped];

impl Contention {
    pub(super) fn add_normal_step(&mut self, step: &StepBuckets<'_>) {
        self.add_delay(step, estimate_delay_ns(step));
    }

    /// Adds the slow `step`, and returns the nanoseconds of its excess over `baseline` that delays explain.
    ///
    /// That is the whole excess if the step would not be slow without them.
    pub(super) fn add_slow_step(&mut self, step: &StepBuckets<'_>, baseline: &Baseline) -> f64 {
        let excess_ns = step.time_ns() - baseline.mean.time_ns;
        let delay_ns = compute_max_delay_ns(step).min(excess_ns);
        self.add_delay(step, delay_ns);
        if step.time_ns() - delay_ns > baseline.slow_above_ns {
            return delay_ns;
        }
        self.slow_step_count += step.step.weight;
        excess_ns
    }

    fn add_delay(&mut self, step: &StepBuckets<'_>, delay_ns: f64) {
        let Some(delay) = step.step.scheduler_delay.filter(|_| delay_ns > 0.0) else { return };
        let weight = step.step.weight;
        self.gains.push(StepGain { gain_ns: delay_ns, weight, variance: 0.0 });
        // A throttled thread is also runnable, so throttling explains that part of the time in the run queue.
        let parts = [delay.run_queue.saturating_sub(delay.throttled), delay.throttled, delay.stopped];
        for (total_ns, part) in self.totals_ns.iter_mut().zip(parts) {
            *total_ns += weight * delay_ns * part.as_f64() / sum_delays_ns(delay);
        }
    }

    /// Returns the finding, unless no step was delayed.
    pub(super) fn create_finding(self, context: &BucketContext<'_>) -> Option<Finding> {
        if self.gains.is_empty() {
            return None;
        }
        let (kind, _) = DELAY_KINDS.into_iter().zip(self.totals_ns).max_by(|a, b| a.1.total_cmp(&b.1))?;
        let gain = context.estimate_gain(self.gains);
        let evidence = Evidence::CpuContention(CpuContention {
            kind,
            delay_ns: round_ns(gain.mean_ns),
            slow_step_count: self.slow_step_count.round() as u64,
        });
        Some(context.create_finding(evidence, None, context.limit_host_gain(gain)))
    }
}

/// Returns the nanoseconds in which the thread could not run, for any reason.
fn sum_delays_ns(delay: SchedulerDelay) -> f64 {
    delay.run_queue.max(delay.throttled).as_f64() + delay.stopped.as_f64()
}

/// Returns the most nanoseconds by which delays can have lengthened `step`, or 0 if they were not measured.
fn compute_max_delay_ns(step: &StepBuckets<'_>) -> f64 {
    let Some(delay) = step.step.scheduler_delay else { return 0.0 };
    let off_cpu_ns = step.step.cpu.map_or(f64::INFINITY, |cpu| cpu.elapsed.saturating_sub(cpu.cpu_time).as_f64());
    sum_delays_ns(delay).min(off_cpu_ns).min(step.sum_ns(|bucket| bucket.activity == Activity::Host))
}

/// Returns the part of the sampled delays that falls in the host time of `step`, if they are spread evenly.
pub(super) fn estimate_delay_ns(step: &StepBuckets<'_>) -> f64 {
    let Some(delay) = step.step.scheduler_delay else { return 0.0 };
    let delayed_fraction = sum_delays_ns(delay) / delay.elapsed.as_f64().max(1.0);
    (delayed_fraction * step.sum_ns(|bucket| bucket.activity == Activity::Host)).min(compute_max_delay_ns(step))
}
