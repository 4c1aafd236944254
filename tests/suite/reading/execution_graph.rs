//! The dependencies of the execution graph, and the cases in which it abstains.

use std::assert_matches;

use serde_json::{Value, json};
use stepscope_analysis::evidence::LaunchRemedy;
use stepscope_analysis::metrics::Abstention;
use stepscope_analysis::{Evidence, FindingKind, Note};
use stepscope_tests::{CallMode, Recorded, SyntheticTrace, assert_near};

use super::support::{analyze_training_loop, assert_predicts, list_findings};

fn get_abstention(recorded: &Recorded) -> Option<Abstention> {
    recorded.worker().simulation.as_ref().unwrap().abstention
}

/// Replaces the trace's events of `category` with what `modify` makes of them.
fn modify_events(trace: &mut SyntheticTrace, category: &str, modify: impl FnMut(&mut Value)) {
    trace.events.iter_mut().filter(|event| event["cat"] == category).for_each(modify);
}

#[test]
fn streams_that_wait_for_each_other_stay_serial() {
    let analyze = |waits: bool| {
        let trace = SyntheticTrace::with_steps(10, |trace, _| {
            for index in 0..16 {
                trace.stream = index % 2;
                if waits {
                    trace.add_api_call("cudaStreamWaitEvent", 1, CallMode::Async);
                }
                trace.add_host_code(300);
                trace.add_kernel("gemm", 80);
            }
        });
        trace.analyze().analysis.findings[0].predicted_step_ns
    };
    assert_near(analyze(true), 16 * 80_600, 0.01);
    assert_near(analyze(false), 8 * 80_600, 0.02);
}

#[test]
fn event_handles_identify_the_work_that_a_stream_waits_for() {
    // The consumer waits only for the producer, but the independent kernel has also ended by then.
    let mut trace = SyntheticTrace::with_steps(10, |trace, _| {
        trace.stream = 1;
        trace.add_kernel("clear", 1);
        trace.stream = 0;
        trace.add_kernel("producer", 10);
        let record_id = trace.events.len();
        trace.add_api_call("cudaEventRecord", 1, CallMode::Async);
        trace.add_kernel("independent", 1000);
        trace.add_host_work("data.load", 9000);
        let wait_id = trace.events.len();
        trace.add_api_call("cudaStreamWaitEvent", 1, CallMode::Async);
        let wait = trace.events.last().unwrap();
        let args = json!({
            "correlation": wait_id, "device": 0, "stream": 8,
            "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": record_id,
        });
        let event = json!({"ph": "X", "cat": "cuda_sync", "name": "Stream Wait Event", "pid": 0, "tid": 8, "ts": wait["ts"], "dur": 1, "args": args});
        trace.events.push(event);
        trace.stream = 1;
        trace.add_kernel("consumer", 2000);
        trace.add_api_call("cudaDeviceSynchronize", 1, CallMode::Blocking);
    });
    assert_near(trace.analyze().analysis.findings[0].predicted_step_ns, 2_000_000, 0.03);
    trace.events.retain(|event| event["cat"] != "cuda_sync");
    assert_near(trace.analyze().analysis.findings[0].predicted_step_ns, 3_000_000, 0.03);
}

#[test]
fn a_polling_loop_is_a_sync() {
    let faulty = analyze_training_loop(|trace, number| {
        trace.add_range("read", |trace| {
            // The previous step's kernels end 960 µs after it.
            for _ in 0..if number == 0 { 0 } else { 48 } {
                trace.add_host_code(18);
                trace.add_api_call("cudaEventQuery", 2, CallMode::Async);
            }
        });
        trace.add_host_work("exposed", 500);
    });
    assert_eq!(list_findings(&faulty), [(FindingKind::Sync, "read")]);
    assert_predicts(&faulty, 0, &analyze_training_loop(|trace, _| trace.add_host_work("exposed", 500)));
    let [calls] = faulty.worker().blocking_calls.as_deref().unwrap() else { panic!("{}", faulty.report) };
    assert_eq!((calls.function.as_str(), calls.calls), ("cudaEventQuery", 39));
}

#[test]
fn virtual_memory_calls_are_allocations() {
    let faulty = analyze_training_loop(|trace, _| {
        trace.add_range("grow", |trace| {
            trace.add_api_call("cuMemCreate", 900, CallMode::Async);
            trace.add_api_call("cuMemMap", 900, CallMode::Async);
        });
    });
    assert_eq!(list_findings(&faulty), [(FindingKind::Allocation, "grow")]);
}

#[test]
fn a_sync_that_gains_nothing_is_still_a_blocking_call() {
    let recorded = analyze_training_loop(|trace, _| trace.add_readback("log"));
    assert_eq!(list_findings(&recorded), [(FindingKind::GpuBound, "")]);
    let json = serde_json::to_value(&recorded.report).unwrap();
    let call = &json["workers"][0]["blocking_calls"][0];
    assert_eq!(
        (&call["function"], &call["path"], &call["calls"]),
        (&json!("cudaMemcpyAsync"), &json!(["iteration", "log"]), &json!(40))
    );
}

#[test]
fn the_launch_queue_limits_the_host_work_that_is_hidden() {
    let trace = SyntheticTrace::with_steps(3, |trace, _| {
        trace.add_host_work("data.load", 30_000);
        for _ in 0..4 {
            trace.add_kernels("forward", 500, "add", 19);
            trace.add_blocking_call("log", "cudaStreamSynchronize", 1);
        }
    });
    // With no sync, an endless queue would hide all the loading. But 1,024 kernels last only 20 ms.
    assert_eq!(list_findings(&trace.analyze()), [(FindingKind::HostWork, "data.load")]);
}

