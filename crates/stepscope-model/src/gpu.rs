//! GPU operations, and the host API calls that launch them, wait for them or allocate memory for them.
//!
//! Both types are generic over their time, so that an importer can hold them before it has validated their timestamps.

use serde::{Deserialize, Serialize};

use crate::{CorrelationId, DeviceId, EventId, Interval, StreamId, StringId, ThreadId};

/// The effect of an [`ApiCall`] on a step's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiCallKind {
    /// Enqueues a kernel, a graph or a memset.
    Launch,
    /// Enqueues a copy, and may block until it completes.
    Copy,
    /// Blocks until GPU work completes.
    Synchronize,
    /// Allocates or frees memory through the driver, which may synchronize the device.
    Allocate,
    /// Allocates or frees memory through a stream-ordered pool, which is normally cheap.
    PoolAllocate,
    /// Enqueues an event on a stream.
    RecordEvent,
    /// Makes a stream's later work wait for an event.
    WaitEvent,
    /// Asks whether a stream or an event has completed. A loop of these is a sync.
    Poll,
    /// Compiles, links or loads GPU code.
    LoadModule,
}

impl ApiCallKind {
    /// Classifies a driver or runtime API function. Returns `None` for one that does not affect a step's time.
    pub fn from_function_name(name: &str) -> Option<Self> {
        let contains_any = |parts: &[&str]| parts.iter().any(|part| name.contains(part));
        // These only describe or query, but their names also contain the substrings below.
        if contains_any(&["Node", "Get", "Allocator", "Allocation", "Configur", "Binary", "HostFunc"]) {
            None
        } else if contains_any(&["EventRecord"]) {
            Some(Self::RecordEvent)
        } else if contains_any(&["StreamWaitEvent"]) {
            Some(Self::WaitEvent)
        } else if contains_any(&["EventQuery", "StreamQuery"]) {
            Some(Self::Poll)
        } else if contains_any(&["ModuleLoad", "LibraryLoad", "LinkAdd", "LinkComplete", "FuncLoad"]) {
            Some(Self::LoadModule)
        } else if contains_any(&["MemCreate", "MemRelease", "MemMap", "MemUnmap", "MemSetAccess", "MemAddress"]) {
            Some(Self::Allocate)
        } else if contains_any(&["Launch", "Memset"]) {
            Some(Self::Launch)
        } else if contains_any(&["Memcpy"]) {
            Some(Self::Copy)
        } else if contains_any(&["Synchronize"]) {
            Some(Self::Synchronize)
        } else if contains_any(&["Alloc", "Malloc", "Free", "HostRegister", "HostUnregister"]) {
            Some(if contains_any(&["Async"]) { Self::PoolAllocate } else { Self::Allocate })
        } else {
            None
        }
    }
}

/// The stream and the event among the arguments of an [`ApiCall`] that records, waits, polls or synchronizes.
///
/// Each is `None` if the function has no such argument, or the trace does not say.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CallHandles {
    /// The stream, by the id that its operations have.
    pub stream: Option<StreamId>,
    /// The event. A call refers to the latest [`ApiCallKind::RecordEvent`] with this id that precedes it.
    pub event: Option<EventId>,
}

/// A host call into the GPU's driver or runtime API.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ApiCall<Time = Interval> {
    /// The calling thread.
    pub thread: ThreadId,
    /// The function's name.
    pub name: StringId,
    /// From the call's entry to its return.
    pub time: Time,
    /// The id that it shares with the operations that it launched.
    pub correlation_id: CorrelationId,
    /// Its stream and event.
    pub handles: CallHandles,
}

impl<Time> ApiCall<Time> {
    /// Returns the same call with `time` in place of its own.
    pub fn with_time<NewTime>(self, time: NewTime) -> ApiCall<NewTime> {
        let Self { thread, name, correlation_id, handles, .. } = self;
        ApiCall { thread, name, time, correlation_id, handles }
    }
}

/// The direction of a memory copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CopyDirection {
    /// From host memory to device memory.
    #[serde(rename = "ToDevice")]
    HostToDevice,
    /// From device memory to host memory.
    #[serde(rename = "ToHost")]
    DeviceToHost,
    /// From device to device, or from host to host.
    #[serde(rename = "Within")]
    SameSide,
}

impl CopyDirection {
    /// Returns the direction of a copy, given whether its source and its destination are host memory.
    pub fn from_endpoints(source_is_host: bool, destination_is_host: bool) -> Self {
        match (source_is_host, destination_is_host) {
            (true, false) => Self::HostToDevice,
            (false, true) => Self::DeviceToHost,
            _ => Self::SameSide,
        }
    }
}

/// What a [`GpuOperation`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum GpuOperationKind {
    /// A kernel, with its name.
    Kernel(StringId),
    /// A memory copy.
    Copy {
        /// Its direction.
        direction: CopyDirection,
        /// Whether its host memory is pageable rather than pinned.
        pageable: bool,
        /// Its size.
        bytes: u64,
    },
    /// A memset. It serializes as a newtype variant.
    #[serde(with = "u64")]
    Memset {
        /// Its size.
        bytes: u64,
    },
    /// A whole graph launch, from a tool that did not trace the graph's nodes.
    Graph,
}

/// A kernel, copy, memset or graph that ran on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct GpuOperation<Time = Interval> {
    /// What it does.
    pub kind: GpuOperationKind,
    /// The device that ran it.
    pub device: DeviceId,
    /// The stream that it ran on.
    pub stream: StreamId,
    /// When it ran on the device.
    pub time: Time,
    /// The correlation id of the API call that launched it.
    pub correlation_id: CorrelationId,
}

impl<Time> GpuOperation<Time> {
    /// Returns the same operation with `time` in place of its own.
    pub fn with_time<NewTime>(self, time: NewTime) -> GpuOperation<NewTime> {
        let Self { kind, device, stream, correlation_id, .. } = self;
        GpuOperation { kind, device, stream, time, correlation_id }
    }
}
