//! Traces of loops that were captured with one known fault, or with none.

use stepscope_analysis::FindingKind::{
    self, Allocation, GpuBound, HostWork, LaunchBound, PageableCopy, SlowSteps, Sync,
};

use crate::row::{Outcome, Row, Table, is_near_ms, summarize_findings};

/// The relative error that a step time or a prediction may have.
const TOLERANCE: f64 = 0.05;

/// The loop's own step times in milliseconds, with its fault and without.
struct StepTimes {
    faulty_ms: f64,
    fixed_ms: f64,
}

pub(crate) fn list_rows() -> Vec<Row> {
    let times = |faulty_ms, fixed_ms| StepTimes { faulty_ms, fixed_ms };
    let fault_rows = [
        create_fault_rows("input_bound", HostWork, Some("data.load"), times(3.330, 0.906)),
        create_fault_rows("hidden_sync", Sync, Some("log"), times(1.454, 0.919)),
        create_fault_rows("launch_bound", LaunchBound, None, times(0.272, 0.084)),
        create_fault_rows("step_alloc", Allocation, Some("model.update"), times(1.129, 0.911)),
        create_fault_rows("pageable_copy", PageableCopy, Some("data.upload"), times(3.117, 1.281)),
        create_fault_rows("slow_steps", SlowSteps, Some("checkpoint"), times(2.368, 0.908)),
    ];
    let other_rows = [
        create_kind_row("healthy.sqlite", GpuBound),
        create_kind_row("candle_adamw.sqlite", LaunchBound),
        create_kind_row("torch_small.json.gz", LaunchBound),
        create_kind_row("torch_large.json.gz", GpuBound),
    ];
    fault_rows.into_iter().flatten().chain(other_rows).collect()
}

/// Creates the rows of the trace `name` and of its fixed loop. Any range is accepted if `range` is `None`.
fn create_fault_rows(name: &str, kind: FindingKind, range: Option<&'static str>, times: StepTimes) -> [Row; 2] {
    let StepTimes { faulty_ms, fixed_ms } = times;
    let location = range.map_or_default(|range| format!(" in {range}"));
    let expected = format!("{kind:?}{location}, {faulty_ms} -> {fixed_ms} ms, within 5%");
    let faulty = Row::for_file(Table::Planted, &format!("traces/planted/{name}.sqlite"), &expected, move |recorded| {
        let has_passed = recorded.analysis.findings.first().is_some_and(|top| {
            top.kind() == kind
                && range.is_none_or(|range| top.range_name() == Some(range))
                && is_near_ms(Some(top.step_ns), faulty_ms, TOLERANCE)
                && is_near_ms(top.predicted_step_ns, fixed_ms, TOLERANCE)
        });
        Outcome::new(has_passed, summarize_findings(&recorded.analysis))
    });
    [faulty, create_kind_row(&format!("{name}-fixed.sqlite"), GpuBound)]
}

/// Creates a row that expects the top finding of `file_name` to be of `kind`.
fn create_kind_row(file_name: &str, kind: FindingKind) -> Row {
    Row::for_file(Table::Planted, &format!("traces/planted/{file_name}"), &format!("{kind:?}"), move |recorded| {
        let top_kind = recorded.analysis.findings.first().map(|top| top.kind());
        Outcome::new(top_kind == Some(kind), summarize_findings(&recorded.analysis))
    })
}
