//! Traces whose right verdict depends on the execution graph, on abstaining, or on the advice.

use stepscope_analysis::metrics::TransferKind;
use stepscope_analysis::{Evidence, Finding, FindingKind, Note};
use stepscope_profile::Role;
use stepscope_report::{describe_advice, describe_evidence};
use stepscope_tests::Recorded;

use crate::row::{Outcome, Row, Table, is_near_ms, summarize_findings};

pub(crate) fn list_rows() -> Vec<Row> {
    let create_row = |table, name: &str, expected, check: fn(&Recorded) -> Outcome| {
        Row::for_file(table, &format!("cases/{name}"), expected, check)
    };
    vec![
        create_floor_row("cases/earlier_step_kernels.json", 30.0),
        create_floor_row("cases/dependent_streams.json", 1.28),
        create_floor_row("traces/public/qwen_one_step.json.gz", 31.9),
        create_model_advice_row("traces/public/two_ranks"),
        create_model_advice_row("traces/public/nccl.json.gz"),
        create_row(
            Table::Verdicts,
            "blocking_launches.json",
            "the note on blocking launches, and no graph",
            check_blocking_launches,
        ),
        create_row(
            Table::Verdicts,
            "copy_bound.sqlite",
            "CopyBound: uploads are 97%, and in the tables",
            check_copy_bound,
        ),
        create_row(
            Table::Verdicts,
            "advice_pytorch.json",
            "num_workers, pin_memory and non_blocking",
            check_pytorch_advice,
        ),
        create_row(Table::Verdicts, "advice_rocm.json", "no Nsight, and short names", check_rocm_advice),
        create_row(
            Table::Verdicts,
            "polling_wait.json.gz",
            "Sync in read_loss, which is a blocking call",
            check_polling,
        ),
        create_row(Table::Reading, "backlog_before_trace.json", "100% busy from the first kernel", |recorded| {
            let busy_fraction = get_busy_fraction(recorded);
            Outcome::new(busy_fraction > 0.995, format!("{:.1}% busy", 100.0 * busy_fraction))
        }),
        create_row(
            Table::Reading,
            "lost_kernels.json",
            "99% busy in 3 whole steps; a note, and no host finding",
            |recorded| {
                let step_count = recorded.worker().traced.as_ref().unwrap().steps;
                let busy_fraction = get_busy_fraction(recorded);
                let summary = format!("{:.1}% busy in {step_count} steps", 100.0 * busy_fraction);
                check_invalid_records(recorded, step_count == 3 && (busy_fraction - 0.99).abs() < 0.01, &summary)
            },
        ),
        create_row(
            Table::Reading,
            "overlong_kernel.json",
            "6 steps of 10 ms; a note, and no host finding",
            |recorded| {
                let steps = &recorded.worker().steps;
                let summary = format!("{} steps of {:?}", steps.count, steps.mean_ns);
                check_invalid_records(recorded, steps.count == 6 && is_near_ms(steps.mean_ns, 10.0, 0.01), &summary)
            },
        ),
        create_row(Table::Reading, "compiled_backward.json.gz", "GpuBound", |recorded| {
            check_top_finding(recorded, |top| top.kind() == FindingKind::GpuBound)
        }),
        create_row(Table::Reading, "xla_gpu.json", "the GPU waits for next_batch", |recorded| {
            check_top_finding(recorded, |top| {
                top.kind() == FindingKind::HostWork && top.range_name() == Some("next_batch")
            })
        }),
    ]
}

/// Passes if there is a finding, and the top one satisfies `predicate`.
pub(crate) fn check_top_finding(recorded: &Recorded, predicate: impl FnOnce(&Finding) -> bool) -> Outcome {
    Outcome::new(recorded.analysis.findings.first().is_some_and(predicate), summarize_findings(&recorded.analysis))
}

/// Returns whether every finding is about the GPU's own work.
pub(crate) fn has_no_host_finding(recorded: &Recorded) -> bool {
    recorded.analysis.findings.iter().all(|finding| finding.kind().is_fallback())
}

fn get_busy_fraction(recorded: &Recorded) -> f64 {
    recorded.worker().traced.as_ref().unwrap().utilisation
}

