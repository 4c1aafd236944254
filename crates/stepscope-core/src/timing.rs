//! Taking a [`Probe`]: reading the thread's CPU clock, and enqueuing a timing event on each of its attached streams.
//!
//! The thread only enqueues events and notes each in the event buffer. The recorder reads them later, and frees their
//! slots through the shared [`TimerState`].

use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stepscope_model::ThreadId;

use crate::clock::{Tick, get_thread_cpu_time};
use crate::event_buffer::{EncodedEvent, Probe, SlotTag, writer};
use crate::recorder_hooks::notify_driver_use;
use crate::sampling_rates::RateLimiter;
use crate::sinks::{is_forked_child, is_recording};
pub use crate::stream_timer::{EVENT_POOL_SIZE, Reached, StreamTimer};
use crate::warning::warn_once;

/// Boundaries closer together than this share an event, because no launch fits between them.
const EVENT_COALESCE_WINDOW: Duration = Duration::from_nanos(600);

/// The state that a thread with timers shares with the recorder.
#[derive(Debug, Default)]
pub struct TimerState {
    /// The limit on its events until it takes a step.
    pub limiter: RateLimiter,
    /// Set by the recorder. How many of the thread's events it has read, and whose slots may therefore be reused.
    pub released_event_count: AtomicU64,
    /// Set by the thread. The nanoseconds that it has spent enqueuing events.
    pub enqueue_time_ns: AtomicU64,
    /// Set by the thread when it exits.
    pub has_thread_exited: AtomicBool,
}

/// The set of streams that a thread times, from one of its events on.
pub struct Attachment {
    /// The thread.
    pub thread: ThreadId,
    /// The number of the first event that goes to these streams.
    pub first_event: u64,
    /// One timer per stream.
    pub timers: Vec<Arc<dyn StreamTimer>>,
    /// The same for all of a thread's attachments.
    pub state: Arc<TimerState>,
}

static NEW_ATTACHMENTS: Mutex<Vec<Attachment>> = Mutex::new(Vec::new());

/// Returns the attachments that have been made since the previous call.
pub fn take_attachments() -> Vec<Attachment> {
    std::mem::take(&mut NEW_ATTACHMENTS.lock())
}

/// One thread's timers.
#[derive(Default)]
struct ThreadTimers {
    timers: Vec<Arc<dyn StreamTimer>>,
    shared: Arc<TimerState>,
    event_count: u64,
    last_event_time: Option<Instant>,
}

thread_local! {
    static TIMERS: RefCell<Option<ThreadTimers>> = const { RefCell::new(None) };
    /// Whether `TIMERS` holds any. It has no destructor, which makes it cheaper to read.
    static HAS_TIMERS: Cell<bool> = const { Cell::new(false) };
}

#[inline]
pub(crate) fn has_timers() -> bool {
    HAS_TIMERS.get()
}

/// Returns the result of `action` on the thread's timers, or `false` unless the thread is recorded and has some.
fn with_timers(action: impl FnOnce(&mut ThreadTimers) -> bool) -> bool {
    let run_if_attached = |cell: &RefCell<Option<ThreadTimers>>| cell.try_borrow_mut().ok()?.as_mut().map(action);
    is_recording() && has_timers() && TIMERS.try_with(run_if_attached).ok().flatten().unwrap_or(false)
}

/// Makes `timers` the calling thread's, in place of any earlier ones.
pub(crate) fn replace_timers(timers: Vec<Arc<dyn StreamTimer>>) {
    let _ = TIMERS.try_with(|cell| {
        let mut cell = cell.borrow_mut();
        let thread_timers = cell.get_or_insert_default();
        thread_timers.timers = timers.clone();
        thread_timers.last_event_time = None;
        HAS_TIMERS.set(!timers.is_empty());
        NEW_ATTACHMENTS.lock().push(Attachment {
            thread: writer::get_thread_id(),
            first_event: thread_timers.event_count,
            timers,
            state: Arc::clone(&thread_timers.shared),
        });
    });
    notify_driver_use();
}

/// Stops GPU timing on an exiting thread, whose streams may be destroyed before its last destructor has run.
pub fn release_timers() {
    let _timers = TIMERS.try_with(RefCell::take);
}

/// Returns whether the thread's rate limiter allows the two events of one more range.
pub(crate) fn try_acquire_range() -> bool {
    with_timers(|timers| timers.shared.limiter.try_acquire(Tick::now(), 2))
}

/// Writes the thread's CPU time to the event buffer.
pub(crate) fn read_cpu_clock() -> Probe {
    let is_written = writer::try_append(&EncodedEvent::from_slot(SlotTag::CpuTime, 0, get_thread_cpu_time().0));
    if is_written { Probe::Cpu } else { Probe::None }
}

/// Enqueues an event on each of the thread's streams, and reads its CPU clock.
pub(crate) fn record_event() -> Probe {
    if with_timers(ThreadTimers::try_record_event) { Probe::Gpu } else { Probe::None }
}

impl ThreadTimers {
    /// Enqueues the next event on every stream, unless the previous one is recent enough to be shared.
    ///
    /// Returns `false` if the event pool or the event buffer is full, or a stream is being captured or has failed.
    fn try_record_event(&mut self) -> bool {
        let start = Instant::now();
        if self.last_event_time.is_some_and(|last| start - last < EVENT_COALESCE_WINDOW) {
            return true;
        }
        let unread_event_count = self.event_count - self.shared.released_event_count.load(Ordering::Acquire);
        if unread_event_count >= EVENT_POOL_SIZE || !self.timers.iter().all(|timer| timer.can_mark()) {
            return false;
        }
        let slot = (self.event_count % EVENT_POOL_SIZE) as usize;
        if let Err(error) = self.timers.iter().try_for_each(|timer| timer.mark(slot)) {
            HAS_TIMERS.set(false);
            warn_once(format_args!("GPU timing has stopped: {error}"));
            self.timers.clear();
            return false;
        }
        let mut event = EncodedEvent::from_slot(SlotTag::GpuEvent, 0, Tick::now().0);
        event.push_slot(SlotTag::CpuTime, 0, get_thread_cpu_time().0);
        if !writer::try_append(&event) {
            return false;
        }
        let end = Instant::now();
        self.event_count += 1;
        self.last_event_time = Some(end);
        self.shared.enqueue_time_ns.fetch_add((end - start).as_nanos() as u64, Ordering::Relaxed);
        true
    }
}

impl Drop for ThreadTimers {
    fn drop(&mut self) {
        HAS_TIMERS.set(false);
        self.shared.has_thread_exited.store(true, Ordering::Release);
        // Dropping the last reference to a timer calls the driver.
        if is_forked_child() {
            std::mem::forget(std::mem::take(&mut self.timers));
        }
    }
}
