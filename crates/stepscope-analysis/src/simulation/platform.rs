//! Properties of CUDA and of the hardware, for what a trace cannot show.

/// The number of operations that a stream queues before a launch blocks, unless the trace shows more.
pub(super) const LAUNCH_QUEUE_CAPACITY: usize = 1024;
/// The delay between consecutive operations of a stream, if no operation of the trace was queued behind another.
pub(super) const STREAM_GAP_NS: f32 = 1000.0;
/// The delay between consecutive kernels of a CUDA graph.
pub(super) const CUDA_GRAPH_GAP_NS: f32 = 600.0;
/// The host time to launch a whole CUDA graph.
pub(super) const CUDA_GRAPH_LAUNCH_NS: f64 = 20_000.0;

/// Returns the bandwidth that pinned copies reach on the bus of `device_names`, in bytes per nanosecond.
pub(super) fn get_bus_bandwidth(device_names: &[String]) -> f64 {
    const PCIE_4_BYTES_PER_NS: f64 = 24.0;
    const PCIE_5_DEVICES: [&str; 8] = ["H100", "H200", "H800", "B100", "B200", "B300", "RTX 50", "MI3"];
    let has_pcie_5 = device_names.iter().any(|device| PCIE_5_DEVICES.iter().any(|name| device.contains(name)));
    if has_pcie_5 { 2.0 * PCIE_4_BYTES_PER_NS } else { PCIE_4_BYTES_PER_NS }
}