fn join_advice(recorded: &Recorded) -> String {
    recorded.analysis.findings.iter().map(describe_advice).collect::<Vec<_>>().join(". ")
}

/// Creates a row that expects the steps of `path` to be simulated, and no predicted time to be under `floor_ms`.
fn create_floor_row(path: &str, floor_ms: f64) -> Row {
    Row::for_file(Table::Verdicts, path, &format!("no prediction under {floor_ms} ms"), move |recorded| {
        let mut predictions = recorded.analysis.findings.iter().flat_map(|finding| {
            [
                finding.predicted_step_ns,
                finding.cumulative_step_ns,
                finding.predicted_interval.map(|limits| limits.low_ns),
            ]
        });
        let is_above_floor = predictions.all(|step| step.is_none_or(|step| step.as_f64() >= floor_ms * 1e6));
        let check = recorded.analysis.primary_worker().unwrap().simulation.as_ref();
        let was_simulated = check.is_some_and(|check| check.abstention.is_none());
        Outcome::new(is_above_floor && was_simulated, summarize_findings(&recorded.analysis))
    })
}

/// Creates a row that expects no advice on `path` to move the model's computation to another thread.
fn create_model_advice_row(path: &str) -> Row {
    Row::for_file(Table::Verdicts, path, "no advice to move forward, backward or the optimizer", |recorded| {
        let moves_computation = recorded.analysis.findings.iter().any(|finding| {
            let Evidence::HostWork(work) = &finding.evidence else { return false };
            let is_computation = work.has_gpu_launches || work.role.is_some_and(Role::is_model_computation);
            is_computation && describe_advice(finding).contains("thread")
        });
        Outcome::new(
            !moves_computation,
            format!("{}. {}", summarize_findings(&recorded.analysis), join_advice(recorded)),
        )
    })
}

fn check_blocking_launches(recorded: &Recorded) -> Outcome {
    let analysis = &recorded.analysis;
    let has_passed = analysis.notes.contains(&Note::LaunchBlocking) && has_no_host_finding(recorded);
    Outcome::new(has_passed, format!("{}; {:?}", summarize_findings(analysis), analysis.notes))
}

fn check_copy_bound(recorded: &Recorded) -> Outcome {
    let Some(Evidence::CopyBound(copies)) = recorded.analysis.findings.first().map(|top| &top.evidence) else {
        return Outcome::new(false, summarize_findings(&recorded.analysis));
    };
    let has_passed = copies.direction == TransferKind::ToDevice
        && (copies.step_fraction - 0.97).abs() < 0.005
        && recorded.report.to_string().contains("host to device");
    Outcome::new(has_passed, describe_evidence(&recorded.analysis.findings[0]))
}

fn check_pytorch_advice(recorded: &Recorded) -> Outcome {
    let advice = join_advice(recorded);
    Outcome::new(["num_workers", "pin_memory", "non_blocking"].iter().all(|name| advice.contains(name)), advice)
}

fn check_rocm_advice(recorded: &Recorded) -> Outcome {
    let top = &recorded.analysis.findings[0];
    let text = format!("{} {}", describe_evidence(top), describe_advice(top));
    Outcome::new(!text.contains("Nsight") && text.split(' ').all(|word| word.chars().count() <= 100), text)
}

fn check_polling(recorded: &Recorded) -> Outcome {
    let is_listed = recorded.worker().blocking_calls.iter().flatten().any(|call| call.function == "cudaEventQuery");
    check_top_finding(recorded, |top| {
        top.kind() == FindingKind::Sync && top.range_name() == Some("read_loss") && is_listed
    })
}

/// Passes if the steps `are_right`, a note tells of the invalid records, and nothing is held against the host.
fn check_invalid_records(recorded: &Recorded, are_right: bool, summary: &str) -> Outcome {
    let analysis = &recorded.analysis;
    let has_note = analysis.notes.iter().any(|note| matches!(note, Note::TruncatedSteps(_) | Note::Input(_)));
    let actual = format!("{summary}; {}; {:?}", summarize_findings(analysis), analysis.notes);
    Outcome::new(are_right && has_note && has_no_host_finding(recorded), actual)
}
