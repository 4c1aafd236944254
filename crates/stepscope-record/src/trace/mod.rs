//! Deciding which steps get their kernels traced, and driving the tracer.

mod controller;
mod planner;
mod schedule;
mod state;

pub(crate) use controller::{CompletedWindow, TraceController};
pub(crate) use planner::{Progress, WindowPlanner};
pub use schedule::Schedule;
