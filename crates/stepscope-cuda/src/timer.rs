//! A pool of timing events on one stream, and the clock against which they are read.
//!
//! CUDA reports only the time between two events, as `f32` milliseconds. So each event is read relative to an *anchor*:
//! an event on an otherwise idle side stream, whose time on the host's clock is known to a few microseconds. The anchor
//! is renewed several times a second, which keeps the differences small and follows the drift between the two clocks.
//! Device time is the sum of the intervals between successive anchors.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cudarc::driver::CudaStream;
use parking_lot::Mutex;
use stepscope_core::timing::{EVENT_POOL_SIZE, Reached, StreamTimer};
use stepscope_core::{DeviceError, Tick};

use crate::driver::{Context, Driver, Event, Stream};
use crate::error::Error;

const ANCHOR_RENEWAL_INTERVAL: Duration = Duration::from_millis(200);
/// An anchor that takes longer to complete is too imprecise to be a clock sync point.
const MAX_ANCHOR_ROUND_TRIP: Duration = Duration::from_micros(60);

/// Creates a timer for `stream`, which the timer keeps alive.
pub fn create_timer(stream: &Arc<CudaStream>) -> Result<impl StreamTimer + use<>, Error> {
    EventTimer::new(Context(stream.context().cu_ctx()), Stream(stream.cu_stream()), Some(Arc::clone(stream) as _))
}

/// [`create_timer`] for a `CUstream` or `cudaStream_t` from any library. A default stream means the current context's.
///
/// # Safety
///
/// `stream` must be a stream handle, and it and its context must outlive the timer.
#[expect(unsafe_code, reason = "the driver cannot check a handle")]
pub unsafe fn create_timer_raw(stream: *mut c_void) -> Result<impl StreamTimer, Error> {
    let stream = Stream(stream.cast());
    EventTimer::new(Driver::get()?.get_stream_context(stream)?, stream, None)
}

pub(crate) struct EventTimer {
    driver: &'static Driver,
    context: Context,
    stream: Stream,
    device_ordinal: u32,
    device_name: String,
    device_uuid: [u8; 16],
    /// The pool, followed by two events that alternate as the anchor.
    events: Vec<Event>,
    side_stream: Stream,
    /// Only the thread that reads the events uses it.
    clock: Mutex<DeviceClock>,
    /// Keeps the handles valid.
    _owner: Option<Arc<dyn Send + Sync>>,
}

#[derive(Clone, Copy, Default)]
struct DeviceClock {
    anchor: Option<Anchor>,
    /// Whether the next anchor's event has been enqueued, and did not complete within the maximum round trip.
    is_next_anchor_late: bool,
    /// `None` if the anchor should be renewed at the next read.
    renewed_at: Option<Instant>,
}

#[derive(Clone, Copy)]
struct Anchor {
    /// Its index in [`EventTimer::events`].
    slot: usize,
    device_ns: i64,
    /// The device time and the host tick of the latest anchor that completed on time.
    sync_device_ns: i64,
    sync_tick: Tick,
}

impl EventTimer {
    pub(crate) fn new(context: Context, stream: Stream, owner: Option<Arc<dyn Send + Sync>>) -> Result<Self, Error> {
        let driver = Driver::get()?;
        driver.with_context(context, || {
            let device = driver.get_current_device()?;
            // Constructed first, so that its destructor cleans up if an event cannot be created.
            let mut timer = Self {
                driver,
                context,
                stream,
                device_ordinal: device as u32,
                device_name: driver.get_device_name(device)?,
                device_uuid: driver.get_device_uuid(device)?,
                events: Vec::new(),
                side_stream: driver.create_side_stream()?,
                clock: Mutex::default(),
                _owner: owner,
            };
            for _ in 0..EVENT_POOL_SIZE + 2 {
                timer.events.push(driver.create_event()?);
            }
            Ok(timer)
        })
    }

