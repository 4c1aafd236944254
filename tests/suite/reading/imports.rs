//! What the importers derive: sources, call handles, lost records, stable names, inferred steps and phases.

use std::assert_matches;

use serde_json::{Value, json};
use stepscope_model::{ApiCallKind, CopyDirection, GpuOperationKind, Nanoseconds, StreamId};
use stepscope_profile::{Framework, GpuVendor, InputNote, Options, Process, Role, Source, Tracer};
use stepscope_tests::{CallMode, Recorded, SyntheticTrace, assert_near};

use super::support::compress_gzip;

/// Returns a complete event of process 9. Times are in microseconds.
fn create_event(category: &str, name: &str, thread: u32, start: u64, duration: u64, args: Value) -> Value {
    json!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": thread, "ts": start, "dur": duration, "args": args})
}

fn read_events(events: impl IntoIterator<Item = Value>) -> Recorded {
    Recorded::from_bytes(Value::from_iter(events).to_string().as_bytes()).unwrap()
}

/// Returns the only process of `recorded`, and that process after an export and an import.
fn list_with_reimported(recorded: &Recorded) -> [Process; 2] {
    let mut bytes = Vec::new();
    recorded.run.exports(None)[0].write(&mut bytes).unwrap();
    [recorded.run.processes[0].clone(), Recorded::from_bytes(&bytes).unwrap().run.processes.remove(0)]
}

fn list_truncated_steps(process: &Process) -> Vec<u64> {
    process.timeline.steps.iter().filter(|step| step.is_truncated).map(|step| step.number).collect()
}

/// Returns a loop of 8 steps that each launch three kernels and wait for them.
fn create_synchronous_loop() -> SyntheticTrace {
    SyntheticTrace::with_steps(8, |trace, _| {
        trace.add_host_work("load", 700);
        trace.add_kernels("forward", 2, "gemm", 100);
        trace.add_kernels("update", 1, "adam", 50);
        trace.add_blocking_call("log", "cudaStreamSynchronize", 5);
    })
}

/// Returns the index among the events of `trace` of its kernel number `kernel_index`.
fn find_kernel(trace: &SyntheticTrace, kernel_index: usize) -> usize {
    (0..trace.events.len()).filter(|&index| trace.events[index]["cat"] == "kernel").nth(kernel_index).unwrap()
}

#[test]
fn a_stream_wait_names_the_record_that_it_waits_for_also_after_an_export() {
    let mut trace = create_synchronous_loop();
    let sync =
        json!({"correlation": 9001, "stream": 8, "wait_on_stream": 7, "wait_on_cuda_event_record_corr_id": 9000});
    trace.events.extend([
        create_event("cuda_runtime", "cudaEventRecord", 0, 1010, 1, json!({"correlation": 9000})),
        create_event("cuda_runtime", "cudaStreamWaitEvent", 0, 1020, 1, json!({"correlation": 9001})),
        create_event("cuda_sync", "Stream Wait Event", 8, 1020, 1, sync),
    ]);
    for process in list_with_reimported(&trace.analyze()) {
        let [record, wait] = [ApiCallKind::RecordEvent, ApiCallKind::WaitEvent]
            .map(|kind| process.timeline.calls.iter().find(|call| call.kind == kind).unwrap().handles);
        assert_eq!([record.stream, wait.stream], [Some(StreamId(7)), Some(StreamId(8))]);
        assert!(record.event.is_some() && record.event == wait.event);
        let tracer = Tracer::Kineto { with_stacks: false, with_shapes: false };
        assert_eq!(process.source, Source { tracer, framework: Framework::PyTorch, vendor: GpuVendor::Nvidia });
    }
}

#[test]
fn a_lost_or_overlong_kernel_truncates_only_its_own_step() {
    let intact = create_synchronous_loop().analyze();
    for kernel_index in 9..12 {
        let mut lost = create_synchronous_loop();
        lost.events.remove(find_kernel(&lost, kernel_index));
        let mut overlong = create_synchronous_loop();
        let event_index = find_kernel(&overlong, kernel_index);
        overlong.events[event_index]["dur"] = 5_000_000.into();
        for recorded in [lost.analyze(), overlong.analyze()] {
            assert_eq!(list_with_reimported(&recorded).each_ref().map(list_truncated_steps), [[3], [3]]);
            assert_eq!(recorded.range("iteration").kernels_per_call(), Some(3.0));
            assert_near(recorded.worker().steps.mean_ns, intact.worker().steps.mean_ns, 0.001);
        }
    }
}

#[test]
fn a_launch_during_a_graph_capture_is_not_lost() {
    let trace = SyntheticTrace::with_steps(3, |trace, _| {
        trace.add_kernels("forward", 1, "gemm", 100);
        for function in ["cudaStreamBeginCapture", "cudaLaunchKernel", "cudaStreamEndCapture"] {
            trace.add_api_call(function, 5, CallMode::Async);
        }
    });
    assert_eq!(trace.analyze().run.processes[0].timeline.lossy_intervals, []);
}

