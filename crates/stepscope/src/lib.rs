//! A profiler for GPU training loops.
//!
//! Annotate the loop, and leave the annotations in: each costs one load and a branch until a profiler is active.
//! There is no set-up call. Under `nsys profile` they become coloured NVTX ranges. Under `stepscope run`, or with
//! `STEPSCOPE_RECORD` set, they are recorded for a report.
//!
//! ```
//! use stepscope::{hooks, profiled, range};
//!
//! #[profiled]
//! fn augment(batch: f32) -> f32 {
//!     batch * 0.5
//! }
//!
//! let mut weight = 0.0;
//! for batch in stepscope::steps([1.0, 2.0, 3.0]) {
//!     let x = range!("upload", color = 0xFF76B900, { augment(batch) });
//!     let error = hooks::forward(|| weight * x - 1.0);
//!     let gradient = hooks::backward(|| error * x);
//!     hooks::update(|| weight -= 0.1 * gradient);
//! }
//! ```
//!
//! # Environment
//!
//! | Variable | Meaning |
//! |---|---|
//! | `STEPSCOPE_RECORD` | The directory to record into |
//! | `STEPSCOPE_OVERHEAD` | What recording may add to a step (default `1%`); `100%` times every step on the GPU |
//! | `STEPSCOPE_MAX_FILE`, `STEPSCOPE_MAX_MEMORY` | The recorder's limits (default `256MiB` and `64MiB`) |
//! | `STEPSCOPE_KERNELS` | Which steps get kernels traced: `auto`, or such as `skip=100,length=10,repeat=3` |
//! | `STEPSCOPE_STEPS` | The training steps after which the recording ends |
//! | `STEPSCOPE_SYNC` | `off` (the default), `coarsest`, `second` or `finest`; see [`set_sync`] |
//! | `STEPSCOPE_CAPTURE` | The steps for `nsys -c cudaProfilerApi`, such as `100..110`; see [`set_capture`] |
//!
//! # Features
//!
//! `nvtx`, `cuda`, `record` and `tracing` are on by default. A library that only annotates should turn them off: its
//! annotations still compile, with nothing but cargo, and take effect when the application turns the features on.

#![forbid(unsafe_code)]

mod environment;
mod macros;

pub use stepscope_core::{
    Device, DeviceError, FreeRange, Level, ParseLevelError, Payload, Range, Step, Steps, counter, flops_per_step,
    items_per_step, name_thread, set_capture, set_device, set_sync, step, step_named, steps,
};
#[doc(inline)]
pub use stepscope_hooks as hooks;
/// It takes the named arguments of [`range!`], and the name defaults to the function's.
///
/// ```
/// use stepscope::profiled;
///
/// #[profiled(color_id = 3, level = second, payload = batch.len())]
/// fn total(batch: &[f32]) -> f32 {
///     batch.iter().sum()
/// }
///
/// struct Decoder;
///
/// #[profiled(name = "decoder")] // `decoder.run` and `decoder.fetch`
/// impl Decoder {
///     fn run(&self) {}
///     async fn fetch(&self) {}
/// }
/// ```
///
/// The range of an `async fn`, or of a function that ends in an async block, runs from the future's first poll until
/// it finishes or is dropped. In an `impl` block, a `const fn` is skipped and a method's own `#[profiled]` replaces
/// the block's.
pub use stepscope_macros::profiled;
#[cfg(feature = "record")]
pub use stepscope_record::{set_rank, trace_kernels};
#[cfg(feature = "tracing")]
#[doc(inline)]
pub use stepscope_tracing as tracing;

/// Attaching CUDA streams, and querying devices.
#[cfg(feature = "cuda")]
pub mod cuda {
    pub use stepscope_cuda::{DeviceFacts, Error, Memory, attach, attach_raw, detach, devices, driver_version};
}

/// What the macros expand to. Not public API.
#[doc(hidden)]
pub mod __private {
    pub use stepscope_core::{Attributes, Callsite, Color, FreeRange, Level, MarkText, Range, is_enabled, mark};
    pub use stepscope_macros::annotate;
}
