//! Windows of traced kernels.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering};

use stepscope::{range, step, steps};
use stepscope_analysis::Note;
use stepscope_model::Nanoseconds;
use stepscope_tests::{Child, Driver, Observed, Recorded, assert_near, record, sleep_ms, wait_until};

use super::stream::{Stream, on, on_both_drivers};

/// Records `scenario` on `driver`, with `STEPSCOPE_KERNELS` set to `schedule`.
fn record_with_schedule(driver: Driver, schedule: &str, scenario: impl FnOnce()) -> Recorded {
    record(|child| on(driver)(child).env("STEPSCOPE_KERNELS", schedule), scenario)
}

/// Asserts that the range at `path` has `call_count` traced calls, which launched `kernel_count` kernels in total.
#[track_caller]
fn assert_traced(recorded: &Recorded, path: &str, call_count: u64, kernel_count: u64) {
    let range = recorded.range(path);
    assert_eq!((range.gpu_busy_calls, range.kernels), (call_count, Some(kernel_count)), "{}", recorded.report);
}

/// Runs `step_count` steps, each of which launches three kernels and waits for them.
fn train(stream: &Stream, step_count: usize) {
    for _ in steps(0..step_count) {
        range!("forward", { (0..3).for_each(|_| stream.launch(500)) });
        range!("readback", { stream.wait() });
    }
}

fn one_window_after_warm_up_attributes_kernels_to_ranges_with_no_stream_attached(driver: Driver) {
    let recorded = record_with_schedule(driver, "auto", || {
        let stream = Stream::new(driver, 100);
        range!("set-up", { stream.launch(1000) });
        train(&stream, 30);
    });
    assert_traced(&recorded, "iteration/forward", 16, 48);
    assert_traced(&recorded, "iteration/readback", 16, 0);
    assert_near(recorded.range("iteration").gpu_busy_ns, 48 * 500_000, 0.02);
    let worker = recorded.worker();
    let kernel = &worker.kernels.as_ref().unwrap()[0];
    assert!(
        kernel.name.starts_with("spin") && kernel.calls == 48 && kernel.ranges[0].path == ["iteration", "forward"],
        "{kernel:?}"
    );
    // The step after the window is excluded too, because it includes the cost of closing the window.
    assert_eq!((worker.steps.count, worker.steps.series.iter().map(|point| point.count).sum::<u64>()), (30, 30 - 17));
    let traced = worker.traced.as_ref().unwrap();
    assert!(traced.steps == 16 && traced.step_ns.is_some() && !traced.all_steps_traced, "{traced:?}");
    assert!(worker.steps.median_ns.is_some() && worker.notices.is_empty());
}

fn fifty_windows_with_idle_gaps_and_a_second_launching_thread_have_exact_counts(driver: Driver) {
    let recorded = record_with_schedule(driver, "skip=3,length=2,repeat=50", || {
        let stream = Stream::attached(driver, 100);
        let augment_stream = Stream::new(driver, 101);
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    range!("augment", { augment_stream.launch(50) });
                    augment_stream.wait();
                    sleep_ms(1);
                }
            });
            for window in 0..52 {
                train(&stream, 5);
                sleep_ms(if window % 10 == 0 { 300 } else { 0 });
            }
            is_done.store(true, Ordering::Relaxed);
        });
    });
    assert_traced(&recorded, "iteration/forward", 100, 300);
    assert_traced(&recorded, "iteration", 100, 300);
    assert_eq!((recorded.run.processes[0].timeline.windows.len(), recorded.worker().dropped), (50, 0));
    assert!(recorded.range("augment").kernels > Some(50));
}

fn graph_kernels_are_attributed_to_the_range_around_the_replay(driver: Driver) {
    let recorded = record_with_schedule(driver, "0,4", || {
        let stream = Stream::attached(driver, 100);
        let capturing = step();
        let replay = stream.capture(700, |launch| launch());
        drop(capturing);
        steps(0..5).for_each(|_| range!("replay", { replay() }));
    });
    assert_traced(&recorded, "iteration/replay", 3, 3);
}

fn a_short_program_with_no_steps_is_traced(driver: Driver) {
    let recorded = record_with_schedule(driver, "auto", || {
        let _whole = range!("whole");
        let stream = Stream::new(driver, 100);
        (0..5).for_each(|_| range!("work", { stream.launch(20_000) }));
        std::process::exit(0);
    });
    assert_traced(&recorded, "iteration/work", 5, 5);
    assert!(recorded.range("whole").kernels >= Some(5) && !recorded.worker().truncated);
}

