//! Workers: the loops that steps belong to.
//!
//! A worker's steps follow one another, whichever thread runs each. A thread *holds* a worker, as it would a lock, from
//! the beginning of its outermost step to that step's end. It prefers the worker that it held last, then an idle one,
//! and only then creates one. So a serial loop on a thread pool is one worker.
//!
//! An idle worker passes from one live thread to another only while nothing shows that they are separate loops: they
//! have not attached different streams, and no two training steps have overlapped. An exited thread's worker can pass
//! to any thread on the same device.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering};

use parking_lot::Mutex;
use stepscope_model::{DeviceId, StepKind, ThreadId, WorkerId};

use crate::event_buffer::writer;
use crate::sampling_rates::SamplingRates;
use crate::suppression::suppress_annotations;

const NO_THREAD: u32 = u32::MAX;

/// Identifies a thread's first attached stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StreamKey {
    /// Its device.
    pub device: DeviceId,
    /// Its handle.
    pub handle: usize,
}

/// One loop's state. Apart from `is_held` and `rates`, only the thread that holds the worker writes to it.
///
/// It is aligned so that concurrent workers share no cache line.
#[derive(Debug)]
#[repr(align(128))]
pub(crate) struct Worker {
    pub(crate) id: WorkerId,
    is_held: AtomicBool,
    /// The thread that held it last, or [`NO_THREAD`] once that has exited.
    thread: AtomicU32,
    /// Whether it has changed threads since its latest recorded step began.
    has_moved: AtomicBool,
    /// The stream of the latest of its threads that had one.
    stream: Mutex<Option<StreamKey>>,
    has_training_steps: AtomicBool,
    next_training_number: AtomicU64,
    next_named_number: AtomicU64,
    pub(crate) rates: SamplingRates,
}

/// Indexed by id. Their number is bounded by that of the threads that have been alive at once, for each device.
static WORKERS: Mutex<Vec<&'static Worker>> = Mutex::new(Vec::new());
static TRAINING_WORKER_COUNT: AtomicUsize = AtomicUsize::new(0);

/// Marks the thread's worker as having no thread, when the thread's locals are destroyed.
struct ExitHook;

impl Drop for ExitHook {
    fn drop(&mut self) {
        if let Some(worker) = LAST_HELD.get() {
            let ThreadId(caller) = writer::get_thread_id();
            let _ = worker.thread.compare_exchange(caller, NO_THREAD, Ordering::Relaxed, Ordering::Relaxed);
        }
    }
}

thread_local! {
    static LAST_HELD: Cell<Option<&'static Worker>> = const { Cell::new(None) };
    static ATTACHED_STREAM: Cell<Option<StreamKey>> = const { Cell::new(None) };
    static EXIT_HOOK: ExitHook = const { ExitHook };
}

/// Returns whether more than one worker has begun a training step.
pub fn has_several_training_workers() -> bool {
    TRAINING_WORKER_COUNT.load(Ordering::Relaxed) > 1
}

/// Returns the sampling rates of worker `id`, if it exists.
pub fn get_sampling_rates(id: WorkerId) -> Option<&'static SamplingRates> {
    WORKERS.lock().get(id.0 as usize).map(|worker| &worker.rates)
}

/// Notes the calling thread's first attached stream.
pub(crate) fn set_attached_stream(stream: Option<StreamKey>) {
    ATTACHED_STREAM.set(stream);
    if let Some(worker) = LAST_HELD.get().filter(|worker| worker.is_callers()) {
        *worker.stream.lock() = stream;
    }
}

