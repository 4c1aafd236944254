//! The report's tables as CSV. Columns are named as the JSON's keys are, and a value that was not measured is empty.

use csv::{QuoteStyle, WriterBuilder};
use serde::Serialize;
use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_model::escape_control_chars;

use crate::report::Report;
use crate::wording::{describe_advice, describe_evidence, format_path, get_row_label};

/// One table of a report.
#[derive(Clone, Debug)]
pub struct CsvFile {
    /// The file name.
    pub name: &'static str,
    /// The header and the rows.
    pub contents: String,
}

impl Report {
    /// Returns its tables.
    pub fn to_csv(&self) -> Vec<CsvFile> {
        let analysis = &self.analysis;
        vec![
            CsvFile { name: "findings.csv", contents: format_findings(analysis) },
            CsvFile { name: "workers.csv", contents: format_workers(analysis) },
            CsvFile { name: "budget.csv", contents: format_breakdowns(analysis) },
            CsvFile { name: "ranges.csv", contents: format_ranges(analysis) },
            CsvFile { name: "kernels.csv", contents: format_kernels(analysis) },
        ]
    }
}

/// Escapes user-supplied `text` so that a spreadsheet reads it as neither a formula nor a number.
fn escape_cell(text: &str) -> String {
    let is_safe = text.chars().next().is_none_or(|first| first.is_alphabetic() || first == '_');
    format!("{}{}", if is_safe { "" } else { "'" }, escape_control_chars(text))
}

fn escape_path(path: &[String]) -> String {
    escape_cell(&format_path(path))
}

/// Returns `header` and one line for each of `rows`. A row is a tuple of cells, in which nested tuples are flattened.
fn format_table(header: &str, rows: impl Iterator<Item = impl Serialize>) -> String {
    // Quoted text stays in one cell even if a spreadsheet also splits at semicolons.
    let mut writer =
        WriterBuilder::new().has_headers(false).quote_style(QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer.serialize(row).expect("each row is a tuple of scalars");
    }
    format!("{header}\n{}", String::from_utf8_lossy(&writer.into_inner().expect("writing to a Vec cannot fail")))
}

/// The first two cells of each row about a worker.
#[derive(Clone, Copy, Serialize)]
struct WorkerKey {
    index: usize,
    rank: u32,
}

fn enumerate_workers(analysis: &Analysis) -> impl Iterator<Item = (WorkerKey, &WorkerMetrics)> {
    analysis.workers.iter().enumerate().map(|(index, worker)| (WorkerKey { index, rank: worker.rank }, worker))
}

fn format_findings(analysis: &Analysis) -> String {
    let rows = analysis.findings.iter().map(|finding| {
        let path = finding.range_path().map(escape_path);
        let source = finding.range.as_ref().and_then(|range| range.source.as_deref()).map(escape_cell);
        let evidence = escape_cell(&describe_evidence(finding));
        let advice = escape_cell(&describe_advice(finding));
        (finding.rank, finding.kind(), path, source, finding.step_ns, finding.predicted_step_ns, evidence, advice)
    });
    format_table("rank,kind,path,source,step_ns,predicted_step_ns,evidence,advice", rows)
}

fn format_workers(analysis: &Analysis) -> String {
    let rows = enumerate_workers(analysis).map(|(key, worker)| {
        let steps = &worker.steps;
        let names =
            (escape_cell(&worker.program), escape_cell(&worker.host), worker.thread.as_deref().map(escape_cell));
        let durations = (steps.mean_ns, steps.median_ns, steps.p99_ns, steps.max_ns);
        (key, names, steps.count, steps.warm_up.count, durations, worker.truncated, worker.dropped)
    });
    let header =
        "worker,rank,program,host,thread,steps,warm_up_steps,mean_ns,median_ns,p99_ns,max_ns,truncated,dropped";
    format_table(header, rows)
}

fn format_breakdowns(analysis: &Analysis) -> String {
    let rows = enumerate_workers(analysis).flat_map(|(key, worker)| {
        worker.breakdown.iter().flat_map(|breakdown| &breakdown.rows).map(move |row| {
            let durations = (row.host_ns, row.gpu_span_ns, row.gpu_busy_ns);
            (key, row.depth, row.kind, escape_cell(get_row_label(row)), durations, row.kernels, row.share)
        })
    });
    format_table("worker,rank,depth,kind,name,host_ns,gpu_span_ns,gpu_busy_ns,kernels,share", rows)
}

fn format_ranges(analysis: &Analysis) -> String {
    let rows = enumerate_workers(analysis).flat_map(|(key, worker)| {
        worker.ranges.iter().map(move |range| {
            let names =
                (escape_path(&range.path), escape_cell(&range.thread), range.source.as_deref().map(escape_cell));
            let host = (range.calls, range.host_ns, range.host_median_ns, range.host_p99_ns, range.host_max_ns);
            let gpu_spans = (range.gpu_span_ns, range.gpu_span_calls, range.gpu_span_mean_ns);
            let gpu_work = (range.gpu_busy_ns, range.gpu_busy_calls, range.kernels, range.kernel_ns);
            (key, names, host, gpu_spans, gpu_work)
        })
    });
    let header = "worker,rank,path,thread,source,calls,host_ns,host_median_ns,host_p99_ns,host_max_ns,\
                  gpu_span_ns,gpu_span_calls,gpu_span_mean_ns,gpu_busy_ns,gpu_busy_calls,kernels,kernel_ns";
    format_table(header, rows)
}

fn format_kernels(analysis: &Analysis) -> String {
    let rows = enumerate_workers(analysis).flat_map(|(key, worker)| {
        worker.kernels.iter().flatten().map(move |kernel| {
            let launched_by = kernel.ranges.first().map(|range| escape_path(&range.path));
            let totals = (kernel.calls, kernel.total_ns, kernel.standard_deviation_ns);
            (key, escape_cell(&kernel.name), totals, launched_by, escape_cell(&kernel.full_name))
        })
    });
    format_table("worker,rank,name,calls,total_ns,deviation_ns,launched_by,full_name", rows)
}
