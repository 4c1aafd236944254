//! The steps in a recording's timeline, with the two estimates that they need.
//!
//! **Weight.** The recorder stores each step's probability, and the total weight of each duration class. Compaction and
//! chance change which steps are left, so the weights of a class's steps are scaled to that total.
//!
//! **Time.** An outlier's measured interval may also cover ordinary steps before it. Its own time is then estimated
//! from below, so that their variation cannot pass for a stall: it is that interval less the 90th percentile for each
//! of them, and at least the interval's mean.

use std::collections::BTreeMap;

use stepscope_format::{StepEnd, get_duration_class};
use stepscope_model::{Interval, Nanoseconds, NodeId};

use crate::{Process, SpanIndex, Step};

/// A step as the recorder stored it.
pub(super) struct RecordedStep {
    /// Its own span.
    pub(super) span: SpanIndex,
    pub(super) end: StepEnd,
}

impl RecordedStep {
    /// Returns its node and its duration class.
    fn get_class(&self, process: &Process) -> (NodeId, u8) {
        (process.timeline.span(self.span).node, get_duration_class(self.end.get_class_duration()))
    }

    /// Returns the inverse of the probability with which it was recorded.
    fn get_recorded_weight(&self) -> f64 {
        f64::from(self.end.weight_log2).exp2()
    }
}

/// Adds `steps` to the timeline of `process`.
pub(super) fn add_steps(process: &mut Process, steps: &[RecordedStep]) {
    let mut present_weights = BTreeMap::<_, f64>::new();
    for step in steps {
        *present_weights.entry(step.get_class(process)).or_default() += step.get_recorded_weight();
    }
    let stats = &process.summary.steps;
    let long_step_times: BTreeMap<_, _> =
        stats.iter().map(|(&node, stats)| (node, stats.histogram.quantile(0.9))).collect();
    for step in steps {
        let class @ (node, duration_class) = step.get_class(process);
        let total_weight = stats.get(&node).and_then(|stats| stats.class_weights.get(&duration_class));
        let scale = total_weight.map_or(1.0, |&total| total as f64 / present_weights[&class]);
        let StepEnd { number, measured, host_time, gap_before, gpu_end_lag, items, cpu, scheduler_delay, .. } =
            step.end;
        let is_estimated = measured.count > 1;
        let mut duration = measured.total;
        if is_estimated {
            let long_step_time = long_step_times.get(&node).copied().flatten().unwrap_or(Nanoseconds::ZERO);
            let remainder = duration.saturating_sub(long_step_time.saturating_mul(measured.count - 1));
            // The previous step cannot have ended before it did on the host.
            duration = remainder.max(duration / measured.count).min(host_time + gpu_end_lag);
        }
        let span = process.timeline.span(step.span).host;
        let end = span.end + gpu_end_lag;
        process.timeline.steps.push(Step {
            span: step.span,
            number,
            time: Interval { start: end.saturating_sub(duration), end },
            traced: false,
            host: Interval { start: span.start.saturating_sub(gap_before), end: span.end },
            is_truncated: false,
            is_estimated,
            weight: step.get_recorded_weight() * scale,
            items: items.filter(|items| items.is_finite()),
            cpu,
            scheduler_delay,
        });
    }
}
