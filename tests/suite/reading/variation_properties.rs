//! Seeded properties of the findings that compare steps, on loops whose truth is known by construction.
//!
//! The analysis itself asserts, in debug builds, that each step's buckets sum to its time.

use fastrand::Rng;
use stepscope_analysis::{Analysis, FindingKind};
use stepscope_profile::Profile;
use stepscope_tests::SyntheticTrace;

const HEALTHY_LOOP_COUNT: u64 = 100;
const PLANTED_LOOP_COUNT: u64 = 20;
const STEP_COUNT: u64 = 48;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    /// A checkpoint of 20 ms in every twelfth step.
    Checkpoint,
    /// `augment` takes 10 ms more in the second half of the run.
    Slowdown,
}

/// Generates a loop whose batches vary by up to a factor of three, and that may accumulate gradients.
fn generate_loop(seed: u64, fault: Option<Fault>) -> Profile {
    let mut random = Rng::with_seed(seed);
    let max_batch_size = random.u64(100..=300);
    let accumulation_steps = random.u64(1..=3);
    let load_us = random.u64(10..500);
    let trace = SyntheticTrace::with_steps(STEP_COUNT, |trace, number| {
        let mut step_random = Rng::with_seed(seed << 32 | number);
        let batch_size = step_random.u64(100..=max_batch_size);
        let is_slowed = fault == Some(Fault::Slowdown) && number >= STEP_COUNT / 2;
        trace.add_host_work("augment", load_us + step_random.u64(..50) + if is_slowed { 10_000 } else { 0 });
        trace.add_kernels("model.forward", 1, "gemm", 3 * batch_size);
        trace.add_kernels("model.backward", 1, "gemm", 6 * batch_size);
        if (number + 1).is_multiple_of(accumulation_steps) {
            trace.add_kernels("model.update", 1, "adam", 2000);
        }
        trace.add_readback("log");
        if fault == Some(Fault::Checkpoint) && number % 12 == 7 {
            trace.add_host_work("checkpoint", 20_000);
        }
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, serde_json::to_vec(&trace.events).unwrap()).unwrap();
    stepscope_profile::read(&[file.path().into()], Default::default()).unwrap()
}

/// Removes the traced kernels of `profile` but keeps its GPU spans, as a recording without a kernel window has.
fn remove_kernels(mut profile: Profile) -> Profile {
    let process = &mut profile.processes[0];
    process.steps_were_traced = false;
    process.gpu_busy.clear();
    process.timeline.operations.clear();
    process.timeline.calls.clear();
    process.timeline.steps.iter_mut().for_each(|step| step.traced = false);
    profile
}

/// Returns the analyses of a generated loop, with its kernels and without.
fn analyze_loop(seed: u64, fault: Option<Fault>) -> [Analysis; 2] {
    let profile = generate_loop(seed, fault);
    [Analysis::new(&profile), Analysis::new(&remove_kernels(profile))]
}

fn is_variation(kind: FindingKind) -> bool {
    matches!(kind, FindingKind::SlowSteps | FindingKind::Slowdown | FindingKind::CpuContention)
}

#[test]
fn varying_batches_and_accumulation_give_no_slow_steps_and_no_slowdown() {
    let has_finding = |analysis: &Analysis| analysis.findings.iter().any(|finding| is_variation(finding.kind()));
    let seeds: Vec<_> =
        (0..HEALTHY_LOOP_COUNT).filter(|&seed| analyze_loop(seed, None).iter().any(has_finding)).collect();
    assert!(seeds.len() as u64 * 100 <= HEALTHY_LOOP_COUNT, "seeds with a finding: {seeds:?}");
}

#[test]
fn a_planted_stall_or_slowdown_is_named_and_its_prediction_is_the_healthy_step() {
    let faults = [
        (Fault::Checkpoint, FindingKind::SlowSteps, "checkpoint"),
        (Fault::Slowdown, FindingKind::Slowdown, "augment"),
    ];
    for (fault, kind, range_name) in faults {
        let is_right = |analysis: &Analysis, healthy_step_ns: f64| {
            let mut findings = analysis.findings.iter().filter(|finding| is_variation(finding.kind()));
            findings.next().is_some_and(|top| {
                let error = top.predicted_step_ns.unwrap().as_f64() / healthy_step_ns - 1.0;
                top.kind() == kind && top.range_name() == Some(range_name) && error.abs() < 0.1
            })
        };
        let is_wrong = |&seed: &u64| {
            let healthy_step_ns = generate_loop(seed, None).workers()[0].step_stats().unwrap().times.mean_ns().unwrap();
            !analyze_loop(seed, Some(fault)).iter().all(|analysis| is_right(analysis, healthy_step_ns))
        };
        let seeds: Vec<_> = (0..PLANTED_LOOP_COUNT).filter(is_wrong).collect();
        assert!(seeds.len() as u64 * 20 <= PLANTED_LOOP_COUNT, "{kind:?} is wrong for the seeds {seeds:?}");
    }
}
