//! Measures the cost of recording to a thread, compared with other profilers, and the recorder's throughput.
//!
//! Usage: recording [race | threads | sustained | volume | overload]

use std::hint::black_box;
use std::time::{Duration, Instant};

use stepscope::range;
use stepscope_benches::{NamedCase, interfaces, print_comparison, run_in_subprocess, time_calls};
use stepscope_core::Tick;
use stepscope_report::Report;
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry;

fn main() {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    if std::env::var_os("STEPSCOPE_RECORD").is_none() {
        for mode in ["race", "threads", "sustained", "volume", "overload"] {
            if arguments.is_empty() || arguments[0] == mode {
                record_and_summarize(mode);
            }
        }
        return;
    }
    match arguments[0].as_str() {
        "race" => {
            compare_ranges();
            compare_steps();
        }
        "threads" => interfaces::print_by_thread_count(),
        "sustained" => emit_ranges_at_rate(120_000_000, 2_000_000),
        "volume" => emit_ranges_at_rate(100_000_000, 5_000_000),
        _ => emit_ranges_at_rate(100_000_000, 10_000_000),
    }
}

/// Runs `mode` in a recorded subprocess, and prints the recording's range counts, file size and report time.
fn record_and_summarize(mode: &str) {
    println!("\n# {mode}");
    let directory = tempfile::tempdir().expect("a temporary directory can be created");
    run_in_subprocess(mode, &[("STEPSCOPE_RECORD", directory.path().as_os_str())]);
    let start_time = Instant::now();
    let run = stepscope_profile::read(&[directory.path().into()], Default::default()).expect("the recording opens");
    let report = Report::new(&run);
    black_box(report.to_string());
    let seconds = start_time.elapsed().as_secs_f64();
    let worker = &report.analysis.workers[0];
    let entries = directory.path().read_dir().into_iter().flatten().flatten();
    let bytes: u64 = entries.flat_map(|entry| entry.metadata()).map(|metadata| metadata.len()).sum();
    let ranges: u64 = report.analysis.workers.iter().flat_map(|worker| &worker.ranges).map(|range| range.calls).sum();
    let detailed = run.processes[0].timeline.spans.len();
    let writer_ns = worker.overhead.as_ref().map_or(0, |overhead| overhead.writer_ns.0);
    println!("{ranges} ranges counted, {} dropped; the writer took {} ns for each", worker.dropped, writer_ns / ranges);
    println!("file {:.1} MiB, {detailed} ranges read in detail; reported in {seconds:.2} s", bytes as f64 / 1048576.0);
}

/// Emits `range_count` ranges, ten per step, at `ranges_per_second`.
fn emit_ranges_at_rate(range_count: u64, ranges_per_second: u64) {
    let start_time = Instant::now();
    for step in 0..range_count / 10 {
        let _step = stepscope::step();
        (0..3).for_each(|_| range!("phase", { (0..2).for_each(|_| range!("layer", {})) }));
        let deadline = Duration::from_nanos(step * 10_000_000_000 / ranges_per_second);
        if step % 256 == 0 {
            std::thread::sleep(deadline.saturating_sub(start_time.elapsed()));
        }
    }
    let peak = stepscope_benches::read_peak_memory();
    println!(
        "{range_count} ranges made in {:.1} s; the process's peak memory was {peak}",
        start_time.elapsed().as_secs_f64()
    );
}

struct DiscardingReporter;

impl fastrace::collector::Reporter for DiscardingReporter {
    fn report(&mut self, _: Vec<fastrace::collector::SpanRecord>) {}
}

/// Returns a single-range case for each other profiler. Each runs under its most favourable conditions: inside a parent
/// range whose own cost and flush are not timed.
fn create_baseline_cases() -> [NamedCase<'static>; 3] {
    let tracy = tracy_client::Client::start();
    puffin::set_scopes_on(true);
    fastrace::set_reporter(DiscardingReporter, fastrace::collector::Config::default());
    let puffin = |calls| {
        puffin::GlobalProfiler::lock().new_frame();
        puffin::profile_scope!("parent");
        time_calls(calls, || {
            puffin::profile_scope!("range");
        })
    };
    // fastrace drops spans beyond 10,240 under one parent.
    let fastrace = |calls: u64| {
        let time_under_one_parent = |_| {
            let root = fastrace::Span::root("parent", fastrace::collector::SpanContext::random());
            let _parent = root.set_local_parent();
            time_calls(calls.min(8192), || drop(fastrace::local::LocalSpan::enter_with_local_parent("range")))
        };
        (0..calls.div_ceil(8192)).map(time_under_one_parent).sum()
    };
    [
        NamedCase::new("tracy-client", move || drop(tracy.clone().span(tracy_client::span_location!("range"), 0))),
        NamedCase { name: "puffin", case: Box::new(puffin) },
        NamedCase { name: "fastrace", case: Box::new(fastrace) },
    ]
}

/// Compares a step of twelve ranges, including each profiler's per-step work on the calling thread.
fn compare_steps() {
    fn repeat_12_times(range: impl Fn()) {
        (0..12).for_each(|_| range());
    }
    let tracy = tracy_client::Client::start();
    let tracy = move || {
        repeat_12_times(|| drop(tracy.clone().span(tracy_client::span_location!("range"), 0)));
        tracy.frame_mark();
    };
    let puffin = || {
        puffin::GlobalProfiler::lock().new_frame();
        puffin::profile_scope!("step");
        repeat_12_times(|| {
            puffin::profile_scope!("range");
        });
    };
    let fastrace = || {
        let root = fastrace::Span::root("step", fastrace::collector::SpanContext::random());
        let _parent = root.set_local_parent();
        repeat_12_times(|| drop(fastrace::local::LocalSpan::enter_with_local_parent("range")));
    };
    let stepscope = || {
        let _step = stepscope::step();
        repeat_12_times(|| range!("range", {}));
    };
    let cases = vec![
        NamedCase::new("a step, tracy-client", tracy),
        NamedCase::new("a step, puffin", puffin),
        NamedCase::new("a step, fastrace", fastrace),
        NamedCase::new("a step, stepscope", stepscope),
    ];
    print_comparison(&cases, |_, other| !other.ends_with("stepscope"));
}

/// Compares each interface with the fastest other profiler, and spans with tracing-chrome.
fn compare_ranges() {
    const CHROME: &str = "span, tracing-chrome";
    let (chrome, _flush) =
        tracing_chrome::ChromeLayerBuilder::new().writer(tempfile::tempfile().expect("a temporary file opens")).build();
    let mut cases = Vec::from(create_baseline_cases());
    let baseline_names: Vec<_> = cases.iter().map(|case| case.name).collect();
    cases.push(NamedCase::new("two readings of the clock", || _ = black_box([Tick::now(), Tick::now()])));
    cases.extend(interfaces::create_cases());
    cases.push(NamedCase::with_subscribers(CHROME, vec![registry().with(chrome).into()], interfaces::run_span));
    print_comparison(
        &cases,
        |name, other| if name.starts_with("span") { other == CHROME } else { baseline_names.contains(&other) },
    );
}
