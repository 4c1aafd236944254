//! The [`Profile`] of a training run, with its importers and its exporter.
//!
//! A profile consists of [`Process`]es. Each has aggregate metrics for its whole duration, in a [`Summary`], and a
//! [`Timeline`] of the intervals whose individual events are known. Analysis does not depend on the input's format.

#![forbid(unsafe_code)]

mod error;
mod export;
mod gpu;
mod note;
mod process;
mod read;
mod role;
mod source;
mod source_detection;
mod timeline;
mod worker;

pub use error::Error;
pub use export::Export;
pub use gpu::shorten_kernel_name;
pub use note::InputNote;
pub use process::{GpuBusy, Process, Profile};
pub use read::{
    LockState, Options, Progress, find_recordings, is_export, nsys_command, read, read_process_info, read_recordings,
    read_recordings_with_peers,
};
pub use role::Role;
pub use source::{Framework, GpuVendor, Source, Tracer};
pub use stepscope_format::{
    Bucket, CallTreeNode, Counter, DEVICE_MEMORY_COUNTER_PREFIX, Damage, DamageKind, INITIAL_STEP_COUNT,
    INVOCATION_ID_VARIABLE, NodeKind, NodeTotals, Number, ProcessInfo, REQUEST_EXTENSION, Series, SourceLocation,
    Status, StepStats, Summary, WorkSum,
};
pub use timeline::{
    CallIndex, CallOwner, LinkedCall, LinkedOperation, PythonFunction, Span, SpanIndex, Step, Timeline,
};
pub use worker::Worker;
