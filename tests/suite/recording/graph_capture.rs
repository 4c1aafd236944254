//! Graph captures on streams that stepscope does not know, while kernel windows open and close.
//!
//! An invalidated capture fails the child process, on either driver.

use std::assert_matches;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stepscope::{range, steps};
use stepscope_tests::{Child, Driver, Recorded, fake_cuda, record, sleep_ms};

use super::stream::{Stream, on, on_both_drivers};

fn record_with_schedule(driver: Driver, schedule: &str, scenario: impl FnOnce()) -> Recorded {
    record(|child| on(driver)(child).env("STEPSCOPE_KERNELS", schedule), scenario)
}

/// Captures a graph for `capture_ms`, and replays it.
fn capture_and_replay(stream: &Stream, capture_ms: u64) {
    let replay = stream.capture(100, |launch| {
        launch();
        sleep_ms(capture_ms);
        launch();
    });
    range!("replay", { replay() });
    stream.wait();
}

fn a_timed_window_ends_during_a_capture(driver: Driver) {
    let recorded = record_with_schedule(driver, "auto", || {
        let _whole_run = range!("whole run");
        let stream = Stream::new(driver, 100);
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(3) {
            capture_and_replay(&stream, 150);
        }
    });
    let replay = recorded.range("iteration/replay");
    assert!(replay.gpu_busy_calls > 5 && replay.gpu_busy_calls < replay.calls, "{}", recorded.report);
}

fn step_windows_open_and_close_while_another_thread_captures(driver: Driver) {
    let recorded = record_with_schedule(driver, "skip=5,length=3,repeat=10", || {
        let training_stream = Stream::new(driver, 100);
        let capture_stream = Stream::new(driver, 101);
        let is_done = AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| {
                while !is_done.load(Ordering::Relaxed) {
                    capture_and_replay(&capture_stream, 30);
                }
            });
            for _ in steps(0..85) {
                range!("forward", { training_stream.launch(100) });
                sleep_ms(2);
            }
            is_done.store(true, Ordering::Relaxed);
        });
    });
    // A window opens a step late if the collector is detaching just then.
    assert!(recorded.range("iteration/forward").kernels >= Some(27), "{}", recorded.report);
}

fn a_capture_that_spans_steps_survives_a_whole_window(driver: Driver) {
    let recorded = record_with_schedule(driver, "skip=2,length=2", || {
        let stream = Stream::new(driver, 100);
        let replay = stream.capture(100, |launch| steps(0..6).for_each(|_| launch()));
        replay();
        stream.wait();
    });
    assert_eq!((recorded.worker().steps.count, recorded.run.processes[0].timeline.windows.len()), (6, 1));
}

on_both_drivers!(
    a_timed_window_ends_during_a_capture,
    step_windows_open_and_close_while_another_thread_captures,
    a_capture_that_spans_steps_survives_a_whole_window,
);

#[test]
fn cupti_is_detached_only_after_the_capture_has_ended() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::alone().env("STEPSCOPE_RECORD", directory.path()).env("STEPSCOPE_KERNELS", "length=2");
    let observed = child.run(|| {
        for number in steps(0..5) {
            match number {
                1 => {
                    fake_cuda::begin_capture(100);
                    // This stream is not being captured, so the call must not count as the end of that capture.
                    fake_cuda::end_capture(101);
                }
                4 => fake_cuda::end_capture(100),
                _ => sleep_ms(30),
            }
        }
    });
    let find_call = |function: &str| {
        observed.lines.iter().rposition(|line| matches!(&line.call, doubles::Call::Cuda(name, _) if name == function))
    };
    assert!(find_call("doubleEndCapture").unwrap() < find_call("cuptiFinalize").unwrap());
}

#[test]
fn cupti_before_12_6_stays_attached_and_one_line_says_why() {
    let configure = |child: Child| child.env("DOUBLES_CUPTI_VERSION", "22").env("STEPSCOPE_KERNELS", "20,2,3");
    let recorded = record(configure, || {
        let stream = Stream::new(Driver::Fake, 100);
        steps(0..70).for_each(|_| capture_and_replay(&stream, 5));
    });
    assert_eq!(recorded.range("iteration/replay").kernels, Some(6));
    assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("before version 12.6"));
}

#[test]
fn without_a_device_cupti_is_never_attached_and_one_line_says_why() {
    let configure = |child: Child| child.env("DOUBLES_DEVICES", "0").env("STEPSCOPE_KERNELS", "auto");
    let recorded = record(configure, || steps(0..60).for_each(drop));
    assert_eq!(recorded.worker().steps.count, 60);
    assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("sees no device"));
}

#[test]
fn cupti_is_not_attached_before_initialization_if_every_device_is_hidden() {
    for selection in ["", "-1"] {
        let configure = |child: Child| {
            child
                .env("DOUBLES_UNINITIALIZED", "1")
                .env("CUDA_VISIBLE_DEVICES", selection)
                .env("STEPSCOPE_KERNELS", "auto")
        };
        let recorded = record(configure, || steps(0..60).for_each(drop));
        assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("sees no device"));
    }
}

#[test]
fn the_startup_window_opens_without_initializing_the_driver() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::alone().env("STEPSCOPE_RECORD", directory.path()).env("STEPSCOPE_KERNELS", "auto");
    let observed = child.env("DOUBLES_UNINITIALIZED", "1").run(|| {
        stepscope::mark!("start");
        fake_cuda::initialize();
        range!("work", { (0..5).for_each(|_| fake_cuda::launch(100, 100)) });
    });
    let is_init = |line: &&doubles::Line| matches!(&line.call, doubles::Call::Cuda(name, _) if name == "cuInit");
    assert_eq!(observed.lines.iter().filter(is_init).count(), 1);
    assert_eq!(Recorded::read(&directory).unwrap().range("work").kernels, Some(5));
}
