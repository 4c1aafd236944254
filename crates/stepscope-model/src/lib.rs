//! The data types that the recorder and the offline tools share. Each is defined here and nowhere else.
//!
//! The crate does no I/O and holds no global state. A type that derives `Serialize` is part of the recording format,
//! so its fields and variants keep their order. Exports hold some as JSON, so serialized names are kept too.

#![forbid(unsafe_code)]

mod clock;
mod color;
mod duration_sum;
mod gpu;
mod histogram;
mod id;
mod median;
mod name;
mod nesting;
mod percentage;
mod scheduling;
mod step;
mod string_table;
mod time;
mod warm_up;

pub use clock::{ClockSyncPoint, TimestampConverter};
pub use color::Color;
pub use duration_sum::DurationSum;
pub use gpu::{ApiCall, ApiCallKind, CallHandles, CopyDirection, GpuOperation, GpuOperationKind};
pub use histogram::{Histogram, HistogramBuilder};
pub use id::{CorrelationId, DeviceId, EventId, NodeId, StreamId, StringId, ThreadId, WindowId, WorkerId};
pub use median::median;
pub use name::{
    DATA_LOAD_RANGE_NAME, MAX_NAME_BYTES, SYNC_RANGE_NAME, escape_control_chars, get_thread_pool_name, truncate_name,
};
pub use nesting::{NestingStack, OpenInterval, TrackAllocator, TrackLayout};
pub use percentage::parse_percentage;
pub use scheduling::{CpuUsage, SchedulerDelay};
pub use step::StepKind;
pub use string_table::StringTable;
pub use time::{Interval, Nanoseconds, Timestamp};
pub use warm_up::{MAX_WARM_UP_STEPS, compute_outlier_threshold, count_warm_up_steps};
