//! Prediction of the step time by simulation.
//!
//! Whole traced steps become an [`ExecutionGraph`](graph::ExecutionGraph), in which each removable cost is tagged with
//! its [`Cause`]. The simulator runs that graph under a [`Scenario`], which scales those costs. A [`StepModel`] checks
//! that the unchanged graph reproduces the trace, calibrates it against the whole run, and predicts the step time of
//! any scenario.

mod builder;
mod calibration;
mod cause;
mod graph;
mod host_code;
mod model;
mod platform;
mod simulator;
mod streams;
mod submissions;
mod tasks;
mod tracer_cost;

pub(crate) use self::calibration::Calibration;
pub(crate) use self::cause::{Cause, CauseKind, CauseTotals};
pub(crate) use self::model::{Prediction, StepModel};
pub(crate) use self::simulator::Scenario;
