//! The import of Chrome trace JSON, and the attribution of kernels to ranges.

use std::assert_matches;

use serde_json::{Value, json};
use stepscope_analysis::{Analysis, Note};
use stepscope_model::Nanoseconds;
use stepscope_profile::InputNote;
use stepscope_tests::{Recorded, SyntheticTrace, assert_near};

use super::support::compress_gzip;

/// Reads and analyses a trace that is the JSON array `events`.
fn read_events(events: Value) -> Recorded {
    Recorded::from_bytes(events.to_string().as_bytes()).unwrap()
}

/// Returns a complete event in process 1. All times in these events are in microseconds.
fn create_range(name: &str, thread: u32, start: u64, duration: u64) -> Value {
    json!({"ph": "X", "name": name, "pid": 1, "tid": thread, "ts": start, "dur": duration})
}

fn create_launch(process: u32, start: u64, correlation_id: u32) -> Value {
    json!({
        "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": process, "tid": 1,
        "ts": start, "dur": 1, "args": {"correlation": correlation_id},
    })
}

fn create_kernel(stream: u32, start: u64, duration: u64, correlation_id: u32) -> Value {
    json!({
        "ph": "X", "cat": "kernel", "name": "k", "pid": 0, "tid": stream,
        "ts": start, "dur": duration, "args": {"correlation": correlation_id},
    })
}

