//! Dividing a worker's time among its steps.
//!
//! Every instant has an *owner*: the innermost open *inner* step (a named step, or one nested in another), or else the
//! training step that ends next. A *boundary* is where a step begins or ends. It is *timed* if its *completion*, when
//! the GPU had finished all the work before it, is known.
//!
//! The time between two timed boundaries goes to its owner. If the owner changed at an untimed boundary in between,
//! that time cannot be divided, and neither owner is measured. Consecutive training steps are one owner, so they are
//! measured together, as one interval. Nothing is interpolated.

use stepscope_model::{DurationSum, Nanoseconds, NodeId, Timestamp};

/// When a boundary was reached.
#[derive(Clone, Copy)]
pub(super) struct BoundaryTime {
    pub(super) host: Timestamp,
    /// Never before `host`.
    pub(super) completion: Option<Timestamp>,
}

/// What is known about a step's time once it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct StepTimes {
    pub(super) host: Nanoseconds,
    /// The measured interval that ends with it, and the number of steps that this covers.
    pub(super) measured: Option<DurationSum>,
}

/// The time that an owner has accumulated.
#[derive(Default)]
struct Accumulator {
    /// Since its step began, or the previous training step ended.
    host: Nanoseconds,
    /// Since its measured interval began, and the steps that have ended in that. `None` if a part of it is unknown.
    interval: Option<DurationSum>,
}

impl Accumulator {
    fn starting_at(time: BoundaryTime) -> Self {
        Self { host: Nanoseconds::ZERO, interval: time.completion.map(|_| DurationSum::default()) }
    }
}

#[derive(Default)]
pub(super) struct StepClock {
    training: Accumulator,
    /// The open inner steps, outermost first.
    inner_steps: Vec<(NodeId, Accumulator)>,
    last_host: Timestamp,
    last_completion: Timestamp,
}

impl StepClock {
    #[inline]
    fn get_owner(&mut self) -> &mut Accumulator {
        self.inner_steps.last_mut().map_or(&mut self.training, |(_, accumulator)| accumulator)
    }

    /// Gives the time up to a boundary to the current owner.
    #[inline]
    fn advance(&mut self, time: BoundaryTime) {
        let host_elapsed = time.host.saturating_since(self.last_host);
        self.last_host = self.last_host.max(time.host);
        let elapsed = time.completion.map_or_default(|completion| completion.saturating_since(self.last_completion));
        self.last_completion = self.last_completion + elapsed;
        let owner = self.get_owner();
        owner.host += host_elapsed;
        if let Some(interval) = &mut owner.interval {
            interval.total += elapsed;
        }
    }

    /// Makes the current owner's interval unknown unless `time`, at which the owner changes, is timed.
    fn require_completion(&mut self, time: BoundaryTime) {
        self.get_owner().interval.take_if(|_| time.completion.is_none());
    }

    /// Begins a training step that does not follow a known one, so that its time starts here.
    pub(super) fn restart_training(&mut self, time: BoundaryTime) {
        self.advance(time);
        self.training = Accumulator::starting_at(time);
    }

    /// Ends a training step. If it `is_disturbed`, the interval that holds it is not measured.
    #[inline]
    pub(super) fn end_training(&mut self, time: BoundaryTime, is_disturbed: bool) -> StepTimes {
        self.advance(time);
        let Accumulator { host, mut interval } = std::mem::take(&mut self.training);
        interval = interval.filter(|_| !is_disturbed).map(|sum| DurationSum { count: sum.count + 1, ..sum });
        if time.completion.is_none() {
            self.training.interval = interval;
            return StepTimes { host, measured: None };
        }
        self.training = Accumulator::starting_at(time);
        StepTimes { host, measured: interval }
    }

    pub(super) fn begin_inner(&mut self, node: NodeId, time: BoundaryTime) {
        self.advance(time);
        self.require_completion(time);
        self.inner_steps.push((node, Accumulator::starting_at(time)));
    }

    /// Ends the innermost open step of `node`. Returns `None` if its beginning was lost.
    pub(super) fn end_inner(&mut self, node: NodeId, time: BoundaryTime) -> Option<StepTimes> {
        self.advance(time);
        self.require_completion(time);
        let accumulator = self.remove_inner(node)?;
        self.require_completion(time);
        let measured = accumulator.interval.filter(|_| time.completion.is_some());
        Some(StepTimes { host: accumulator.host, measured: measured.map(|sum| DurationSum::from_duration(sum.total)) })
    }

    /// Removes the innermost open step of `node`, and gives its time to the owner around it.
    pub(super) fn cancel_inner(&mut self, node: NodeId) {
        if let Some(cancelled) = self.remove_inner(node) {
            let owner = self.get_owner();
            owner.host += cancelled.host;
            let intervals = owner.interval.zip(cancelled.interval);
            owner.interval = intervals.map(|(own, added)| DurationSum { total: own.total + added.total, ..own });
        }
    }

    fn remove_inner(&mut self, node: NodeId) -> Option<Accumulator> {
        let index = self.inner_steps.iter().rposition(|(open, _)| *open == node)?;
        Some(self.inner_steps.remove(index).1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const EVAL: NodeId = NodeId(2);

    /// A loop whose host runs ahead of its GPU, and whose boundaries are timed at random.
    struct SimulatedLoop {
        random: fastrand::Rng,
        timed_fraction: f64,
        host: Timestamp,
        completion: Timestamp,
    }

    impl SimulatedLoop {
        /// Runs up to the next boundary, and returns it with the true time since the previous one.
        fn run(&mut self) -> (BoundaryTime, Nanoseconds) {
            let previous = self.completion;
            self.host = self.host + Nanoseconds(self.random.u64(..1000));
            self.completion = self.host.max(previous + Nanoseconds(self.random.u64(..1200)));
            let completion = (self.random.f64() < self.timed_fraction).then_some(self.completion);
            (BoundaryTime { host: self.host, completion }, self.completion - previous)
        }
    }

    #[test]
    fn every_measured_interval_equals_the_true_time_of_the_steps_that_it_covers() {
        for (seed, timed_fraction, min_covered_count) in [(1, 1.0, 2000), (2, 0.8, 1500), (3, 0.3, 500)] {
            let random = fastrand::Rng::with_seed(seed);
            let mut run = SimulatedLoop { random, timed_fraction, host: Timestamp(0), completion: Timestamp(0) };
            let mut clock = StepClock::default();
            clock.restart_training(run.run().0);
            let mut true_times = Vec::new();
            let mut covered_count = 0;
            for _ in 0..2000 {
                let mut true_time = Nanoseconds::ZERO;
                if run.random.u8(..10) == 0 {
                    let (begin, before) = run.run();
                    let (end, eval_time) = run.run();
                    true_time += before;
                    clock.begin_inner(EVAL, begin);
                    let is_timed = begin.completion.is_some() && end.completion.is_some();
                    let measured = is_timed.then_some(DurationSum::from_duration(eval_time));
                    assert_eq!(clock.end_inner(EVAL, end), Some(StepTimes { host: end.host - begin.host, measured }));
                }
                let (end, remainder) = run.run();
                true_times.push(true_time + remainder);
                if let Some(DurationSum { count, total }) = clock.end_training(end, false).measured {
                    assert_eq!(total, true_times.iter().rev().take(count as usize).copied().sum());
                    covered_count += count;
                }
            }
            assert!((min_covered_count..=2000).contains(&covered_count), "{covered_count} steps were measured");
        }
    }
}
