//! Steps, and the window of them that a profiler captures.

use stepscope::{mark, step, step_named, steps};
use stepscope_tests::{Child, fake_cuda, under_tool};

#[test]
fn each_item_is_a_numbered_iteration_that_contains_its_data_load() {
    let observed = under_tool(|| {
        for item in steps([1, 2].into_iter().inspect(|_| mark!("next"))) {
            mark!(item);
        }
        drop(step_named("eval"));
        drop(step());
    });
    assert_eq!(observed.outline(), "iteration(data.load(!next) !1) iteration(data.load(!next) !2) eval() iteration()");
    let iterations = observed.named("iteration");
    assert!(iterations.iter().map(|step| step.event.payload.as_deref()).eq(["0u64", "1u64", "2u64"].map(Some)));
    assert!(iterations.iter().all(|step| step.event.argb == Some(0xFFFFF100)));
}

#[test]
fn a_next_call_that_returns_none_is_not_a_step() {
    let observed = under_tool(|| {
        let (sender, receiver) = std::sync::mpsc::channel();
        (0..2).for_each(|item| sender.send(item).unwrap());
        drop(sender);
        steps(receiver).for_each(|item| mark!(item));
        steps(0..0).for_each(|item| mark!(item));
    });
    assert_eq!(observed.outline(), "data.load() iteration(!0) data.load() iteration(!1) data.load()");
}

#[test]
fn a_break_closes_the_last_step() {
    let observed = under_tool(|| {
        for item in steps(0..).named("eval") {
            if item == 1 {
                break;
            }
        }
        mark!("after");
    });
    assert_eq!(observed.outline(), "eval(data.load()) eval(data.load()) !after");
}

fn run_five_steps() {
    fake_cuda::enter_context(1);
    for number in 0..5 {
        drop(step_named("eval"));
        let _step = step();
        mark!(number);
    }
}

const EXPECTED_OUTLINE: &str = "iteration(!0) S ON iteration(!1) iteration(!2) S OFF iteration(!3) iteration(!4)";

#[test]
fn an_environment_variable_sets_the_capture_window() {
    let observed = Child::with_tool().env("STEPSCOPE_CAPTURE", "1..3").run(run_five_steps);
    assert_eq!(observed.outline().replace("eval() ", ""), EXPECTED_OUTLINE);

    let without_nvtx =
        Child::alone().env("STEPSCOPE_CAPTURE", "1..3").env("STEPSCOPE_SYNC", "finest").run(run_five_steps);
    assert_eq!((without_nvtx.outline().as_str(), without_nvtx.cuda_calls("cuCtxSynchronize").len()), ("ON OFF", 2));

    let too_late = Child::with_tool().env("STEPSCOPE_CAPTURE", "100..110").run(run_five_steps);
    too_late.assert_one_notice("ended after 5 steps, before the capture window 100..110");

    for invalid in ["3..1", "7", "a..b"] {
        let observed = Child::with_tool().env("STEPSCOPE_CAPTURE", invalid).run(run_five_steps);
        observed.assert_one_notice(&format!("STEPSCOPE_CAPTURE={invalid} is ignored"));
        assert!(observed.named("iteration").len() == 5 && !observed.outline().contains("ON"));
    }
}

#[test]
fn set_capture_overrides_the_environment_variable() {
    let observed = Child::with_tool().env("STEPSCOPE_CAPTURE", "0..1").run(|| {
        stepscope::set_capture(1..3);
        run_five_steps();
    });
    assert_eq!(observed.outline().replace("eval() ", ""), EXPECTED_OUTLINE);
}
