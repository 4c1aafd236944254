//! The core's device traits, implemented for CUDA.

use stepscope_core::{Backend, Device, DeviceError};

use crate::driver::{Context, Driver};
use crate::error::Error;
use crate::streams;

/// The CUDA back end. It acts on the attached streams' contexts, or else on the current one, and never creates one.
#[derive(Clone, Copy, Debug)]
pub struct CudaBackend;

/// Runs `action` with each context of the calling thread's attached streams current, or once in its current context.
fn for_each_context(action: impl Fn(&Driver, Context) -> Result<(), Error>) -> Result<(), DeviceError> {
    let driver = Driver::get()?;
    let attached_contexts = streams::get_thread_contexts();
    if attached_contexts.is_empty() {
        action(driver, driver.get_current_context()?)?;
    }
    for context in attached_contexts {
        driver.with_context(context, || action(driver, context))?;
    }
    Ok(())
}

impl Device for CudaBackend {
    fn sync(&self) -> Result<(), DeviceError> {
        for_each_context(|driver, context| {
            // A sync would invalidate a graph that is being captured, and captured work does not run anyway.
            if streams::is_any_stream_capturing(driver, context) { Ok(()) } else { driver.synchronize_context() }
        })
    }
}

impl Backend for CudaBackend {
    fn set_profiler_enabled(&self, enabled: bool) -> Result<(), DeviceError> {
        for_each_context(|driver, _| driver.set_profiler_enabled(enabled))
    }
}
