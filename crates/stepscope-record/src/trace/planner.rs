//! Planning the windows of the automatic schedule that follow its first.
//!
//! The run's length is unknown, so windows are spaced geometrically, and more closely if step times vary. Each starts at
//! a step whose number is 1 or 1.5 times a power of two, so that the ranks of a job tend to trace the same steps. A window is
//! put off until the run is long enough to pay for it. One also opens when the step time shifts and stays there.
//!
//! The grid limits the planned windows to two for each doubling of the run, and so bounds the memory that CUPTI retains.
//! Windows for shifts are limited to one for each doubling.

use std::collections::VecDeque;

use stepscope_model::{DurationSum, Histogram, Nanoseconds, Timestamp};

/// Windows may cost this fraction of the run,
const COST_FRACTION: f64 = 0.008;
/// plus this, so that a short run has more than one.
const COST_ALLOWANCE: Nanoseconds = Nanoseconds::from_millis(600);
/// Between windows, the run grows by at least this factor if its steps are steady,
const STEADY_GROWTH: f64 = 3.0;
/// and by this one if they vary.
const VARYING_GROWTH: f64 = 1.3;
/// Steps vary if their quartiles differ by this ratio. They have shifted if both are this far to one side of the median
/// that they had after the previous window.
const SIGNIFICANT_RATIO: f64 = 1.2;
/// A shift has to last this long.
const MIN_SHIFT_DURATION: Nanoseconds = Nanoseconds::from_secs(1);
/// The steps after a window are known from this many measured intervals.
const MIN_INTERVAL_COUNT: u64 = 8;

/// The recent steps of the worker that has taken the most.
pub(crate) struct Progress<'a> {
    pub(crate) now: Timestamp,
    pub(crate) step_count: u64,
    pub(crate) recent_intervals: &'a VecDeque<DurationSum>,
    /// How many measured intervals there have been in all.
    pub(crate) interval_count: u64,
}

struct Quartiles {
    lower_ns: f64,
    median_ns: f64,
    upper_ns: f64,
}

impl Progress<'_> {
    fn compute_quartiles(&self) -> Option<Quartiles> {
        let times: Histogram = self.recent_intervals.iter().map(|interval| interval.total / interval.count).collect();
        let get = |fraction| times.quantile(fraction).map(Nanoseconds::as_f64);
        Some(Quartiles { lower_ns: get(0.25)?, median_ns: get(0.5)?, upper_ns: get(0.75)? })
    }
}

/// A window whose cost is not yet known, because too few steps have been measured since.
struct UncostedWindow {
    /// Its steps, and the time for which it slowed the program.
    steps: DurationSum,
    interval_count: u64,
}

#[derive(Default)]
pub(crate) struct WindowPlanner {
    uncosted: Option<UncostedWindow>,
    total_cost_ns: f64,
    /// When the first window opened, which is near the first step.
    training_start: Option<Timestamp>,
    /// The median step time after the latest window. `None` while a window is due or uncosted.
    baseline_ns: Option<f64>,
    shifted_since: Option<Timestamp>,
    shift_window_count: u32,
}

impl WindowPlanner {
    /// Notes a window of the automatic schedule that slowed the program for `steps`, up to `progress.now`.
    pub(crate) fn add_window(&mut self, steps: DurationSum, progress: &Progress<'_>) {
        self.training_start.get_or_insert(progress.now.saturating_sub(steps.total));
        self.uncosted = Some(UncostedWindow { steps, interval_count: progress.interval_count });
        self.baseline_ns = None;
        self.shifted_since = None;
    }

    /// Returns the step at which the next window starts, if that has changed.
    pub(crate) fn poll(&mut self, progress: &Progress<'_>) -> Option<u64> {
        let elapsed_ns = progress.now.saturating_since(self.training_start?).as_f64();
        let has_enough_steps =
            |window: &mut UncostedWindow| progress.interval_count >= window.interval_count + MIN_INTERVAL_COUNT;
        if let Some(window) = self.uncosted.take_if(has_enough_steps) {
            return self.plan_next_window(window.steps, elapsed_ns, progress);
        }
        let baseline_ns = self.baseline_ns?;
        let Quartiles { lower_ns, upper_ns, .. } = progress.compute_quartiles()?;
        if lower_ns <= baseline_ns * SIGNIFICANT_RATIO && upper_ns * SIGNIFICANT_RATIO >= baseline_ns {
            self.shifted_since = None;
            return None;
        }
        let has_lasted = progress.now >= *self.shifted_since.get_or_insert(progress.now) + MIN_SHIFT_DURATION;
        if !has_lasted || self.shift_window_count >= progress.step_count.bit_width() {
            return None;
        }
        // It may run the cost over the limit, which puts off the planned windows, but not by more than the limit again.
        if self.total_cost_ns > 2.0 * (COST_ALLOWANCE.as_f64() + COST_FRACTION * elapsed_ns) {
            return None;
        }
        self.shift_window_count += 1;
        self.baseline_ns = None;
        Some(progress.step_count)
    }

