//! GPU spans and step times.

use std::collections::BTreeMap;

use stepscope::{range, step, steps};
use stepscope_analysis::metrics::ShareBasis;
use stepscope_core::sampling::compute_sampling_level;
use stepscope_model::Nanoseconds;
use stepscope_tests::{Driver, Recorded, assert_near, fake_cuda, record, sleep_ms};

use super::stream::{Stream, on, on_both_drivers, record_with_sparse_sampling};

const NS_PER_MS: u64 = 1_000_000;

/// Returns the mean GPU span over the sampled calls of the range at `path`.
fn get_mean_gpu_span_ns(recorded: &Recorded, path: &str) -> u64 {
    let range = recorded.range(path);
    range.gpu_span_ns.unwrap_or_else(|| panic!("{path} has no GPU span:\n{}", recorded.report)).0 / range.gpu_span_calls
}

fn kernel_time_is_attributed_to_the_launching_range(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        let loader = std::thread::spawn(|| (0..5).for_each(|_| range!("decode", { sleep_ms(50) })));
        for _ in steps(0..5) {
            range!("forward", { stream.launch(100_000) });
            range!("readback", { stream.wait() });
        }
        loader.join().unwrap();
    });
    assert_near(get_mean_gpu_span_ns(&recorded, "iteration/forward"), 100 * NS_PER_MS, 0.1);
    assert!(
        get_mean_gpu_span_ns(&recorded, "iteration/readback") < 30 * NS_PER_MS
            && recorded.range("iteration/readback").host_ns.0 > 350 * NS_PER_MS
    );
    assert_eq!(recorded.range("decode").gpu_span_ns, None);
    let memory = &recorded.worker().counters[0];
    assert!(memory.name == "memory in use on device 0" && memory.last > 1e6, "{memory:?}");
}

fn when_the_host_runs_ahead_the_step_time_is_the_gpu_time(driver: Driver) {
    // With the smaller overhead budget, most steps have no event.
    for overhead in ["1%", "0.05%"] {
        let recorded = record(
            |child| on(driver)(child).env("STEPSCOPE_OVERHEAD", overhead),
            || {
                let stream = Stream::attached(driver, 100);
                for _ in 0..6 {
                    for _ in steps(0..50) {
                        range!("small", { stream.launch(1000) });
                        range!("large", { stream.launch(3000) });
                    }
                    stream.wait();
                }
            },
        );
        let steps = &recorded.worker().steps;
        let breakdown = recorded.worker().breakdown.as_ref().unwrap();
        assert_near(steps.median_ns, 4 * NS_PER_MS, 0.1);
        assert_near(steps.mean_ns, 4 * NS_PER_MS, 0.15);
        let large = breakdown.rows.iter().find(|row| row.name.as_deref() == Some("large")).unwrap();
        assert!(breakdown.basis == ShareBasis::GpuSpan && (0.6..0.8).contains(&large.share), "{}", recorded.report);
        assert!(recorded.range("iteration").queue_lag_ns > Some(Nanoseconds::from_millis(100)));
    }
}

fn on_several_streams_a_range_has_the_span_of_the_one_it_used(driver: Driver) {
    let recorded = record(on(driver), || {
        let first = Stream::attached(driver, 100);
        let second = Stream::attached(driver, 200);
        range!("first", { first.launch(300_000) });
        range!("second", { second.launch(100_000) });
        range!("wait", { first.wait() });
    });
    assert_near(get_mean_gpu_span_ns(&recorded, "first"), 300 * NS_PER_MS, 0.1);
    assert_near(get_mean_gpu_span_ns(&recorded, "second"), 100 * NS_PER_MS, 0.2);
    assert!(get_mean_gpu_span_ns(&recorded, "wait") < 100 * NS_PER_MS, "{}", recorded.report);
}

fn a_graph_stays_valid_and_its_work_is_attributed_to_the_range_around_the_replay(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        let _step = step();
        range!("pending", { stream.launch(50_000) });
        // The recorder reads the pending events during the capture.
        let replay = stream.capture(80_000, |launch| {
            range!("captured", sync, { launch() });
            sleep_ms(400);
        });
        range!("replay", { replay() });
    });
    assert_near(get_mean_gpu_span_ns(&recorded, "iteration/pending"), 50 * NS_PER_MS, 0.2);
    assert_near(get_mean_gpu_span_ns(&recorded, "iteration/replay"), 80 * NS_PER_MS, 0.2);
    assert_eq!((recorded.range("iteration/captured").gpu_span_ns, recorded.worker().notices.len()), (None, 0));
}

fn nested_named_steps_each_have_their_own_gpu_work(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for _ in steps(0..4) {
            stream.launch(70_000);
            let _check = stepscope::step_named("check");
            stream.launch(20_000);
            steps(0..2).named("eval").for_each(|_| stream.launch(100_000));
            stream.launch(20_000);
        }
        stream.wait();
    });
    assert_near(recorded.worker().steps.series[0].mean, 70 * NS_PER_MS, 0.5);
    assert_near(recorded.worker().steps.mean_ns, 70 * NS_PER_MS, 0.2);
    for (name, expected_ms) in [("check", 40), ("eval", 100)] {
        let kind = recorded.worker().other_steps.iter().find(|kind| kind.name.as_deref() == Some(name));
        assert_near(kind.unwrap().mean_ns, expected_ms * NS_PER_MS, 0.2);
    }
}

