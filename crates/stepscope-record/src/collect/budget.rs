//! The overhead budget: how often a worker may take probes, given its recent steps.
//!
//! Ranges cannot be sampled, so their cost comes off the budget first. Step times come next: every step's if that fits,
//! and otherwise as many as half of the budget pays for. The rest goes to steps whose ranges are all probed.

use std::collections::VecDeque;

use stepscope_core::event_buffer::SamplingLevels;
use stepscope_model::{DurationSum, Histogram, Nanoseconds, compute_outlier_threshold, median};

use super::gpu_events::GpuEventReader;
use super::step_clock::StepTimes;

/// The fraction of the overhead limit that is budgeted. The rest covers unmeasured costs, such as colder caches.
const BUDGETED_FRACTION: f64 = 0.35;
/// Probes get at least this fraction of the budget even if ranges use it all, and sampled ranges this much of that.
const RESERVED_FRACTION: f64 = 0.125;
/// A step is an outlier if its host interval exceeds the median by this fraction.
const OUTLIER_MARGIN: f64 = 0.5;
/// A measured interval ends at the first step past this long, so that a kill leaves few steps unmeasured.
const MAX_PROBE_GAP: Nanoseconds = Nanoseconds::from_millis(100);
/// The number of recent steps, and of recent measured intervals, that are kept.
const RECENT_STEP_COUNT: usize = 32;

/// What recording costs a thread, as measured at start-up.
#[derive(Clone, Copy, Default)]
pub(crate) struct HostCosts {
    pub(crate) range_ps: u64,
    pub(crate) cpu_clock_read: Nanoseconds,
}

/// A worker's latest training steps, or its latest named steps if it has none.
#[derive(Default)]
pub(super) struct RecentSteps {
    host_times: VecDeque<Nanoseconds>,
    /// The number of inner steps in or before each of them.
    inner_step_counts: VecDeque<u64>,
    /// The latest measured intervals.
    pub(super) intervals: VecDeque<DurationSum>,
    /// How many there have been in all.
    pub(super) interval_count: u64,
    /// The ranges in the latest step.
    pub(super) range_count: u64,
    /// The timing events in the latest step whose ranges were sampled. Adjacent boundaries share one.
    pub(super) event_count: Option<u64>,
    has_changed: bool,
}

#[inline]
fn push_recent<T>(recent: &mut VecDeque<T>, value: T) {
    if recent.len() == RECENT_STEP_COUNT {
        recent.pop_front();
    }
    recent.push_back(value);
}

impl RecentSteps {
    #[inline]
    pub(super) fn add(&mut self, times: StepTimes, inner_step_count: u64) {
        self.has_changed = true;
        push_recent(&mut self.host_times, times.host);
        push_recent(&mut self.inner_step_counts, inner_step_count);
        if let Some(interval) = times.measured {
            self.interval_count += 1;
            push_recent(&mut self.intervals, interval);
        }
    }

    /// Returns itself if a step has been added since the previous call.
    pub(super) fn take_if_changed(&mut self) -> Option<&Self> {
        std::mem::take(&mut self.has_changed).then_some(self)
    }

    /// Returns the median step time in nanoseconds. A stall would raise the mean, and with it the next steps' overhead.
    fn get_typical_ns(&self) -> Option<f64> {
        median(self.intervals.iter().filter_map(|interval| interval.mean_ns()))
    }
}

/// The rates that keep a worker within the budget.
pub(super) struct SamplingPlan {
    pub(super) levels: SamplingLevels,
    pub(super) usual_inner_step_count: u64,
    pub(super) outlier_host_time: Nanoseconds,
    pub(super) max_probe_gap: Nanoseconds,
    pub(super) probe_interval: Nanoseconds,
}

pub(super) struct Budget {
    /// The fraction of a thread's time that recording may take. `None` if it is unlimited.
    fraction: Option<f64>,
    costs: HostCosts,
}

impl Budget {
    pub(super) fn new(max_overhead: f64, costs: HostCosts) -> Self {
        Self { fraction: (max_overhead < 1.0).then_some(max_overhead * BUDGETED_FRACTION), costs }
    }

    fn get_probe_cost_ns(&self, reader: &GpuEventReader) -> f64 {
        reader.get_event_cost_ns().max(self.costs.cpu_clock_read.as_f64())
    }

    /// Returns the time between probes at which they alone would use the budget of the thread of `reader`.
    pub(super) fn get_probe_interval(&self, reader: &GpuEventReader) -> Nanoseconds {
        self.fraction.map_or_default(|fraction| Nanoseconds::from_f64(self.get_probe_cost_ns(reader) / fraction))
    }

    /// Returns the rates for a worker that has taken `steps` on the thread of `reader`, or `None` if there is no limit.
    pub(super) fn plan(&self, steps: &RecentSteps, reader: &GpuEventReader) -> Option<SamplingPlan> {
        let probe_ns = self.get_probe_cost_ns(reader);
        let total_ns = steps.get_typical_ns()? * self.fraction?;
        let ranges_ns = (steps.range_count * self.costs.range_ps) as f64 / 1000.0;
        let mut remaining_ns = (total_ns - ranges_ns).max(total_ns * RESERVED_FRACTION);
        let compute_level = |cost_ns: f64, budget_ns: f64| (cost_ns / budget_ns).log2().ceil() as u8;

        // A sampled step has a probe at its end, two for each inner step, and two readings around `data.load`.
        let usual_inner_step_count = median(steps.inner_step_counts.iter().copied())?;
        let step_ns = (1 + 2 * usual_inner_step_count) as f64 * probe_ns + 2.0 * self.costs.cpu_clock_read.as_f64();
        let mut step_level = 0;
        if step_ns <= remaining_ns * (1.0 - RESERVED_FRACTION) {
            remaining_ns -= step_ns;
        } else {
            remaining_ns /= 2.0;
            // Its predecessor needs a probe too.
            step_level = compute_level(step_ns + probe_ns, remaining_ns);
        }
        let probe_count = steps.event_count.unwrap_or(2 * (steps.range_count + 1));
        let range_level = compute_level(probe_count as f64 * probe_ns, remaining_ns).max(step_level);
        let host_times: Histogram = steps.host_times.iter().copied().collect();
        Some(SamplingPlan {
            levels: SamplingLevels { step: step_level, ranges: range_level },
            usual_inner_step_count,
            outlier_host_time: compute_outlier_threshold(&host_times, OUTLIER_MARGIN)?,
            max_probe_gap: MAX_PROBE_GAP,
            probe_interval: self.get_probe_interval(reader),
        })
    }
}