#[test]
fn each_common_encoding_of_a_trace_produces_the_same_report() {
    let trace = SyntheticTrace::with_steps(4, |trace, _| trace.add_kernels("forward ü", 3, "gemm", 100));
    let text = trace.to_json();
    let bare_array = serde_json::to_string(&trace.events).unwrap();
    let mut pairs: Vec<Value> = Vec::new();
    for event in &trace.events {
        let name = &event["name"];
        let create_boundary =
            |phase: &str, timestamp: u64| json!({"ph": phase, "name": name, "pid": 9, "tid": 0, "ts": timestamp});
        let start = event["ts"].as_u64().unwrap();
        let duration = event["dur"].as_u64().unwrap();
        pairs.extend(if event["cat"] == "user_annotation" {
            vec![create_boundary("B", start), create_boundary("E", start + duration)]
        } else {
            vec![event.clone()]
        });
    }
    pairs.sort_by_key(|event| (event["ts"].as_u64(), event["ph"] != "E"));
    let variants = [
        ("gzip", compress_gzip(&text)),
        ("bare_array", bare_array.clone().into()),
        ("never closed", bare_array.replace(']', ",\n").into()),
        ("B/E pairs", serde_json::to_vec(&pairs).unwrap()),
        ("byte-order mark", format!("\u{FEFF}{text}").into()),
        ("CRLF", text.replace('\n', "\r\n").into()),
        ("UTF-16", format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        (
            "longer than the buffer",
            text.replace("\"ph\"", &format!("\"note\": \"{}\", \"ph\"", "x".repeat(100_000))).into(),
        ),
    ];
    let to_json = |recorded: Recorded| serde_json::to_string(&recorded.report).unwrap();
    assert_eq!(trace.analyze().range("iteration/forward ü").kernels, Some(12));
    for (variant, bytes) in variants {
        assert_eq!(to_json(Recorded::from_bytes(&bytes).unwrap()), to_json(trace.analyze()), "{variant}");
    }
}

#[test]
fn a_truncated_trace_is_read_and_an_invalid_one_is_an_error_with_its_offset() {
    let text = SyntheticTrace::with_steps(4, |trace, _| trace.add_kernels("forward", 3, "gemm", 100)).to_json();
    let truncated = Recorded::from_bytes(&text.as_bytes()[..text.len() * 3 / 5]).unwrap();
    assert!(truncated.worker().truncated && truncated.worker().steps.count == 2, "{}", truncated.report);
    let before_kernels = SyntheticTrace::with_steps(4, |trace, _| trace.add_host_work("forward", 100)).to_json();
    let truncated = Recorded::from_bytes(&before_kernels.as_bytes()[..before_kernels.len() * 3 / 5]).unwrap();
    assert!(truncated.worker().truncated && truncated.worker().traced.is_none());

    let get_error = |text: &str| Recorded::from_bytes(text.as_bytes()).unwrap_err();
    assert!(get_error(r#"[{"ph": "X", "dur"? 1}]"#).contains("expected `:`, at byte 1"));
    assert!(
        get_error("{\"name\": \"a package\"}").contains("no `traceEvents`")
            && get_error("[]").contains("no ranges and no GPU work")
    );
    assert!(
        get_error("<html>").contains("it is not a stepscope recording")
            && get_error(&format!("{text}{text}")).contains("more after")
    );
}

#[test]
fn fractions_of_microseconds_are_exact_even_at_epoch_scale() {
    for start in ["100.7", "1700000000000100.7"] {
        let text = format!(r#"[{{"ph": "X", "name": "short", "pid": 1, "tid": 1, "ts": {start}, "dur": 0.2}}]"#);
        assert_eq!(Recorded::from_bytes(text.as_bytes()).unwrap().range("short").host_ns, Nanoseconds(200));
    }
}

#[test]
fn attribution_uses_correlation_ids_and_busy_time_is_the_union_of_kernels() {
    let recorded = read_events(json!([
        create_range("first", 1, 100, 10),
        create_launch(1, 101, 1),
        create_launch(1, 103, 2),
        create_launch(1, 105, 3),
        create_range("second", 1, 200, 10),
        create_launch(1, 205, 4),
        create_kernel(7, 200, 100, 1),
        create_kernel(7, 250, 100, 2),
        create_kernel(8, 300, 100, 3),
        create_kernel(9, 102, 5, 4),
        create_kernel(7, 500, 40, 99),
    ]));
    for (name, kernel_count, busy_us, kernel_us) in [("first", 3, 200, 300), ("second", 1, 5, 5)] {
        let range = recorded.range(name);
        assert_eq!(range.kernels, Some(kernel_count), "{name}");
        assert_eq!(range.gpu_busy_ns, Some(Nanoseconds::from_micros(busy_us)), "{name}");
        assert_eq!(range.kernel_ns, Some(Nanoseconds::from_micros(kernel_us)), "{name}");
    }
    assert_eq!(recorded.worker().kernels.as_ref().unwrap()[0].calls, 5);
    assert_eq!(recorded.worker().traced.as_ref().unwrap().uncorrelated_operations, 1);
    assert_eq!(recorded.worker().steps.count, 0);
}

#[test]
fn a_correlation_id_that_two_processes_use_is_attributed_to_neither() {
    let recorded = read_events(json!([
        create_range("ours", 1, 100, 10),
        create_launch(1, 101, 1),
        create_launch(2, 101, 1),
        create_kernel(7, 200, 100, 1)
    ]));
    assert_eq!(
        (recorded.range("ours").kernels, recorded.worker().traced.as_ref().unwrap().uncorrelated_operations),
        (None, 1)
    );
}

#[test]
fn invalid_timestamps_are_discarded_and_counted() {
    const EPOCH_US: u64 = 1_700_000_000_000_000;
    let negative = json!({"ph": "X", "name": "backwards", "pid": 1, "tid": 1, "ts": EPOCH_US, "dur": -5});
    let recorded = read_events(json!([
        create_range("good", 1, EPOCH_US, 10),
        create_launch(1, EPOCH_US + 1, 1),
        create_kernel(7, EPOCH_US + 5, 20, 1),
        create_kernel(7, 0, 0, 1),
        create_kernel(7, EPOCH_US + 5, EPOCH_US, 1),
        create_range("far", 1, EPOCH_US * 2, 10),
        negative,
        {"ph": "X", "name": "timeless", "pid": 1, "tid": 1},
    ]));
    assert_eq!(
        (recorded.worker().discarded, recorded.worker().duration_ns, recorded.range("good").kernels),
        (5, Nanoseconds::from_micros(25), Some(1))
    );
}

#[test]
fn a_trace_without_gpu_events_has_no_kernels_and_any_range_can_be_the_step() {
    let events = json!([
        create_range("cycle", 1, 100, 50),
        create_range("inside", 1, 110, 10),
        create_range("cycle", 1, 200, 50)
    ]);
    let recorded = read_events(events.clone());
    assert!(recorded.worker().traced.is_none() && recorded.worker().kernels.is_none());

    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, events.to_string()).unwrap();
    let read_with_step = |step| {
        stepscope_profile::read(&[file.path().into()], stepscope_profile::Options { step: Some(step), progress: None })
    };
    assert_eq!(Analysis::new(&read_with_step("cycle").unwrap()).workers[0].steps.count, 2);
    assert!(read_with_step("cylce").unwrap_err().to_string().contains("no range called `cylce`"));
}

/// Launches `count` kernels from thread 2, outside any range, as a framework's own thread does.
fn launch_from_another_thread(trace: &mut SyntheticTrace, count: usize) {
    trace.thread = 2;
    trace.add_kernels("removed", count, "grad", 100);
    trace.events.pop();
    trace.thread = 0;
}

#[test]
fn backward_kernels_from_another_thread_are_attributed_to_the_phase_that_waited() {
    let trace = SyntheticTrace::with_steps(5, |trace, _| {
        trace.add_kernels("forward", 2, "gemm", 100);
        trace.add_range("backward", |trace| {
            launch_from_another_thread(trace, 4);
            trace.thread = 3;
            trace.add_kernels("augment", 3, "flip", 1);
            trace.thread = 0;
        });
    });
    let recorded = trace.analyze();
    let kernels = ["iteration", "iteration/backward", "augment"].map(|path| recorded.range(path).kernels);
    assert_eq!(kernels, [30, 20, 15].map(Some));
}

#[test]
fn launches_that_another_thread_makes_later_produce_step_metrics_only() {
    let recorded = SyntheticTrace::with_steps(5, |trace, _| {
        trace.add_host_work("forward", 10);
        trace.add_range("backward", |trace| launch_from_another_thread(trace, 4));
    })
    .analyze();
    assert_eq!((recorded.range("iteration").kernels, recorded.range("iteration/backward").kernels), (Some(20), None));
    assert!(recorded.worker().traced.as_ref().unwrap().launches_deferred);
    assert_near(recorded.worker().steps.mean_ns, 404_000, 0.02);
}

#[test]
fn a_directory_of_ranks_is_one_run_and_other_files_in_it_are_skipped() {
    let directory = tempfile::tempdir().unwrap();
    for rank in [10, 2] {
        let text = SyntheticTrace::with_steps(rank, |trace, _| trace.add_host_work("load", 10)).to_json();
        let ranked = text.replacen('{', &format!(r#"{{"distributedInfo": {{"rank": {rank}}},"#), 1);
        std::fs::write(directory.path().join(format!("trace{rank}")), ranked).unwrap();
    }
    std::fs::write(directory.path().join("config.json"), "{\"rate\": 1}").unwrap();
    std::fs::write(directory.path().join("notes.txt"), "hello").unwrap();
    let recorded = Recorded::read(&directory).unwrap();
    assert!(recorded.analysis.workers.iter().map(|worker| (worker.rank, worker.steps.count)).eq([(2, 2), (10, 10)]));
    let last_note = recorded.analysis.notes.last();
    assert_matches!(last_note, Some(Note::Input(InputNote::NotATrace { path })) if path.ends_with("config.json"));
}

#[test]
fn an_archive_a_pipe_and_pythons_nan_are_each_named_as_the_cause() {
    let nan = b"[{\"ph\": \"C\",\n \"args\": {\"value\": NaN}}]";
    for (bytes, cause) in [(&b"PK\x03\x04"[..], "unpack it"), (b"\xFD7zXZ\0", "unpack it"), (nan, "no NaN")] {
        assert!(Recorded::from_bytes(bytes).unwrap_err().contains(cause), "{cause}");
    }
    assert!(Recorded::read("/dev/null").unwrap_err().to_string().contains("save it to a file"));
}
