//! The page's heading, verdict and footnotes.

use serde::Serialize;
use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_analysis::{Analysis, Finding};

use super::escape::{escape_name, format_plain_worker_label, split_code_spans};
use crate::text::{TextWriter, write_run_status};
use crate::units::{format_duration, format_quantity, format_rate, format_whole_percent, pluralize};
use crate::wording::{
    collect_footnotes, describe_advice_with_prediction, describe_evidence, describe_note, get_finding_title,
};

/// The limit on each of findings, notes and footnotes.
const MAX_ITEMS: usize = 12;
const MAX_RUN_STATUS_LINES: usize = 200;

/// A result of [`split_code_spans`].
type Sentence = Vec<String>;

#[derive(Default, Serialize)]
pub(super) struct Summary {
    program: String,
    subtitle_parts: Vec<String>,
    statistics: Vec<Statistic>,
    /// How a run that did not finish successfully ended, as preformatted text.
    run_status: String,
    findings: Vec<FindingCard>,
    omitted_finding_count: usize,
    notes: Vec<Sentence>,
    footnotes: Vec<Sentence>,
}

#[derive(Serialize)]
struct Statistic {
    label: &'static str,
    value: String,
}

#[derive(Serialize)]
struct FindingCard {
    title: &'static str,
    /// `None` if the run has a single worker.
    rank: Option<u32>,
    is_fault: bool,
    evidence: Sentence,
    advice: Sentence,
    /// The predicted gain, as a percentage of the step time.
    gain: Option<String>,
}

impl Summary {
    pub(super) fn new(analysis: &Analysis) -> Self {
        let mut writer = TextWriter::default();
        write_run_status(&mut writer, analysis);
        let run_status =
            writer.finish().lines().take(MAX_RUN_STATUS_LINES).map(escape_name).collect::<Vec<_>>().join("\n");
        let Some(worker) = analysis.primary_worker() else { return Self { run_status, ..Self::default() } };

        let worker_count = analysis.workers.len() as u64;
        let mut subtitle_parts =
            vec![format!("{} in {}", pluralize(worker.steps.count, "step"), format_duration(worker.duration_ns))];
        subtitle_parts.extend(worker.devices.first().map(|device| escape_name(device)));
        if worker_count > 1 {
            let label = escape_name(&format_plain_worker_label(worker));
            subtitle_parts.push(format!("{}, shown for {label}", pluralize(worker_count, "worker")));
        }
        let footnotes = collect_footnotes(worker, &analysis.workers);
        Self {
            program: if worker.program.is_empty() { "Training run".into() } else { escape_name(&worker.program) },
            subtitle_parts,
            statistics: collect_statistics(worker),
            run_status,
            findings: analysis
                .findings
                .iter()
                .take(MAX_ITEMS)
                .map(|finding| FindingCard::new(finding, worker_count))
                .collect(),
            omitted_finding_count: analysis.findings.len().saturating_sub(MAX_ITEMS),
            notes: analysis.notes.iter().take(MAX_ITEMS).map(|note| split_code_spans(&describe_note(note))).collect(),
            footnotes: footnotes.iter().take(MAX_ITEMS).map(|footnote| split_code_spans(footnote)).collect(),
        }
    }
}

/// Returns those of the headline statistics that were measured.
fn collect_statistics(worker: &WorkerMetrics) -> Vec<Statistic> {
    let steps = &worker.steps;
    let item_rate = steps.items_per_second.map(|rate| format_rate(rate, "items"));
    let statistics = [
        ("Mean step", steps.mean_ns.map(format_duration)),
        ("Median", steps.median_ns.map(format_duration)),
        ("99th percentile", steps.p99_ns.map(format_duration)),
        ("GPU busy, when traced", worker.traced.as_ref().map(|traced| format_whole_percent(traced.utilisation))),
        ("Throughput", item_rate.or(steps.per_second.map(|rate| format_rate(rate, "steps")))),
        ("Compute rate", steps.flops_per_second.map(|rate| format_quantity(rate, "FLOP/s"))),
    ];
    statistics.into_iter().filter_map(|(label, value)| Some(Statistic { label, value: value? })).collect()
}

impl FindingCard {
    fn new(finding: &Finding, worker_count: u64) -> Self {
        Self {
            title: get_finding_title(finding.kind()),
            rank: (worker_count > 1).then_some(finding.rank),
            is_fault: !finding.kind().is_fallback(),
            evidence: split_code_spans(&describe_evidence(finding)),
            advice: split_code_spans(&describe_advice_with_prediction(finding)),
            gain: finding.predicted_step_ns.map(|_| format_whole_percent(finding.gain_fraction())),
        }
    }
}
