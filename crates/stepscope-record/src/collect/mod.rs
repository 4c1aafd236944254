//! Aggregation: from events to summaries and timeline chunks. Nothing here reads a clock or touches the disk.

mod budget;
mod call_tree;
mod collector;
mod gpu_events;
mod retention;
#[cfg(test)]
mod simulation_tests;
mod span_buffer;
mod state;
mod step_clock;
mod step_queue;
mod step_stats;
mod thread;
mod tracks;
mod windows;
mod worker;

pub(crate) use budget::HostCosts;
pub(crate) use collector::Collector;
