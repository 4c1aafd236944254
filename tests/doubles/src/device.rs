//! The GPUs behind the fake driver: streams that execute their operations in real time.
//!
//! Context `n` is the primary context of device `n - 1`, and stream `100 n + k` is its `k`th stream. An operation has a
//! completion time once all that it depends on has been enqueued. The `n`th collective of every participating stream
//! completes together, so it and the work behind it have none until the last participant has enqueued its own.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{LazyLock, Mutex, MutexGuard};
use std::time::{Duration, Instant};

const ERROR_NOT_READY: u32 = 600;
const CAPTURE_MODE_RELAXED: u32 = 2;

/// Identifies an operation by its stream and its index there.
#[derive(Clone, Copy)]
pub(crate) struct OperationId {
    stream: usize,
    index: usize,
}

struct Operation {
    enqueued_ns: i64,
    duration_ns: i64,
    /// For a collective, how many streams take part.
    participant_count: Option<usize>,
}

#[derive(Default)]
struct Stream {
    operations: Vec<Operation>,
    /// The completion times of a prefix of `operations`.
    completion_ns: Vec<i64>,
}

impl Stream {
    /// Returns the first operation that has no completion time, and the earliest time at which it can start.
    fn peek(&self) -> Option<(&Operation, i64)> {
        let operation = self.operations.get(self.completion_ns.len())?;
        Some((operation, operation.enqueued_ns.max(self.completion_ns.last().copied().unwrap_or(0))))
    }
}

#[derive(Default)]
struct Gpus {
    streams: BTreeMap<usize, Stream>,
    destroyed_streams: BTreeSet<usize>,
    capturing_streams: BTreeSet<usize>,
    /// The operation that each event was last recorded as. An event's handle is its index plus 1.
    events: Vec<Option<OperationId>>,
    destroyed_event_count: usize,
}

impl Gpus {
    /// Assigns a completion time to each operation whose dependencies have one.
    fn schedule_operations(&mut self) {
        loop {
            for stream in self.streams.values_mut() {
                while let Some((Operation { duration_ns, participant_count: None, .. }, start_ns)) = stream.peek() {
                    stream.completion_ns.push(start_ns + duration_ns);
                }
            }
            // Every stream that is not done is blocked at a collective.
            let blocked: Vec<_> = self.streams.values().filter_map(Stream::peek).collect();
            if blocked.first().is_none_or(|(collective, _)| collective.participant_count != Some(blocked.len())) {
                return;
            }
            let end_ns = blocked.iter().map(|(collective, start_ns)| start_ns + collective.duration_ns).max();
            for stream in self.streams.values_mut().filter(|stream| stream.peek().is_some()) {
                stream.completion_ns.extend(end_ns);
            }
        }
    }
}

thread_local!(static CAPTURE_MODE: Cell<u32> = const { Cell::new(0) });

fn lock_gpus() -> MutexGuard<'static, Gpus> {
    static GPUS: LazyLock<Mutex<Gpus>> = LazyLock::new(Mutex::default);
    GPUS.lock().unwrap()
}

pub(crate) fn get_time_ns() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    1_000_000_000 + START.elapsed().as_nanos() as i64
}

/// Enqueues an operation. With a `participant_count`, it is a collective of that many streams.
pub(crate) fn enqueue(stream: usize, duration_ns: i64, participant_count: Option<usize>) -> OperationId {
    let mut gpus = lock_gpus();
    assert!(!gpus.destroyed_streams.contains(&stream), "stream {stream} was used after it was destroyed");
    let operations = &mut gpus.streams.entry(stream).or_default().operations;
    operations.push(Operation { enqueued_ns: get_time_ns(), duration_ns, participant_count });
    let id = OperationId { stream, index: operations.len() - 1 };
    gpus.schedule_operations();
    id
}

fn get_scheduled_completion_ns(id: OperationId) -> Option<i64> {
    lock_gpus().streams[&id.stream].completion_ns.get(id.index).copied()
}

/// Returns when the operation completed, if it has.
pub(crate) fn get_completion_ns(id: OperationId) -> Option<i64> {
    get_scheduled_completion_ns(id).filter(|&completion_ns| completion_ns <= get_time_ns())
}

/// Blocks until the work already enqueued on the streams that `is_selected` accepts is complete.
pub(crate) fn synchronize_streams(is_selected: impl Fn(usize) -> bool) {
    let to_last_operation =
        |(&stream, state): (&usize, &Stream)| OperationId { stream, index: state.operations.len() - 1 };
    let last_operations: Vec<_> = lock_gpus().streams.iter().map(to_last_operation).collect();
    for id in last_operations.into_iter().filter(|id| is_selected(id.stream)) {
        while get_completion_ns(id).is_none() {
            let remaining_ns = get_scheduled_completion_ns(id).map_or(100_000, |end_ns| end_ns - get_time_ns());
            std::thread::sleep(Duration::from_nanos(remaining_ns.max(0) as u64));
        }
    }
}

pub(crate) fn synchronize_context(context: usize) {
    let is_in_context = |stream: usize| stream / 100 == context;
    let is_capturing = lock_gpus().capturing_streams.iter().copied().any(is_in_context);
    assert!(!is_capturing, "a context sync invalidated the program's graph capture");
    synchronize_streams(is_in_context);
}

pub(crate) fn destroy_stream(stream: usize) {
    lock_gpus().destroyed_streams.insert(stream);
}

pub(crate) fn create_event() -> usize {
    let mut gpus = lock_gpus();
    gpus.events.push(None);
    gpus.events.len()
}

pub(crate) fn destroy_event() {
    lock_gpus().destroyed_event_count += 1;
}

pub(crate) fn count_live_events() -> usize {
    let gpus = lock_gpus();
    gpus.events.len() - gpus.destroyed_event_count
}

pub(crate) fn record_event(event: usize, stream: usize) {
    assert!(!is_capturing(stream), "an event was captured into the program's graph");
    let id = enqueue(stream, 0, None);
    lock_gpus().events[event - 1] = Some(id);
}

/// Returns when `event` completed, or the driver's error code if it has not.
pub(crate) fn query_event(event: usize) -> Result<i64, u32> {
    let is_safe = !is_any_stream_capturing() || CAPTURE_MODE.get() == CAPTURE_MODE_RELAXED;
    assert!(is_safe, "an event query invalidated the program's graph capture");
    let recorded = lock_gpus().events[event - 1];
    recorded.map_or(Some(0), get_completion_ns).ok_or(ERROR_NOT_READY)
}

pub(crate) fn set_capturing(stream: usize, is_capturing: bool) {
    let streams = &mut lock_gpus().capturing_streams;
    if is_capturing {
        streams.insert(stream)
    } else {
        streams.remove(&stream)
    };
}

pub(crate) fn is_capturing(stream: usize) -> bool {
    lock_gpus().capturing_streams.contains(&stream)
}

fn is_any_stream_capturing() -> bool {
    !lock_gpus().capturing_streams.is_empty()
}

pub(crate) fn exchange_capture_mode(mode: &mut u32) {
    *mode = CAPTURE_MODE.replace(*mode);
}
