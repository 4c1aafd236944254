//! Traces of synthetic training loops, in the format of PyTorch's profiler. All times are microseconds.

use std::ops::Range;

use serde_json::{Value, json};

use crate::Recorded;

/// The host time of a call that launches an operation.
const LAUNCH_CALL_US: u64 = 5;
/// The time from a launch's return to the start of its operation, on an idle stream.
const LAUNCH_LATENCY_US: u64 = 3;

/// Whether an API call waits for all GPU work before it returns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CallMode {
    /// It returns without waiting.
    Async,
    /// It waits.
    Blocking,
}

/// A trace under construction, with the clocks of its host and of its two streams.
///
/// An operation starts 3 µs after its launch returns, or 1 µs after the previous one of its stream if that is later.
#[derive(Default)]
pub struct SyntheticTrace {
    /// The events so far.
    pub events: Vec<Value>,
    /// The id of the thread that new host events are added to.
    pub thread: u32,
    /// The index of the stream that new operations are launched on: 0 or 1.
    pub stream: usize,
    host_time: u64,
    /// When the last operation of each stream ends.
    stream_ends: [u64; 2],
}

/// A GPU operation to launch.
struct Launch<'a> {
    function: &'a str,
    category: &'a str,
    name: &'a str,
    duration_us: u64,
    bytes: u64,
    mode: CallMode,
}

impl SyntheticTrace {
    /// Creates a trace of `step_count` steps. `add_step` receives each step's number, and adds its contents.
    pub fn with_steps(step_count: u64, add_step: impl Fn(&mut Self, u64)) -> Self {
        let mut trace = Self { host_time: 1000, ..Self::default() };
        for number in 0..step_count {
            trace.add_range(&format!("ProfilerStep#{number}"), |trace| add_step(trace, number));
        }
        trace
    }

    fn push_host_event(&mut self, category: &str, name: &str, thread: u32, time: Range<u64>, args: Value) {
        self.events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": 9, "tid": thread,
            "ts": time.start, "dur": time.end - time.start, "args": args,
        }));
    }

    /// Adds a range around the events that `add_contents` adds, with 1 µs before and after them.
    pub fn add_range(&mut self, name: &str, add_contents: impl FnOnce(&mut Self)) {
        let start = self.host_time;
        self.host_time += 1;
        add_contents(self);
        self.host_time += 1;
        self.add_range_at(name, self.thread, start..self.host_time);
    }

    /// Adds a range on `thread` during `time`, without advancing the host's clock.
    pub fn add_range_at(&mut self, name: &str, thread: u32, time: Range<u64>) {
        self.push_host_event("user_annotation", name, thread, time, json!({}));
    }

    /// Adds a range that runs for `duration_us` and launches nothing.
    pub fn add_host_work(&mut self, name: &str, duration_us: u64) {
        self.add_range(name, |trace| trace.host_time += duration_us);
    }

    /// Adds a call of `function` that takes `duration_us`, after any wait for the GPU.
    pub fn add_api_call(&mut self, function: &str, duration_us: u64, mode: CallMode) {
        let start = self.host_time;
        if mode == CallMode::Blocking {
            self.host_time = self.stream_ends.into_iter().fold(start, u64::max);
        }
        self.host_time += duration_us;
        let args = json!({"correlation": self.events.len()});
        self.push_host_event("cuda_runtime", function, self.thread, start..self.host_time, args);
    }

    /// Adds an operation on the current stream, and the call that launches it.
    fn add_launch(&mut self, launch: &Launch<'_>) {
        let start = (self.host_time + LAUNCH_CALL_US + LAUNCH_LATENCY_US).max(self.stream_ends[self.stream] + 1);
        self.stream_ends[self.stream] = start + launch.duration_us;
        // A call's correlation id is its index in `events`, and this operation's call is the next event.
        let correlation_id = self.events.len() + 1;
        self.events.push(json!({
            "ph": "X", "cat": launch.category, "name": launch.name, "pid": 0, "tid": 7,
            "ts": start, "dur": launch.duration_us,
            "args": {"correlation": correlation_id, "device": 0, "stream": 7 + self.stream, "bytes": launch.bytes},
        }));
        self.add_api_call(launch.function, LAUNCH_CALL_US, launch.mode);
    }

    /// Advances the host's clock by `duration_us`, in the range that is open.
    pub fn add_host_code(&mut self, duration_us: u64) {
        self.host_time += duration_us;
    }

    /// Launches a kernel called `name`, which runs for `duration_us`.
    pub fn add_kernel(&mut self, name: &str, duration_us: u64) {
        let function = "cudaLaunchKernel";
        self.add_launch(&Launch { function, category: "kernel", name, duration_us, bytes: 0, mode: CallMode::Async });
    }

    /// Adds a range that launches `count` kernels called `name`, each of which runs for `duration_us`.
    pub fn add_kernels(&mut self, range_name: &str, count: usize, name: &str, duration_us: u64) {
        self.add_range(range_name, |trace| (0..count).for_each(|_| trace.add_kernel(name, duration_us)));
    }

    /// Adds a range that copies `bytes`. `kind` is PyTorch's description, such as `HtoD (Pageable -> Device)`.
    pub fn add_copy(&mut self, range_name: &str, kind: &str, bytes: u64, duration_us: u64, mode: CallMode) {
        let name = &format!("Memcpy {kind}");
        let launch = Launch { function: "cudaMemcpyAsync", category: "gpu_memcpy", name, duration_us, bytes, mode };
        self.add_range(range_name, |trace| trace.add_launch(&launch));
    }

    /// Adds a range that copies one scalar to the host, and so waits for the GPU.
    pub fn add_readback(&mut self, range_name: &str) {
        self.add_copy(range_name, "DtoH (Device -> Pageable)", 4, 2, CallMode::Blocking);
    }

    /// Adds a range around a call of `function` that waits for the GPU and then takes `duration_us`.
    pub fn add_blocking_call(&mut self, range_name: &str, function: &str, duration_us: u64) {
        self.add_range(range_name, |trace| trace.add_api_call(function, duration_us, CallMode::Blocking));
    }

    /// Makes each stream wait for the other, on the device.
    pub fn join_streams(&mut self) {
        self.stream_ends = [self.stream_ends[0].max(self.stream_ends[1]); 2];
    }

    /// Returns the contents of the trace's file.
    pub fn to_json(&self) -> String {
        serde_json::to_string_pretty(&json!({"schemaVersion": 1, "traceEvents": self.events})).unwrap()
    }

    /// Reads and analyses the trace.
    pub fn analyze(&self) -> Recorded {
        Recorded::from_bytes(self.to_json().as_bytes()).unwrap()
    }
}
