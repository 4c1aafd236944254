//! The verdicts that come from the breakdown of steps: shares, slow steps, loaders, stragglers and diffs.

use stepscope_analysis::evidence::Collective;
use stepscope_analysis::{Diff, Evidence, FindingKind, Note};
use stepscope_profile::Profile;
use stepscope_tests::{Recorded, SyntheticTrace, scenarios};

use crate::row::{Outcome, Row, Table, get_shared_path, is_near_ms, summarize_findings};

pub(crate) fn list_rows() -> Vec<Row> {
    [list_file_rows(), list_recorded_rows(), list_diff_rows()].into_iter().flatten().collect()
}

/// Returns an outcome that shows the findings of `recorded`.
fn judge(recorded: &Recorded, has_passed: bool) -> Outcome {
    Outcome::new(has_passed, summarize_findings(&recorded.analysis))
}

fn has_kind(recorded: &Recorded, kind: FindingKind) -> bool {
    recorded.analysis.findings.iter().any(|finding| finding.kind() == kind)
}

fn has_evidence(recorded: &Recorded, predicate: impl Fn(&Evidence) -> bool) -> bool {
    recorded.analysis.findings.iter().any(|finding| predicate(&finding.evidence))
}

/// Returns the names of the ranges that the findings hold responsible.
fn list_blamed_ranges(recorded: &Recorded) -> Vec<&str> {
    recorded.analysis.findings.iter().filter_map(|finding| finding.range_name()).collect()
}

fn list_file_rows() -> Vec<Row> {
    let create_row =
        |path, expected, check: fn(&Recorded) -> Outcome| Row::for_file(Table::Verdicts, path, expected, check);
    vec![
        create_row("cases/full_launch_queue.json", "backward has 97% of the step, clip_gradients 1%", |recorded| {
            let rows = &recorded.worker().breakdown.as_ref().unwrap().rows;
            let get_percent =
                |name| (100.0 * rows.iter().find(|row| row.name.as_deref() == Some(name)).unwrap().share).round();
            let percents = ["backward", "clip_gradients"].map(get_percent);
            Outcome::new(percents == [97.0, 1.0], format!("{percents:?}"))
        }),
        create_row(
            "cases/gap_inside_graph.json",
            "it leads with 65% unattributed, inside one graph launch",
            |recorded| {
                let note = recorded.analysis.notes.first();
                let is_expected = matches!(note, Some(Note::Unattributed { fraction, is_inside_graph: true }) if (fraction - 0.65).abs() < 0.005);
                Outcome::new(is_expected && recorded.analysis.findings.is_empty(), format!("{note:?}"))
            },
        ),
        create_row("cases/all_to_all.json", "communication, with advice for an all-to-all", |recorded| {
            let is_expected = |evidence: &Evidence| matches!(evidence, Evidence::Communication(exposed) if exposed.collective == Collective::SendReceive);
            judge(recorded, has_evidence(recorded, is_expected))
        }),
        create_row("cases/hidden_collective.json", "no finding names the hidden collective", |recorded| {
            let names_collective = |evidence: &Evidence| match evidence {
                Evidence::GpuBusy(busy) => busy.top_kernels.iter().any(|kernel| kernel.name.contains("nccl")),
                _ => matches!(evidence, Evidence::Communication(_)),
            };
            judge(recorded, !has_evidence(recorded, names_collective))
        }),
        create_row("cases/backward_straggler", "straggler: rank 1 in backward, 40 -> 20 ms", |recorded| {
            let top = &recorded.analysis.findings[0];
            let is_named =
                top.kind() == FindingKind::Straggler && top.rank == 1 && top.range_name() == Some("backward");
            judge(recorded, is_named && is_near_ms(top.predicted_step_ns, 20.0, 0.01))
        }),
        create_row("cases/rotating_straggler", "a straggler that changes each step", |recorded| {
            judge(recorded, matches!(recorded.analysis.findings[0].evidence, Evidence::RotatingStraggler(_)))
        }),
        Row::for_file(Table::Jobs, "traces/jobs/burn_conv_rare_readback.stepscope", "no slow_steps", |recorded| {
            judge(recorded, !has_kind(recorded, FindingKind::SlowSteps))
        }),
        Row::new(Table::Verdicts, "the step doubles at step 60", "slowdown, from step 60, in augment", || {
            let trace = SyntheticTrace::with_steps(100, |trace, number| {
                trace.add_host_work("compute", 2000);
                trace.add_host_work("augment", if number < 60 { 1000 } else { 4000 });
            });
            let recorded = trace.analyze();
            let is_expected =
                |evidence: &Evidence| matches!(evidence, Evidence::Slowdown(slowdown) if slowdown.first_step == 60);
            judge(&recorded, has_evidence(&recorded, is_expected) && list_blamed_ranges(&recorded) == ["augment"])
        }),
    ]
}

/// Calls `record` on a thread named `input`, so that its child processes select the row with that input.
fn record_for_row<T: Send>(input: &str, record: fn() -> T) -> T {
    std::thread::scope(|scope| {
        std::thread::Builder::new().name(input.into()).spawn_scoped(scope, record).unwrap().join().unwrap()
    })
}

