//! Lasting slowdowns, cycles of steps, CPU contention, and time that no range explains.

use stepscope_analysis::evidence::{CpuContention, CpuDelayKind, Slowdown};
use stepscope_analysis::metrics::ShareBasis;
use stepscope_analysis::{Evidence, FindingKind, Note};
use stepscope_model::{Nanoseconds, SchedulerDelay};
use stepscope_tests::{Recorded, SyntheticTrace, assert_near, scenarios};

use super::support::{list_findings, list_program_findings, list_range_names, list_slow_steps};

fn find_slowdown(recorded: &Recorded) -> Option<&Slowdown> {
    let mut all_evidence = recorded.analysis.findings.iter().map(|finding| &finding.evidence);
    all_evidence.find_map(|evidence| if let Evidence::Slowdown(slowdown) = evidence { Some(slowdown) } else { None })
}

/// Analyses 200 steps of about 2 ms of `compute`, and of the `augment` time that `get_augment_us` returns.
fn analyze_host_loop(get_augment_us: impl Fn(u64) -> u64) -> Recorded {
    let trace = SyntheticTrace::with_steps(200, |trace, number| {
        trace.add_host_work("compute", 1900 + number * 37 % 200);
        trace.add_host_work("augment", get_augment_us(number));
    });
    trace.analyze()
}

#[test]
fn a_step_that_doubles_and_stays_there_is_a_slowdown_with_its_step_and_range() {
    for first_step in [70, 120, 180] {
        let recorded = analyze_host_loop(|number| if number < first_step { 1000 } else { 4000 });
        assert_eq!(list_findings(&recorded), [(FindingKind::Slowdown, "augment")]);
        let slowdown = find_slowdown(&recorded).unwrap();
        assert_eq!((slowdown.first_step, slowdown.is_on_host), (first_step, true));
        assert_near(slowdown.later_step_ns, Nanoseconds::from_millis(6), 0.01);
        assert_near(recorded.analysis.findings[0].predicted_step_ns, Nanoseconds::from_millis(3), 0.01);
    }
}

#[test]
fn a_slowdown_of_the_gpu_and_a_checkpoint_are_separate_findings() {
    let recorded = SyntheticTrace::with_steps(200, |trace, number| {
        trace.add_kernels("forward", 1, "gemm", 1000);
        trace.add_kernels("backward", 1, "gemm", if number < 100 { 2000 } else { 5000 });
        if number % 50 == 25 {
            trace.add_readback("copy weights");
            trace.add_host_work("checkpoint", 40_000);
        }
    })
    .analyze();
    assert_eq!(
        list_findings(&recorded)[..2],
        [(FindingKind::Slowdown, "backward"), (FindingKind::SlowSteps, "checkpoint")]
    );
    let slowdown = find_slowdown(&recorded).unwrap();
    assert_eq!((list_range_names(&slowdown.locations), slowdown.is_on_host), (vec!["backward"], false));
}

#[test]
fn a_speedup_a_ramp_and_a_slow_interval_are_no_slowdown() {
    let shapes: [fn(u64) -> u64; 3] = [
        |number| if number < 120 { 4000 } else { 1000 },
        |number| 1000 + 15 * number,
        |number| if (120..180).contains(&number) { 4000 } else { 1000 },
    ];
    for get_augment_us in shapes {
        assert_eq!(find_slowdown(&analyze_host_loop(get_augment_us)), None);
    }
}

#[test]
fn gradient_accumulation_is_a_cycle_and_no_finding() {
    let recorded = scenarios::record_gradient_accumulation();
    assert_eq!(list_program_findings(&recorded), [], "{}", recorded.report);
    let cycle = recorded.worker().cycle.clone().unwrap();
    assert_eq!((cycle.range.as_str(), cycle.steps), ("model.update", 4));
    assert_near(cycle.cycle_ns, recorded.worker().steps.mean_ns.unwrap() * 4, 0.001);
    assert!(recorded.analysis.notes.contains(&Note::Cycle(cycle)));
}

#[test]
fn a_periodic_checkpoint_is_slow_steps_within_a_cycle() {
    let analyze = |checkpoint_us: u64| {
        SyntheticTrace::with_steps(160, |trace, number| {
            trace.add_kernels("model.backward", 4, "gemm", 500);
            if number % 4 == 3 {
                trace.add_kernels("clip", 1, "norm", 1000);
                trace.add_kernels("model.update", 4, "adam", 1000);
            }
            if number % 40 == 39 {
                trace.add_host_work("checkpoint", checkpoint_us);
            }
        })
        .analyze()
    };
    let healthy = analyze(0);
    assert_eq!(list_findings(&healthy), [(FindingKind::GpuBound, "")]);
    assert_near(healthy.worker().cycle.as_ref().unwrap().cycle_ns, Nanoseconds::from_millis(13), 0.01);
    assert_eq!(list_findings(&analyze(400_000))[0], (FindingKind::SlowSteps, "checkpoint"));
}

