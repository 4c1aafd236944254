//! The import of other tools' traces, and the analysis of any run.

mod chrome;
mod diff;
mod execution_graph;
mod exit_status;
mod findings;
mod generated_loop;
mod imports;
mod loaders;
mod notes;
mod nsys;
mod properties;
mod ranks;
mod real_traces;
mod slow_steps;
mod stall_grouping;
mod step_variation;
mod support;
mod variation_properties;
