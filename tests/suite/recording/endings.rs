//! Termination of a recorded program: exits, panics, signals and the step limit.

use std::convert::identity;
use std::os::unix::process::ExitStatusExt;

use stepscope::{range, step, steps};
use stepscope_tests::{Child, Recorded, fake_cuda, record, sleep_ms, wait_until};

/// Returns the names of the open ranges, outermost first.
fn list_open_ranges(recorded: &Recorded) -> Vec<&str> {
    recorded.worker().open_ranges.iter().map(|range| range.path.last().unwrap().as_str()).collect()
}

#[test]
fn an_exit_from_inside_ranges_with_threads_still_running_counts_every_closed_range() {
    let recorded = record(identity, || {
        let (sender, receiver) = std::sync::mpsc::channel();
        std::thread::spawn(move || {
            (0..1000).for_each(|_| range!("background", {}));
            sender.send(()).unwrap();
            range!("forever", { sleep_ms(u64::MAX) });
        });
        receiver.recv().unwrap();
        let _whole = range!("whole run");
        steps(0..500).for_each(drop);
        std::process::exit(0);
    });
    assert_eq!((recorded.range("background").calls, recorded.worker().steps.count), (1000, 500));
    assert!(
        !recorded.worker().truncated && recorded.worker().open_ranges.iter().any(|open| open.path == ["whole run"])
    );
}

#[test]
fn a_panic_counts_the_ranges_that_it_unwinds() {
    let directory = tempfile::tempdir().unwrap();
    let output =
        Child::recording(&directory).spawn(|| range!("outer", { range!("inner", { panic!("expected") }) })).wait();
    let recorded = Recorded::read(&directory).unwrap();
    assert_eq!((output.status.code(), recorded.range("outer/inner").calls), (Some(101), 1));
    assert!(!recorded.worker().truncated);
}

#[test]
fn exit_does_not_wait_for_a_gpu_that_never_finishes() {
    let recorded = record(identity, || {
        fake_cuda::attach(100);
        range!("stuck", { fake_cuda::launch(100, 3_600_000_000) });
    });
    assert_eq!((recorded.range("stuck").calls, recorded.range("stuck").gpu_span_ns), (1, None));
    assert!(!recorded.worker().truncated);
}

#[test]
fn after_a_hang_and_a_signal_the_recording_has_the_open_ranges() {
    for signal in [libc::SIGINT, libc::SIGTERM, libc::SIGKILL] {
        let directory = tempfile::tempdir().unwrap();
        let mut child = Child::recording(&directory).env("RANK", "3").spawn(|| {
            let _whole = range!("train");
            steps(0..7).for_each(|_| range!("work", {}));
            let _step = step();
            range!("all-reduce", { sleep_ms(u64::MAX) });
        });
        let is_hung =
            |recorded: &Recorded| recorded.worker().open_ranges.get(2).is_some_and(|open| open.age_ns.0 > 200_000_000);
        let live = wait_until(|| Recorded::read(&directory).ok().filter(is_hung));
        assert!(live.worker().live && live.worker().truncated);

        child.signal(signal);
        assert_eq!(child.wait().status.signal(), Some(signal));
        let recorded = Recorded::read(&directory).unwrap();
        let worker = recorded.worker();
        assert_eq!((worker.truncated, worker.live, recorded.range("iteration/work").calls), (true, false, 7));
        assert_eq!((worker.rank, worker.steps.count), (3, 7));
        assert_eq!(list_open_ranges(&recorded), ["train", "iteration", "all-reduce"]);
    }
}

#[test]
fn after_a_gpu_fault_and_a_kill_the_recording_has_every_step_and_the_open_range() {
    const ILLEGAL_ADDRESS: usize = 700;
    let directory = tempfile::tempdir().unwrap();
    let child = Child::recording(&directory).spawn(|| {
        fake_cuda::attach(100);
        for index in steps(0..7) {
            range!("work", { fake_cuda::launch(100, 1000) });
            (index == 3).then(|| fake_cuda::fault(ILLEGAL_ADDRESS));
        }
        range!("readback", { sleep_ms(u64::MAX) });
    });
    wait_until(|| Recorded::read(&directory).ok().filter(|recorded| list_open_ranges(recorded) == ["readback"]));
    drop(child);
    let recorded = Recorded::read(&directory).unwrap();
    let worker = recorded.worker();
    assert_eq!((recorded.range("iteration/work").calls, worker.steps.count), (7, 7));
    assert!(worker.truncated && !worker.live);
    assert_eq!(list_open_ranges(&recorded), ["readback"]);
    assert!(worker.notices.iter().any(|warning| warning.contains("CUDA_ERROR_DOUBLE")), "{:?}", worker.notices);
}

/// Returns the `/proc` status text of each of stepscope's threads in this process.
fn read_recorder_thread_statuses() -> Vec<String> {
    let threads = std::fs::read_dir("/proc/self/task").unwrap();
    let statuses = threads.flat_map(|thread| std::fs::read_to_string(thread.unwrap().path().join("status")));
    statuses.filter(|status| status.starts_with("Name:\tstepscope")).collect()
}

/// Returns the signal mask on the line of `status` that starts with `key`.
fn parse_signal_mask(status: &str, key: &str) -> u64 {
    let digits = status.lines().find_map(|line| line.strip_prefix(key)).unwrap();
    u64::from_str_radix(digits.trim(), 16).unwrap()
}

#[test]
#[expect(unsafe_code, reason = "`std` cannot query a signal's disposition")]
fn the_recorders_threads_block_termination_signals_and_install_no_handler() {
    const TERMINATION_SIGNALS: u64 = 1 << (libc::SIGINT - 1) | 1 << (libc::SIGTERM - 1);
    record(identity, || {
        drop(step());
        for status in wait_until(|| Some(read_recorder_thread_statuses()).filter(|statuses| statuses.len() == 3)) {
            assert_eq!(parse_signal_mask(&status, "SigBlk:") & TERMINATION_SIGNALS, TERMINATION_SIGNALS);
            assert_eq!(parse_signal_mask(&status, "SigCgt:") & TERMINATION_SIGNALS, 0);
        }
        // SAFETY: the default action runs none of our code.
        assert_eq!(unsafe { libc::signal(libc::SIGTERM, libc::SIG_DFL) }, libc::SIG_DFL);
    });
}

#[test]
fn the_step_limit_ends_the_recording_while_the_program_continues() {
    let recorded = record(|child| child.env("STEPSCOPE_STEPS", "25"), || steps(0..100).for_each(|_| sleep_ms(1)));
    assert_eq!((recorded.worker().steps.count, recorded.range("iteration/data.load").calls), (25, 25));
    assert!(!recorded.worker().truncated);
}
