//! The tables to which other frames refer by id. Each only grows.

use serde::{Deserialize, Serialize};
use stepscope_model::{DeviceId, ThreadId, Timestamp};

/// A thread that has recorded an event.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ThreadInfo {
    /// Its id in the recording.
    pub id: ThreadId,
    /// Its id in the operating system, which may reuse it.
    pub os_id: u32,
    /// Its name, which may be empty.
    pub name: String,
}

/// A device that has an attached stream.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceInfo {
    /// Its ordinal in the process.
    pub id: DeviceId,
    /// Its product name.
    pub name: String,
    /// Its identity across processes. Format version 1 does not hold it.
    pub uuid: Option<[u8; 16]>,
}

/// Simultaneous readings of the recording's clock and the host's `CLOCK_MONOTONIC`, which all its processes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ClockPair {
    /// The recording's clock.
    pub timestamp: Timestamp,
    /// The host's.
    pub monotonic_ns: u64,
}

/// The entries that one interval of a run added to the tables.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tables {
    /// The names of API functions, and the mangled names of kernels. Their ids continue from the previous frame's.
    pub strings: Vec<String>,
    /// Threads.
    pub threads: Vec<ThreadInfo>,
    /// Devices.
    pub devices: Vec<DeviceInfo>,
    /// Clock readings, in order.
    pub clock_pairs: Vec<ClockPair>,
}

impl Tables {
    /// Appends the entries of the next interval.
    pub fn merge(&mut self, later: Self) {
        self.strings.extend(later.strings);
        self.threads.extend(later.threads);
        self.devices.extend(later.devices);
        self.clock_pairs.extend(later.clock_pairs);
    }
}