    /// Runs `action` in the timer's context and in relaxed capture mode, so that it cannot invalidate a graph capture.
    fn run_on_reader_thread<R>(&self, action: impl FnOnce() -> Result<R, Error>) -> Result<R, DeviceError> {
        self.driver.relax_capture_mode()?;
        Ok(self.driver.with_context(self.context, action)?)
    }

    /// Returns `clock` with a new anchor, or marked as late if the anchor's event does not complete in time.
    ///
    /// A late event becomes the anchor in a later call, but keeps the previous sync point.
    fn renew_anchor(&self, clock: DeviceClock) -> Result<DeviceClock, Error> {
        let slot = clock.anchor.map_or(EVENT_POOL_SIZE as usize, |anchor| anchor.slot ^ 1);
        let event = self.events[slot];
        if !clock.is_next_anchor_late {
            self.driver.record_event(event, self.side_stream)?;
        }
        let enqueued_at = Tick::now();
        let deadline = Instant::now() + MAX_ANCHOR_ROUND_TRIP;
        while !self.driver.is_event_complete(event)? {
            if clock.is_next_anchor_late || Instant::now() > deadline {
                return Ok(DeviceClock { is_next_anchor_late: true, ..clock });
            }
        }
        let completed_at = Tick::now();
        let is_on_time = !clock.is_next_anchor_late && Instant::now() <= deadline;

        let device_ns = match clock.anchor {
            Some(old) => old.device_ns + self.driver.get_elapsed_ns(self.events[old.slot], event)?.unwrap_or(0),
            None => 0,
        };
        let anchor = match clock.anchor {
            Some(old) if !is_on_time => Anchor { slot, device_ns, ..old },
            _ => {
                let sync_tick = Tick(enqueued_at.0.midpoint(completed_at.0));
                Anchor { slot, device_ns, sync_device_ns: device_ns, sync_tick }
            }
        };
        // A first anchor that was late is better than none, but is replaced at the next read.
        let renewed_at = (is_on_time || clock.anchor.is_some()).then(Instant::now);
        Ok(DeviceClock { anchor: Some(anchor), is_next_anchor_late: false, renewed_at })
    }
}

impl StreamTimer for EventTimer {
    fn can_mark(&self) -> bool {
        self.driver.with_context(self.context, || Ok(!self.driver.is_capturing(self.stream))).unwrap_or(true)
    }

    fn mark(&self, slot: usize) -> Result<(), DeviceError> {
        Ok(self.driver.with_context(self.context, || self.driver.record_event(self.events[slot], self.stream))?)
    }

    fn read(&self, slot: usize) -> Result<Option<Reached>, DeviceError> {
        self.run_on_reader_thread(|| {
            let mut clock = *self.clock.lock();
            if clock.renewed_at.is_none_or(|renewed_at| renewed_at.elapsed() > ANCHOR_RENEWAL_INTERVAL) {
                clock = self.renew_anchor(clock)?;
                *self.clock.lock() = clock;
            }
            let Some(anchor) = clock.anchor else { return Ok(None) };
            let since_anchor = self.driver.get_elapsed_ns(self.events[anchor.slot], self.events[slot])?;
            Ok(since_anchor.map(|since_anchor| Reached {
                device_ns: anchor.device_ns + since_anchor,
                anchor: (anchor.sync_device_ns, anchor.sync_tick),
            }))
        })
    }

    fn device(&self) -> (u32, &str) {
        (self.device_ordinal, &self.device_name)
    }

    fn device_uuid(&self) -> Option<[u8; 16]> {
        Some(self.device_uuid)
    }

    fn memory_used(&self) -> Result<u64, DeviceError> {
        self.run_on_reader_thread(|| self.driver.get_memory().map(|memory| memory.total.saturating_sub(memory.free)))
    }
}

impl Drop for EventTimer {
    fn drop(&mut self) {
        let _ = self.driver.with_context(self.context, || {
            self.events.iter().try_for_each(|&event| self.driver.destroy_event(event))?;
            self.driver.destroy_stream(self.side_stream)
        });
    }
}
