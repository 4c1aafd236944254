//! The findings on synthetic loops. The same loop without the fault gives the true gain.

use std::assert_matches;

use stepscope_analysis::{Evidence, FindingKind};
use stepscope_model::Nanoseconds;
use stepscope_tests::{CallMode, SyntheticTrace, assert_near};

use super::support::{analyze_training_loop, assert_predicts, list_findings, list_range_names};

#[test]
fn each_fault_is_the_only_finding_and_predicts_the_fixed_step() {
    struct Case {
        kind: FindingKind,
        add_fault: fn(&mut SyntheticTrace, u64),
        add_fix: fn(&mut SyntheticTrace, u64),
    }
    let cases = [
        Case {
            kind: FindingKind::HostWork,
            add_fault: |trace, _| {
                trace.add_range("x", |trace| (0..30).for_each(|_| trace.add_host_work("sample", 100)))
            },
            add_fix: |_, _| (),
        },
        Case {
            kind: FindingKind::Sync,
            add_fault: |trace, _| {
                trace.add_readback("x");
                trace.add_host_work("exposed", 500);
            },
            add_fix: |trace, _| trace.add_host_work("exposed", 500),
        },
        Case {
            kind: FindingKind::Allocation,
            add_fault: |trace, _| trace.add_blocking_call("x", "cudaFree", 300),
            add_fix: |_, _| (),
        },
        Case {
            kind: FindingKind::PageableCopy,
            add_fault: |trace, _| {
                trace.add_copy("x", "HtoD (Pageable -> Device)", 12_000_000, 1500, CallMode::Blocking)
            },
            add_fix: |trace, _| trace.add_copy("x", "HtoD (Pinned -> Device)", 12_000_000, 500, CallMode::Async),
        },
        Case {
            kind: FindingKind::SlowSteps,
            add_fault: |trace, number| trace.add_host_work("x", if number % 10 == 5 { 30_000 } else { 0 }),
            add_fix: |_, _| (),
        },
    ];
    for Case { kind, add_fault, add_fix } in cases {
        let faulty = analyze_training_loop(add_fault);
        let fixed = analyze_training_loop(add_fix);
        assert_eq!(list_findings(&faulty), [(kind, "x")]);
        assert_eq!(list_findings(&fixed), [(FindingKind::GpuBound, "")]);
        assert_predicts(&faulty, 0, &fixed);

        let gpu_time = faulty.worker().gpu_time.as_ref().unwrap();
        let idle_time: Nanoseconds = gpu_time.idle_by_range.iter().map(|idle| idle.idle_ns).sum();
        assert_near(gpu_time.busy_ns + gpu_time.latency_ns + idle_time, gpu_time.step_ns, 1e-4);
    }
}

#[test]
fn over_64_threads_are_impractical() {
    let get_required_threads = |work_us| {
        let mut findings = analyze_training_loop(|trace, _| trace.add_host_work("load", work_us)).analysis.findings;
        let Evidence::HostWork(work) = findings.remove(0).evidence else { panic!("expected host work") };
        work.required_threads
    };
    let below_limit = get_required_threads(62_000);
    assert!((60..=64).contains(&below_limit.count) && below_limit.is_practical, "{below_limit:?}");
    let above_limit = get_required_threads(67_000);
    assert!((65..70).contains(&above_limit.count) && !above_limit.is_practical, "{above_limit:?}");
}

#[test]
fn with_two_faults_each_prediction_keeps_the_other() {
    let analyze = |has_load: bool, has_free: bool| {
        analyze_training_loop(|trace, _| {
            if has_free {
                trace.add_blocking_call("free", "cudaFree", 600);
            }
            if has_load {
                trace.add_host_work("load", 3000);
            }
        })
    };
    let both = analyze(true, true);
    assert_eq!(list_findings(&both), [(FindingKind::HostWork, "load"), (FindingKind::Allocation, "free")]);
    assert_predicts(&both, 0, &analyze(false, true));
    assert_predicts(&both, 1, &analyze(true, false));
}

#[test]
fn two_syncs_that_mask_each_other_are_one_finding() {
    let faulty = analyze_training_loop(|trace, _| {
        trace.add_readback("loss");
        trace.add_blocking_call("metrics", "cudaDeviceSynchronize", 5);
        trace.add_host_work("exposed", 500);
    });
    assert_eq!(list_findings(&faulty), [(FindingKind::Sync, "loss")]);
    let Evidence::Sync(sync) = &faulty.analysis.findings[0].evidence else { panic!("{}", faulty.report) };
    assert_eq!(list_range_names(&sync.locations), ["loss", "metrics"]);
    assert_eq!(sync.functions, ["cudaDeviceSynchronize", "cudaMemcpyAsync"]);
    assert_predicts(&faulty, 0, &analyze_training_loop(|trace, _| trace.add_host_work("exposed", 500)));
}

