//! Detection of a loop that waits for loader threads.

use std::convert::identity;

use serde_json::json;
use stepscope::{range, steps};
use stepscope_analysis::evidence::LoaderWait;
use stepscope_analysis::{Evidence, Finding, FindingKind};
use stepscope_model::Nanoseconds;
use stepscope_tests::{Recorded, SyntheticTrace, record, scenarios, sleep_ms};

use super::support::{list_findings, list_program_findings};

fn find_loader_finding(recorded: &Recorded) -> &Finding {
    recorded.analysis.findings.iter().find(|finding| matches!(finding.evidence, Evidence::LoaderWait(_))).unwrap()
}

/// Asserts that the top finding is a wait in `wait_range` for `thread_count` threads that run `decode`, and returns it.
#[track_caller]
fn assert_waits_for_decode<'a>(recorded: &'a Recorded, wait_range: &str, thread_count: u64) -> &'a LoaderWait {
    assert_eq!(
        list_program_findings(recorded).first(),
        Some(&(FindingKind::HostWork, "decode")),
        "{}",
        recorded.report
    );
    let Evidence::LoaderWait(wait) = &find_loader_finding(recorded).evidence else { panic!("{}", recorded.report) };
    assert_eq!(wait.wait_location.range_name(), Some(wait_range), "{}", recorded.report);
    assert_eq!(wait.thread_count, thread_count, "{}", recorded.report);
    wait
}

/// Returns the end time of each call of the range `name`.
fn list_end_times(trace: &SyntheticTrace, name: &str) -> Vec<u64> {
    let calls = trace.events.iter().filter(|event| event["name"] == name);
    calls.map(|call| call["ts"].as_u64().unwrap() + call["dur"].as_u64().unwrap()).collect()
}

fn set_thread_name(trace: &mut SyntheticTrace, thread: u32, name: &str) {
    trace.events.push(json!({"ph": "M", "name": "thread_name", "pid": 9, "tid": thread, "args": {"name": name}}));
}

/// Adds 16 threads that each start a `decode` of `decode_us` every 1,600 µs. The first calls start together, and the
/// later ones are staggered by 100 µs.
fn add_many_loaders(trace: &mut SyntheticTrace, decode_us: u64) {
    let last = *list_end_times(trace, "compute").last().unwrap();
    for slot in 10..last / 100 {
        let start = if slot < 26 { 1000 } else { slot * 100 };
        trace.add_range_at("decode", 1 + slot as u32 % 16, start..slot * 100 + decode_us);
    }
}

#[test]
fn waiting_for_a_busy_loader_names_its_range_and_requires_more_threads() {
    let recorded = record(identity, || {
        let (sender, receiver) = std::sync::mpsc::sync_channel(2);
        std::thread::spawn(move || {
            (0..60).try_for_each(|batch| {
                range!("decode", { sleep_ms(40 + batch % 3) });
                sender.send(())
            })
        });
        // An unnamed thread shares the loader's track, but is no part of it.
        std::thread::spawn(|| {
            for _ in 0..20 {
                range!("flush", { sleep_ms(1) });
                sleep_ms(100);
            }
        });
        steps(receiver).for_each(|()| range!("compute", { sleep_ms(10) }));
    });
    let required_threads = assert_waits_for_decode(&recorded, "data.load", 1).required_threads;
    assert!(required_threads.count > 1 && required_threads.is_practical);
    assert!(find_loader_finding(&recorded).predicted_step_ns < Some(Nanoseconds::from_millis(20)));
}

#[test]
fn a_loader_is_found_though_its_ranges_are_short_and_several_and_its_thread_is_new_each_epoch() {
    let recorded = record(identity, || {
        for _ in 0..3 {
            let (sender, receiver) = std::sync::mpsc::sync_channel(2);
            let load = move |_| {
                for _ in 0..3 {
                    range!("read", { sleep_ms(9) });
                    range!("decode", { sleep_ms(11) });
                }
                sender.send(())
            };
            std::thread::spawn(move || (0..10).try_for_each(load));
            // This happens to end just as `read` does.
            steps(receiver).for_each(|()| range!("compute", { sleep_ms(9) }));
        }
    });
    assert_waits_for_decode(&recorded, "data.load", 1);
}

#[test]
fn a_loader_that_is_hundreds_of_times_too_slow_needs_an_impractical_thread_count() {
    let trace = SyntheticTrace::with_steps(20, |trace, _| {
        trace.add_range("data.load", |trace| {
            trace.thread = 1;
            trace.add_host_work("decode", 100_000);
            trace.thread = 0;
        });
        trace.add_kernels("compute", 1, "gemm", 100);
    });
    assert!(!assert_waits_for_decode(&trace.analyze(), "data.load", 1).required_threads.is_practical);
}

