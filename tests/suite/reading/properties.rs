//! Properties of the analysis, on [generated loops](super::generated_loop). Each loop's seed is its index.

use fastrand::Rng;
use stepscope_analysis::{Analysis, Finding, FindingKind};
use stepscope_model::Nanoseconds;
use stepscope_tests::assert_near;

use super::generated_loop::{Fault, GeneratedLoop, GpuTimes, is_operation};

/// The number of healthy loops, and of loops with a fault.
const LOOP_COUNT: u64 = 500;

fn create_faulty_loop(seed: u64) -> GeneratedLoop {
    GeneratedLoop::new(seed, Some(Fault::ALL[seed as usize % Fault::ALL.len()]))
}

/// Returns the kinds of the findings that hold something against the host.
fn list_host_findings(analysis: &Analysis) -> Vec<FindingKind> {
    analysis.findings.iter().map(|finding| finding.kind()).filter(|kind| !kind.is_fallback()).collect()
}

/// Asserts that the buckets of the step sum to its time, and that the unchanged simulation reproduces the trace.
#[track_caller]
fn assert_consistent(analysis: &Analysis, generated: &GeneratedLoop) {
    let worker = &analysis.workers[0];
    let gpu_time = worker.gpu_time.as_ref().unwrap();
    let idle_time: Nanoseconds = gpu_time.idle_by_range.iter().map(|idle| idle.idle_ns).sum();
    assert_near(gpu_time.busy_ns + gpu_time.latency_ns + gpu_time.unattributed_ns + idle_time, gpu_time.step_ns, 1e-4);
    let replay_error = worker.simulation.as_ref().and_then(|check| check.replay_error);
    assert!(replay_error.is_some_and(|error| error <= 0.03), "{replay_error:?} in {generated:?}");
}

#[test]
fn at_most_one_percent_of_healthy_loops_get_a_finding() {
    let mut false_positives = Vec::new();
    for generated in (0..LOOP_COUNT).map(|seed| GeneratedLoop::new(seed, None)) {
        let analysis = generated.run().analyze().analysis;
        assert_consistent(&analysis, &generated);
        if !list_host_findings(&analysis).is_empty() {
            false_positives.push(generated);
        }
    }
    println!("{} of {LOOP_COUNT} healthy loops get a finding", false_positives.len());
    assert!(false_positives.len() as u64 <= LOOP_COUNT / 100, "{false_positives:#?}");
}

#[test]
fn planted_causes_come_first_and_predict_the_fixed_step() {
    let mut misses = Vec::new();
    for generated in (0..LOOP_COUNT).map(create_faulty_loop) {
        let analysis = generated.run().analyze().analysis;
        assert_consistent(&analysis, &generated);
        let fixed = GpuTimes::measure(&generated.run_fixed());
        for finding in &analysis.findings {
            let low_ns = finding.predicted_interval.map(|limits| limits.low_ns);
            for step in [finding.predicted_step_ns, finding.cumulative_step_ns, low_ns].into_iter().flatten() {
                // A warm-up step is not simulated, so the others' mean work can differ from that of all steps.
                let has_all_steps = finding.step_count == analysis.workers[0].steps.count;
                assert!(!has_all_steps || step.as_f64() >= fixed.work_ns * 0.9999, "{finding:?} in {generated:?}");
            }
        }
        let expected_kind = generated.fault.map(Fault::get_finding_kind);
        match analysis.findings.first().filter(|top| Some(top.kind()) == expected_kind) {
            Some(top) => assert_near(top.predicted_step_ns, Nanoseconds::from_f64(fixed.elapsed_ns), 0.1),
            None => misses.push((list_host_findings(&analysis), generated)),
        }
    }
    println!("{} of {LOOP_COUNT} planted causes do not come first", misses.len());
    assert!(misses.len() as u64 <= LOOP_COUNT / 20, "{misses:?}");
}

#[test]
fn dropping_records_never_creates_a_finding() {
    for seed in 0..LOOP_COUNT / 2 {
        let generated = if seed % 2 == 0 { GeneratedLoop::new(seed, None) } else { create_faulty_loop(seed / 2) };
        let mut trace = generated.run();
        let complete = trace.analyze().analysis;
        let mut rng = Rng::with_seed(seed);
        let drop_probability = rng.f64().powi(2) / 2.0;
        let [drops_operations, drops_calls] = [[true, false], [false, true], [true, true]][rng.usize(..3)];
        trace.events.retain(|event| {
            let is_droppable =
                if is_operation(event) { drops_operations } else { drops_calls && event["cat"] == "cuda_runtime" };
            !is_droppable || rng.f64() >= drop_probability
        });
        let recorded = trace.analyze();
        // A range that loses its blocking call still takes as long, so its finding may change in kind.
        let is_new = |finding: &Finding| {
            let is_same =
                |other: &Finding| other.kind() == finding.kind() || (drops_calls && other.range == finding.range);
            !finding.kind().is_fallback() && !complete.findings.iter().any(is_same)
        };
        let has_new_finding = recorded.analysis.findings.iter().any(is_new);
        assert!(!has_new_finding, "{generated:?}, dropping {drop_probability}\n{}", recorded.report);
    }
}