#[test]
fn steps_after_the_last_event_have_a_host_interval_but_no_time() {
    // Neither the last step nor its successor is selected by its number.
    let step_count =
        (110..).find(|&count| compute_sampling_level(count - 1) + compute_sampling_level(count) == 0).unwrap();
    let recorded = record_with_sparse_sampling(Driver::Fake, |stream| {
        for index in steps(0..step_count) {
            (index <= 100).then(|| sleep_ms(if index == 100 { 110 } else { 2 }));
            stream.launch(10);
        }
    });
    let stats = recorded.run.workers()[0].step_stats().unwrap();
    assert!(stats.host.count == step_count && (101..step_count).contains(&stats.times.count), "{stats:?}");
}

fn percentiles_come_only_from_steps_that_were_measured(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        // Dividing a measured interval among its steps would give times between the two.
        for index in steps(0..1000) {
            stream.launch(if index % 4 == 0 { 4000 } else { 1000 });
            (index % 50 == 49).then(|| stream.wait());
        }
    });
    let steps = &recorded.worker().steps;
    assert!(steps.sampled < 400 && steps.measured > 950, "{} of {}", steps.sampled, steps.measured);
    assert_near(steps.mean_ns, 1_750_000, 0.15);
    let initial_times = &recorded.run.workers()[0].step_stats().unwrap().initial_times;
    let timeline = &recorded.run.processes[0].timeline;
    let late_steps = timeline.steps.iter().filter(|step| step.number >= initial_times.len() as u64);
    let times: Vec<_> = late_steps.filter(|step| !step.is_estimated).map(|step| step.time.duration().0).collect();
    let interpolated_count = times.iter().filter(|time| (1_400_000..3_500_000).contains(*time)).count();
    assert!(interpolated_count * 10 <= times.len(), "{times:?}");
}

#[test]
fn a_phase_that_grows_after_the_first_steps_is_weighted_by_its_probability() {
    let recorded = record(
        |child| child.env("STEPSCOPE_OVERHEAD", "0.1%"),
        || {
            fake_cuda::attach(100);
            for index in steps(0..2000) {
                range!("forward", { fake_cuda::launch(100, 1000) });
                range!("grows", { fake_cuda::launch(100, if index < 32 { 1000 } else { 2000 }) });
                (index % 20 == 19).then(|| fake_cuda::wait(100));
            }
        },
    );
    let range = recorded.range("iteration/grows");
    assert!((33..200).contains(&range.gpu_span_calls), "{range:?}");
    assert_near(range.gpu_span_mean_ns, 2 * NS_PER_MS, 0.05);
    assert_near(recorded.worker().steps.median_ns, 3 * NS_PER_MS, 0.05);
}

#[test]
fn a_stall_beside_a_long_evaluation_of_short_steps_is_in_the_mean() {
    let recorded = record_with_sparse_sampling(Driver::Fake, |stream| {
        for index in steps(0..100) {
            stream.launch(1000);
            stream.wait();
            if index % 40 == 30 {
                range!("checkpoint", { sleep_ms(300) });
                steps(0..600).named("eval").for_each(|_| stream.launch(100));
            }
        }
    });
    assert!(recorded.worker().steps.mean_ns > Some(Nanoseconds::from_millis(7)), "{}", recorded.report);
}

#[test]
fn a_host_stall_among_unsampled_steps_gets_an_event() {
    let recorded = record_with_sparse_sampling(Driver::Fake, |stream| {
        for index in steps(0..400) {
            stream.launch(10);
            sleep_ms(if index == 300 { 80 } else { 1 });
        }
    });
    let stall = recorded.run.processes[0].timeline.steps.iter().find(|step| step.number == 300).unwrap();
    assert!(stall.time.duration() > Nanoseconds::from_millis(40) && stall.weight < 10.0, "{stall:?}");
    assert!(recorded.worker().steps.max_ns >= Some(stall.time.duration()));
}

fn sparse_sampling_separates_training_from_occasional_evaluation(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        for index in steps(0..600) {
            stream.launch(4000);
            (index % 20 == 0).then(|| stream.wait());
            (index % 20 == 10).then(|| steps(0..10).named("eval").for_each(|_| stream.launch(400)));
        }
        stream.wait();
    });
    let worker = recorded.worker();
    assert!(worker.steps.sampled < 300, "{} steps were sampled", worker.steps.sampled);
    assert_near(worker.steps.median_ns, 4 * NS_PER_MS, 0.1);
    assert_near(worker.other_steps[0].mean_ns, 400_000, 0.25);
}

