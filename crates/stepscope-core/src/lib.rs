//! The implementation of every stepscope annotation. Applications depend on the `stepscope` crate instead.
//!
//! An annotation is a static [`Callsite`] plus the [`Attributes`] of one call. It first calls [`is_enabled`], which is
//! one relaxed load while no sink is enabled. The two *sinks* are an NVTX tool and the recorder, which reads the
//! [`event_buffer`]. With either enabled, a range goes through [`raw::push_range`] and [`raw::pop_range`], which
//! synchronize the [`Device`] if the range's [`Level`] requires it and then emit to each sink. [`Range`] wraps that pair
//! in a guard. A [`Step`] is a numbered range, and is the unit in which probes of the GPU's clock are
//! [sampled](sampling).
//!
//! The modules are layered, with no import cycle:
//!
//! | Layer | Modules |
//! |---|---|
//! | Annotations | `range`, `step`, `mark` |
//! | Control | `startup`, `capture_range`, `raw`, `device` |
//! | Emission | `open_range`, `sampling`, `timing`, `worker`, `kernel_tracing`, `event_buffer`, `callsite`, `nvtx` |
//! | State and utilities | `sinks`, `recorder_hooks`, `attributes`, `level`, `clock`, and the rest |

mod attributes;
mod callsite;
mod capture_range;
mod clock;
mod device;
mod error;
pub mod event_buffer;
pub mod kernel_tracing;
mod level;
mod mark;
mod name;
#[cfg_attr(not(feature = "nvtx"), path = "nvtx/disabled.rs")]
mod nvtx;
mod open_range;
mod range;
pub mod raw;
pub mod recorder_hooks;
pub mod sampling;
mod sampling_rates;
mod sinks;
mod startup;
mod step;
mod stream_timer;
mod suppression;
mod table;
pub mod timing;
mod warning;
mod worker;

pub use attributes::{Attributes, Payload};
pub use callsite::{Callsite, CallsiteId};
pub use clock::{Tick, get_thread_cpu_time};
pub use device::{Backend, Device, set_device};
pub use error::DeviceError;
pub use level::{Level, ParseLevelError, get_sync_level};
pub use mark::{MarkText, counter, flops_per_step, items_per_step, mark, name_thread};
pub use range::{FreeRange, Range};
pub use sinks::{is_forked_child, is_recording};
pub use startup::{Config, Initializer, is_enabled, set_capture, set_sync};
pub use step::{ResumableStep, Step, Steps, implicit, step, step_named, step_unless_nested, steps};
pub use stepscope_model::Color;
pub use suppression::suppress_annotations;
pub use table::Table;
pub use warning::{get_warnings, warn_once};
pub use worker::has_several_training_workers;
