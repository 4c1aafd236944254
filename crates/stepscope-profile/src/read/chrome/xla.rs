//! The conventions of the profiler that JAX and TensorFlow share.
//!
//! Its events have no category. Each GPU is a process called `/device:GPU:N`. The threads of that process whose names
//! start with `Stream #` hold the operations, and the others repeat them by HLO module, operator or step. A host event
//! that has a `correlation_id` is an API call, and one that launches is named after its operation.

use stepscope_model::{CopyDirection, DeviceId, GpuOperationKind};

use super::event::{Arguments, Scalar};

/// The process of the host's threads has a name that ends with this.
pub(super) const HOST_PROCESS_SUFFIX: &str = "/host:CPU";
pub(super) const STREAM_THREAD_PREFIX: &str = "Stream #";
/// The name of a Python frame starts with this.
pub(super) const FRAME_PREFIX: &[u8] = b"$";

/// The names that the profiler gives to calls other than kernel launches, and the function that each stands for.
const FUNCTIONS_BY_PREFIX: [(&str, &str); 6] = [
    ("Memcpy", "cuMemcpyAsync"),
    ("Memset", "cuMemsetAsync"),
    ("MemoryAlloc", "cuMemAlloc"),
    ("MemoryFree", "cuMemFree"),
    ("HostRegister", "cuMemHostRegister"),
    ("HostUnregister", "cuMemHostUnregister"),
];

/// Returns the GPU that the process called `process_name` stands for, if it is one.
pub(super) fn parse_device(process_name: &str) -> Option<DeviceId> {
    let (_, suffix) = process_name.split_once("/device:GPU:")?;
    suffix.split(' ').next()?.parse().ok().map(DeviceId)
}

/// Returns the API function of the call whose event is called `event_name`.
pub(super) fn get_function_name(event_name: &str) -> &str {
    let after_api_prefix = ["cuda", "cu", "hip"].iter().find_map(|prefix| event_name.strip_prefix(prefix));
    if after_api_prefix.is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_uppercase())) {
        // For example, `cuGraphLaunch (CudaGraph:2)`.
        return event_name.split(' ').next().unwrap_or(event_name);
    }
    let function = FUNCTIONS_BY_PREFIX.iter().find(|(prefix, _)| event_name.starts_with(prefix));
    function.map_or("cuLaunchKernel", |(_, function)| function)
}

/// Returns the copy or the memset that a stream's event called `name` stands for, or `None` if it is a kernel.
pub(super) fn parse_transfer(name: &str, arguments: Arguments<'_>) -> Option<GpuOperationKind> {
    // For example, `kind_src:pinned kind_dst:device size:4096 dest:0 async:1`.
    let details = arguments.memcpy_details.or(arguments.memset_details).map_or("", Scalar::as_str);
    let find_size = |key: &str| details.split(' ').find_map(|field| field.strip_prefix(key)?.parse().ok()).unwrap_or(0);
    if name.starts_with("Memset") {
        return Some(GpuOperationKind::Memset { bytes: find_size("num_bytes:") });
    }
    let endpoints = name.strip_prefix("Memcpy")?;
    Some(GpuOperationKind::Copy {
        direction: CopyDirection::from_endpoints(endpoints.starts_with("H2"), endpoints.ends_with("2H")),
        pageable: details.contains(":pageable"),
        bytes: find_size("size:"),
    })
}
