//! A stream whose work can be timed.

use std::ffi::c_void;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use cudarc::driver::CudaStream;
use stepscope_core::timing::StreamTimer;

use crate::error::Error;

/// The indices of the two event slots that delimit a sample.
#[derive(Clone, Copy)]
pub(crate) struct EventSlots {
    pub(crate) start: usize,
    pub(crate) end: usize,
}

/// A stream, with the events that time it. Creating one takes milliseconds, so reuse it; clones share the events.
#[derive(Clone)]
pub struct Stream(Rc<dyn StreamTimer>);

impl Stream {
    /// Wraps a cudarc stream, and keeps it alive.
    pub fn new(stream: &Arc<CudaStream>) -> Result<Self, Error> {
        stepscope_cuda::create_timer(stream).map(Self::with_timer).map_err(|error| Error::Device(error.into()))
    }

    /// Wraps a `CUstream` or `cudaStream_t` from any library. A default stream means the current context's.
    ///
    /// # Safety
    ///
    /// `stream` must be a stream handle, and it and its context must outlive this value and its clones.
    #[expect(unsafe_code, reason = "the driver cannot check a handle")]
    pub unsafe fn from_raw(stream: *mut c_void) -> Result<Self, Error> {
        // SAFETY: the caller guarantees the same preconditions.
        unsafe { stepscope_cuda::create_timer_raw(stream) }
            .map(Self::with_timer)
            .map_err(|error| Error::Device(error.into()))
    }

    /// Wraps a queue on any other kind of device.
    pub fn with_timer(timer: impl StreamTimer + 'static) -> Self {
        Self(Rc::new(timer))
    }

    /// Enqueues the event in `slot`. Fails if the stream is being captured into a graph.
    pub(crate) fn record_event(&self, slot: usize) -> Result<(), Error> {
        if self.0.can_mark() { self.0.mark(slot).map_err(Error::Device) } else { Err(Error::Capturing) }
    }

    /// Waits for both events, and returns the device time between them.
    pub(crate) fn wait_for_duration(&self, slots: EventSlots) -> Result<Duration, Error> {
        let end_ns = self.wait_for_event(slots.end)?;
        let start_ns = self.wait_for_event(slots.start)?;
        Ok(Duration::from_nanos((end_ns - start_ns).max(0) as u64))
    }

    /// Polls the event in `slot` until it completes, and returns its timestamp in nanoseconds on the device clock.
    fn wait_for_event(&self, slot: usize) -> Result<i64, Error> {
        loop {
            match self.0.read(slot).map_err(Error::Device)? {
                Some(reached) => return Ok(reached.device_ns),
                // A sleep could outlast the queued work, and an idle device would add launch latency to a sample.
                None => std::thread::yield_now(),
            }
        }
    }
}
