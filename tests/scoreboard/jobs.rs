//! Ordinary trainers, whose true step times were measured with no profiler.

use stepscope_analysis::evidence::LaunchRemedy;
use stepscope_analysis::metrics::Abstention;
use stepscope_analysis::{Evidence, Finding, FindingKind};
use stepscope_report::describe_advice;
use stepscope_tests::Recorded;

use crate::row::{Outcome, Row, Table, is_near_ms, summarize_findings};
use crate::verdicts::{check_top_finding, has_no_host_finding};

pub(crate) fn list_rows() -> Vec<Row> {
    let create_row = |name: &str, expected, check: fn(&Recorded) -> Outcome| {
        Row::for_file(Table::Jobs, &format!("traces/jobs/{name}"), expected, check)
    };
    let too_few_steps = "an abstention: one traced step cannot stand for varying batches";
    let nothing_against_host = "nothing against the host";
    vec![
        create_row("gpt_healthy.json.gz", nothing_against_host, check_gpu_bound),
        create_row("gpt_fp32.json.gz", nothing_against_host, check_gpu_bound),
        create_row("gpt_naive_attention.json.gz", nothing_against_host, check_gpu_bound),
        create_row("gpt_grad_norms.json.gz", "Sync from torch_workloads.py; the interval has 52.1 ms", |recorded| {
            check_interval(recorded, 52.1, |top| {
                let Evidence::Sync(sync) = &top.evidence else { return false };
                sync.python_caller.as_ref().is_some_and(|caller| caller.source.file == "torch_workloads.py")
            })
        }),
        create_row("resnet_loader.json.gz", "HostWork, raise num_workers; the interval has 38.7 ms", |recorded| {
            check_interval(recorded, 38.7, |top| {
                top.kind() == FindingKind::HostWork && describe_advice(top).contains("num_workers")
            })
        }),
        create_row("candle_gpt_long_batch.stepscope", too_few_steps, check_too_few_steps),
        create_row("candle_gpt_short_batch.stepscope", too_few_steps, check_too_few_steps),
        create_row("candle_gpt_cut.stepscope", "an abstention: its traced step is cut", |recorded| {
            check_abstention(recorded, |abstention| abstention == Abstention::NoWholeStep)
        }),
        create_row("candle_gpt_oom.stepscope", "the last ranges entered, and nothing against the host", |recorded| {
            let last_ranges = &recorded.worker().last_ranges;
            let actual = format!("{} last ranges; {}", last_ranges.len(), summarize_findings(&recorded.analysis));
            Outcome::new(!last_ranges.is_empty() && has_no_host_finding(recorded), actual)
        }),
        create_row("burn_conv.stepscope", nothing_against_host, check_gpu_bound),
        create_row("burn_conv_rare_readback.stepscope", nothing_against_host, check_gpu_bound),
        create_row(
            "torch_unfused_optimizer.stepscope",
            "LaunchBound in model.update; fused, 27.4/41.4 of the step, within 10%",
            |recorded| {
                check_top_finding(recorded, |top| {
                    let Evidence::LaunchBound(launches) = &top.evidence else { return false };
                    matches!(launches.remedy, LaunchRemedy::FusedOptimizer { .. })
                        && top.range_name() == Some("model.update")
                        && is_near_ms(top.predicted_step_ns, top.step_ns.as_f64() / 1e6 * 27.4 / 41.4, 0.1)
                })
            },
        ),
        create_row("mlp_pageable_copy.stepscope", "PageableCopy, 3.01 -> 1.75 ms, within 15%", |recorded| {
            check_top_finding(recorded, |top| {
                top.kind() == FindingKind::PageableCopy && is_near_ms(top.predicted_step_ns, 1.75, 0.15)
            })
        }),
    ]
}

fn check_gpu_bound(recorded: &Recorded) -> Outcome {
    check_top_finding(recorded, |top| top.kind() == FindingKind::GpuBound && has_no_host_finding(recorded))
}

/// Passes if the top finding satisfies `predicate`, and its interval contains `true_step_ms`.
fn check_interval(recorded: &Recorded, true_step_ms: f64, predicate: fn(&Finding) -> bool) -> Outcome {
    let limits = recorded.analysis.findings.first().and_then(|top| top.predicted_interval);
    let limits_ms = limits.map(|limits| limits.low_ns.as_f64() / 1e6..=limits.high_ns.as_f64() / 1e6);
    let is_within = limits_ms.as_ref().is_some_and(|limits| limits.contains(&true_step_ms));
    let outcome = check_top_finding(recorded, |top| predicate(top) && is_within);
    Outcome { actual: format!("{}; the interval is {limits_ms:.1?}", outcome.actual), ..outcome }
}

fn check_too_few_steps(recorded: &Recorded) -> Outcome {
    check_abstention(recorded, |abstention| matches!(abstention, Abstention::TooFewSteps { .. }))
}

/// Passes if there is no finding, and an abstention that satisfies `predicate`.
fn check_abstention(recorded: &Recorded, predicate: fn(Abstention) -> bool) -> Outcome {
    let abstention = recorded.worker().simulation.as_ref().and_then(|check| check.abstention);
    let has_passed = abstention.is_some_and(predicate) && recorded.analysis.findings.is_empty();
    Outcome::new(has_passed, format!("{abstention:?}; {}", summarize_findings(&recorded.analysis)))
}
