//! The interface to a device's timing events.

use crate::clock::Tick;
use crate::error::DeviceError;

/// The number of events in each stream's pool.
pub const EVENT_POOL_SIZE: u64 = 4096;

/// A pool of [`EVENT_POOL_SIZE`] timing events on one stream.
pub trait StreamTimer: Send + Sync {
    /// Returns whether an event can be enqueued now, which it cannot during a graph capture.
    fn can_mark(&self) -> bool;

    /// Enqueues the event in `slot`. Called on the thread that launches on the stream.
    fn mark(&self, slot: usize) -> Result<(), DeviceError>;

    /// Returns when the device reached the event in `slot`, or `None` if it has not yet. Must not block.
    fn read(&self, slot: usize) -> Result<Option<Reached>, DeviceError>;

    /// Returns the device's ordinal and name.
    fn device(&self) -> (u32, &str);

    /// Returns the device's identity across processes, if it has one.
    fn device_uuid(&self) -> Option<[u8; 16]> {
        None
    }

    /// Returns the bytes of memory in use on the device.
    fn memory_used(&self) -> Result<u64, DeviceError>;
}

/// The time at which a device reached an event.
#[derive(Clone, Copy, Debug)]
pub struct Reached {
    /// Nanoseconds on the device's clock.
    pub device_ns: i64,
    /// A recent clock sync point: simultaneous readings of the device's clock and the host's.
    pub anchor: (i64, Tick),
}