    /// Charges for the window that took `steps`, and returns the first grid step at which another like it is due.
    fn plan_next_window(&mut self, steps: DurationSum, elapsed_ns: f64, progress: &Progress<'_>) -> Option<u64> {
        let quartiles = progress.compute_quartiles()?;
        let fresh_intervals = progress.recent_intervals.iter().rev().take(MIN_INTERVAL_COUNT as usize);
        let mean_ns = fresh_intervals.copied().sum::<DurationSum>().mean_ns()?;
        let cost_ns = (steps.total.as_f64() - steps.count as f64 * mean_ns).max(0.0);
        self.total_cost_ns += cost_ns;
        self.baseline_ns = Some(quartiles.median_ns);

        let varies = quartiles.upper_ns > quartiles.lower_ns * SIGNIFICANT_RATIO;
        let spaced_ns = elapsed_ns * if varies { VARYING_GROWTH } else { STEADY_GROWTH };
        let affordable_ns = (self.total_cost_ns + cost_ns - COST_ALLOWANCE.as_f64()) / COST_FRACTION;
        let steps_ahead = (spaced_ns.max(affordable_ns) - elapsed_ns) / mean_ns;
        round_up_to_grid(progress.step_count.saturating_add(steps_ahead as u64))
    }
}

/// Returns the smallest number of at least `step` that is 1 or 1.5 times a power of two.
fn round_up_to_grid(step: u64) -> Option<u64> {
    let power = step.checked_next_power_of_two()?;
    Some(if step <= power / 4 * 3 { power / 4 * 3 } else { power })
}

#[cfg(test)]
mod tests {
    use super::*;

    const WINDOW_STEPS: u64 = 16;

    /// Simulates `step_count` steps, whose times `get_step_ms` supplies, with windows that each cost `cost_ms`.
    /// Returns the steps at which they start, and the total time.
    fn simulate(step_count: u64, cost_ms: u64, mut get_step_ms: impl FnMut(u64) -> u64) -> (Vec<u64>, Nanoseconds) {
        let mut planner = WindowPlanner::default();
        let mut recent = VecDeque::new();
        let mut now = Timestamp::ORIGIN;
        let mut next_start = Some(3);
        let mut starts = Vec::new();
        let mut step = 0;
        while step < step_count {
            let is_window = next_start.take_if(|start| step >= *start).is_some();
            let count = if is_window { WINDOW_STEPS } else { 1 };
            let mut total = Nanoseconds::from_millis((step..step + count).map(&mut get_step_ms).sum());
            if is_window {
                starts.push(step);
                total += Nanoseconds::from_millis(cost_ms);
            } else {
                recent.push_back(DurationSum { count, total });
                recent.drain(..recent.len().saturating_sub(32));
            }
            step += count;
            now = now + total;
            let interval_count = step - WINDOW_STEPS * starts.len() as u64;
            let progress = Progress { now, step_count: step, recent_intervals: &recent, interval_count };
            if is_window {
                planner.add_window(DurationSum { count, total }, &progress);
            }
            next_start = planner.poll(&progress).or(next_start);
        }
        (starts, now - Timestamp::ORIGIN)
    }

    #[test]
    fn windows_spread_over_the_run_and_are_denser_where_steps_vary() {
        let (steady, _) = simulate(12_000, 20, |_| 10);
        let mut random = fastrand::Rng::with_seed(1);
        let (varying, _) = simulate(12_000, 20, |_| random.u64(5..=15));
        assert!(steady.len() >= 4 && steady.last() > Some(&3000), "{steady:?}");
        assert!(varying.len() >= steady.len() * 2, "{varying:?}");
        assert!(steady[1..].iter().all(|&start| round_up_to_grid(start) == Some(start)), "{steady:?}");
    }

    #[test]
    fn expensive_windows_add_under_two_percent_to_two_minutes() {
        for cost_ms in [100, 300, 700, 1500] {
            let (starts, total) = simulate(12_000, cost_ms, |_| 10);
            assert!(total < Nanoseconds::from_millis(121_800), "windows of {cost_ms} ms at {starts:?}");
        }
    }

    #[test]
    fn a_lasting_shift_gets_a_window_and_a_brief_one_does_not() {
        let count_windows = |slow_steps: std::ops::Range<u64>| {
            let (starts, _) = simulate(3000, 20, |step| if slow_steps.contains(&step) { 20 } else { 10 });
            starts.iter().filter(|start| (2100..2300).contains(*start)).count()
        };
        assert_eq!([count_windows(0..0), count_windows(2100..2130), count_windows(2100..3000)], [0, 0, 1]);
    }

    #[test]
    fn a_step_time_that_keeps_shifting_gets_a_logarithmic_number_of_windows() {
        let (starts, _) = simulate(100_000, 0, |step| if step / 500 % 2 == 0 { 10 } else { 20 });
        assert!((17..=3 * 17).contains(&starts.len()), "{starts:?}");
    }
}
