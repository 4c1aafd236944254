//! The report as text, sized for one screen of 100 columns.

mod call_tables;
mod run_status;
mod tables;
mod tree_order;
mod writer;

use std::fmt;

use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::{StepMetrics, WorkerMetrics};

pub(crate) use self::run_status::write_run_status;
pub(crate) use self::writer::TextWriter;
use crate::report::Report;
use crate::units::{format_duration, format_quantity, format_rate, pluralize};
use crate::wording::{
    collect_footnotes, describe_advice_with_prediction, describe_evidence, describe_note, format_worker_label,
};

const MAX_FINDINGS: usize = 3;

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.write_text(TextWriter::default()))
    }
}

impl Report {
    /// Returns the text report with every finding, and every row of each table.
    pub fn to_unfolded_text(&self) -> String {
        self.write_text(TextWriter::with_all_rows())
    }

    fn write_text(&self, mut writer: TextWriter) -> String {
        let analysis = &self.analysis;
        write_run_status(&mut writer, analysis);
        write_verdict(&mut writer, analysis);
        if let Some(worker) = analysis.primary_worker() {
            write_heading(&mut writer, worker, analysis.workers.len());
            tables::write_worker_tables(&mut writer, worker);
            tables::write_comparison_tables(&mut writer, analysis);
            for footnote in collect_footnotes(worker, &analysis.workers) {
                writer.write_paragraph(&footnote);
            }
        }
        writer.finish()
    }
}

/// Writes the top findings, numbered if there are several, and the notes.
fn write_verdict(writer: &mut TextWriter, analysis: &Analysis) {
    let findings = &analysis.findings;
    let max_findings = writer.limit_rows(MAX_FINDINGS);
    for (number, finding) in (1..).zip(findings.iter().take(max_findings)) {
        let prefix = if findings.len() > 1 { format!("{number}. ") } else { String::new() };
        writer.write_indented(&prefix, &describe_evidence(finding));
        writer.write_indented(&" ".repeat(prefix.len()), &describe_advice_with_prediction(finding));
    }
    if findings.len() > max_findings {
        let omitted = pluralize((findings.len() - max_findings) as u64, "more finding");
        writer.write_paragraph(&format!("--all lists {omitted}."));
    }
    for note in &analysis.notes {
        writer.write_paragraph(&describe_note(note));
    }
    writer.write_blank_line();
}

/// Writes the program, device and step statistics of `worker`, which is one of `worker_count`.
fn write_heading(writer: &mut TextWriter, worker: &WorkerMetrics, worker_count: usize) {
    let program = if worker.program.is_empty() { "The program" } else { &worker.program };
    let label = if worker_count > 1 { format!(" ({})", format_worker_label(worker)) } else { String::new() };
    let device = worker.devices.first().map_or_default(|device| format!(" on {device}"));
    let steps = pluralize(worker.steps.count, "step");
    writer.write_paragraph(&format!("{program}{label}{device}: {steps} in {}", format_duration(worker.duration_ns)));
    if let Some(statistics) = format_step_statistics(&worker.steps) {
        writer.write_paragraph(&statistics);
    }
    writer.write_blank_line();
}

/// Formats the step times and rates, with the sample size if under half of the steps were measured, and that of the
/// percentiles if it is smaller.
fn format_step_statistics(steps: &StepMetrics) -> Option<String> {
    let rates = [
        steps.per_second.map(|rate| format_rate(rate, "steps")),
        steps.items_per_second.map(|rate| format_rate(rate, "items")),
        steps.flops_per_second.map(|rate| format_quantity(rate, "FLOP/s")),
    ];
    let sample_size =
        if 2 * steps.measured < steps.count { format!(" (from only {})", steps.measured) } else { String::new() };
    let percentile_sample_size =
        if steps.sampled < steps.measured { format!(" (from a sample of {})", steps.sampled) } else { String::new() };
    Some(format!(
        "Step{sample_size}: mean {}, median {}, p99 {}{percentile_sample_size}; {}",
        format_duration(steps.mean_ns?),
        format_duration(steps.median_ns?),
        format_duration(steps.p99_ns?),
        rates.into_iter().flatten().collect::<Vec<_>>().join(", ")
    ))
}
