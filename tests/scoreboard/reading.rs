//! Files that are hard to read, and traces that name no steps or no phases.

use stepscope_analysis::metrics::{RowKind, WorkerMetrics};
use stepscope_analysis::{Diff, FindingKind};
use stepscope_profile::InputNote;
use stepscope_tests::Recorded;

use crate::row::{Outcome, Row, Table, get_shared_path, is_near_ms, summarize_findings};

/// The relative error that a step time may have.
const TOLERANCE: f64 = 0.01;

/// Whether a trace names its steps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum StepOrigin {
    Named,
    Inferred,
}

pub(crate) fn list_rows() -> Vec<Row> {
    [list_step_rows(), list_name_rows(), list_damage_rows(), list_phase_rows()].into_iter().flatten().collect()
}

/// Creates the row of `path`, which must have one worker. `check` returns whether the row passes.
fn create_row(path: &str, expected: &str, check: impl Fn(&Recorded, &WorkerMetrics) -> bool + 'static) -> Row {
    Row::for_file(Table::Reading, path, expected, move |recorded| {
        let workers = &recorded.analysis.workers;
        let steps = &workers[0].steps;
        let origin = if steps.inferred { "inferred " } else { "" };
        let mean = steps.mean_ns.map_or_default(|mean| format!(" of {:.2} ms", mean.as_f64() / 1e6));
        let busy =
            workers[0].traced.as_ref().map_or_default(|traced| format!(", {:.0}% busy", traced.utilisation * 100.0));
        let findings = summarize_findings(&recorded.analysis);
        let actual = format!("{} worker(s), {} {origin}step(s){mean}{busy}; {findings}", workers.len(), steps.count);
        Outcome::new(workers.len() == 1 && check(recorded, &workers[0]), actual)
    })
}

/// Creates the row of a trace in which no steps may be inferred.
fn create_abstention_row(path: &str) -> Row {
    Row::for_file(Table::Reading, path, "no inferred steps", |recorded| {
        let inferring_workers = recorded.analysis.workers.iter().filter(|worker| worker.steps.inferred);
        let step_count: u64 = inferring_workers.map(|worker| worker.steps.count).sum();
        Outcome::new(step_count == 0, format!("{step_count} inferred steps"))
    })
}

fn has_steps(worker: &WorkerMetrics, count: u64, mean_ms: f64, origin: StepOrigin) -> bool {
    let steps = &worker.steps;
    steps.count == count
        && is_near_ms(steps.mean_ns, mean_ms, TOLERANCE)
        && steps.inferred == (origin == StepOrigin::Inferred)
}

fn is_busy(worker: &WorkerMetrics, expected: f64) -> bool {
    worker.traced.as_ref().is_some_and(|traced| (traced.utilisation - expected).abs() < 0.005)
}

/// Returns whether the range `name` has the fraction `expected` of the step.
fn has_share(worker: &WorkerMetrics, name: &str, expected: f64) -> bool {
    let mut rows = worker.breakdown.iter().flat_map(|breakdown| &breakdown.rows);
    rows.any(|row| row.name.as_deref() == Some(name) && (row.share - expected).abs() < 0.01)
}

fn has_top_finding(recorded: &Recorded, kind: FindingKind, range_name: Option<&str>) -> bool {
    let finding = recorded.analysis.findings.first();
    finding.is_some_and(|finding| finding.kind() == kind && finding.range_name() == range_name)
}