fn sparse_sampling_separates_an_iteration_from_the_named_steps_in_it(driver: Driver) {
    let recorded = record_with_sparse_sampling(driver, |stream| {
        for index in steps(0..600) {
            stream.launch(1000);
            let _critic = stepscope::step_named("critic");
            stream.launch(2000);
            steps(0..2).named("probe").for_each(|_| stream.launch(500));
            (index % 20 == 0).then(|| stream.wait());
        }
        stream.wait();
    });
    assert_near(recorded.worker().steps.median_ns, NS_PER_MS, 0.2);
    assert_near(recorded.worker().other_steps[0].median_ns, 2 * NS_PER_MS, 0.15);
    assert_near(recorded.worker().other_steps[1].median_ns, NS_PER_MS / 2, 0.2);
}

fn a_training_step_excludes_the_gpu_work_of_evaluation_inside_it(driver: Driver) {
    let recorded = record(on(driver), || {
        let stream = Stream::attached(driver, 100);
        for index in steps(0..60) {
            range!("train", { stream.launch(10_000) });
            if index % 10 == 5 {
                let _eval = stepscope::step_named("eval");
                stream.launch(100_000);
            }
        }
        stream.wait();
    });
    assert_near(recorded.worker().steps.mean_ns, 10 * NS_PER_MS, 0.2);
    assert_near(recorded.worker().other_steps[0].mean_ns, 100 * NS_PER_MS, 0.2);
}

#[test]
fn timing_a_stream_of_another_context_leaves_the_current_context_unchanged() {
    for caller_context in ["0", "1"] {
        let recorded = record(
            |child| child.env("CALLER_CONTEXT", caller_context),
            || {
                let caller_context = std::env::var("CALLER_CONTEXT").unwrap().parse().unwrap();
                (caller_context != 0).then(|| fake_cuda::enter_context(caller_context));
                fake_cuda::attach(200);
                range!("work", { fake_cuda::launch(200, 200_000) });
                assert_eq!(fake_cuda::current_context(), caller_context);
            },
        );
        assert_near(get_mean_gpu_span_ns(&recorded, "work"), 200 * NS_PER_MS, 0.2);
        assert_eq!(recorded.worker().counters[0].name, "memory in use on device 1");
    }
}

#[test]
fn spans_fit_the_step_although_warm_up_and_stalls_are_oversampled() {
    let recorded = record(
        |child| child.env("STEPSCOPE_OVERHEAD", "0.01%"),
        || {
            fake_cuda::attach(100);
            for step in steps(0..300) {
                range!("compute", { fake_cuda::launch(100, if step == 0 { 500_000 } else { 4000 }) });
                (step == 20).then(|| range!("validate", { fake_cuda::launch(100, 300_000) }));
            }
            fake_cuda::wait(100);
        },
    );
    let rows = &recorded.worker().breakdown.as_ref().unwrap().rows;
    assert!(rows[0].gpu_span_ns <= recorded.worker().steps.mean_ns && rows[2].name.as_deref() == Some("compute"));
    assert_near(rows[2].gpu_span_ns, 4 * NS_PER_MS, 0.1);
    assert_near(recorded.range("iteration/compute").gpu_span_mean_ns, 4 * NS_PER_MS, 0.1);
}

on_both_drivers!(
    a_training_step_excludes_the_gpu_work_of_evaluation_inside_it,
    nested_named_steps_each_have_their_own_gpu_work,
    sparse_sampling_separates_training_from_occasional_evaluation,
    percentiles_come_only_from_steps_that_were_measured,
    sparse_sampling_separates_an_iteration_from_the_named_steps_in_it,
    kernel_time_is_attributed_to_the_launching_range,
    when_the_host_runs_ahead_the_step_time_is_the_gpu_time,
    on_several_streams_a_range_has_the_span_of_the_one_it_used,
    a_graph_stays_valid_and_its_work_is_attributed_to_the_range_around_the_replay,
);

#[test]
fn short_steps_are_sampled_by_step_number_unless_the_overhead_is_unlimited() {
    // Returns whether each retained step after the first 500 has a GPU span, by step number.
    let record_sampling = |overhead: &str| -> BTreeMap<u64, bool> {
        let scenario = || {
            fake_cuda::attach(100);
            for _ in steps(0..3000) {
                range!("work", { fake_cuda::launch(100, 1) });
                std::thread::sleep(std::time::Duration::from_micros(300));
            }
        };
        let recorded = record(|child| child.env("STEPSCOPE_OVERHEAD", overhead), scenario);
        let timeline = &recorded.run.processes[0].timeline;
        let late_steps = timeline.steps.iter().filter(|step| step.number > 500);
        late_steps.map(|step| (step.number, timeline.gpu_spans.contains_key(&step.span))).collect()
    };
    assert!(record_sampling("100%").values().all(|&is_sampled| is_sampled), "a step has no GPU span");
    let sampling = record_sampling("0.5%");
    let sampled_numbers: Vec<u64> = sampling.keys().copied().filter(|number| sampling[number]).collect();
    assert!((1..sampling.len()).contains(&sampled_numbers.len()), "{sampling:?}");
    assert!(sampled_numbers.iter().all(|&number| compute_sampling_level(number) > 0), "{sampled_numbers:?}");
}
