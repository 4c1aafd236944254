//! The test harness. A process selects its sinks only once, so each scenario runs in its own child process.

mod allocations;
mod child;
pub mod fake_cuda;
mod observed;
mod recorded;
pub mod scenarios;
mod synthetic;

pub use allocations::{CountingAllocator, allocated_bytes, annotate_allocations};
pub use child::{Child, Driver, Running, under_tool};
pub use observed::{Observed, ObservedRange};
pub use recorded::{Measurement, Recorded, assert_near, record, sleep_ms, wait_until};
pub use stepscope_analysis::Note;
pub use synthetic::{CallMode, SyntheticTrace};
