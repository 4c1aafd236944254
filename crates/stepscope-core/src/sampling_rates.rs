//! The rates at which the recorder lets threads take probes, to stay within its overhead budget.

use std::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, Ordering};

use crate::clock::Tick;

/// The burst size of a rate limiter, in probes.
const MAX_PROBE_BURST: u64 = 512;

static SAMPLES_ALL_RANGES: AtomicBool = AtomicBool::new(false);

/// Makes each new worker probe every range, until the recorder sets its rates.
pub fn sample_all_ranges() {
    SAMPLES_ALL_RANGES.store(true, Ordering::Relaxed);
}

/// Returns a pseudorandom level for step `number`, such that one step in 2ⁿ has a level of n or more.
///
/// It is a hash, so sampling by it cannot alias with a periodic pattern, and every rank samples the same steps.
#[inline]
pub fn compute_sampling_level(number: u64) -> u8 {
    // SplitMix64's output function.
    let mut hash = number.wrapping_add(1).wrapping_mul(0x9E37_79B9_7F4A_7C15);
    hash = (hash ^ hash >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    hash = (hash ^ hash >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    (hash ^ hash >> 31).leading_zeros() as u8
}

/// A token bucket for the probes that are not selected by step number. One thread at a time takes from it.
#[derive(Debug, Default)]
pub struct RateLimiter {
    /// Set by the recorder. The mean ticks between probes.
    pub interval_ticks: AtomicU64,
    /// Each probe advances it by `interval_ticks`, and it may be a burst ahead of the clock.
    deadline_ticks: AtomicU64,
}

impl RateLimiter {
    /// Returns whether `probe_count` more probes are allowed at `now`, and if so counts them.
    pub(crate) fn try_acquire(&self, now: Tick, probe_count: u64) -> bool {
        let interval = self.interval_ticks.load(Ordering::Relaxed);
        let deadline = self.deadline_ticks.load(Ordering::Relaxed).max(now.0);
        let is_allowed = deadline - now.0 <= interval.saturating_mul(MAX_PROBE_BURST);
        if is_allowed {
            let advanced = deadline.saturating_add(interval.saturating_mul(probe_count));
            self.deadline_ticks.store(advanced, Ordering::Relaxed);
        }
        is_allowed
    }
}

/// One worker's rates, which the recorder sets.
#[derive(Debug)]
pub struct SamplingRates {
    /// A step's time is sampled if its [`compute_sampling_level`] is at least this.
    pub step_level: AtomicU8,
    /// Its ranges are sampled too if it is at least this.
    pub range_level: AtomicU8,
    /// A training step that ends more than this many ticks after the previous one is an outlier.
    pub outlier_ticks: AtomicU64,
    /// One that ends more than this many after the previous probe gets a probe too.
    pub max_gap_ticks: AtomicU64,
    /// How many inner steps a training step usually has.
    pub usual_inner_step_count: AtomicU64,
    /// The limit on probes for outliers and for further inner steps.
    pub limiter: RateLimiter,
    /// The inner steps since the latest training step ended.
    inner_step_count: AtomicU64,
    /// When that was.
    last_end_ticks: AtomicU64,
    /// When the latest one that had a probe did.
    last_probe_ticks: AtomicU64,
}

impl SamplingRates {
    pub(crate) fn new() -> Self {
        Self {
            step_level: AtomicU8::new(0),
            range_level: AtomicU8::new(if SAMPLES_ALL_RANGES.load(Ordering::Relaxed) { 0 } else { u8::MAX }),
            outlier_ticks: AtomicU64::new(u64::MAX),
            max_gap_ticks: AtomicU64::new(u64::MAX),
            usual_inner_step_count: AtomicU64::new(0),
            limiter: RateLimiter::default(),
            inner_step_count: AtomicU64::new(0),
            last_end_ticks: AtomicU64::new(0),
            last_probe_ticks: AtomicU64::new(0),
        }
    }

    pub(crate) fn has_ended_training_step(&self) -> bool {
        self.last_end_ticks.load(Ordering::Relaxed) != 0
    }

    /// Counts one more inner step of the current training step, and returns whether that usually has as many.
    pub(crate) fn count_inner_step(&self) -> bool {
        self.inner_step_count.fetch_add(1, Ordering::Relaxed) < self.usual_inner_step_count.load(Ordering::Relaxed)
    }

    /// Notes that a training step ends at `now`, and returns whether it gets a probe. It does if it `is_sampled`.
    #[inline]
    pub(crate) fn select_step_end(&self, now: Tick, is_sampled: bool) -> bool {
        let exceeds = |since: &AtomicU64, limit: &AtomicU64| {
            now.0.saturating_sub(since.load(Ordering::Relaxed)) > limit.load(Ordering::Relaxed)
        };
        let is_selected = is_sampled
            || exceeds(&self.last_probe_ticks, &self.max_gap_ticks)
            || (exceeds(&self.last_end_ticks, &self.outlier_ticks) && self.limiter.try_acquire(now, 1));
        self.inner_step_count.store(0, Ordering::Relaxed);
        self.last_end_ticks.store(now.0, Ordering::Relaxed);
        if is_selected {
            self.last_probe_ticks.store(now.0, Ordering::Relaxed);
        }
        is_selected
    }
}
