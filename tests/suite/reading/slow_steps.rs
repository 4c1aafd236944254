//! The cause and the predicted gain of slow steps.

use std::assert_matches;
use std::convert::identity;

use stepscope::hooks;
use stepscope_analysis::evidence::SlowStepCause;
use stepscope_analysis::notes::GpuTiming;
use stepscope_analysis::{FindingKind, Note};
use stepscope_model::Nanoseconds;
use stepscope_tests::{Recorded, SyntheticTrace, assert_near, record, scenarios, sleep_ms};

use super::support::{
    analyze_training_loop, assert_host_stalls, assert_predicts, list_findings, list_program_findings, list_slow_steps,
};

#[test]
fn steps_that_vary_with_their_batch_are_not_slow_but_a_checkpoint_among_them_is() {
    let durations: [fn(u64) -> u64; 2] =
        [|number| 40 + number * 37 % 160, |number| if number % 5 == 3 { 400 } else { 100 }];
    for (get_kernel_us, reads_loss) in durations.into_iter().flat_map(|case| [(case, false), (case, true)]) {
        let analyze = |checkpoint_us: u64| {
            SyntheticTrace::with_steps(200, |trace, number| {
                trace.add_kernels("forward", 10, "gemm", get_kernel_us(number));
                trace.add_kernels("backward", 20, "gemm", get_kernel_us(number));
                if reads_loss {
                    trace.add_readback("log");
                }
                if number % 50 == 25 {
                    trace.add_host_work("checkpoint", checkpoint_us);
                }
            })
            .analyze()
        };
        let healthy = analyze(0);
        let stalled = analyze(400_000);
        assert_eq!(list_findings(&healthy), [(FindingKind::GpuBound, "")]);
        assert_eq!(list_findings(&stalled)[0], (FindingKind::SlowSteps, "checkpoint"));
        assert_near(stalled.analysis.findings[0].predicted_step_ns, healthy.worker().steps.mean_ns.unwrap(), 0.1);
    }
}

#[test]
fn logging_is_responsible_and_not_the_wait_before_it_even_if_that_is_longer_or_deeper() {
    for log_us in [900, 1500] {
        let recorded = SyntheticTrace::with_steps(40, |trace, number| {
            trace.add_kernels("compute", 1, "gemm", 1000);
            if number % 4 == 3 {
                trace.add_range("metrics", |trace| trace.add_readback("read loss"));
                trace.add_host_work("log", log_us);
            }
        })
        .analyze();
        assert_host_stalls(&recorded, &[(10, "log")]);
        assert!(!list_slow_steps(&recorded)[0].may_be_gpu_wait);
    }
}

#[test]
fn the_gains_of_two_ranges_that_share_a_stall_sum_to_the_stall() {
    let both = analyze_training_loop(|trace, number| {
        if number % 10 == 5 {
            trace.add_host_work("log", 60_000);
            trace.add_host_work("checkpoint", 220_000);
        }
    });
    assert_host_stalls(&both, &[(4, "checkpoint"), (4, "log")]);
    let step_time = both.worker().steps.mean_ns.unwrap();
    let gains = both.analysis.findings.iter().map(|finding| step_time - finding.predicted_step_ns.unwrap());
    let fixed_step_time = analyze_training_loop(|_, _| ()).worker().steps.mean_ns.unwrap();
    assert_near(gains.sum::<Nanoseconds>(), step_time - fixed_step_time, 0.01);
}

#[test]
fn ranges_that_grow_in_proportion_are_a_larger_batch() {
    let recorded = SyntheticTrace::with_steps(40, |trace, number| {
        for layer in 0..8 {
            trace.add_host_work(&format!("layer {layer}"), if number % 10 == 5 { 5000 } else { 500 });
        }
    })
    .analyze();
    assert_eq!(list_findings(&recorded), []);
}

#[test]
fn a_stall_in_the_forward_pass_is_not_work_to_move_to_a_thread() {
    let recorded = analyze_training_loop(|trace, number| {
        trace.add_host_work("model.forward", if number % 10 == 5 { 30_000 } else { 5 });
    });
    assert_matches!(list_slow_steps(&recorded)[0].cause, SlowStepCause::ModelHostTime(_));
}

