//! The comparison of two runs.

use stepscope_analysis::Diff;
use stepscope_analysis::diff::{Condition, ConditionChange, Defect, Design, RangeTimeKind};
use stepscope_model::Nanoseconds;
use stepscope_profile::Profile;
use stepscope_tests::{Recorded, SyntheticTrace, assert_near, scenarios};

/// Creates 40 steps of two `gemm` kernels, whose duration depends on the step number, and one `sgd` kernel of 1 ms.
fn create_trace(get_gemm_us: impl Fn(u64) -> u64) -> SyntheticTrace {
    SyntheticTrace::with_steps(40, |trace, number| {
        trace.add_kernels("forward", 2, "gemm", get_gemm_us(number));
        trace.add_kernels("update", 1, "sgd", 1000);
        trace.add_readback("log");
    })
}

fn create_profile(get_gemm_us: impl Fn(u64) -> u64) -> Profile {
    create_trace(get_gemm_us).analyze().run
}

/// Returns the size of the batch of step `number` in the random sequence `seed`. It is from 500 to 1,500.
fn get_batch_size(seed: u64, number: u64) -> u64 {
    fastrand::Rng::with_seed(seed << 32 | number).u64(500..=1500)
}

#[test]
fn a_change_is_attributed_to_its_range_and_kernel_and_not_to_the_wait_for_it() {
    let fast = create_profile(|_| 1000);
    let slow = create_profile(|_| 1150);
    let diff = Diff::new(&fast, &slow);
    assert!(diff.regressed_by(0.05) && !diff.regressed_by(0.11) && diff.is_conclusive());
    assert!(!Diff::new(&slow, &fast).regressed_by(0.0));
    assert_near(diff.step.unwrap().before_ns, 3_020_000, 0.005);
    assert_near(diff.step.unwrap().after_ns, 3_320_000, 0.005);
    let kernels: Vec<_> = diff.kernels.iter().map(|kernel| (kernel.item.as_str(), kernel.change.after_ns)).collect();
    assert_eq!(kernels, [("gemm", Some(Nanoseconds::from_micros(2300)))]);
    let ranges: Vec<_> = diff.ranges.iter().map(|range| (range.item.path.join("/"), range.item.kind)).collect();
    assert_eq!(ranges, ["iteration", "iteration/forward"].map(|path| (path.to_owned(), RangeTimeKind::GpuBusy)));
}

#[test]
fn a_change_must_exceed_both_two_percent_and_the_noise() {
    assert!(!Diff::new(&create_profile(|_| 1000), &create_profile(|_| 1025)).step.unwrap().changed);
    let drifting = create_profile(|number| 700 + 600 * (number / 10 % 2));
    let noisy = Diff::new(&drifting, &create_profile(|_| 1100));
    assert!(noisy.step.unwrap().fraction() > Some(0.06) && !noisy.regressed_by(0.05), "{noisy:?}");
}

#[test]
fn a_regression_in_some_steps_is_not_its_own_noise() {
    let baseline = create_profile(|number| 1000 + number * 7 % 20);
    let regressions: [fn(u64) -> u64; 2] =
        [|number| if number == 17 { 20_000 } else { 1000 }, |number| if number >= 30 { 1600 } else { 1000 }];
    for regressed in regressions.map(create_profile) {
        assert!(Diff::new(&baseline, &regressed).regressed_by(0.05));
        assert!(Diff::new(&regressed, &baseline).step.unwrap().changed);
    }
}

#[test]
fn a_stall_in_both_runs_does_not_hide_a_change_in_all_other_steps() {
    let create_with_stall = |gemm_us: u64| create_profile(move |number| if number == 17 { 9000 } else { gemm_us });
    let baseline = create_with_stall(1000);
    assert!(Diff::new(&baseline, &create_with_stall(1200)).regressed_by(0.05));
    assert!(!Diff::new(&baseline, &baseline).regressed_by(0.0));
}

