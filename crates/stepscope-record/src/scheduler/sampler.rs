//! The thread that samples the scheduler's counters.
//!
//! It is not the collector, because it needs a file descriptor table that the program cannot close.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex, MutexGuard};
use stepscope_core::Tick;
use stepscope_model::{Nanoseconds, ThreadId};

use super::counters::{RunQueueCounter, ThrottlingCounter};
use crate::system;

const SAMPLE_INTERVAL: Duration = Duration::from_millis(10);
/// Samples beyond this many are dropped until the collector takes them. The counters are cumulative, so little is lost.
const MAX_PENDING_SAMPLES: usize = 256;

/// A thread whose run-queue delay is sampled.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct WatchedThread {
    pub(crate) id: ThreadId,
    pub(crate) os_id: u32,
}

/// The values of the cumulative counters at one time.
pub(crate) struct SchedulerSample {
    pub(super) at: Tick,
    pub(super) throttled: Nanoseconds,
    pub(super) stopped: Nanoseconds,
    pub(super) run_queue_by_thread: Vec<(ThreadId, Nanoseconds)>,
}

#[derive(Default)]
struct State {
    watched: Vec<WatchedThread>,
    samples: Vec<SchedulerSample>,
    /// Whether a sample is due at once.
    is_requested: bool,
    is_stopped: bool,
}

#[derive(Default)]
pub(crate) struct SchedulerSampler {
    state: Mutex<State>,
    changed: Condvar,
}

impl SchedulerSampler {
    /// Sets the threads to sample from here on, and returns the samples since the previous call.
    pub(crate) fn exchange(&self, watched: Vec<WatchedThread>) -> Vec<SchedulerSample> {
        let mut state = self.state.lock();
        if state.watched.is_empty() && !watched.is_empty() {
            state.is_requested = true;
            self.changed.notify_all();
        }
        state.watched = watched;
        std::mem::take(&mut state.samples)
    }

    /// Has a sample taken now, and waits a bounded time for it.
    pub(crate) fn sample_now(&self) {
        let mut state = self.state.lock();
        state.is_requested = !state.watched.is_empty();
        self.changed.notify_all();
        self.changed.wait_while_for(&mut state, |state| state.is_requested, SAMPLE_INTERVAL);
    }

    pub(crate) fn stop(&self) {
        self.state.lock().is_stopped = true;
        self.changed.notify_all();
    }

    /// Samples until it is stopped. While no thread is watched, it sleeps.
    pub(crate) fn run(&self) {
        system::isolate_file_descriptors();
        let mut reader = CounterReader::new();
        let mut state = self.state.lock();
        loop {
            let is_idle = |state: &mut State| !state.is_requested && !state.is_stopped;
            if state.watched.is_empty() {
                self.changed.wait_while(&mut state, is_idle);
                reader.previous = None;
            }
            self.changed.wait_while_for(&mut state, is_idle, SAMPLE_INTERVAL);
            if state.is_stopped {
                return;
            }
            let watched = state.watched.clone();
            let was_requested = state.is_requested;
            let sample = MutexGuard::unlocked(&mut state, || reader.read(&watched));
            if state.samples.len() < MAX_PENDING_SAMPLES {
                state.samples.push(sample);
            }
            if was_requested {
                state.is_requested = false;
                self.changed.notify_all();
            }
        }
    }
}

/// When the sampler took a sample, and its own run-queue delay up to then.
#[derive(Clone, Copy)]
struct OwnReading {
    at: Instant,
    run_queue: Nanoseconds,
}

struct CounterReader {
    run_queues: BTreeMap<WatchedThread, Option<RunQueueCounter>>,
    own_run_queue: Option<RunQueueCounter>,
    throttling: Option<ThrottlingCounter>,
    previous: Option<OwnReading>,
    stopped: Nanoseconds,
}

impl CounterReader {
    fn new() -> Self {
        Self {
            run_queues: BTreeMap::new(),
            own_run_queue: RunQueueCounter::open("/proc/thread-self"),
            throttling: ThrottlingCounter::open(),
            previous: None,
            stopped: Nanoseconds::ZERO,
        }
    }

    fn read(&mut self, watched: &[WatchedThread]) -> SchedulerSample {
        let at = Tick::now();
        self.measure_stopped_time();
        self.run_queues.retain(|thread, _| watched.contains(thread));
        let read_thread = |&thread: &WatchedThread| {
            let open = || RunQueueCounter::open(format!("/proc/self/task/{}", thread.os_id));
            Some((thread.id, self.run_queues.entry(thread).or_insert_with(open).as_ref()?.read()?))
        };
        SchedulerSample {
            at,
            run_queue_by_thread: watched.iter().filter_map(read_thread).collect(),
            throttled: self.throttling.as_ref().and_then(ThrottlingCounter::read).unwrap_or_default(),
            stopped: self.stopped,
        }
    }

    /// Adds the time by which this thread overslept, other than on a run queue. No counter has it.
    ///
    /// Less than one more interval is the timer's ordinary latency.
    fn measure_stopped_time(&mut self) {
        let reading = self.own_run_queue.as_ref().and_then(RunQueueCounter::read);
        let current = reading.map(|run_queue| OwnReading { at: Instant::now(), run_queue });
        if let Some((previous, current)) = std::mem::replace(&mut self.previous, current).zip(current) {
            let explained = current.run_queue.saturating_sub(previous.run_queue) + SAMPLE_INTERVAL.into();
            let overslept = Nanoseconds::from(current.at - previous.at).saturating_sub(explained);
            if overslept > SAMPLE_INTERVAL.into() {
                self.stopped += overslept;
            }
        }
    }
}
