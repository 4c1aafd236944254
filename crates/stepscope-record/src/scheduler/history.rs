//! The recent samples of each watched thread.

use std::collections::BTreeMap;

use stepscope_model::{Interval, Nanoseconds, SchedulerDelay, ThreadId, Timestamp};

use super::sampler::SchedulerSample;
use crate::clock::RecordingClock;

/// At this many readings, every other one of a thread's older half is dropped, so a step of any length stays enclosed.
const MAX_READINGS: usize = 512;

#[derive(Clone, Copy)]
struct Reading {
    at: Timestamp,
    run_queue: Nanoseconds,
    throttled: Nanoseconds,
    stopped: Nanoseconds,
}

impl Reading {
    fn since(&self, earlier: &Self) -> SchedulerDelay {
        SchedulerDelay {
            elapsed: self.at.saturating_since(earlier.at),
            run_queue: self.run_queue.saturating_sub(earlier.run_queue),
            throttled: self.throttled.saturating_sub(earlier.throttled),
            stopped: self.stopped.saturating_sub(earlier.stopped),
        }
    }
}

#[derive(Default)]
pub(crate) struct SchedulerHistory {
    by_thread: BTreeMap<ThreadId, Vec<Reading>>,
    latest_sample: Timestamp,
}

impl SchedulerHistory {
    /// Adds `sample`, and calls `on_delay` with each thread's delay since its previous reading.
    pub(crate) fn add(
        &mut self,
        sample: SchedulerSample,
        clock: RecordingClock,
        mut on_delay: impl FnMut(ThreadId, SchedulerDelay),
    ) {
        let SchedulerSample { at, throttled, stopped, run_queue_by_thread } = sample;
        self.latest_sample = clock.to_timestamp(at);
        for (thread, run_queue) in run_queue_by_thread {
            let reading = Reading { at: self.latest_sample, run_queue, throttled, stopped };
            let readings = self.by_thread.entry(thread).or_default();
            if let Some(previous) = readings.last() {
                on_delay(thread, reading.since(previous));
            }
            if readings.len() == MAX_READINGS {
                let mut is_kept = (0..).map(|index| index >= MAX_READINGS / 2 || index % 2 == 0);
                readings.retain(|_| is_kept.next() == Some(true));
            }
            readings.push(reading);
        }
    }

    /// Forgets the threads that `is_live` rejects.
    pub(crate) fn retain_threads(&mut self, is_live: impl Fn(ThreadId) -> bool) {
        self.by_thread.retain(|&thread, _| is_live(thread));
    }

    /// Returns whether a sample has been taken at or after `time`.
    pub(crate) fn covers(&self, time: Timestamp) -> bool {
        time <= self.latest_sample
    }

    /// Returns the delay of `thread` between the nearest readings that enclose `time`, if there are any.
    pub(crate) fn get_delay(&self, thread: ThreadId, time: Interval) -> Option<SchedulerDelay> {
        let readings = self.by_thread.get(&thread)?;
        let before = readings[..readings.partition_point(|reading| reading.at <= time.start)].last()?;
        let after = readings.get(readings.partition_point(|reading| reading.at < time.end))?;
        Some(after.since(before))
    }
}