#[test]
fn host_work_in_every_third_step_is_found_although_no_step_is_slow() {
    let analyze = |log_us: u64| {
        let trace = SyntheticTrace::with_steps(30, |trace, number| {
            trace.add_kernels("compute", 10, "gemm", 100);
            trace.add_api_call("cudaStreamSynchronize", 1, CallMode::Blocking);
            if number % 3 == 1 {
                trace.add_host_work("log", log_us);
            }
        });
        trace.analyze()
    };
    assert_predicts(&analyze(400), 0, &analyze(0));
}

#[test]
fn overlapped_work_pooled_allocations_and_a_small_pageable_copy_are_no_findings() {
    let healthy = analyze_training_loop(|trace, _| {
        trace.add_host_work("load", 600);
        trace
            .add_range("pool", |trace| (0..50).for_each(|_| trace.add_api_call("cudaMallocAsync", 2, CallMode::Async)));
        trace.add_copy("scalar", "HtoD (Pageable -> Device)", 4, 1, CallMode::Async);
    });
    assert_eq!(list_findings(&healthy), [(FindingKind::GpuBound, "")]);
    let finding = &healthy.analysis.findings[0];
    assert_eq!(finding.predicted_step_ns, None);
    assert_matches!(&finding.evidence, Evidence::GpuBusy(busy) if busy.top_kernels[0].name == "gemm");
    assert!(healthy.worker().gpu_time.as_ref().unwrap().idle_by_range.is_empty());
}

#[test]
fn many_short_gaps_are_launch_bound_not_host_work() {
    let trace = SyntheticTrace::with_steps(20, |trace, _| {
        for _ in 0..100 {
            trace.add_host_work("dispatch", 20);
            trace.add_kernels("op", 1, "add", 4);
        }
    });
    let recorded = trace.analyze();
    let [finding] = &recorded.analysis.findings[..] else { panic!("{}", recorded.report) };
    let Evidence::LaunchBound(launches) = &finding.evidence else { panic!("{}", recorded.report) };
    assert_eq!(launches.operation_count, 100);
    assert_eq!(launches.median_operation_ns, Nanoseconds::from_micros(4));
    assert_near(launches.cpu_ns_per_launch, Nanoseconds::from_micros(29), 0.01);
    assert_near(finding.predicted_step_ns, 100 * 4_600, 0.05);
}

#[test]
fn a_single_pause_between_launches_is_no_finding() {
    let trace = SyntheticTrace::with_steps(8, |trace, number| {
        trace.add_range("forward", |trace| {
            (0..100).for_each(|_| trace.add_kernels("op", 1, "add", 2));
            if number == 4 {
                trace.add_host_work("op", 280);
            }
        });
    });
    assert_eq!(list_findings(&trace.analyze()), [(FindingKind::LaunchBound, "forward")]);
}

#[test]
fn a_gain_under_three_percent_is_no_finding() {
    let recorded = analyze_training_loop(|trace, _| trace.add_blocking_call("log", "cudaStreamSynchronize", 5));
    assert_eq!(list_findings(&recorded), [(FindingKind::GpuBound, "")]);
}

#[test]
fn the_profilers_own_sync_is_no_finding() {
    let recorded = analyze_training_loop(|trace, _| trace.add_blocking_call("stepscope.sync", "cuCtxSynchronize", 200));
    assert!(recorded.analysis.findings.iter().all(|finding| finding.kind() != FindingKind::Sync));
}

#[test]
fn only_communication_that_does_not_overlap_compute_is_a_finding() {
    let analyze = |overlaps: bool| {
        let trace = SyntheticTrace::with_steps(20, |trace, _| {
            trace.add_kernels("backward", 5, "gemm", 200);
            if !overlaps {
                trace.join_streams();
            }
            trace.stream = 1;
            trace.add_kernels("all-reduce", 1, "ncclDevKernel_AllReduce", 800);
            trace.stream = 0;
            trace.join_streams();
            trace.add_kernels("update", 1, "sgd", 100);
        });
        trace.analyze()
    };
    let exposed = analyze(false);
    let overlapped = analyze(true);
    assert_eq!(list_findings(&exposed), [(FindingKind::Communication, "all-reduce")]);
    assert_eq!(list_findings(&overlapped), [(FindingKind::GpuBound, "")]);
    assert_predicts(&exposed, 0, &overlapped);
    assert_near(exposed.worker().traced.as_ref().unwrap().exposed_communication_ns, 800_000, 0.01);
}
