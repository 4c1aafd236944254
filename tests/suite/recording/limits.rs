//! Programs that exceed the recorder's limits on events, threads, call tree nodes or file size.

use std::convert::identity;

use stepscope::{range, step};
use stepscope_tests::{Child, Recorded, record, sleep_ms, wait_until};

/// Returns the total number of calls of all ranges.
fn count_calls(recorded: &Recorded) -> u64 {
    recorded.analysis.workers.iter().flat_map(|worker| &worker.ranges).map(|range| range.calls).sum()
}

#[test]
fn a_full_event_buffer_counts_dropped_events_and_open_ranges_stay_correct() {
    const THREAD_COUNT: u64 = 800;
    let recorded = record(
        |child| child.env("STEPSCOPE_MAX_MEMORY", "8MiB"),
        || {
            // Each live thread holds a block, and there are fewer blocks than threads.
            let _outer = range!("outer");
            let barrier = std::sync::Barrier::new(THREAD_COUNT as usize + 1);
            std::thread::scope(|scope| {
                for _ in 0..THREAD_COUNT {
                    scope.spawn(|| {
                        range!("held", {});
                        barrier.wait();
                        barrier.wait();
                    });
                }
                barrier.wait();
                (0..5000).for_each(|_| range!("inner", {}));
                barrier.wait();
            });
        },
    );
    assert!(recorded.worker().dropped > 4000, "{}", recorded.report);
    assert_eq!(
        (count_calls(&recorded) + recorded.worker().dropped, recorded.range("outer").calls),
        (1 + THREAD_COUNT + 5000, 1)
    );
}

#[test]
fn thousands_of_short_lived_threads_share_their_call_tree_nodes() {
    let recorded = record(identity, || {
        for index in 0..3000 {
            let thread = std::thread::Builder::new().name(format!("sampler-{index}"));
            thread.spawn(|| (0..3).for_each(|_| range!("sample", {}))).unwrap().join().unwrap();
            if index % 100 == 0 {
                sleep_ms(20);
            }
        }
    });
    assert_eq!((recorded.range("sample").calls, recorded.run.processes[0].summary.nodes.len()), (9000, 2));
    let overhead = recorded.worker().overhead.as_ref().unwrap();
    assert!(overhead.writer_ns.0 > 0 && overhead.ranges_ns.0 > 0, "{overhead:?}");
    assert_eq!(overhead.most_called_range.as_deref(), Some("sample"));
    assert!(overhead.most_called_source.as_ref().is_some_and(|source| source.starts_with(file!())), "{overhead:?}");
}

#[test]
fn calls_beyond_the_depth_limit_are_merged_and_still_counted() {
    #[stepscope::profiled]
    fn recurse(depth: u32) {
        if depth > 0 { recurse(depth - 1) } else { sleep_ms(20) }
    }

    let recorded = record(identity, || recurse(2999));
    let ranges = &recorded.worker().ranges;
    assert_eq!((count_calls(&recorded), ranges.len(), recorded.worker().dropped), (3000, 65, 0));
    assert!(
        ranges[64].path[64] == "(other ranges)" && (19_000_000..=ranges[0].host_ns.0).contains(&ranges[64].host_ns.0)
    );
}

#[test]
fn ranges_beyond_the_node_limit_are_merged_and_steps_are_still_recorded() {
    let recorded = record(
        |child| child.env("STEPSCOPE_MAX_FILE", "1MiB"),
        || {
            (0..200).for_each(|a| range!("a{a}", { (0..10).for_each(|b| range!("b{b}", {})) }));
            drop(step());
        },
    );
    assert_eq!((count_calls(&recorded), recorded.worker().steps.count), (2201, 1));
    assert!(recorded.worker().ranges.len() < 170);
    let warnings = &recorded.worker().notices;
    assert!(warnings.iter().any(|warning| warning.contains("counted together as `(other ranges)`")), "{warnings:?}");
}

#[test]
fn a_recording_with_no_steps_stays_readable_during_compaction_and_after_a_kill() {
    let directory = tempfile::tempdir().unwrap();
    let child = Child::recording(&directory).env("STEPSCOPE_MAX_FILE", "1MiB").spawn(|| {
        let _whole = range!("whole run");
        // Counters fill a file fastest.
        let work = || loop {
            (0..30).for_each(|gauge| range!("outer", { stepscope::counter(gauge, fastrand::f64()) }));
            sleep_ms(1);
        };
        for name in ["a", "b", "c"] {
            std::thread::Builder::new().name(name.into()).spawn::<_, ()>(work).unwrap();
        }
        sleep_ms(u64::MAX);
    });
    let mut previous_size = 0;
    let mut previous_call_count = 0;
    let mut compaction_count = 0;
    wait_until(|| {
        let recorded = Recorded::read(&directory).ok().filter(|recorded| count_calls(recorded) > 0)?;
        let files = directory.path().read_dir().unwrap().flat_map(|file| file.unwrap().metadata());
        let size = files.map(|file| file.len()).max().unwrap();
        assert!(size <= 1 << 20 && count_calls(&recorded) >= previous_call_count);
        compaction_count += u32::from(size < previous_size);
        previous_size = size;
        previous_call_count = count_calls(&recorded);
        (compaction_count == 2).then_some(())
    });
    drop(child);
    let recorded = Recorded::read(&directory).unwrap();
    assert!(count_calls(&recorded) >= previous_call_count && !recorded.run.processes[0].timeline.spans.is_empty());
}
