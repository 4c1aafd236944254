//! How a thread spent its time: running, waiting for a core, or blocked.

use std::ops::AddAssign;

use serde::{Deserialize, Serialize};

use crate::Nanoseconds;

/// A thread's CPU time between two readings of its CPU clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CpuUsage {
    /// The time between the readings.
    pub elapsed: Nanoseconds,
    /// The part of it in which the thread ran. A wait that spins, as CUDA's do by default, counts as running.
    pub cpu_time: Nanoseconds,
}

/// The time for which the operating system kept a thread from running, between two samples of its counters.
///
/// What remains of a thread's off-CPU time after these delays is time in which it was blocked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SchedulerDelay {
    /// The time between the samples.
    pub elapsed: Nanoseconds,
    /// The time in which the thread was runnable but had no core.
    pub run_queue: Nanoseconds,
    /// The time in which its cgroup had exhausted its CPU quota, summed over cores. It may overlap `run_queue`.
    pub throttled: Nanoseconds,
    /// The time in which the whole process was stopped, as by SIGSTOP or a cgroup freezer.
    pub stopped: Nanoseconds,
}

impl AddAssign for SchedulerDelay {
    fn add_assign(&mut self, other: Self) {
        self.elapsed = self.elapsed.saturating_add(other.elapsed);
        self.run_queue = self.run_queue.saturating_add(other.run_queue);
        self.throttled = self.throttled.saturating_add(other.throttled);
        self.stopped = self.stopped.saturating_add(other.stopped);
    }
}
