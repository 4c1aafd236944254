//! Measures the time to report on a large job. It writes the ranks' recordings, with one straggler, and reads them.
//!
//! Usage: ranks [RANKS [STEPS]]

use std::path::Path;
use std::time::Instant;

use stepscope_format::{
    CallTreeNode, EncodedChunk, Frame, NodeKind, Priority, ProcessInfo, Segment, Span, StepEnd, Summary, encode_header,
};
use stepscope_model::{DurationSum, Interval, Nanoseconds, NodeId, StepKind, Timestamp};
use stepscope_report::Report;

/// The ranges in each step. They are call tree nodes 2 and up.
const PHASES: [&str; 12] = ["load", "f1", "f2", "f3", "f4", "b4", "b3", "b2", "b1", "all-reduce", "update", "log"];
const STEP_NODE: NodeId = NodeId(1);
const STEPS_PER_FLUSH: u64 = 50;

/// Writes a synthetic recording of `steps` steps to `directory`. The straggler spends 2 ms more in `load`, and the
/// other ranks wait as long in `all-reduce`.
fn write_rank(directory: &Path, rank: u32, is_straggler: bool, steps: u64) {
    let mut random = fastrand::Rng::with_seed(rank.into());
    let process = ProcessInfo { job_id: Some("large".into()), ancestor_pids: vec![rank], ..ProcessInfo::default() };
    let mut file = [encode_header(Default::default()), Frame::Process(process).encode()].concat();
    let node = |parent, kind, name: &str| CallTreeNode { parent, kind, name: name.into(), source: None, argb: None };
    let mut summary = Summary::default();
    summary.nodes.push(node(None, NodeKind::Track, "main"));
    summary.nodes.push(node(Some(NodeId(0)), NodeKind::Step(StepKind::Training), "iteration"));
    summary.nodes.extend(PHASES.map(|name| node(Some(STEP_NODE), NodeKind::Range, name)));
    let mut now = Timestamp::ORIGIN;
    let mut chunks = Vec::new();
    for number in 0..steps {
        let step_start = now;
        let mut spans = Vec::new();
        for (node, phase) in (2..).map(NodeId).zip(PHASES) {
            let delay_ns = if phase == if is_straggler { "load" } else { "all-reduce" } { 2_000_000 } else { 0 };
            let time = Interval::starting_at(now, Nanoseconds(random.u64(200_000..300_000) + delay_ns));
            spans.push(Span { node, time });
            now = time.end;
        }
        spans.push(Span { node: STEP_NODE, time: Interval { start: step_start, end: now } });
        for span in &spans {
            let call = DurationSum::from_duration(span.time.duration());
            let totals = summary.totals.entry(span.node).or_default();
            totals.histogram.add(call.total);
            totals.host += call;
            totals.in_steps += call;
        }
        let duration = now - step_start;
        summary.steps.entry(STEP_NODE).or_default().add(number, duration, 16_384, true);
        // About as many timelines as the recorder retains.
        let sampling_level = stepscope_core::sampling::compute_sampling_level(number);
        if u32::from(sampling_level) >= (number / 256 + 1).ilog2() {
            let measured = DurationSum::from_duration(duration);
            let step = Some(StepEnd { number, measured, host_time: duration, is_complete: true, ..StepEnd::default() });
            let priority = Priority { class: 0, sampling_level, duration_us: duration.0 / 1000 };
            chunks.push(EncodedChunk::from_segment(priority, &Segment { step, spans, ..Segment::default() }));
        }
        if (number + 1) % STEPS_PER_FLUSH == 0 || number + 1 == steps {
            summary.status.timestamp = now;
            summary.status.rank = Some(rank);
            file.extend(Frame::Summary(Box::new(std::mem::take(&mut summary))).encode());
            file.extend(Frame::Chunks(std::mem::take(&mut chunks)).encode());
        }
    }
    std::fs::write(
        directory.join(format!("{rank}.stepscope")),
        [file, Frame::End(Default::default()).encode()].concat(),
    )
    .expect("the recording can be written");
}

fn main() {
    let parse_argument =
        |index, default| std::env::args().nth(index).map_or(default, |text| text.parse().expect("a number"));
    let ranks = parse_argument(1, 1024);
    let steps = parse_argument(2, 10_000);
    let directory = tempfile::tempdir().expect("a temporary directory");
    for rank in 0..ranks {
        write_rank(directory.path(), rank, rank == ranks * 2 / 3, steps.into());
    }
    let start_time = Instant::now();
    let report =
        Report::new(&stepscope_profile::read(&[directory.path().into()], Default::default()).expect("the ranks open"));
    println!(
        "{report}\n\n{ranks} ranks of {steps} steps: {:.1} s, at most {}",
        start_time.elapsed().as_secs_f64(),
        stepscope_benches::read_peak_memory()
    );
}
