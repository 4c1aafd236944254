//! The contents of a recording, and the metrics computed from them.

use std::convert::identity;
use std::time::Instant;

use stepscope::{counter, free_range, hooks, mark, profiled, range, step, step_named, steps};
use stepscope_analysis::Note;
use stepscope_analysis::metrics::{BreakdownRow, RowKind, StepBreakdown};
use stepscope_analysis::notes::GpuTiming;
use stepscope_model::Nanoseconds;
use stepscope_tests::{Recorded, allocated_bytes, assert_near, record, sleep_ms};
use tracing_subscriber::prelude::*;

const ANNOTATED_LINE: u32 = line!() + 2;
#[profiled(color = 0xFF010203)]
fn annotated() {}

#[test]
fn every_kind_of_annotation_is_counted_from_every_thread() {
    let recorded = record(identity, || {
        tracing_subscriber::registry().with(stepscope::tracing::layer()).init();
        let queued = free_range!("queued");
        let loader = std::thread::Builder::new().name("loader-1".into());
        loader.spawn(|| range!("decode", { drop(queued) })).unwrap().join().unwrap();
        stepscope::items_per_step(32);
        stepscope::flops_per_step(1e6);
        let mut unknown_length = 0..10;
        for index in steps(std::iter::from_fn(|| unknown_length.next())) {
            hooks::forward(|| tracing::info_span!("span", payload = index).in_scope(annotated));
            counter("loss", 10 - index);
            mark!("step {index}");
        }
    });
    for path in ["iteration", "iteration/model.forward/span/annotated"] {
        assert_eq!(recorded.range(path).calls, 10);
    }
    assert_eq!(recorded.range("iteration/data.load").calls, 11);
    assert_eq!((recorded.range("decode").thread.as_str(), recorded.range("queued").calls), ("loader-*", 1));
    let annotated = recorded.range("iteration/model.forward/span/annotated");
    assert_eq!(annotated.source, Some(format!("{}:{ANNOTATED_LINE}", file!())));
    assert_eq!((annotated.color, annotated.gpu_span_ns), (Some(0xFF010203), None));

    let worker = recorded.worker();
    let loss = &worker.counters[0];
    let steps = &worker.steps;
    assert_eq!((loss.count, loss.min, loss.mean, loss.max, loss.last), (10, Some(1.0), Some(5.5), Some(10.0), 1.0));
    assert_eq!((worker.marks[0].count, steps.count, worker.truncated, worker.dropped), (10, 10, false, 0));
    assert_near(steps.items_per_second.map(|rate| rate as u64), (32.0 * steps.per_second.unwrap()) as u64, 1e-4);
    assert_near(steps.flops_per_second.map(|rate| rate as u64), (1e6 * steps.per_second.unwrap()) as u64, 1e-4);
    let timeline = &recorded.run.processes[0].timeline;
    assert!(timeline.texts.values().eq(&(0..10).map(|index| format!("step {index}")).collect::<Vec<_>>()));
    assert_eq!((timeline.steps.len(), timeline.numbers.len()), (10, 20));
    assert!(worker.recorded && worker.ranges.iter().all(|range| range.gpu_span_calls == 0));
    let notes = &recorded.analysis.notes;
    assert!(notes.iter().any(|note| matches!(note, Note::KernelsNotTraced { gpu_timing: GpuTiming::Absent, .. })));
    assert!(notes.contains(&Note::DebugBuild), "{notes:?}");
}

#[test]
fn host_times_agree_with_the_system_clock() {
    let recorded = record(identity, || {
        drop(step());
        let start_time = Instant::now();
        range!("sleep", { sleep_ms(600) });
        counter("elapsed", start_time.elapsed().as_secs_f64());
    });
    assert_near(recorded.range("sleep").host_ns, (recorded.worker().counters[0].last * 1e9) as u64, 0.05);
}

#[test]
fn a_recording_thread_does_not_allocate() {
    let recorded = record(identity, || {
        let run_step = || {
            let _step = step();
            hooks::forward(|| range!("shard {ANNOTATED_LINE}", payload = 1, { mark!("text {ANNOTATED_LINE}") }));
            hooks::backward(|| free_range!("free", { counter("loss", 1.0) }));
            hooks::update(annotated);
        };
        run_step();
        assert_eq!(allocated_bytes(|| (0..5000).for_each(|_| run_step())), 0);
    });
    assert_eq!(recorded.worker().steps.count, 5001);
}

/// Asserts that the top-level shares sum to 1, and that each parent row's share is the sum of its children's.
fn assert_shares_are_consistent(breakdown: &StepBreakdown) {
    let sum_shares = |depth, rows: &[BreakdownRow]| {
        let children = rows.iter().take_while(|row| row.depth >= depth).filter(|row| row.depth == depth);
        children.map(|row| row.share).reduce(|a, b| a + b)
    };
    assert!((sum_shares(0, &breakdown.rows).unwrap() - 1.0).abs() < 1e-9);
    for (index, row) in breakdown.rows.iter().enumerate() {
        let child_sum = sum_shares(row.depth + 1, &breakdown.rows[index + 1..]);
        assert!(child_sum.is_none_or(|sum| (sum - row.share).abs() < 1e-9), "{row:?}");
    }
}

/// Returns the host time per step of the breakdown row `name`, in whole milliseconds.
fn get_row_host_ms(recorded: &Recorded, name: &str) -> Option<u64> {
    let rows = &recorded.worker().breakdown.as_ref().unwrap().rows;
    rows.iter().find(|row| row.name.as_deref() == Some(name)).map(|row| row.host_ns.0 / 1_000_000)
}

