//! Programs that do unusual things to their own process. Neither they nor their recordings may come to harm.

#![expect(unsafe_code, reason = "`std` cannot fork, close arbitrary descriptors or set resource limits")]

use std::assert_matches;
use std::convert::identity;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;

use stepscope::{range, steps};
use stepscope_tests::{Child, Recorded, annotate_allocations, fake_cuda, record, sleep_ms, wait_until};

/// In a child, returns its output directory.
fn get_output_directory() -> PathBuf {
    std::env::var_os("STEPSCOPE_RECORD").unwrap().into()
}

/// In a child, takes steps until its recording holds one.
fn train_until_recorded() -> u64 {
    let mut step_count = 0;
    wait_until(|| {
        drop(stepscope::step());
        step_count += 1;
        Recorded::read(get_output_directory()).ok().filter(|recorded| recorded.worker().steps.count > 0)
    });
    step_count
}

#[test]
fn a_range_in_a_late_thread_local_destructor_does_not_use_the_threads_stream() {
    /// Stands for the owner of a stream, which is dropped with stepscope's reference to it.
    struct Cleanup;

    impl Drop for Cleanup {
        fn drop(&mut self) {
            fake_cuda::destroy_stream(100);
            range!("cleanup", { sleep_ms(1) });
        }
    }

    thread_local!(static CLEANUP: Cleanup = const { Cleanup });

    let recorded = record(identity, || {
        let body = || {
            // Destructors run in the reverse order of first use, so this one falls between two of stepscope's.
            drop(stepscope::step());
            CLEANUP.with(|_| ());
            fake_cuda::attach(100);
            range!("work", { fake_cuda::launch(100, 100) });
        };
        std::thread::spawn(body).join().unwrap();
    });
    assert_eq!((recorded.range("work").gpu_span_calls, recorded.range("cleanup").gpu_span_calls), (1, 0));
}

#[test]
fn a_thread_that_attaches_and_never_annotates_leaks_no_events() {
    record(identity, || {
        for _ in 0..3 {
            std::thread::spawn(|| fake_cuda::attach(100)).join().unwrap();
        }
        wait_until(|| (fake_cuda::count_events() == 0).then_some(()));
    });
}

#[test]
fn an_annotated_global_allocator_is_recorded_and_traced_without_deadlock() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::with_tool().env(doubles::LOG, "").env("STEPSCOPE_RECORD", directory.path());
    child.env("STEPSCOPE_KERNELS", "auto").env("STEPSCOPE_SYNC", "finest").run(|| {
        annotate_allocations();
        fake_cuda::attach(100);
        for _ in steps(0..60) {
            range!("work", { std::hint::black_box(Box::new(0_u128)) });
        }
    });
    assert_eq!(Recorded::read(&directory).unwrap().range("iteration/work/alloc, aligned to 16").calls, 60);
}

#[test]
fn a_huge_memory_limit_is_recorded_within() {
    for limit in ["100TiB", "15EiB"] {
        let recorded = record(|child| child.env("STEPSCOPE_MAX_MEMORY", limit), || steps(0..5).for_each(drop));
        assert_eq!((recorded.worker().steps.count, recorded.worker().notices.len()), (5, 0));
    }
}

#[test]
fn with_too_little_address_space_training_goes_on_and_one_line_says_why() {
    // The second leaves room for the event buffer, but not for all that the recorder may use.
    for spare_mebibytes in ["10", "40"] {
        let directory = tempfile::tempdir().unwrap();
        let child = Child::recording(&directory).env("SPARE_MIB", spare_mebibytes).env("RUST_BACKTRACE", "1");
        let observed = child.run(|| {
            let pages: u64 =
                fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
            let bytes = pages * 4096 + (std::env::var("SPARE_MIB").unwrap().parse::<u64>().unwrap() << 20);
            let limit = libc::rlimit { rlim_cur: bytes, rlim_max: bytes };
            // SAFETY: the pointer is to a live local.
            assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_AS, &limit) }, 0);
            assert_eq!(steps(0..100).count(), 100);
        });
        observed.assert_one_notice("64 MiB of memory are not available");
    }
}

#[test]
fn a_log_that_is_opened_after_closing_all_descriptors_is_untouched() {
    let recorded = record(identity, || {
        let step_count = train_until_recorded();
        // SAFETY: nothing in this scenario uses a descriptor that it opened earlier.
        unsafe { libc::syscall(libc::SYS_close_range, 3, libc::c_uint::MAX, 0) };
        let directory = tempfile::tempdir().unwrap();
        let log_paths: Vec<_> = (0..16).map(|index| directory.path().join(index.to_string())).collect();
        let mut logs: Vec<_> = log_paths.iter().map(|path| File::create(path).unwrap()).collect();
        for _ in steps(step_count..1000) {
            sleep_ms(1);
        }
        for (log, path) in logs.iter_mut().zip(&log_paths) {
            log.write_all(b"done").unwrap();
            assert_eq!(fs::read(path).unwrap(), b"done");
        }
    });
    assert_eq!((recorded.worker().steps.count, recorded.worker().truncated), (1000, false));
}

#[test]
fn a_killed_process_is_not_live_while_its_forked_child_runs() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::recording(&directory).spawn(|| {
        train_until_recorded();
        // SAFETY: the forked process only sleeps.
        if unsafe { libc::fork() } != 0 {
            stepscope::mark!("forked");
        }
        sleep_ms(u64::MAX);
    });
    wait_until(|| Recorded::read(&directory).ok().filter(|recorded| !recorded.worker().marks.is_empty()));
    child.signal(libc::SIGKILL);
    let recorded = wait_until(|| Recorded::read(&directory).ok().filter(|recorded| !recorded.worker().live));
    assert!(recorded.worker().truncated);
}

#[test]
fn a_program_that_daemonizes_after_its_first_annotation_is_told_that_it_is_not_recorded() {
    let directory = tempfile::tempdir().unwrap();
    let observed = Child::recording(&directory).run(|| {
        range!("set-up", {});
        for _ in 0..2 {
            // SAFETY: the forked processes only fork, annotate and exit.
            if unsafe { libc::fork() } != 0 {
                return;
            }
        }
        steps(0..5).for_each(|_| range!("work", {}));
    });
    observed.assert_one_notice("it was forked after recording began");
    assert_eq!(Recorded::read(&directory).unwrap().range("set-up").calls, 1);
}

#[test]
fn a_recording_whose_directory_is_deleted_or_renamed_is_restored_whole() {
    for operation in ["delete", "rename"] {
        let parent = tempfile::tempdir().unwrap();
        let directory = parent.path().join("recordings");
        Child::recording(&directory).env("OPERATION", operation).run(|| {
            let step_count = train_until_recorded();
            match std::env::var("OPERATION").unwrap().as_str() {
                "delete" => fs::remove_dir_all(get_output_directory()).unwrap(),
                _ => fs::rename(get_output_directory(), get_output_directory().with_file_name("old")).unwrap(),
            }
            steps(step_count..500).for_each(|_| sleep_ms(1));
        });
        let recorded = Recorded::read(&directory).unwrap();
        assert_eq!((recorded.worker().steps.count, recorded.worker().truncated), (500, false));
        assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("was deleted or moved"));
    }
}

#[test]
fn a_deleted_recording_is_restored_while_the_program_runs() {
    record(identity, || {
        train_until_recorded();
        fs::remove_dir_all(get_output_directory()).unwrap();
        wait_until(|| Recorded::read(get_output_directory()).ok().filter(|recorded| recorded.worker().live));
    });
}
