//! Fixtures and assertions that the modules of this directory share.

use std::io::Write;

use stepscope_analysis::evidence::{SlowStepCause, SlowSteps};
use stepscope_analysis::{Evidence, FindingKind, Location};
use stepscope_tests::{Recorded, SyntheticTrace, assert_near};

/// Returns each finding's kind and range name. The name is empty if it has no range.
pub(super) fn list_findings(recorded: &Recorded) -> Vec<(FindingKind, &str)> {
    recorded.analysis.findings.iter().map(|finding| (finding.kind(), finding.range_name().unwrap_or(""))).collect()
}

/// Returns the names of `locations`, which must all be ranges.
pub(super) fn list_range_names(locations: &[Location]) -> Vec<&str> {
    locations.iter().map(|location| location.range_name().expect("the location is not a range")).collect()
}

/// Analyses 40 steps, each of which runs `add_prefix` and then launches ten kernels of 100 µs.
pub(super) fn analyze_training_loop(add_prefix: impl Fn(&mut SyntheticTrace, u64)) -> Recorded {
    let trace = SyntheticTrace::with_steps(40, |trace, number| {
        add_prefix(trace, number);
        trace.add_kernels("compute", 10, "gemm", 100);
    });
    trace.analyze()
}

/// Asserts that the prediction of the finding at `index` in `faulty` is within 3% of the mean step of `fixed`.
#[track_caller]
pub(super) fn assert_predicts(faulty: &Recorded, index: usize, fixed: &Recorded) {
    assert_near(faulty.analysis.findings[index].predicted_step_ns, fixed.worker().steps.mean_ns, 0.03);
}

pub(super) fn compress_gzip(text: &str) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Returns the evidence of each finding of slow steps.
pub(super) fn list_slow_steps(recorded: &Recorded) -> Vec<&SlowSteps> {
    let all_evidence = recorded.analysis.findings.iter().map(|finding| &finding.evidence);
    all_evidence
        .filter_map(|evidence| if let Evidence::SlowSteps(steps) = evidence { Some(steps) } else { None })
        .collect()
}

/// Asserts that the findings of slow steps are host stalls with the `expected` step counts and range names, in order.
///
/// The name is empty for code in no range.
#[track_caller]
pub(super) fn assert_host_stalls(recorded: &Recorded, expected: &[(u64, &str)]) {
    let mut actual = Vec::new();
    for steps in list_slow_steps(recorded) {
        let name = match &steps.cause {
            SlowStepCause::HostTime(location) => location.range_name().unwrap(),
            SlowStepCause::Unattributed => "",
            cause => panic!("expected a host stall, found {cause:?}"),
        };
        actual.push((steps.slow_step_count, name));
    }
    assert_eq!(actual, expected, "{}", recorded.report);
}

/// Returns the findings, without the CPU contention that a busy test machine causes.
pub(super) fn list_program_findings(recorded: &Recorded) -> Vec<(FindingKind, &str)> {
    let mut findings = list_findings(recorded);
    findings.retain(|&(kind, _)| kind != FindingKind::CpuContention);
    findings
}