#[test]
fn operations_with_no_launch_record_still_occupy_their_stream() {
    let mut trace = SyntheticTrace::with_steps(10, |trace, _| {
        trace.add_host_work("data.load", 5000);
        trace.add_kernels("compute", 10, "gemm", 100);
    });
    let mut index = 0;
    trace.events.retain(|event| {
        index += usize::from(event["name"] == "cudaLaunchKernel");
        event["name"] != "cudaLaunchKernel" || index % 10 != 5
    });
    assert_near(trace.analyze().analysis.findings[0].predicted_step_ns, 1_010_000, 0.03);
}

#[test]
fn a_delay_that_no_dependency_explains_is_an_abstention() {
    let mut trace = SyntheticTrace::with_steps(10, |trace, _| {
        trace.add_host_work("data.load", 1000);
        trace.add_kernels("compute", 1, "gemm", 1000);
        trace.add_blocking_call("log", "cudaStreamSynchronize", 1);
    });
    assert_eq!(get_abstention(&trace.analyze()), None);
    // The kernel starts late, as it does behind another process's.
    modify_events(&mut trace, "kernel", |kernel| {
        kernel["ts"] = json!(kernel["ts"].as_u64().unwrap() + 500);
        kernel["dur"] = json!(500);
    });
    let recorded = trace.analyze();
    assert_eq!(get_abstention(&recorded), Some(Abstention::NotReproduced));
    assert_eq!(list_findings(&recorded), []);
    assert_matches!(recorded.analysis.notes[..], [Note::Unattributed { .. }, Note::Abstained(_)]);
}

#[test]
fn launches_that_wait_for_their_kernels_are_a_note() {
    let mut trace = SyntheticTrace::with_steps(10, |trace, _| {
        for _ in 0..10 {
            trace.add_kernel("gemm", 40);
            trace.add_host_code(100);
        }
    });
    modify_events(&mut trace, "cuda_runtime", |call| call["dur"] = json!(50));
    let recorded = trace.analyze();
    assert_eq!(list_findings(&recorded), []);
    assert_eq!(recorded.analysis.notes, [Note::LaunchBlocking]);
}

#[test]
fn a_gain_that_the_tracer_could_explain_is_a_note() {
    let analyze = |dispatch_us| {
        let trace = SyntheticTrace::with_steps(10, |trace, _| {
            for _ in 0..50 {
                trace.add_host_code(dispatch_us);
                trace.add_kernel("gemm", 40);
            }
        });
        trace.analyze()
    };
    let explicable = analyze(45);
    assert_eq!(list_findings(&explicable), [(FindingKind::GpuBound, "")]);
    assert_matches!(explicable.analysis.notes[..], [Note::TracerCost { kind: FindingKind::LaunchBound, .. }]);
    assert_eq!(analyze(90).analysis.findings[0].kind(), FindingKind::LaunchBound);
}

#[test]
fn a_graph_is_predicted_with_batches_padded_to_one_shape() {
    let analyze = |long_kernel_us: u64| {
        let trace = SyntheticTrace::with_steps(20, |trace, number| {
            for _ in 0..50 {
                trace.add_host_code(75);
                trace.add_kernel("gemm", if number % 4 == 3 { long_kernel_us } else { 10 });
            }
            trace.add_blocking_call("log", "cudaStreamSynchronize", 1);
        });
        trace.analyze().analysis
    };
    assert_near(analyze(30).findings[0].predicted_step_ns, 50 * 30_600, 0.03);
    let uneven = analyze(100);
    assert_matches!(&uneven.findings[..], [finding] if finding.kind() == FindingKind::Sync);
    assert_matches!(uneven.notes[..], [Note::VaryingShapes(_)]);
}

#[test]
fn an_optimizer_that_launches_most_is_named_with_the_gain_from_fusing_it() {
    let analyze = |optimizer_kernel_count| {
        let trace = SyntheticTrace::with_steps(10, |trace, _| {
            trace.add_kernels("forward", 100, "gemm", 1);
            trace.add_kernels("optimizer", optimizer_kernel_count, "add", 0);
        });
        trace.analyze()
    };
    let unfused = analyze(300);
    assert_eq!(list_findings(&unfused), [(FindingKind::LaunchBound, "optimizer")]);
    let finding = &unfused.analysis.findings[0];
    let Evidence::LaunchBound(launches) = &finding.evidence else { panic!("{}", unfused.report) };
    assert_matches!(launches.remedy, LaunchRemedy::FusedOptimizer { graph_step_ns } if Some(graph_step_ns) < finding.predicted_step_ns);
    assert_predicts(&unfused, 0, &analyze(4));
}

#[test]
fn a_finding_has_its_step_count_and_an_interval_that_widens_with_the_variation() {
    let get_interval_width = |variation_us: u64| {
        let faulty = analyze_training_loop(|trace, number| {
            trace.add_blocking_call("free", "cudaFree", 600 + variation_us * (number % 2));
        });
        let json = serde_json::to_value(&faulty.report).unwrap();
        let finding = &json["findings"][0];
        let [low, predicted, high] = [
            &finding["predicted_interval"]["low_ns"],
            &finding["predicted_step_ns"],
            &finding["predicted_interval"]["high_ns"],
        ]
        .map(|value| value.as_u64().unwrap());
        assert!(low <= predicted && predicted <= high && finding["steps"] == 40, "{finding}");
        high - low
    };
    assert!(get_interval_width(300) > get_interval_width(0) + 10_000);
}