impl Worker {
    /// Returns the worker that the calling thread holds, or held last.
    #[inline]
    pub(crate) fn get_last_held() -> Option<&'static Self> {
        LAST_HELD.get()
    }

    /// Acquires a worker for an outermost step of `kind`.
    #[inline]
    pub(crate) fn acquire_for_step(kind: StepKind) -> &'static Self {
        let has_kind = |worker: &Self| kind == StepKind::Named || worker.has_training_steps.load(Ordering::Relaxed);
        match LAST_HELD.get() {
            Some(worker) if has_kind(worker) && worker.is_callers() && worker.try_acquire() => worker,
            _ => suppress_annotations(|| Self::acquire_idle_or_new(kind)),
        }
    }

    /// Acquires an idle worker that may pass to the calling thread, or else a new one.
    ///
    /// A named step takes no training loop that its thread has not run, since it may run beside that loop.
    #[cold]
    fn acquire_idle_or_new(kind: StepKind) -> &'static Self {
        let mut workers = WORKERS.lock();
        let try_acquire = |worker: &&'static Self| worker.can_pass_to_caller() && worker.try_acquire();
        let find_idle = |has_training_steps: bool| {
            let candidates = LAST_HELD.get().into_iter().chain(workers.iter().copied());
            candidates
                .filter(|worker| worker.has_training_steps.load(Ordering::Relaxed) == has_training_steps)
                .find(try_acquire)
        };
        let preferred = if kind == StepKind::Training { find_idle(true) } else { LAST_HELD.get().filter(try_acquire) };
        let worker = preferred.or_else(|| find_idle(false)).unwrap_or_else(|| {
            let id = WorkerId(workers.len() as u32);
            workers.push_mut(Box::leak(Box::new(Self::new_held(id))))
        });
        worker.assign_to_caller();
        worker
    }

    /// Acquires this worker, if it is idle and its latest training step is number `number`.
    pub(crate) fn try_acquire_at_step(&'static self, number: u64) -> bool {
        if !self.try_acquire() {
            return false;
        }
        let is_latest = self.is_latest_training_step(number);
        if is_latest {
            suppress_annotations(|| self.assign_to_caller());
        } else {
            self.release();
        }
        is_latest
    }

    fn new_held(id: WorkerId) -> Self {
        Self {
            id,
            is_held: AtomicBool::new(true),
            thread: AtomicU32::new(NO_THREAD),
            has_moved: AtomicBool::new(true),
            stream: Mutex::new(None),
            has_training_steps: AtomicBool::new(false),
            next_training_number: AtomicU64::new(0),
            next_named_number: AtomicU64::new(0),
            rates: SamplingRates::new(),
        }
    }

    #[inline]
    fn try_acquire(&self) -> bool {
        !self.is_held.swap(true, Ordering::Acquire)
    }

    #[inline]
    pub(crate) fn release(&self) {
        self.is_held.store(false, Ordering::Release);
    }

    /// Returns whether the calling thread is the one that held it last.
    #[inline]
    fn is_callers(&self) -> bool {
        self.thread.load(Ordering::Relaxed) == writer::get_thread_id().0
    }

    fn can_pass_to_caller(&self) -> bool {
        let streams = self.stream.lock().zip(ATTACHED_STREAM.get());
        if self.thread.load(Ordering::Relaxed) == NO_THREAD {
            return streams.is_none_or(|(own, callers)| own.device == callers.device);
        }
        self.is_callers() || (streams.is_none_or(|(own, callers)| own == callers) && !has_several_training_workers())
    }

    /// Makes the calling thread, which holds it, its latest.
    fn assign_to_caller(&'static self) {
        if self.is_callers() && LAST_HELD.get().is_some_and(|last| last.id == self.id) {
            return;
        }
        // The first access registers the hook's destructor.
        let _ = EXIT_HOOK.try_with(|_| ());
        LAST_HELD.set(Some(self));
        self.thread.store(writer::get_thread_id().0, Ordering::Relaxed);
        self.has_moved.store(true, Ordering::Relaxed);
        let mut stream = self.stream.lock();
        *stream = ATTACHED_STREAM.get().or(*stream);
    }

    /// Returns whether it has changed threads, or was created, since the previous call.
    #[inline]
    pub(crate) fn take_has_moved(&self) -> bool {
        let has_moved = self.has_moved.load(Ordering::Relaxed);
        self.has_moved.store(false, Ordering::Relaxed);
        has_moved
    }

    #[inline]
    fn get_counter(&self, kind: StepKind) -> &AtomicU64 {
        match kind {
            StepKind::Training => &self.next_training_number,
            StepKind::Named => &self.next_named_number,
        }
    }

    /// Returns the number that its next step of `kind` will have.
    #[inline]
    pub(crate) fn get_next_number(&self, kind: StepKind) -> u64 {
        self.get_counter(kind).load(Ordering::Relaxed)
    }

    pub(crate) fn is_latest_training_step(&self, number: u64) -> bool {
        self.get_next_number(StepKind::Training) == number + 1
    }

    /// Returns the number of a new step of `kind`.
    #[inline]
    pub(crate) fn take_number(&self, kind: StepKind) -> u64 {
        if kind == StepKind::Training && !self.has_training_steps.load(Ordering::Relaxed) {
            self.has_training_steps.store(true, Ordering::Relaxed);
            TRAINING_WORKER_COUNT.fetch_add(1, Ordering::Relaxed);
        }
        let number = self.get_next_number(kind);
        self.get_counter(kind).store(number + 1, Ordering::Relaxed);
        number
    }

    /// Lets the next step of `kind` reuse `number`, unless a later one has begun.
    pub(crate) fn return_number(&self, kind: StepKind, number: u64) {
        if self.get_next_number(kind) == number + 1 {
            self.get_counter(kind).store(number, Ordering::Relaxed);
        }
    }
}