#[test]
fn a_counter_in_a_name_is_masked_and_a_recurring_number_is_kept() {
    let trace = SyntheticTrace::with_steps(6, |trace, number| {
        trace.add_host_work(&format!("batch {number} at 0x7f{number}a"), 10);
        (0..5).for_each(|layer| trace.add_host_work(&format!("layer {layer}"), 10));
    });
    let recorded = trace.analyze();
    assert_eq!(["iteration/batch * at *", "iteration/layer 4"].map(|path| recorded.range(path).calls), [6, 6]);
}

#[test]
fn a_step_pattern_matches_any_text_at_each_asterisk() {
    let mut trace = SyntheticTrace::default();
    for name in ["decode[a]?", "decode[bc]?", "decode[d]!"] {
        trace.add_host_work(name, 10);
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, trace.to_json()).unwrap();
    let profile = stepscope_profile::read(&[file.path().into()], Options { step: Some("decode[*]?"), progress: None });
    assert_eq!(Recorded::new(profile.unwrap()).worker().steps.count, 2);
}

#[test]
fn inferred_steps_have_the_count_and_time_of_the_named_ones() {
    let named = create_synchronous_loop().analyze();
    // Without ranges, the steps start at `adam`, the only kernel that runs once in each, so one step is incomplete.
    for (removed_prefix, expected_count) in [("ProfilerStep", 8), ("", 7)] {
        let mut trace = create_synchronous_loop();
        trace.events.retain(|event| {
            event["cat"] != "user_annotation" || !event["name"].as_str().unwrap().starts_with(removed_prefix)
        });
        let inferred = trace.analyze();
        assert_eq!((inferred.worker().steps.count, inferred.worker().steps.inferred), (expected_count, true));
        assert_near(inferred.worker().steps.mean_ns, named.worker().steps.mean_ns, 0.01);
        assert_eq!(inferred.run.notes, [InputNote::StepsInferred]);
        assert!(list_with_reimported(&inferred)[1].steps_were_inferred);
    }
    assert!(!named.worker().steps.inferred);
}

/// Returns the events of a step at `start` that PyTorch traced with stacks, and in which it names no phase.
fn create_pytorch_step(number: u64, start: u64) -> Vec<Value> {
    let create_host_event = |category, name: &str, thread, offset, duration| {
        create_event(category, name, thread, start + offset, duration, json!({}))
    };
    let mut events = vec![
        create_host_event("user_annotation", &format!("ProfilerStep#{number}"), 1, 0, 1000),
        create_host_event("python_function", "train.py(10): run_step", 1, 1, 998),
        create_host_event("python_function", "<built-in function sum>", 1, 790, 170),
        create_host_event("python_function", "train.py(30): log_loss", 1, 800, 150),
        create_host_event("python_function", "torch/_tensor.py(5): __float__", 1, 805, 140),
        create_host_event("cuda_runtime", "cudaStreamSynchronize", 1, 810, 100),
    ];
    let engine_operator = "autograd::engine::evaluate_function: MmBackward0";
    for (name, thread, offset) in
        [("aten::mm", 1, 100), ("aten::relu", 1, 200), (engine_operator, 2, 400), (engine_operator, 2, 600)]
    {
        let args = json!({"correlation": start + offset, "device": 0, "stream": 7});
        events.push(create_host_event("cpu_op", name, thread, offset, 50));
        events.push(create_event("cuda_runtime", "cudaLaunchKernel", thread, start + offset + 1, 5, args.clone()));
        events.push(create_event("kernel", "gemm", 7, start + offset + 10, 80, args));
    }
    events
}

#[test]
fn a_pytorch_step_gets_phases_and_its_sync_gets_the_programs_function() {
    let recorded = read_events((0..3).flat_map(|number| create_pytorch_step(number, 1000 * (number + 1))));
    for (path, role, host_us) in
        [("iteration/forward", Role::Forward, 450), ("iteration/backward", Role::Backward, 750)]
    {
        let range = recorded.range(path);
        assert_eq!((range.calls, range.kernels, range.host_ns), (3, Some(6), Nanoseconds::from_micros(host_us)));
        assert_eq!(recorded.run.processes[0].get_role(range.node), Some(role));
    }
    let syncing_frame = recorded.range("iteration/<built-in function sum>/train.py(30): log_loss");
    assert_eq!((syncing_frame.calls, syncing_frame.source.as_deref()), (3, Some("train.py:30")));
    for Process { timeline, .. } in list_with_reimported(&recorded) {
        let sync = timeline.calls.iter().position(|call| call.kind == ApiCallKind::Synchronize).unwrap();
        let function = timeline.find_python_caller(sync as u32).unwrap();
        assert_eq!((&*function.name, &*function.source.to_string()), ("log_loss", "train.py:30"));
    }
}

