//! What was measured for each worker.
//!
//! A *worker* is a thread that runs steps, or a process that has no such thread. These types serialize to the keys of
//! the JSON report, apart from the row labels that `stepscope-report` adds.

mod blocking_calls;
mod breakdown;
mod counters;
mod cycle;
mod exit;
mod gpu_time;
mod kernels;
mod overhead;
mod ranges;
mod rank_status;
mod series;
mod simulation;
mod spread;
mod steps;
mod traced;
mod worker;

pub use self::blocking_calls::BlockingCallMetrics;
pub(crate) use self::blocking_calls::get_base_name;
pub use self::breakdown::{BreakdownRow, RowKind, ShareBasis, StepBreakdown};
pub use self::counters::{CounterMetrics, MarkMetrics};
pub use self::cycle::Cycle;
pub(crate) use self::cycle::count_training_calls;
pub use self::exit::Exit;
pub use self::gpu_time::{GpuTimeBreakdown, IdleInterval, IdleTime};
pub use self::kernels::{KernelMetrics, LaunchingRange};
pub use self::overhead::Overhead;
pub use self::ranges::{LastRange, OpenRange, RangeMetrics};
pub use self::rank_status::RankStatus;
pub use self::series::SeriesPoint;
pub use self::simulation::{Abstention, SimulationCheck};
pub use self::spread::PhaseSpread;
pub(crate) use self::spread::compute_phase_spreads;
pub use self::steps::StepMetrics;
pub use self::traced::{TracedMetrics, TransferKind, TransferMetrics};
pub(crate) use self::traced::{is_communication, is_communication_kernel};
pub use self::worker::{SyncLevel, WorkerMetrics};
pub use crate::warm_up::WarmUp;
