//! Which boundaries of ranges and steps get a [`Probe`].
//!
//! Probes cost time on the host and on the device, so on a stepping thread they are sampled by step, in two tiers.
//!
//! | Tier | Probes |
//! |---|---|
//! | The step's time is sampled | At its end and the previous step's, and the CPU clock around `data.load` |
//! | Its ranges are sampled too | At both ends of every range |
//!
//! Each step records the levels by which it was selected, and so its probability. A training step's end also gets a
//! probe if its host time is an outlier, and an *inner* step, which is named or nested, needs one at each end. As many
//! inner steps as a training step usually has are sampled with it. Further named steps, such as an evaluation's,
//! always get theirs, because a stall beside them would otherwise go unmeasured. Where there is no training loop around
//! them, inner steps get probes while a rate limiter allows, and otherwise by their own number.
//!
//! A thread that has taken no step only has a rate limiter.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use stepscope_model::{MAX_WARM_UP_STEPS, StepKind};

use crate::clock::Tick;
use crate::event_buffer::{Probe, SamplingLevels, writer};
use crate::kernel_tracing::is_window_open;
pub use crate::sampling_rates::{RateLimiter, SamplingRates, compute_sampling_level, sample_all_ranges};
use crate::stream_timer::StreamTimer;
use crate::timing;
use crate::worker::{self, Worker};
pub use crate::worker::{StreamKey, get_sampling_rates};

/// The ranges of this many first steps are all timed on the GPU, so that a short run has GPU spans after its warm-up.
const ALWAYS_TIMED_STEPS: u64 = 32;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Tier {
    /// The thread has taken no step.
    RateLimited,
    Unsampled,
    StepTime,
    Ranges,
}

thread_local! {
    static TIER: Cell<Tier> = const { Cell::new(Tier::RateLimited) };
    /// The number of the step by which the tier was selected.
    static STEP_NUMBER: Cell<u64> = const { Cell::new(0) };
}

/// Times the calling thread's ranges on the streams of `timers`, in place of any earlier ones.
///
/// `first_stream` tells its loop from those of other threads.
pub fn set_timers(timers: Vec<Arc<dyn StreamTimer>>, first_stream: Option<StreamKey>) {
    worker::set_attached_stream(first_stream);
    timing::replace_timers(timers);
    if let Some(worker) = Worker::get_last_held() {
        set_current_step(STEP_NUMBER.get(), get_levels(worker, STEP_NUMBER.get()));
    }
    update_fast_path();
}

/// Returns the levels that select step `number` of `worker`.
///
/// Whatever the budget, the times of all possible warm-up steps are sampled, and half as many each time that the run
/// doubles in length. So a short run's percentiles never rest on a few samples, and the cost is only logarithmic.
#[inline]
pub(crate) fn get_levels(worker: &Worker, number: u64) -> SamplingLevels {
    let max_step_level = (number / MAX_WARM_UP_STEPS as u64).bit_width() as u8;
    let is_always_timed = number < ALWAYS_TIMED_STEPS && timing::has_timers();
    SamplingLevels {
        step: worker.rates.step_level.load(Ordering::Relaxed).min(max_step_level),
        ranges: if is_always_timed { 0 } else { worker.rates.range_level.load(Ordering::Relaxed) },
    }
}

/// Samples the thread's ranges from here on as those of step `number`, which has `levels`.
#[inline]
pub(crate) fn set_current_step(number: u64, levels: SamplingLevels) {
    let tier = match compute_sampling_level(number) {
        level if level >= levels.ranges => Tier::Ranges,
        level if level >= levels.step => Tier::StepTime,
        _ => Tier::Unsampled,
    };
    STEP_NUMBER.set(number);
    if TIER.replace(tier) != tier {
        update_fast_path();
    }
}

/// Disables the thread's fast path if any of its ranges could get a probe. `data.load` never takes the fast path.
fn update_fast_path() {
    let may_probe = match TIER.get() {
        Tier::RateLimited => timing::has_timers(),
        Tier::Unsampled | Tier::StepTime => false,
        Tier::Ranges => true,
    };
    writer::set_fast_path_enabled(!may_probe);
}

/// Takes the probe for the beginning of a range, if it gets one.
#[inline]
pub(crate) fn probe_range_begin(is_data_load: bool) -> Probe {
    match TIER.get() {
        Tier::RateLimited if timing::has_timers() && timing::try_acquire_range() => take_probe(),
        Tier::Ranges => take_probe(),
        Tier::StepTime if is_data_load => timing::read_cpu_clock(),
        _ => Probe::None,
    }
}

/// Takes the probe for the beginning of an outermost training step, if it gets one.
///
/// Its time starts at the previous step's end. But if its worker `has_moved`, that end was on another thread's clocks.
#[inline]
pub(crate) fn probe_training_step_begin(has_moved: bool) -> Probe {
    match TIER.get() {
        Tier::Ranges => take_probe(),
        Tier::StepTime if has_moved => take_probe(),
        _ => Probe::None,
    }
}

/// Takes the probe for the end, at `now`, of the thread's outermost training step, if it gets one.
#[inline]
pub(crate) fn probe_training_step_end(now: Tick) -> Probe {
    let Some(worker) = Worker::get_last_held() else { return Probe::None };
    let next_number = worker.get_next_number(StepKind::Training);
    let is_sampled =
        TIER.get() != Tier::Unsampled || compute_sampling_level(next_number) >= get_levels(worker, next_number).step;
    if worker.rates.select_step_end(now, is_sampled) { take_probe() } else { Probe::None }
}

/// Takes the probe for the beginning of an inner step, if it gets one, and sets `levels` to what that depended on.
///
/// It lies in or before training step `training_number`, whose time is known only if the inner step's is.
pub(crate) fn probe_inner_step_begin(
    worker: &Worker,
    kind: StepKind,
    training_number: u64,
    levels: &mut SamplingLevels,
) -> Probe {
    let mut is_selected = TIER.get() != Tier::Unsampled;
    if worker.rates.count_inner_step() {
        levels.step = get_levels(worker, training_number).step;
        is_selected = TIER.get() == Tier::Ranges || compute_sampling_level(training_number) >= levels.step;
    } else if timing::has_timers() {
        let interrupts_training = kind == StepKind::Named && worker.rates.has_ended_training_step();
        if interrupts_training || worker.rates.limiter.try_acquire(Tick::now(), 2) {
            levels.step = 0;
            is_selected = true;
        }
    }
    if is_selected { take_probe() } else { Probe::None }
}

/// Reads all of the thread's clocks, unless kernels are traced: a probe would only slow the traced steps further.
fn take_probe() -> Probe {
    if is_window_open() {
        Probe::None
    } else if timing::has_timers() {
        timing::record_event()
    } else {
        timing::read_cpu_clock()
    }
}
