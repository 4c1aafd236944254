//! Attribution of slow steps to host stalls or to GPU waits, from timing events and no kernel trace.

use stepscope::{range, steps};
use stepscope_analysis::{Evidence, FindingKind};
use stepscope_tests::{Driver, Recorded, record, sleep_ms};

use super::stream::{Stream, on, on_both_drivers, record_with_sparse_sampling};

const NS_PER_MS: u64 = 1_000_000;

/// Returns the range of each slow-steps finding that predicts a gain above 10%, which excludes scheduling noise.
fn list_stall_ranges(recorded: &Recorded) -> Vec<Option<&str>> {
    let max_predicted_ns = recorded.worker().steps.mean_ns.unwrap() / 10 * 9;
    let findings = recorded.analysis.findings.iter().filter(|finding| finding.kind() == FindingKind::SlowSteps);
    findings
        .filter(|finding| finding.predicted_step_ns < Some(max_predicted_ns))
        .map(|finding| finding.range_name())
        .collect()
}

fn a_host_stall_among_unsampled_steps_is_attributed_to_its_range(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        for index in steps(0..800) {
            stream.launch(if index < 32 { 5000 } else { 1000 });
            stream.wait();
            (index % 200 == 150).then(|| range!("checkpoint", { sleep_ms(300) }));
        }
    });
    let steps = &recorded.worker().steps;
    assert!(steps.sampled < 400, "{} steps were sampled", steps.sampled);
    // The stalls' times are estimated from below.
    assert_eq!(steps.series.iter().filter(|point| point.max.0 > 150 * NS_PER_MS).count(), 4, "{}", recorded.report);
    assert_eq!(list_stall_ranges(&recorded), [Some("checkpoint")], "{}", recorded.report);
}

fn longer_batches_are_not_attributed_to_the_loss_readback_whether_sampled_or_not(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        for index in steps(0..150) {
            range!("compute", { stream.launch(if index % 10 == 5 { 80_000 } else { 8000 }) });
            range!("read loss", { stream.wait() });
        }
    });
    let sampled_count = recorded.range("iteration/compute").gpu_span_calls;
    assert!(sampled_count < 75 && list_stall_ranges(&recorded).is_empty(), "{}", recorded.report);
}

fn varying_unsampled_steps_are_not_attributed_to_a_periodic_sync(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        for index in steps(0..600) {
            range!("compute", { stream.launch(if index / 10 % 3 == 1 { 6000 } else { 1000 }) });
            (index % 10 == 9).then(|| range!("read loss", { stream.wait() }));
        }
    });
    assert!(recorded.worker().steps.sampled < 300 && list_stall_ranges(&recorded).is_empty(), "{}", recorded.report);
}

fn a_stall_is_attributed_to_a_checkpoint_not_to_the_longer_backlog_wait_before_it(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..120) {
            range!("compute", { stream.launch(20_000) });
            (index % 15 == 14).then(|| range!("read loss", { stream.wait() }));
            (index % 30 == 29).then(|| range!("checkpoint", { sleep_ms(150) }));
        }
    });
    assert_eq!(list_stall_ranges(&recorded), [Some("checkpoint")], "{}", recorded.report);
}

fn a_stall_is_attributed_to_a_checkpoint_not_to_the_longer_adjacent_evaluation(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        let compute = |microseconds| {
            range!("compute", { stream.launch(microseconds) });
            range!("read loss", { stream.wait() });
        };
        for index in steps(0..80) {
            compute(10_000);
            (index % 40 == 10).then(|| range!("checkpoint", { sleep_ms(150) }));
            (index % 20 == 10).then(|| range!("validate", { steps(0..3).named("eval").for_each(|_| compute(80_000)) }));
            (index % 40 == 30).then(|| range!("checkpoint", { sleep_ms(150) }));
        }
    });
    assert_eq!(list_stall_ranges(&recorded), [Some("checkpoint")], "{}", recorded.report);
}

fn a_stall_outside_any_range_is_detected_among_longer_batches(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..100) {
            range!("compute", { stream.launch(if index % 5 == 2 { 80_000 } else { 8000 }) });
            range!("read loss", { stream.wait() });
            (index % 50 == 40).then(|| sleep_ms(400));
        }
    });
    assert_eq!(list_stall_ranges(&recorded), [None], "{}", recorded.report);
}

fn a_stall_is_attributed_to_logging_not_to_a_sync_that_waits_for_the_steps_own_work(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..40) {
            range!("compute", { stream.launch(60_000) });
            if index % 4 == 3 {
                range!("read loss", { stream.wait() });
                range!("log", { sleep_ms(50) });
            }
        }
    });
    assert_eq!(list_stall_ranges(&recorded), [Some("log")], "{}", recorded.report);
}

fn a_stall_is_attributed_to_a_late_batch_not_to_launches_that_a_backlog_usually_hides(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..30) {
            // The GPU's backlog grows by 15 ms per step, and hides part of each stall.
            (index % 10 == 9).then(|| range!("load", { sleep_ms(210) }));
            range!("compute", {
                stream.launch(75_000);
                sleep_ms(60);
            });
        }
        stream.wait();
    });
    let findings = recorded.analysis.findings.iter().filter(|finding| finding.kind() == FindingKind::SlowSteps);
    let ranges = Vec::from_iter(findings.filter_map(|finding| finding.range_name()));
    assert_eq!(ranges, ["load"], "{}", recorded.report);
}

fn a_stall_is_attributed_to_logging_not_to_a_range_that_waits_for_its_typical_work(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..40) {
            range!("compute", {
                stream.launch(60_000);
                (index % 4 == 3).then(|| stream.wait());
            });
            (index % 4 == 3).then(|| range!("log", { sleep_ms(50) }));
        }
    });
    assert_eq!(list_stall_ranges(&recorded), [Some("log")], "{}", recorded.report);
    for finding in &recorded.analysis.findings {
        assert!(!matches!(&finding.evidence, Evidence::SlowSteps(steps) if steps.may_be_gpu_wait), "{finding:?}");
    }
}

fn a_slow_range_that_launches_and_waits_is_flagged_as_a_possible_device_wait(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..40) {
            range!("forward", {
                stream.launch(if index % 10 == 5 { 160_000 } else { 16_000 });
                stream.wait();
            });
        }
    });
    let evidence = &recorded.analysis.findings[0].evidence;
    assert!(matches!(evidence, Evidence::SlowSteps(steps) if steps.may_be_gpu_wait), "{}", recorded.report);
}

on_both_drivers!(
    a_stall_is_attributed_to_logging_not_to_a_range_that_waits_for_its_typical_work,
    a_slow_range_that_launches_and_waits_is_flagged_as_a_possible_device_wait,
    a_stall_is_attributed_to_a_late_batch_not_to_launches_that_a_backlog_usually_hides,
    a_stall_outside_any_range_is_detected_among_longer_batches,
    a_stall_is_attributed_to_logging_not_to_a_sync_that_waits_for_the_steps_own_work,
    a_host_stall_among_unsampled_steps_is_attributed_to_its_range,
    longer_batches_are_not_attributed_to_the_loss_readback_whether_sampled_or_not,
    varying_unsampled_steps_are_not_attributed_to_a_periodic_sync,
    a_stall_is_attributed_to_a_checkpoint_not_to_the_longer_backlog_wait_before_it,
    a_stall_is_attributed_to_a_checkpoint_not_to_the_longer_adjacent_evaluation,
);