#[test]
fn batches_that_match_step_for_step_are_paired() {
    let before = create_profile(|number| get_batch_size(1, number));
    let diff = Diff::new(&before, &create_profile(|number| get_batch_size(1, number) * 1075 / 1000));
    assert!(diff.regressed_by(0.04) && diff.step.unwrap().design == Design::Paired, "{diff:?}");
}

#[test]
fn batches_that_differ_between_runs_are_divided_by_their_items() {
    let create_run = |seed, ns_per_item: u64| {
        let get_time_us = |number| get_batch_size(seed, number) * ns_per_item / 1000;
        let mut profile =
            SyntheticTrace::with_steps(40, |trace, number| trace.add_host_work("compute", get_time_us(number)))
                .analyze()
                .run;
        for step in &mut profile.processes[0].timeline.steps {
            step.items = Some(get_batch_size(seed, step.number) as f64);
        }
        profile
    };
    let diff = Diff::new(&create_run(1, 2000), &create_run(2, 2100));
    let step = diff.step.unwrap();
    assert!(
        step.design == Design::PerItem && step.changed && (step.fraction().unwrap() - 0.05).abs() < 0.002,
        "{diff:?}"
    );
    assert!(!Diff::new(&create_run(1, 2000), &create_run(2, 2000)).step.unwrap().changed);
}

#[test]
fn runs_of_the_same_code_with_random_batches_rarely_differ() {
    let runs: Vec<_> = (0..20).map(|seed| create_profile(|number| get_batch_size(seed, number))).collect();
    let pairs = (0..runs.len()).flat_map(|later| (0..later).map(move |earlier| (earlier, later)));
    let diffs: Vec<_> = pairs.map(|(earlier, later)| Diff::new(&runs[earlier], &runs[later])).collect();
    let changed_count = diffs.iter().filter(|diff| diff.step.unwrap().changed).count();
    assert!(changed_count * 20 <= diffs.len(), "{changed_count} of {}", diffs.len());
}

#[test]
fn a_run_that_died_after_three_steps_is_inconclusive() {
    let [complete, failed] = scenarios::record_complete_and_failed_runs();
    assert!(Diff::new(&complete.run, &complete.run).is_conclusive());
    let diff = Diff::new(&complete.run, &failed.run);
    assert!(diff.after_defects.contains(&Defect::Failed { rank: 0, exit_code: 3 }), "{diff:?}");
    assert!(diff.after_defects.iter().any(|defect| matches!(defect, Defect::TooFewSteps(_))), "{diff:?}");
}

#[test]
fn a_missing_or_truncated_rank_is_a_defect() {
    let mut complete = create_profile(|_| 1000);
    complete.processes = vec![complete.processes[0].clone(); 3];
    for (rank, process) in (0..).zip(&mut complete.processes) {
        process.summary.status.rank = Some(rank);
        process.summary.status.world_size = Some(8);
    }
    assert!(Diff::new(&complete, &complete).is_conclusive());
    let mut damaged = complete.clone();
    damaged.processes.remove(1);
    damaged.processes[1].truncated = true;
    let expected = [Defect::MissingRanks { first_rank: 1, count: 1 }, Defect::Truncated(2)];
    assert_eq!(Diff::new(&complete, &damaged).after_defects, expected);
}

#[test]
fn a_different_gpu_is_a_changed_condition() {
    let read_on = |device: &str| {
        let header = format!(r#"{{"deviceProperties": [{{"name": "{device}"}}],"#);
        Recorded::from_bytes(create_trace(|_| 1000).to_json().replacen('{', &header, 1).as_bytes()).unwrap().run
    };
    let expected = ConditionChange {
        before: Condition::Device(Some("A100".into())),
        after: Condition::Device(Some("H100".into())),
    };
    assert_eq!(Diff::new(&read_on("A100"), &read_on("H100")).conditions, [expected]);
}
