//! Differences between the steps of one worker: slow steps, a lasting slowdown, and CPU contention.
//!
//! Steps are compared only within a *class*: those at the same position of a [cycle](crate::metrics::Cycle), on the same
//! side of a [slowdown]. A step is *slow* if its time is an outlier in its class, and the mean of the class's other steps
//! is its *baseline*. What the operating system's [delays](contention) do not explain of the difference goes to the
//! ranges whose buckets [grew](growth).

mod baseline;
mod contention;
mod growth;
mod slow_steps;
mod slowdown;

use std::collections::BTreeMap;

use self::baseline::{Baseline, ClassKey};
use self::contention::Contention;
use self::slow_steps::SlowStepCauses;
use super::bucket_context::BucketContext;
use crate::finding::Finding;
use crate::metrics::count_training_calls;
use crate::statistics::compute_quantile;

/// Returns the findings of slow steps, of a slowdown and of CPU contention, however small their gain.
pub(super) fn find_variation(context: &BucketContext<'_>) -> Vec<Finding> {
    if is_host_unsynchronized(context) {
        return Vec::new();
    }
    let steps = context.steps();
    let training_call_counts = count_training_calls(context.worker.process, steps);
    let shift_index = slowdown::find_level_shift(steps, &training_call_counts, context.config);
    let mut classes = BTreeMap::<_, Vec<_>>::new();
    for (index, step) in steps.iter().enumerate() {
        let is_after_slowdown = shift_index.is_some_and(|shift_index| index >= shift_index);
        let key = ClassKey { training_call_count: training_call_counts[index], is_after_slowdown };
        classes.entry(key).or_default().push(step);
    }

    let mut baselines = BTreeMap::new();
    let mut contention = Contention::default();
    let mut causes = SlowStepCauses::default();
    for (&key, class_steps) in &classes {
        let Some(baseline) = Baseline::new(class_steps, context.config.slow_step_margin) else { continue };
        for step in class_steps {
            if step.time_ns() <= baseline.slow_above_ns {
                contention.add_normal_step(step);
            } else {
                let delay_ns = contention.add_slow_step(step, &baseline);
                causes.add_step(context, step, &baseline, delay_ns);
            }
        }
        baselines.insert(key, baseline);
    }

    let mut findings = causes.create_findings(context);
    if let Some(shift_index) = shift_index {
        findings.extend(slowdown::create_finding(context, &steps[shift_index], &classes, &baselines));
    }
    findings.extend(slow_steps::find_slow_steps_without_detail(context));
    findings.extend(contention.create_finding(context));
    findings
}

/// Returns whether the steps were timed on the host alone, and most are shorter than the GPU's work in a traced step.
///
/// The host then runs far ahead, and its long steps show only where it happened to block.
fn is_host_unsynchronized(context: &BucketContext<'_>) -> bool {
    let median_ns = compute_quantile(context.steps().iter().map(|step| step.weigh(step.time_ns())), 0.5);
    context.metrics.steps.gpu_ends == 0 && median_ns < context.gpu_compute_ns
}
