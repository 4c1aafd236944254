//! The CUDA back end of stepscope: device syncs, stream timers, kernel tracing and device properties.
//!
//! The driver is loaded on first use. The build needs no CUDA toolkit, and a program runs on a machine with no GPU.

mod backend;
mod cupti;
mod device_properties;
mod driver;
mod error;
mod library;
mod nvml;
mod streams;
mod timer;

pub use backend::CudaBackend;
pub use cupti::{CuptiTracer, find_cupti_library};
pub use device_properties::{DeviceFacts, Memory, devices, driver_version};
pub use error::Error;
pub use streams::{attach, attach_raw, detach};
pub use timer::{create_timer, create_timer_raw};