fn list_recorded_rows() -> Vec<Row> {
    let create_row = |input: &'static str, expected, record: fn() -> Recorded, check: fn(&Recorded) -> bool| {
        Row::new(Table::Verdicts, input, expected, move || {
            let recorded = record_for_row(input, record);
            judge(&recorded, check(&recorded))
        })
    };
    let is_contention =
        |recorded: &Recorded| has_kind(recorded, FindingKind::CpuContention) && list_blamed_ranges(recorded).is_empty();
    vec![
        create_row(
            "rank 1 logs slowly after the all-reduce",
            "rank 1 in log",
            scenarios::record_late_logger,
            |recorded| {
                recorded.analysis.findings.first().is_some_and(|top| top.rank == 1 && top.range_name() == Some("log"))
            },
        ),
        create_row("two programs in sequence", "no straggler", scenarios::record_programs_in_sequence, |recorded| {
            !has_kind(recorded, FindingKind::Straggler)
        }),
        create_row(
            "a loader that is well ahead",
            "no range is blamed",
            scenarios::record_loader_that_is_ahead,
            |recorded| list_blamed_ranges(recorded).is_empty(),
        ),
        create_row(
            "a pool with no prefetch",
            "prefetching is advised",
            scenarios::record_pool_without_prefetching,
            |recorded| {
                has_evidence(
                    recorded,
                    |evidence| matches!(evidence, Evidence::LoaderWait(wait) if !wait.is_prefetching),
                )
            },
        ),
        create_row(
            "1 ms steps on too few cores",
            "cpu_contention, and no range",
            scenarios::record_too_few_cores,
            is_contention,
        ),
        create_row("SIGSTOP", "cpu_contention, and no range", scenarios::record_stopped_process, is_contention),
        create_row(
            "a checkpoint just before eval",
            "checkpoint",
            scenarios::record_checkpoint_before_evaluation,
            |recorded| list_blamed_ranges(recorded) == ["checkpoint"],
        ),
        create_row(
            "gradient accumulation",
            "a cycle of 4 steps, and no range",
            scenarios::record_gradient_accumulation,
            |recorded| {
                recorded.worker().cycle.as_ref().is_some_and(|cycle| cycle.steps == 4)
                    && list_blamed_ranges(recorded).is_empty()
            },
        ),
    ]
}

fn read_shared(path: &str) -> Profile {
    Recorded::read(get_shared_path(path)).unwrap().run
}

/// Creates 100 steps of host work, whose duration depends on the step number.
fn create_profile(get_time_us: impl Fn(u64) -> u64) -> Profile {
    SyntheticTrace::with_steps(100, |trace, number| trace.add_host_work("compute", get_time_us(number))).analyze().run
}

fn list_diff_rows() -> Vec<Row> {
    const FAILED_RUN: &str = "diff with a run that died after 3 steps";
    let create_row = |input, expected, compare: fn() -> Diff, check: fn(&Diff) -> bool| {
        Row::new(Table::Verdicts, input, expected, move || {
            let diff = compare();
            let percent = 100.0 * diff.step.and_then(|step| step.fraction()).unwrap_or(f64::NAN);
            let actual = format!(
                "step {percent:+.1}%, significant: {}; {} ranges and {} kernels changed; defects: {:?}",
                diff.step.is_some_and(|step| step.changed),
                diff.ranges.len(),
                diff.kernels.len(),
                diff.after_defects
            );
            Outcome::new(check(&diff), actual)
        })
    };
    let compare_checkpoint = || {
        Diff::new(
            &read_shared("cases/new_checkpoint/before.stepscope"),
            &read_shared("cases/new_checkpoint/after.stepscope"),
        )
    };
    let compare_last_quarter =
        || Diff::new(&create_profile(|_| 1000), &create_profile(|number| if number < 75 { 1000 } else { 1400 }));
    let compare_failed_run = || {
        let [complete, failed] = record_for_row(FAILED_RUN, scenarios::record_complete_and_failed_runs);
        Diff::new(&complete.run, &failed.run)
    };
    let compare_candle = || {
        let [long, short] =
            ["long", "short"].map(|name| read_shared(&format!("traces/jobs/candle_gpt_{name}_batch.stepscope")));
        Diff::new(&long, &short)
    };
    let compare_matching_batches = || {
        let get_size = |number: u64| 50 + number * number * 37 % 101;
        Diff::new(&create_profile(|number| 100 * get_size(number)), &create_profile(|number| 105 * get_size(number)))
    };
    vec![
        create_row("diff of cases/new_checkpoint", "over 5% slower", compare_checkpoint, |diff| {
            diff.regressed_by(0.05)
        }),
        create_row("diff with a slower last quarter", "over 5% slower", compare_last_quarter, |diff| {
            diff.regressed_by(0.05)
        }),
        create_row(FAILED_RUN, "not a pass", compare_failed_run, |diff| !diff.is_conclusive()),
        create_row(
            "diff of traces/jobs/candle_gpt_*_batch",
            "no range or kernel has changed",
            compare_candle,
            |diff| diff.step.is_some() && diff.ranges.is_empty() && diff.kernels.is_empty(),
        ),
        create_row("diff of matching batches", "a 5% change is seen", compare_matching_batches, |diff| {
            diff.regressed_by(0.04)
        }),
    ]
}