#[test]
fn a_range_that_delays_every_step_and_some_steps_more_is_one_finding() {
    let recorded = analyze_training_loop(|trace, number| {
        trace.add_host_work("data.load", if number % 5 == 3 { 20_000 } else { 5000 })
    });
    assert_eq!(list_findings(&recorded), [(FindingKind::HostWork, "data.load")]);
}

#[test]
fn an_export_without_the_slow_steps_has_an_unknown_cause() {
    let whole = analyze_training_loop(|trace, number| {
        if number % 20 == 5 {
            trace.add_host_work("checkpoint", 30_000);
        }
    });
    let mut file = Vec::new();
    whole.run.exports(Some(10..=19))[0].write(&mut file).unwrap();
    let part = Recorded::from_bytes(&file).unwrap();
    assert_eq!(
        list_slow_steps(&part).first().map(|steps| &steps.cause),
        Some(&SlowStepCause::Unknown),
        "{}",
        part.report
    );
}

#[test]
fn with_kernels_traced_a_stall_cannot_be_a_gpu_wait() {
    let recorded =
        analyze_training_loop(|trace, number| trace.add_host_work("load", if number % 10 == 5 { 30_000 } else { 5 }));
    assert_eq!(list_findings(&recorded), [(FindingKind::SlowSteps, "load")]);
    assert!(!list_slow_steps(&recorded)[0].may_be_gpu_wait);
}

#[test]
fn each_cause_of_slow_steps_has_its_own_finding_and_gain() {
    for upload_us in [30_000, 12_000] {
        let analyze = |checkpoints: bool, uploads: bool| {
            SyntheticTrace::with_steps(60, |trace, number| {
                trace.add_host_work("compute", 4000);
                if checkpoints && number % 10 == 5 {
                    trace.add_host_work("checkpoint", 31_000);
                }
                if uploads && number % 10 == 8 {
                    trace.add_host_work("upload", upload_us);
                }
            })
            .analyze()
        };
        let both = analyze(true, true);
        assert_eq!(list_findings(&both), [(FindingKind::SlowSteps, "checkpoint"), (FindingKind::SlowSteps, "upload")]);
        assert_host_stalls(&both, &[(6, "checkpoint"), (6, "upload")]);
        assert_eq!(list_slow_steps(&both)[0].step_count, 60);
        assert_near(list_slow_steps(&both)[0].slow_step_ns, Nanoseconds::from_millis(35), 0.001);
        assert_predicts(&both, 0, &analyze(false, true));
        assert_predicts(&both, 1, &analyze(true, false));
    }
}

#[test]
fn gpu_work_that_only_some_steps_have_is_their_cause() {
    let recorded = analyze_training_loop(|trace, number| {
        if number % 10 == 5 {
            trace.add_kernels("validate", 50, "gemm", 100);
        }
    });
    assert_eq!(list_findings(&recorded), [(FindingKind::SlowSteps, "validate")]);
    assert_matches!(list_slow_steps(&recorded)[0].cause, SlowStepCause::GpuWork(_));
    assert_predicts(&recorded, 0, &analyze_training_loop(|_, _| ()));
}

#[test]
fn extra_forward_passes_are_the_cause_of_a_recordings_slow_steps() {
    let recorded = record(identity, || {
        for step in 0..40 {
            (0..if step % 10 == 5 { 40 } else { 1 }).for_each(|_| hooks::forward(|| sleep_ms(10)));
            hooks::backward(|| ());
            hooks::update(|| ());
        }
    });
    assert_eq!(list_program_findings(&recorded), [(FindingKind::SlowSteps, "model.forward")]);
    assert_matches!(list_slow_steps(&recorded)[0].cause, SlowStepCause::ExtraCalls(_));
    assert_matches!(recorded.analysis.notes[0], Note::KernelsNotTraced { gpu_timing: GpuTiming::Absent, .. });
}

#[test]
fn a_checkpoint_just_before_evaluation_is_named() {
    let recorded = scenarios::record_checkpoint_before_evaluation();
    assert_eq!(list_program_findings(&recorded), [(FindingKind::SlowSteps, "checkpoint")], "{}", recorded.report);
    assert_eq!(list_slow_steps(&recorded)[0].slow_step_count, 2);
    assert_near(list_slow_steps(&recorded)[0].growth_ns, Nanoseconds::from_millis(150), 0.2);
}