#[test]
fn an_xla_trace_has_its_copies_and_none_of_its_derived_rows() {
    let name_track = |kind, process, thread, name| json!({"ph": "M", "name": kind, "pid": process, "tid": thread, "args": {"name": name}});
    let create_xla_event = |process, thread, name, args| json!({"ph": "X", "pid": process, "tid": thread, "name": name, "ts": 5, "dur": 2, "args": args});
    let details = "kind_src:pageable kind_dst:device size:64 dest:0 async:1";
    let recorded = read_events([
        name_track("process_name", 2, 0, "/device:GPU:1"),
        name_track("thread_name", 2, 14, "Stream #14(MemcpyH2D)"),
        name_track("thread_name", 2, 99, "XLA Ops"),
        name_track("process_name", 701, 0, "/host:CPU"),
        create_xla_event(701, 5, "PjitFunction(train)", json!({})),
        create_xla_event(701, 5, "MemcpyH2D", json!({"correlation_id": "3"})),
        create_xla_event(2, 14, "MemcpyH2D", json!({"correlation_id": "3", "memcpy_details": details})),
        create_xla_event(2, 99, "copy.1", json!({})),
        json!({}),
    ]);
    let [process] = &recorded.run.processes[..] else { panic!("expected one process:\n{}", recorded.report) };
    let [copy] = process.timeline.operations[..] else { panic!("{:?}", process.timeline.operations) };
    assert_eq!(copy.kind, GpuOperationKind::Copy { direction: CopyDirection::HostToDevice, pageable: true, bytes: 64 });
    assert_eq!(process.timeline.get_launch_call(&copy).map(|call| call.kind), Some(ApiCallKind::Copy));
    assert_eq!((process.source.tracer, process.source.framework), (Tracer::Xla, Framework::Jax));
}

#[test]
fn any_one_invalid_event_is_skipped_and_all_others_are_read() {
    let events: Vec<_> =
        (0..6).map(|index| create_event("", "work", 1, 10 * index, 5, json!({"a": [{}, {}]})).to_string()).collect();
    for invalid_name in [r#"f({"a": [1, {"b": 2}]})"#, r"C:\users", "\"", r"ends in \"] {
        for index in 0..events.len() {
            let mut events = events.clone();
            events[index] = events[index].replace("work", invalid_name);
            let text =
                format!(r#"{{"traceName": "{invalid_name}.json", "traceEvents": [{}], "n": 1}}"#, events.join(",\n"));
            let recorded = Recorded::from_bytes(text.as_bytes()).unwrap();
            assert_eq!((recorded.range("work").calls, recorded.worker().truncated), (5, false), "{text}");
            assert_matches!(recorded.run.notes[..], [InputNote::InvalidEvents { count: 1, .. }], "{text}");
        }
    }
}

#[test]
fn serial_threads_are_one_worker_and_too_many_concurrent_ones_are_refused() {
    let create_trace = |interval_us: u64| {
        let steps = (0..20_000)
            .map(|thread| create_event("", "iteration", thread, u64::from(thread) * interval_us, 10, json!({})));
        compress_gzip(&Value::from_iter(steps).to_string())
    };
    let serial = Recorded::from_bytes(&create_trace(10)).unwrap();
    assert_eq!((serial.worker().steps.count, serial.worker().steps.mean_ns), (20_000, Some(Nanoseconds(10_000))));
    assert!(Recorded::from_bytes(&create_trace(1)).unwrap_err().contains("20000 threads"));
}

#[test]
fn names_beyond_the_limit_share_one_row_that_keeps_their_time() {
    let mut random = fastrand::Rng::with_seed(1);
    let recorded = read_events((0..5000).map(|index| {
        let name: String = (0..12).map(|_| random.lowercase()).collect();
        create_event("", &name, 1, 10 * index, 5, json!({}))
    }));
    assert_eq!((recorded.worker().ranges.len(), recorded.range("(other ranges)").calls), (4097, 5000 - 4096));
}

#[test]
fn spans_nest_and_steps_are_ordered_however_the_events_of_a_trace_are_disturbed() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut events: Vec<_> = (0..6).flat_map(|number| create_pytorch_step(number, 1000 * (number + 1))).collect();
        if random.bool() {
            events.retain(|event| event["cat"] != "user_annotation");
        }
        for _ in 0..random.usize(..20) {
            let index = random.usize(..events.len());
            let event = &mut events[index];
            match random.u8(..5) {
                0 => event["ts"] = random.u64(..8000).into(),
                1 => event["dur"] = random.u64(..2000).into(),
                2 => event["tid"] = random.u32(..3).into(),
                3 => event["ph"] = random.choice(["B", "E", "b", "e", "i", "C"]).into(),
                _ => event["cat"] = random.choice(["user_annotation", "cpu_op", "kernel", "python_function"]).into(),
            }
        }
        for process in read_events(events).run.processes {
            let timeline = &process.timeline;
            for (span, parent) in timeline.spans.iter().zip(&timeline.parents) {
                assert!(span.host.start <= span.host.end, "seed {seed}");
                assert!(
                    parent.is_none_or(|parent| timeline.span(parent).host.contains(span.host.start)),
                    "seed {seed}"
                );
            }
            for worker in process.workers() {
                let steps = worker.collect_steps();
                assert!(steps.is_sorted_by(|step, next| step.host.end <= next.host.start), "seed {seed}");
            }
        }
    }
}
