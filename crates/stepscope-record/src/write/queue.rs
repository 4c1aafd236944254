//! The state through which the program's threads, the collector and the writer coordinate.
//!
//! Requests to flush or stop go from the program to the collector, batches go from the collector to the writer, and
//! warnings and results come back.

use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use crate::batch::Batch;
use crate::config::RecorderConfig;

/// Numbers flush requests from 1. A batch that serves one request also serves all earlier ones.
pub(crate) type FlushId = u64;

/// What the program has asked of the collector.
#[derive(Clone, Copy, Default)]
pub(crate) struct Requests {
    pub(crate) flush: FlushId,
    pub(crate) should_stop: bool,
    /// The code with which the process is exiting, if that is why it stops.
    pub(crate) exit_code: Option<i32>,
}

/// What the writer has for the collector.
#[derive(Default)]
pub(crate) struct WriterMessages {
    pub(crate) warnings: Vec<String>,
    /// The step count of a request from `stepscope trace`.
    pub(crate) requested_trace_steps: Option<u64>,
}

#[derive(Default)]
struct State {
    requests: Requests,
    /// The merge of all batches that the writer has not taken.
    pending_batch: Option<Batch>,
    /// The latest flush that `pending_batch`, or else the batch that the writer took last, serves.
    enqueued_flush: FlushId,
    /// The latest flush whose batch the writer has tried to write.
    completed_flush: FlushId,
    is_last_write_successful: bool,
    writer_messages: WriterMessages,
    has_writer_exited: bool,
    /// Nothing more will be written or printed.
    is_stopped: bool,
    /// When callers stop waiting for `is_stopped`. They share it, so that several exit handlers wait only once.
    stop_deadline: Option<Instant>,
}

#[derive(Default)]
pub(crate) struct WriteQueue {
    state: Mutex<State>,
    changed: Condvar,
}

impl WriteQueue {
    /// Modifies the state and wakes every waiting thread.
    fn update<R>(&self, modify: impl FnOnce(&mut State) -> R) -> R {
        let result = modify(&mut self.state.lock());
        self.changed.notify_all();
        result
    }

    /// Blocks until `is_done` or the recorder has stopped. Returns whether the last write succeeded, or `None` on timeout.
    fn wait_for_write(&self, deadline: Instant, is_done: impl Fn(&State) -> bool) -> Option<bool> {
        let mut state = self.state.lock();
        let wait = self.changed.wait_while_until(&mut state, |state| !state.is_stopped && !is_done(state), deadline);
        (!wait.timed_out()).then_some(state.is_last_write_successful)
    }

    /// Requests a flush and waits for it. Returns whether the write succeeded, or `None` on timeout.
    pub(crate) fn flush_and_wait(&self, timeout: Duration) -> Option<bool> {
        let flush = self.update(|state| {
            state.requests.flush += 1;
            state.requests.flush
        });
        self.wait_for_write(Instant::now() + timeout, |state| state.completed_flush >= flush)
    }

    /// Requests the end of the recording and waits for it. Returns as [`Self::flush_and_wait`] does.
    pub(crate) fn stop_and_wait(&self, exit_code: Option<i32>, timeout: Duration) -> Option<bool> {
        let deadline = self.update(|state| {
            state.requests.should_stop = true;
            state.requests.exit_code = exit_code;
            *state.stop_deadline.get_or_insert_with(|| Instant::now() + timeout)
        });
        self.wait_for_write(deadline, |_| false)
    }

    /// Ends the recording after a thread has failed, and releases the threads that wait for it.
    pub(crate) fn abort(&self) {
        self.update(|state| {
            state.requests.should_stop = true;
            state.is_last_write_successful = false;
            state.has_writer_exited = true;
            state.is_stopped = true;
        });
    }

    /// Blocks the collector for `timeout`, or until there is a stop request or a flush request after `served_flush`.
    pub(crate) fn wait_for_requests(&self, served_flush: FlushId, timeout: Duration) -> Requests {
        let mut state = self.state.lock();
        let is_idle = |state: &mut State| !state.requests.should_stop && state.requests.flush == served_flush;
        self.changed.wait_while_for(&mut state, is_idle, timeout);
        state.requests
    }

    /// Enqueues `batch`, which serves the requests up to `flush`.
    pub(crate) fn push_batch(&self, batch: Batch, flush: FlushId, config: &RecorderConfig) {
        self.update(|state| {
            state.pending_batch.get_or_insert_default().merge(batch, config);
            state.enqueued_flush = flush;
        });
    }

    pub(crate) fn take_writer_messages(&self) -> WriterMessages {
        std::mem::take(&mut self.state.lock().writer_messages)
    }

    /// Blocks the collector until the writer has closed the file, and returns whether its last write succeeded.
    pub(crate) fn wait_for_writer_exit(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| !state.has_writer_exited);
        state.is_last_write_successful
    }

    pub(crate) fn set_stopped(&self) {
        self.update(|state| state.is_stopped = true);
    }

    /// Blocks the writer until there is a batch, and returns it with the flush that it serves. `None` after an abort.
    pub(super) fn pop_batch(&self) -> Option<(Batch, FlushId)> {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.pending_batch.is_none() && !state.is_stopped);
        Some((state.pending_batch.take()?, state.enqueued_flush))
    }

    /// Reports the writer's attempt at the batch that serves `flush`.
    pub(super) fn complete_write(&self, flush: FlushId, is_successful: bool) {
        self.update(|state| {
            state.completed_flush = flush;
            state.is_last_write_successful = is_successful;
        });
    }

    pub(super) fn push_warning(&self, warning: String) {
        self.state.lock().writer_messages.warnings.push(warning);
    }

    pub(super) fn push_trace_request(&self, steps: u64) {
        self.state.lock().writer_messages.requested_trace_steps = Some(steps);
    }

    /// Reports that the writer has closed the file, after its last batch or after a panic.
    pub(super) fn set_writer_exited(&self) {
        self.update(|state| {
            state.requests.should_stop = true;
            state.has_writer_exited = true;
        });
    }
}