fn list_step_rows() -> Vec<Row> {
    use StepOrigin::{Inferred, Named};

    vec![
        create_row(
            "cases/xla_gpu.json",
            "4 steps of 10 ms; 4 kernels, 8 ms; waits for next_batch",
            |recorded, worker| {
                let kernels = worker.kernels.as_deref().unwrap_or_default();
                has_steps(worker, 4, 10.0, Named)
                    && matches!(kernels, [kernel] if kernel.calls == 4 && is_near_ms(Some(kernel.total_ns), 8.0, 0.0))
                    && has_top_finding(recorded, FindingKind::HostWork, Some("next_batch"))
            },
        ),
        create_row("cases/empty_last_step.json", "1 step of 10 ms, 99% busy", |_, worker| {
            has_steps(worker, 1, 10.0, Named) && is_busy(worker, 0.99)
        }),
        create_row("cases/python_frames_pid_0.json", "1 worker", |_, worker| has_steps(worker, 4, 10.0, Named)),
        create_row("cases/two_runs", "the later of two runs", |recorded, worker| {
            worker.pid == Some(200) && matches!(recorded.run.notes[..], [InputNote::LatestOfRuns { run_count: 2, .. }])
        }),
        create_row("cases/numbered_steps.json", "4 inferred steps of 10 ms; load has 70%", |_, worker| {
            has_steps(worker, 4, 10.0, Inferred) && has_share(worker, "load", 0.7)
        }),
        create_row("cases/async_spans.json", "4 steps of 10 ms; load has 70%", |_, worker| {
            has_steps(worker, 4, 10.0, Named) && has_share(worker, "load", 0.7)
        }),
        create_row("cases/start_end_ranges.sqlite", "21 steps, each with forward and backward", |recorded, worker| {
            let call_counts = ["iteration/forward", "iteration/backward"].map(|path| recorded.range(path).calls);
            worker.steps.count == 21 && call_counts == [21, 21]
        }),
        create_row("traces/public/vllm_named_steps.json.gz", "7 inferred steps", |_, worker| {
            worker.steps.count == 7 && worker.steps.inferred
        }),
        create_abstention_row("traces/public/alexnet.json.gz"),
        create_abstention_row("traces/public/no_nvtx.sqlite"),
        create_abstention_row("traces/public/triton.json.gz"),
        // It has the 17 layers of one forward pass.
        create_abstention_row("traces/public/two_processes.sqlite"),
    ]
}

fn list_name_rows() -> Vec<Row> {
    vec![
        create_row("cases/op_ids.sqlite", "one aten::mm row of 30 calls", |recorded, _| {
            recorded.range("iteration/forward/aten::mm").calls == 30
        }),
        create_row("cases/addresses_a.json", "one item row; no change against addresses_b.json", |recorded, worker| {
            let after = Recorded::read(get_shared_path("cases/addresses_b.json")).unwrap();
            let diff = Diff::new(&recorded.run, &after.run);
            worker.ranges.iter().filter(|range| range.name().contains("item")).count() == 1
                && diff.ranges.iter().all(|range| !range.change.changed)
        }),
        create_row("cases/wrong_parent.json", "backward under train", |recorded, _| {
            let text = recorded.report.to_string();
            let mut lines = text.lines().skip_while(|line| !line.starts_with("train"));
            lines.nth(1).is_some_and(|line| line.starts_with("> backward"))
        }),
        create_row("cases/counters.json", "both counters, and 1 worker", |_, worker| {
            worker.counters.iter().map(|counter| counter.name.as_str()).eq(["memory", "sm__active"])
        }),
    ]
}

fn list_damage_rows() -> Vec<Row> {
    vec![
        create_row("cases/unescaped_backslash.json", "4 steps", |_, worker| worker.steps.count == 4),
        create_row("cases/unescaped_quote.json", "20 steps; 1 event skipped", |recorded, worker| {
            worker.steps.count == 20 && matches!(recorded.run.notes[..], [InputNote::InvalidEvents { count: 1, .. }])
        }),
    ]
}

fn list_phase_rows() -> Vec<Row> {
    let has_backward_work = |recorded: &Recorded| recorded.range("iteration/backward").kernels > Some(0);
    let mut rows = vec![
        create_row("cases/unnamed_backward.json", "a backward row with GPU work", move |recorded, _| {
            has_backward_work(recorded)
        }),
        create_row("cases/backward_without_steps.sqlite", "a backward row with GPU work", move |recorded, worker| {
            has_backward_work(recorded) && has_steps(worker, 4, 10.0, StepOrigin::Inferred)
        }),
        create_row("cases/compiled_backward.json.gz", "a backward row with GPU work; GpuBound", move |recorded, _| {
            has_backward_work(recorded) && has_top_finding(recorded, FindingKind::GpuBound, None)
        }),
    ];
    for name in ["gpt_healthy", "gpt_grad_norms", "resnet_loader"] {
        let path = format!("traces/jobs/{name}.json.gz");
        rows.push(Row::for_file(Table::Reading, &path, "under 10% of the step in no range", move |recorded| {
            let rows = recorded.worker().breakdown.iter().flat_map(|breakdown| &breakdown.rows);
            let share: f64 =
                rows.filter(|row| row.kind == RowKind::SelfTime && row.depth == 1).map(|row| row.share).sum();
            Outcome::new(has_backward_work(recorded) && share < 0.1, format!("{:.1}% in no range", share * 100.0))
        }));
    }
    rows
}