fn a_run_that_ends_inside_a_window_still_has_step_times(driver: Driver) {
    let recorded = record_with_schedule(driver, "length=100", || train(&Stream::attached(driver, 100), 6));
    assert_traced(&recorded, "iteration/forward", 6, 18);
    assert!(
        recorded.worker().steps.mean_ns > Some(Nanoseconds::from_micros(1500))
            && recorded.worker().traced.as_ref().unwrap().all_steps_traced
    );
}

#[test]
fn steps_inside_a_named_one_have_times_though_all_were_traced() {
    let recorded = record_with_schedule(Driver::Fake, "auto", || {
        let _epoch = stepscope::step_named("epoch");
        train(&Stream::new(Driver::Fake, 100), 20);
    });
    assert_traced(&recorded, "iteration/forward", 20, 60);
    let steps = &recorded.worker().steps;
    assert!(
        steps.name.as_deref() == Some("iteration") && steps.mean_ns > Some(Nanoseconds::from_micros(1500)),
        "{}",
        recorded.report
    );
    assert_eq!(steps.series.len(), 20);
}

on_both_drivers!(
    one_window_after_warm_up_attributes_kernels_to_ranges_with_no_stream_attached,
    fifty_windows_with_idle_gaps_and_a_second_launching_thread_have_exact_counts,
    graph_kernels_are_attributed_to_the_range_around_the_replay,
    a_short_program_with_no_steps_is_traced,
    a_run_that_ends_inside_a_window_still_has_step_times,
);

/// Returns a dot for each step of [`train`], with brackets around those during which CUPTI was attached.
fn format_cupti_attachments(observed: &Observed) -> String {
    let get_symbol = |line: &doubles::Line| {
        let doubles::Call::Cuda(function, _) = &line.call else { return None };
        match function.as_str() {
            "cuptiSubscribe" => Some('['),
            "doubleSynchronize" => Some('.'),
            "cuptiFinalize" => Some(']'),
            _ => None,
        }
    };
    observed.lines.iter().filter_map(get_symbol).collect()
}

#[test]
fn a_window_can_be_requested_in_code_and_cupti_is_attached_only_during_it() {
    let directory = tempfile::tempdir().unwrap();
    let observed = Child::alone().env("STEPSCOPE_RECORD", directory.path()).run(|| {
        let stream = Stream::new(Driver::Fake, 100);
        train(&stream, 3);
        stepscope::trace_kernels(2);
        train(&stream, 5);
    });
    assert_traced(&Recorded::read(&directory).unwrap(), "iteration", 2, 6);
    assert_eq!(format_cupti_attachments(&observed), "...[..]...");
}

#[test]
fn cupti_is_detached_after_each_of_fifty_windows() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::alone().env("STEPSCOPE_RECORD", directory.path()).env("STEPSCOPE_KERNELS", "3,2,50");
    let observed = child.run(|| train(&Stream::new(Driver::Fake, 100), 252));
    assert_eq!(format_cupti_attachments(&observed), "...[..]".repeat(50) + "..");
}

#[test]
fn correlation_ids_are_matched_only_within_their_window() {
    let recorded = record_with_schedule(Driver::Fake, "skip=1,length=1,repeat=2", || {
        let stream = Stream::new(Driver::Fake, 100);
        steps(0..5).for_each(|number| range!(format_args!("part {number}"), { stream.launch(100) }));
    });
    assert_traced(&recorded, "iteration/part 1", 1, 1);
    assert_traced(&recorded, "iteration/part 3", 1, 1);
}

#[test]
fn an_unbounded_schedule_backs_off_and_warns() {
    let recorded = record_with_schedule(Driver::Fake, "skip=2,length=1,repeat=0", || {
        let stream = Stream::new(Driver::Fake, 100);
        steps(0..3 * 130).for_each(|_| stream.launch(1));
    });
    let steps = &recorded.run.processes[0].timeline.steps;
    let cycles: Vec<_> = steps.iter().filter(|step| step.traced).map(|step| step.number / 3).collect();
    assert_eq!(cycles, (0..32).chain([32, 40, 48, 56, 64, 80, 96, 112, 128]).collect::<Vec<_>>());
    assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("windows grow rarer"));
}

