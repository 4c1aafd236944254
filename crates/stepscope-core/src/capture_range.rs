//! The range of steps that an external profiler captures, as with `nsys profile -c cudaProfilerApi`.
//!
//! With one thread per GPU, the first thread to enter the range starts the profiler and the last to leave stops it.

use std::cell::Cell;
use std::ops::Range;

use parking_lot::Mutex;

use crate::device;
use crate::sinks::EnabledSinks;
use crate::warning::warn_once;

struct CaptureRange {
    steps: Range<u64>,
    threads_inside: usize,
    was_entered: bool,
}

static CAPTURE_RANGE: Mutex<CaptureRange> =
    Mutex::new(CaptureRange { steps: 0..0, threads_inside: 0, was_entered: false });

/// One stepping thread's progress through the capture range.
struct ThreadProgress {
    is_inside: Cell<bool>,
    completed_steps: Cell<u64>,
}

thread_local! {
    static PROGRESS: ThreadProgress =
        const { ThreadProgress { is_inside: Cell::new(false), completed_steps: Cell::new(0) } };
}

pub(crate) fn set_steps(steps: Range<u64>) {
    CAPTURE_RANGE.lock().steps = steps;
    EnabledSinks::CAPTURE_RANGE.enable();
}

#[inline]
fn with_progress(action: impl FnOnce(&ThreadProgress)) {
    if EnabledSinks::CAPTURE_RANGE.is_enabled() {
        let _ = PROGRESS.try_with(action);
    }
}

/// Enters the capture range if training step `number`, which is about to begin, lies in it.
pub(crate) fn on_step_begin(number: u64) {
    with_progress(|progress| {
        if !progress.is_inside.get() && CAPTURE_RANGE.lock().steps.contains(&number) {
            progress.set_inside(true);
        }
    });
}

/// Leaves the capture range if training step `number`, which has just ended, is its last.
pub(crate) fn on_step_end(number: u64) {
    with_progress(|progress| {
        progress.completed_steps.set(number + 1);
        if progress.is_inside.get() && number + 1 >= CAPTURE_RANGE.lock().steps.end {
            progress.set_inside(false);
        }
    });
}

impl ThreadProgress {
    /// Enters or leaves the range. The first thread in starts the profiler, and the last thread out stops it.
    #[cold]
    fn set_inside(&self, is_inside: bool) {
        // The host runs ahead of the GPU: without a sync, the capture would hold other steps' kernels.
        device::synchronize();
        self.is_inside.set(is_inside);
        let other_threads_inside = {
            let mut range = CAPTURE_RANGE.lock();
            range.was_entered = true;
            let others = range.threads_inside - usize::from(!is_inside);
            range.threads_inside = others + usize::from(is_inside);
            others
        };
        if other_threads_inside == 0
            && let Err(error) = device::get_backend().and_then(|backend| backend.set_profiler_enabled(is_inside))
        {
            warn_once(format_args!("cannot capture a range of steps: {error}"));
        }
    }
}

impl Drop for ThreadProgress {
    fn drop(&mut self) {
        let mut range = CAPTURE_RANGE.lock();
        // A thread that exits inside the range must not keep the profiler running for the others.
        range.threads_inside -= usize::from(self.is_inside.get());
        let completed_steps = self.completed_steps.get();
        if !range.was_entered && completed_steps > 0 && EnabledSinks::CAPTURE_RANGE.is_enabled() {
            warn_once(format_args!(
                "a thread ended after {completed_steps} steps, before the capture window {:?}",
                range.steps
            ));
        }
    }
}
