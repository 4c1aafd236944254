//! The JSON report: the analysis, with sentences and row labels added.

use serde::{Serialize, Serializer};
use stepscope_analysis::metrics::{BreakdownRow, Exit, PhaseSpread, ShareBasis, StepBreakdown, WorkerMetrics};
use stepscope_analysis::{Finding, FindingKind, PredictionInterval};
use stepscope_model::Nanoseconds;

use crate::report::Report;
use crate::wording::{describe_advice, describe_evidence, describe_note, get_row_label};

/// The version of the JSON's layout. Adding a key does not change it.
const SCHEMA_VERSION: u32 = 1;

#[derive(Serialize)]
struct ReportJson<'a> {
    schema: u32,
    exit: Option<Exit>,
    missing_ranks: Option<&'a [u32]>,
    dead_ranks: &'a [u32],
    workers: Vec<WorkerJson<'a>>,
    spreads: &'a [PhaseSpread],
    findings: Vec<FindingJson<'a>>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct WorkerJson<'a> {
    #[serde(flatten)]
    metrics: &'a WorkerMetrics,
    #[serde(rename = "budget")]
    breakdown: Option<BreakdownJson<'a>>,
}

#[derive(Serialize)]
struct BreakdownJson<'a> {
    basis: ShareBasis,
    queue_lag_ns: Option<Nanoseconds>,
    rows: Vec<RowJson<'a>>,
}

#[derive(Serialize)]
struct RowJson<'a> {
    name: &'a str,
    #[serde(flatten)]
    row: &'a BreakdownRow,
}

#[derive(Serialize)]
struct FindingJson<'a> {
    kind: FindingKind,
    range: Option<&'a str>,
    path: Option<&'a [String]>,
    source: Option<&'a str>,
    rank: u32,
    evidence: String,
    advice: String,
    step_ns: Nanoseconds,
    predicted_step_ns: Option<Nanoseconds>,
    predicted_interval: Option<PredictionInterval>,
    cumulative_step_ns: Option<Nanoseconds>,
    steps: u64,
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let analysis = &self.analysis;
        let json = ReportJson {
            schema: SCHEMA_VERSION,
            exit: analysis.exit,
            missing_ranks: analysis.ranks.world_size.map(|_| &analysis.ranks.missing[..]),
            dead_ranks: &analysis.ranks.dead,
            workers: analysis.workers.iter().map(WorkerJson::new).collect(),
            spreads: &analysis.spreads,
            findings: analysis.findings.iter().map(FindingJson::new).collect(),
            notes: analysis.notes.iter().map(describe_note).collect(),
        };
        json.serialize(serializer)
    }
}

impl<'a> WorkerJson<'a> {
    fn new(metrics: &'a WorkerMetrics) -> Self {
        Self { metrics, breakdown: metrics.breakdown.as_ref().map(BreakdownJson::new) }
    }
}

impl<'a> BreakdownJson<'a> {
    fn new(breakdown: &'a StepBreakdown) -> Self {
        let rows = breakdown.rows.iter().map(|row| RowJson { name: get_row_label(row), row }).collect();
        Self { basis: breakdown.basis, queue_lag_ns: breakdown.queue_lag_ns, rows }
    }
}

impl<'a> FindingJson<'a> {
    fn new(finding: &'a Finding) -> Self {
        Self {
            kind: finding.kind(),
            range: finding.range_name(),
            path: finding.range_path(),
            source: finding.range.as_ref().and_then(|range| range.source.as_deref()),
            rank: finding.rank,
            evidence: describe_evidence(finding),
            advice: describe_advice(finding),
            step_ns: finding.step_ns,
            predicted_step_ns: finding.predicted_step_ns,
            predicted_interval: finding.predicted_interval,
            cumulative_step_ns: finding.cumulative_step_ns,
            steps: finding.step_count,
        }
    }
}