#[test]
fn the_breakdown_excludes_warm_up_setup_and_evaluation_and_its_shares_sum_to_one() {
    let recorded = record(identity, || {
        range!("set-up", { sleep_ms(300) });
        let _epoch = range!("epoch");
        for index in 0..12 {
            let step_guard = step();
            range!("work", { sleep_ms(if index < 2 { 400 } else { 20 }) });
            sleep_ms(10);
            if index == 5 {
                range!("validate", { steps(0..2).named("inner eval").for_each(|_| sleep_ms(200)) });
            }
            drop(step_guard);
            range!("log", { sleep_ms(10) });
            if index == 7 {
                let _eval = step_named("eval");
                sleep_ms(400);
            }
        }
    });
    let worker = recorded.worker();
    let breakdown = worker.breakdown.as_ref().unwrap();
    assert_shares_are_consistent(breakdown);
    assert!(worker.steps.warm_up.count >= 2);
    assert!((40..65).contains(&(worker.steps.mean_ns.unwrap().0 / 1_000_000)), "{}", recorded.report);
    let rows = ["work", "log", "validate", "set-up", "epoch"].map(|name| get_row_host_ms(&recorded, name));
    assert!(matches!(rows, [Some(20..40), Some(10..30), Some(0..10), None, None]), "{}", recorded.report);
    assert!(
        breakdown.rows.iter().any(|row| (row.kind, row.depth) == (RowKind::SelfTime, 1) && row.host_ns.0 >= 10_000_000)
    );
    assert!(recorded.range("iteration/work").host_ns.0 > 1_000_000_000 && recorded.range("epoch/log").calls == 12);
    assert!(worker.other_steps.iter().map(|kind| kind.count).eq([2, 1]));
}

#[test]
fn the_first_step_excludes_the_evaluation_inside_it() {
    let recorded = record(identity, || {
        drop(step_named("check"));
        sleep_ms(100);
        for index in steps(0..3) {
            for _ in 0..2 {
                sleep_ms(if index == 0 { 150 } else { 10 });
                let _eval = step_named("eval");
                sleep_ms(100);
            }
        }
    });
    assert_near(recorded.worker().steps.series[0].mean, 300_000_000, 0.2);
}

#[test]
fn a_pass_without_an_update_is_counted_as_a_range_but_not_as_a_step() {
    let recorded = record(identity, || {
        for _ in 0..3 {
            range!("passes", { hooks::forward(|| sleep_ms(5)) });
            range!("apply", { hooks::update(|| sleep_ms(5)) });
        }
        hooks::forward(|| sleep_ms(500));
    });
    assert_eq!((recorded.worker().steps.count, recorded.range("iteration/model.forward").calls), (3, 4));
    assert!(
        get_row_host_ms(&recorded, "model.forward") < Some(100) && get_row_host_ms(&recorded, "apply") >= Some(5),
        "{}",
        recorded.report
    );
    assert_shares_are_consistent(recorded.worker().breakdown.as_ref().unwrap());
}

#[test]
fn ranges_that_close_out_of_order_keep_their_own_times() {
    let recorded = record(identity, || {
        let first = range!("first");
        let second = range!("second");
        drop(first);
        sleep_ms(200);
        drop(second);
    });
    assert!(recorded.range("first").host_ns.0 < 150_000_000 && recorded.range("first/second").host_ns.0 > 190_000_000);
}

#[test]
fn the_text_fits_one_screen_and_control_characters_are_escaped() {
    let recorded = record(identity, || {
        for _ in steps(0..3) {
            for name in ["\x1b[2Jclear", "two\nlines", "\u{202E}reversed", &"層".repeat(400)] {
                range!(name, { sleep_ms(20) });
            }
            (0..200).for_each(|block| range!("block {block}", { range!("inner", {}) }));
        }
    });
    let text = recorded.report.to_string();
    let count_columns = |line: &str| line.chars().map(|c| if c == '層' { 2 } else { 1 }).sum::<usize>();
    assert!(text.lines().count() <= 45 && text.lines().all(|line| count_columns(line) <= 100), "{text}");
    assert!(text.contains("\\u{1b}[2Jclear") && text.contains("two\\nlines"), "{text}");
    assert!(!text.contains(['\x1b', '\u{202E}']));
    let block_count = recorded.worker().ranges.iter().filter(|range| range.path.len() == 3).count();
    assert_eq!(block_count, 200, "only the text omits ranges");
    assert_eq!(recorded.range("iteration/two\nlines").calls, 3);
}

#[test]
fn nested_or_overlapping_training_steps_count_each_iteration_once() {
    for pattern in ["step in steps", "steps in steps", "reassigned guard"] {
        let recorded = record(
            |child| child.env("PATTERN", pattern),
            || {
                let work = || range!("work", { sleep_ms(10) });
                let mut _current = None;
                match std::env::var("PATTERN").unwrap().as_str() {
                    "step in steps" => steps(0..12).for_each(|_| {
                        let _step = step();
                        work();
                    }),
                    "steps in steps" => steps(0..3).for_each(|_| steps(0..4).for_each(|_| work())),
                    _ => (0..12).for_each(|_| {
                        _current = Some(step());
                        work();
                    }),
                }
            },
        );
        assert_eq!((recorded.worker().steps.count, recorded.range("iteration/work").calls), (12, 12), "{pattern}");
        assert!(
            recorded.worker().steps.median_ns > Some(Nanoseconds::from_micros(9900))
                && get_row_host_ms(&recorded, "work") >= Some(10),
            "{pattern}"
        );
    }
}
