//! Kernel tracing with CUPTI, which is loaded for the first window and normally attached only during one.
//!
//! GPU operations arrive as activity records. API calls arrive as callbacks on the few driver functions that launch,
//! synchronize or allocate, which costs far less than CUPTI's own records of every call. The runtime API and cuBLAS
//! call those same functions.
//!
//! The tracer never synchronizes a context, which would invalidate a graph capture on any of its streams. It relies on
//! this behavior of CUPTI instead, which `benches/cupti_behavior.cu` checks:
//!
//! - `cuptiSubscribe` and `cuptiFinalize` wait for enqueued GPU work, and leave captures valid.
//! - While they wait, other threads' launches block. If one GPU's work awaits a launch on another, as a collective's
//!   does, that is a deadlock. So neither is called once the process uses several GPUs.
//! - Enabling and disabling activity records waits for nothing.
//! - A flush that is not forced returns a buffer once all of its operations have finished.

mod buffers;
mod callbacks;
mod handles;
mod library;
mod records;
mod tracer;

pub use tracer::{CuptiTracer, find_cupti_library};