#[test]
fn memory_growth_is_attributed_to_cupti_if_its_windows_could_explain_it() {
    for (schedule, names_cupti) in [("5,1,9", true), ("5,1,1", false)] {
        let recorded = record_with_schedule(Driver::Fake, schedule, || {
            let stream = Stream::new(Driver::Fake, 100);
            for number in steps(0..60_u32) {
                stream.launch(1);
                stepscope::counter("memory in use on device 7", 500_000 * (number + 1));
                sleep_ms(10);
            }
        });
        let notes = &recorded.analysis.notes;
        let is_expected =
            |note: &Note| matches!(note, Note::MemoryGrowth(growth) if growth.cupti.is_some() == names_cupti);
        assert!(notes.iter().any(is_expected), "{notes:?}");
    }
}

#[test]
fn a_schedule_and_its_windows_continue_across_per_epoch_threads() {
    let recorded = record_with_schedule(Driver::Fake, "skip=6,length=4,repeat=3", || {
        for _ in 0..12 {
            let create_stream = || Stream::new(Driver::Fake, 100);
            // A loader of unknown length ends each epoch in a cancelled step.
            let epoch = move || steps((0..3).filter(|_| true)).for_each(|_| create_stream().launch(1));
            std::thread::spawn(epoch).join().unwrap();
        }
    });
    assert_eq!(recorded.worker().traced.as_ref().unwrap().windows, 3);
    assert_traced(&recorded, "iteration", 12, 12);
}

#[test]
fn a_request_between_epochs_starts_at_the_next_step_while_a_schedule_waits() {
    let recorded = record_with_schedule(Driver::Fake, "skip=1000", || {
        let stream = Stream::new(Driver::Fake, 100);
        steps((0..4).filter(|_| true)).for_each(|_| stream.launch(1));
        stepscope::trace_kernels(2);
        train(&stream, 5);
    });
    let traced = recorded.run.processes[0].timeline.steps.iter().filter(|step| step.traced);
    assert_eq!(traced.map(|step| step.number).collect::<Vec<_>>(), [4, 5]);
}

#[test]
fn a_requested_window_merges_with_a_scheduled_one_that_starts_in_it() {
    let recorded = record_with_schedule(Driver::Fake, "skip=5,length=4", || {
        let stream = Stream::new(Driver::Fake, 100);
        train(&stream, 3);
        [3, 1].into_iter().for_each(stepscope::trace_kernels);
        train(&stream, 12);
    });
    assert_eq!(
        (recorded.worker().traced.as_ref().unwrap().windows, recorded.range("iteration").gpu_busy_calls),
        (1, 6)
    );
}

#[test]
fn the_window_of_a_long_program_with_no_steps_times_out() {
    let directory = tempfile::tempdir().unwrap();
    let _child = Child::recording(&directory).env("STEPSCOPE_KERNELS", "auto").spawn(|| {
        let stream = Stream::new(Driver::Fake, 100);
        loop {
            range!("work", { stream.launch(100) });
            sleep_ms(1);
        }
    });
    let recorded =
        wait_until(|| Recorded::read(&directory).ok().filter(|recorded| recorded.worker().kernels.is_some()));
    assert!(recorded.worker().live && recorded.range("iteration/work").kernels > Some(100));
}

#[test]
fn missing_or_busy_cupti_causes_one_warning_and_recording_continues() {
    let cases = [
        (Driver::FakeWithoutCupti, "UNUSED", "CUPTI was not found; install"),
        (Driver::Fake, "DOUBLES_CUPTI_BUSY", "another profiler"),
        (Driver::Fake, "CUDA_INJECTION64_PATH", "another profiler"),
    ];
    for (driver, variable, reason) in cases {
        let configure = |child: Child| child.driver(driver).env(variable, "1").env("STEPSCOPE_KERNELS", "1,1,0");
        let recorded = record(configure, || train(&Stream::attached(Driver::Fake, 100), 10));
        let worker = recorded.worker();
        let forward = recorded.range("iteration/forward");
        assert!(matches!(&worker.notices[..], [warning] if warning.contains(reason)), "{:?}", worker.notices);
        assert!(
            worker.kernels.is_none()
                && forward.kernels.is_none()
                && forward.gpu_span_ns.is_some()
                && forward.calls == 10
        );
    }
}

#[test]
fn an_invalid_schedule_causes_a_warning() {
    for schedule in ["length=0", "every=5", "1,2,3,4"] {
        assert!(
            record_with_schedule(Driver::Fake, schedule, || drop(step())).worker().notices[0]
                .contains("expected off, auto, or a schedule")
        );
    }
}
