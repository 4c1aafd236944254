//! Measuring how long the operating system keeps the stepping threads from running.
//!
//! A thread of its own samples the kernel's cumulative counters, and the collector keeps a history of them. A step's
//! delay is the difference between the two samples that enclose it.

mod counters;
mod history;
mod sampler;

pub(crate) use history::SchedulerHistory;
pub(crate) use sampler::{SchedulerSampler, WatchedThread};