#[test]
fn a_second_optimizer_on_its_own_schedule_is_a_cycle() {
    let recorded = SyntheticTrace::with_steps(100, |trace, number| {
        for _ in 0..if number % 5 == 4 { 2 } else { 1 } {
            trace.add_host_work("model.backward", 2000);
            trace.add_host_work("model.update", 1000);
        }
    })
    .analyze();
    assert_eq!(list_findings(&recorded), []);
    assert_eq!(recorded.worker().cycle.as_ref().map(|cycle| cycle.steps), Some(5));
}

#[test]
fn one_blocking_call_among_many_short_ranges_does_not_get_the_time_of_the_kernel_before_it() {
    let recorded = SyntheticTrace::with_steps(4, |trace, _| {
        (0..20).for_each(|_| trace.add_kernels("layer", 1, "gemm", 1));
        trace.add_kernels("backward", 1, "gemm", 97_000);
        trace.add_readback("clip");
    })
    .analyze();
    let breakdown = recorded.worker().breakdown.as_ref().unwrap();
    let backward = breakdown.rows.iter().find(|row| row.name.as_deref() == Some("backward")).unwrap();
    assert!(breakdown.basis == ShareBasis::GpuSpan && backward.share > 0.99, "{}", recorded.report);
}

#[test]
fn a_long_gap_inside_one_graph_launch_is_unattributed() {
    let mut trace = SyntheticTrace::with_steps(5, |trace, _| {
        trace.add_kernels("replay", 1, "node", 10_000);
        trace.add_blocking_call("wait", "cudaStreamSynchronize", 1);
    });
    let mut last_nodes = Vec::new();
    for node in trace.events.iter_mut().filter(|event| event["cat"] == "kernel") {
        node["dur"] = 1500.into();
        let mut last_node = node.clone();
        last_node["ts"] = (node["ts"].as_u64().unwrap() + 8500).into();
        last_nodes.push(last_node);
    }
    trace.events.extend(last_nodes);
    let recorded = trace.analyze();
    assert_eq!(list_findings(&recorded), []);
    let Note::Unattributed { fraction, is_inside_graph } = recorded.analysis.notes[0] else {
        panic!("{}", recorded.report)
    };
    assert!((fraction - 0.695).abs() < 0.005 && is_inside_graph, "{}", recorded.report);
}

/// Asserts that CPU contention is the top finding and that no finding names a range, and returns its evidence.
#[track_caller]
fn assert_contention(recorded: &Recorded) -> &CpuContention {
    let findings = &recorded.analysis.findings;
    assert!(findings.iter().all(|finding| finding.range.is_none()), "{}", recorded.report);
    match findings.first().map(|finding| &finding.evidence) {
        Some(Evidence::CpuContention(contention)) => contention,
        _ => panic!("{}", recorded.report),
    }
}

#[test]
fn preemption_on_too_few_cores_is_cpu_contention_and_no_ranges_fault() {
    let recorded = scenarios::record_too_few_cores();
    assert_ne!(assert_contention(&recorded).kind, CpuDelayKind::Stopped);
    assert!(recorded.analysis.findings[0].gain_fraction() > 0.3, "{}", recorded.report);
}

#[test]
fn a_stopped_process_is_cpu_contention_and_no_ranges_fault() {
    let recorded = scenarios::record_stopped_process();
    assert_eq!(assert_contention(&recorded).kind, CpuDelayKind::Stopped);
}

#[test]
fn a_stall_is_split_between_throttling_and_the_range_that_would_be_slow_without_it() {
    let mut profile = analyze_host_loop(|number| match number % 20 {
        5 => 21_000,
        15 => 51_000,
        _ => 1000,
    })
    .run;
    for step in profile.processes[0].timeline.steps.iter_mut().filter(|step| step.number % 10 == 5) {
        let throttled = Nanoseconds::from_millis(20);
        step.scheduler_delay = Some(SchedulerDelay { elapsed: step.host.duration(), throttled, ..Default::default() });
    }
    let recorded = Recorded::new(profile);
    assert_eq!(list_findings(&recorded), [(FindingKind::CpuContention, ""), (FindingKind::SlowSteps, "augment")]);
    let Evidence::CpuContention(contention) = &recorded.analysis.findings[0].evidence else { unreachable!() };
    assert_eq!((contention.kind, contention.slow_step_count), (CpuDelayKind::Throttled, 10));
    assert_near(list_slow_steps(&recorded)[0].growth_ns, Nanoseconds::from_millis(30), 0.01);
}
