//! Which ranges the growth of slow steps is attributed to.

use stepscope_tests::{Recorded, SyntheticTrace};

use super::support::assert_host_stalls;

/// Analyses 200 steps, each of which has 2 ms of host work and then runs `add_suffix`.
fn analyze_host_loop(add_suffix: impl Fn(&mut SyntheticTrace, u64)) -> Recorded {
    let trace = SyntheticTrace::with_steps(200, |trace, number| {
        trace.add_host_work("compute", 2000);
        add_suffix(trace, number);
    });
    trace.analyze()
}

#[test]
fn each_range_is_counted_in_the_steps_in_which_it_grows() {
    for has_empty_log in [false, true] {
        let recorded = analyze_host_loop(|trace, number| {
            let logs = number % 10 == 5;
            if logs || has_empty_log {
                trace.add_host_work("log", if logs { 20_000 } else { 1 });
            }
            if number % 100 == 45 {
                trace.add_host_work("checkpoint", 100_000);
            }
        });
        assert_host_stalls(&recorded, &[(20, "log"), (2, "checkpoint")]);
    }
}

#[test]
fn a_slow_load_and_a_checkpoint_at_an_epochs_end_are_not_a_larger_batch() {
    for has_empty_checkpoint in [false, true] {
        let recorded = analyze_host_loop(|trace, number| {
            let ends_epoch = number % 20 == 5;
            trace.add_host_work("load", if ends_epoch { 12_000 } else { 1300 });
            if ends_epoch || has_empty_checkpoint {
                trace.add_host_work("checkpoint", if ends_epoch { 9000 } else { 1 });
            }
        });
        assert_host_stalls(&recorded, &[(10, "load"), (10, "checkpoint")]);
    }
}

#[test]
fn a_range_that_every_step_calls_does_not_hide_the_stalls_inside_it() {
    let recorded = analyze_host_loop(|trace, number| {
        trace.add_range("callbacks", |trace| {
            if number % 10 == 5 {
                trace.add_host_work("log", 12_000);
                trace.add_host_work("checkpoint", 28_000);
            }
        });
    });
    assert_host_stalls(&recorded, &[(20, "checkpoint"), (20, "log")]);
}

#[test]
fn an_occasional_range_is_one_cause_however_its_inner_ranges_divide_it() {
    let recorded = analyze_host_loop(|trace, number| {
        let serialize_us = [19_000, 1000, 10_000][number as usize / 10 % 3];
        if number % 10 == 5 {
            trace.add_range("checkpoint", |trace| {
                trace.add_host_work("serialize", serialize_us);
                trace.add_host_work("write", 20_000 - serialize_us);
            });
        }
    });
    assert_host_stalls(&recorded, &[(20, "checkpoint")]);
}

#[test]
fn a_larger_batch_in_the_steps_of_a_stall_is_not_named_beside_it() {
    let recorded = analyze_host_loop(|trace, number| {
        let batch_factor = if number % 10 == 5 { 2 } else { 1 };
        trace.add_host_work("forward", batch_factor * 2000);
        trace.add_host_work("backward", batch_factor * 4000);
        if number % 10 == 5 {
            trace.add_host_work("log", 15_000);
        }
    });
    assert_host_stalls(&recorded, &[(20, "log")]);
}

#[test]
fn short_ranges_of_every_step_that_stall_together_are_each_named() {
    let recorded = analyze_host_loop(|trace, number| {
        trace.add_host_work("left", if number % 10 == 5 { 7100 } else { 500 });
        trace.add_host_work("right", if number % 10 == 5 { 6900 } else { 500 });
    });
    assert_host_stalls(&recorded, &[(20, "left"), (20, "right")]);
}