#[test]
fn in_an_imported_trace_a_loaders_threads_count_together_and_no_others_count() {
    for pattern in ["thread #", "thread 400# (python)"] {
        let mut trace = SyntheticTrace::with_steps(40, |trace, _| {
            trace.add_host_work("next_batch", 9000);
            trace.add_host_work("compute", 1000);
        });
        // Four threads take four steps for a batch, and finish in turn. The first divides its time in another way,
        // and the others end a range just as `compute` does.
        for (batch, ends) in (0..).zip(list_end_times(&trace, "next_batch").windows(5)) {
            let thread = 1 + batch % 4;
            let start = ends[0];
            let end = ends[4] - 10;
            let (first, middle) = if thread == 1 { ("augment", start + 24_000) } else { ("read", ends[2] + 990) };
            trace.add_range_at(first, thread, start..middle);
            trace.add_range_at("decode", thread, middle..end);
        }
        trace.add_range_at("flush", 5, 20_000..21_000);
        (1..=5).for_each(|thread| set_thread_name(&mut trace, thread, &pattern.replace('#', &thread.to_string())));
        trace.add_range_at("decode", 6, 20_000..21_000);
        set_thread_name(&mut trace, 6, "eval-1");

        let recorded = trace.analyze();
        assert_eq!(list_findings(&recorded), [(FindingKind::HostWork, "decode")]);
        assert_waits_for_decode(&recorded, "next_batch", 4);
    }
}

#[test]
fn among_many_busy_threads_a_range_that_ends_with_one_of_theirs_is_no_wait() {
    for decode_us in [1400, 1599] {
        let mut trace = SyntheticTrace::with_steps(100, |trace, number| {
            trace.add_host_work("compute", 1000);
            if number % 20 == 5 {
                trace.add_host_work("checkpoint", 30_000);
            }
        });
        add_many_loaders(&mut trace, decode_us);
        assert_eq!(list_findings(&trace.analyze())[0], (FindingKind::SlowSteps, "checkpoint"));
    }
}

#[test]
fn busy_threads_are_not_blamed_for_loading_that_does_not_end_with_their_ranges() {
    for decode_us in [1400, 1599] {
        let mut trace = SyntheticTrace::with_steps(40, |trace, number| {
            trace.add_host_work("data.load", 2000 + number * 37 % 100);
            trace.add_host_work("compute", 3000);
        });
        add_many_loaders(&mut trace, decode_us);
        assert_eq!(list_findings(&trace.analyze()), []);
    }
}

#[test]
fn loader_threads_that_finish_together_are_one_finding() {
    let mut trace = SyntheticTrace::with_steps(40, |trace, number| {
        trace.add_host_work("data.load", if number % 2 == 0 { 8000 } else { 10 });
        trace.add_kernels("compute", 1, "gemm", 1000);
        trace.add_readback("log");
    });
    let wait_ends = Vec::from_iter(list_end_times(&trace, "data.load").into_iter().step_by(2));
    for [start, end] in wait_ends.array_windows() {
        trace.add_range_at("decode", 1, *start..end - 20);
        trace.add_range_at("decode", 2, *start..end - 10);
    }
    (1..=2).for_each(|thread| set_thread_name(&mut trace, thread, &format!("loader-{thread}")));
    let recorded = trace.analyze();
    assert!(assert_waits_for_decode(&recorded, "data.load", 2).is_prefetching);
    let is_about_loading = |&&(kind, _): &&(FindingKind, &str)| kind != FindingKind::Sync;
    assert_eq!(list_findings(&recorded).iter().filter(is_about_loading).count(), 1, "{}", recorded.report);
}

#[test]
fn a_loader_that_is_well_ahead_and_threads_that_the_loop_never_waits_for_are_no_finding() {
    let recorded = scenarios::record_loader_that_is_ahead();
    assert_eq!(list_program_findings(&recorded), [], "{}", recorded.report);
}

#[test]
fn a_pool_that_works_only_while_the_loop_waits_is_not_prefetching() {
    let recorded = scenarios::record_pool_without_prefetching();
    assert!(!assert_waits_for_decode(&recorded, "data.load", 4).is_prefetching);
}

#[test]
fn a_wait_is_found_however_many_equal_ranges_it_spans() {
    for samples in 2..=40 {
        let mut trace = SyntheticTrace::with_steps(30, |trace, _| {
            trace.add_host_work("next_batch", (samples - 1) * 4000 - 2);
            trace.add_host_work("compute", 3996);
        });
        for (end, sample) in
            list_end_times(&trace, "next_batch")[1..].iter().flat_map(|&end| (0..samples).map(move |n| (end, n)))
        {
            let end = end - 10 - sample * 4000;
            trace.add_range_at("decode", 1, end - 3600..end);
        }
        assert_waits_for_decode(&trace.analyze(), "next_batch", 1);
    }
}
