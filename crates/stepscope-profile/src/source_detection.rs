//! Detecting a process's framework and GPU vendor from *markers*: prefixes of the names of threads, ranges, functions,
//! kernels and devices that only one of them uses. An importer knows the tracer from the file's format.

use stepscope_format::NodeKind;

use crate::{Framework, GpuVendor, Process, Tracer};

/// The markers of each framework. The first framework that has a marker in the input is the process's.
#[rustfmt::skip]
const FRAMEWORK_MARKERS: [(Framework, &[&str]); 5] = [
    (Framework::PyTorch, &["aten::", "autograd::engine", "pt_autograd", "at::native::", "triton_poi_", "triton_red_"]),
    // JAX comes first, because its traces also have names from the runtime that it shares with TensorFlow.
    (Framework::Jax, &["PjitFunction", "PjRt", "jit_", "jit("]),
    (Framework::TensorFlow, &["tensorflow::", "EagerExecute", "TFE_", "IteratorGetNext", "tf_Compute", "tf_data_"]),
    // cubecl's fusion and device threads.
    (Framework::Burn, &["DSU-", "DSD-", "elemwise_fuse"]),
    (Framework::Candle, &["badd_", "bmul_", "bsub_", "bdiv_", "ucopy_", "usqr_", "fast_sum_", "const_set_", "copy2d_"]),
];

/// The markers of each vendor, in order of precedence: ROCm's libraries keep some of CUDA's names.
const VENDOR_MARKERS: [(GpuVendor, &[&str]); 2] = [
    (GpuVendor::Amd, &["AMD ", "hipLaunch", "hipExt", "hipModule", "hipGraph", "hipMem"]),
    (GpuVendor::Nvidia, &["NVIDIA ", "Tesla ", "cudaLaunch", "cudaGraph", "cudaMem", "cuLaunch", "cuGraph", "cuMem"]),
];

/// Sets the framework and the vendor of `process`, unless they are already known.
pub(crate) fn detect_source(process: &mut Process) {
    let Process { source, summary, tables, timeline, .. } = process;
    let gpu_names = timeline.names.iter().map(|name| name.trim_start_matches("void "));
    if source.framework == Framework::Unknown {
        let nodes = summary.nodes.iter().filter(|node| node.kind != NodeKind::Mark);
        let names = gpu_names.clone().chain(nodes.map(|node| node.name.as_str()));
        let default = match source.tracer {
            // The recorder attaches to cudarc's streams.
            Tracer::Stepscope if !timeline.operations.is_empty() => Framework::Cudarc,
            _ => Framework::Unknown,
        };
        source.framework = find_by_marker(&FRAMEWORK_MARKERS, names).unwrap_or(default);
    }
    if source.vendor == GpuVendor::Unknown {
        let names = gpu_names.chain(tables.devices.iter().map(|device| device.name.as_str()));
        source.vendor = find_by_marker(&VENDOR_MARKERS, names).unwrap_or_default();
    }
}

/// Returns the first value in `table` that has a marker with which one of `names` starts.
fn find_by_marker<'a, T: Copy>(table: &[(T, &[&str])], names: impl Iterator<Item = &'a str> + Clone) -> Option<T> {
    let is_present = |markers: &[&str]| names.clone().any(|name| markers.iter().any(|marker| name.starts_with(marker)));
    table.iter().find(|(_, markers)| is_present(markers)).map(|&(value, _)| value)
}
