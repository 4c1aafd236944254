//! The remedy for each topic of advice, in the terms of each framework and vendor.
//!
//! A remedy is an imperative sentence without its full stop. In it, `{threads}` stands for a number of threads,
//! `{speedup}` for the factor by which batches have to come faster, and `{graph}` for the vendor's name of a graph.

use stepscope_profile::Framework::{self, Burn, Candle, Cudarc, Jax, PyTorch, TensorFlow};
use stepscope_profile::GpuVendor;

/// What a piece of advice is about.
#[derive(Clone, Copy, Debug)]
pub(super) enum Topic {
    ReadBack,
    StreamOrdering,
    Prefetch,
    Graph,
    FusedOptimizer,
    Allocation,
    PinnedMemory,
    Compilation,
    GpuWork,
}

/// The remedies of one topic.
struct Remedies {
    by_framework: &'static [(Framework, &'static str)],
    /// The remedy for any other framework.
    default: &'static str,
}

const READ_BACK: Remedies = Remedies {
    by_framework: &[
        (
            Cudarc,
            "Keep the value on the device and call `clone_dtoh` every hundred steps, or copy it to `alloc_pinned` memory and read it a step later",
        ),
        (Candle, "Keep the values in tensors, and call `to_scalar` or `to_vec1` every hundred steps"),
        (Burn, "Keep the values in tensors, and call `into_scalar` or `into_data` every hundred steps"),
        (PyTorch, "Keep the values in tensors, and call `.item()`, `.cpu()` or `synchronize()` every hundred steps"),
        (
            Jax,
            "Keep the values in arrays, and call `float()`, `jax.device_get` or `block_until_ready` every hundred steps",
        ),
        (TensorFlow, "Keep the values in tensors, and call `.numpy()` every hundred steps"),
    ],
    default: "Keep the value on the device and read it every hundred steps, or copy it to pinned memory and read it a step later",
};

const STREAM_ORDERING: Remedies = Remedies {
    by_framework: &[
        (Cudarc, "use `CudaStream::join`"),
        (Candle, "use cudarc's `CudaStream::join`"),
        (PyTorch, "use `Stream.wait_stream`"),
    ],
    default: "make one wait for an event of the other",
};

const PREFETCH: Remedies = Remedies {
    by_framework: &[
        (Burn, "Multiply the loader's `num_workers` by {speedup}, counting none as 1"),
        (PyTorch, "Multiply the `DataLoader`'s `num_workers` by {speedup}, counting 0 as 1"),
        (Jax, "Prefetch batches on {threads}, and call `jax.device_put` there"),
        (TensorFlow, "Multiply the `num_parallel_calls` of `Dataset.map` by {speedup}, and end with `prefetch`"),
    ],
    default: "Prefetch on {threads}, behind a bounded channel",
};

const GRAPH: Remedies = Remedies {
    by_framework: &[
        (Cudarc, "Capture the step with `CudaStream::begin_capture`, and replay it as a {graph}"),
        (
            Candle,
            "Pad batches to a fixed shape, capture the step on the device's stream with cudarc's `begin_capture`, and replay it as a {graph}",
        ),
        (Burn, "Enable the `fusion` feature and enlarge the batch. At best the step runs as a {graph} would"),
        (PyTorch, "Capture the step with `torch.cuda.graph` and replay it as a {graph}, which needs fixed shapes"),
        (Jax, "Put the whole step in one `jax.jit` function. At best it runs as a {graph} would"),
        (TensorFlow, "Put the whole step in one `tf.function(jit_compile=True)`. At best it runs as a {graph} would"),
    ],
    default: "Capture the step and replay it as a {graph}, which needs fixed shapes",
};

const FUSED_OPTIMIZER: Remedies = Remedies {
    by_framework: &[
        (Candle, "Update each parameter in one kernel (a `CustomOp`), or keep them all in one `Var`"),
        (PyTorch, "Create the optimizer with `fused=True`"),
        (Jax, "Put the update in the step's `jax.jit` function"),
    ],
    default: "Fuse the optimizer, so that a few kernels update all parameters",
};

const ALLOCATION: Remedies = Remedies {
    by_framework: &[
        (
            Candle,
            "Keep shapes fixed, and raise the memory pool's `CU_MEMPOOL_ATTR_RELEASE_THRESHOLD` so that a sync frees nothing",
        ),
        (
            PyTorch,
            "Remove any `torch.cuda.empty_cache()`, and keep shapes fixed or set `PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True`",
        ),
        (Jax, "Leave `XLA_PYTHON_CLIENT_ALLOCATOR` and `XLA_PYTHON_CLIENT_PREALLOCATE` at their defaults"),
    ],
    default: "Allocate the buffer once, before the loop, and reuse it",
};

const PINNED_MEMORY: Remedies = Remedies {
    by_framework: &[
        (Cudarc, "Copy through pinned memory (`alloc_pinned`), and do not wait for the copy"),
        (
            Candle,
            "Copy through pinned memory (cudarc's `alloc_pinned`, on the device's stream), and do not wait for the copy",
        ),
        (
            PyTorch,
            "Set `pin_memory=True` on the `DataLoader` or call `.pin_memory()`, and copy with `.to(device, non_blocking=True)`",
        ),
        (Jax, "Call `jax.device_put` a step ahead, on another thread"),
    ],
    default: "Copy through pinned memory, and do not wait for the copy",
};

const COMPILATION: Remedies = Remedies {
    by_framework: &[
        (Burn, "Pad batches to a few fixed shapes, since each new one is compiled and autotuned"),
        (
            PyTorch,
            "Pad batches to a few fixed shapes, or use `torch.compile(dynamic=True)`. `TORCH_LOGS=recompiles` gives the reason",
        ),
        (Jax, "Pad batches to a few fixed shapes. `JAX_LOG_COMPILES=1` shows what is compiled"),
    ],
    default: "Load each module once, before the loop",
};

const GPU_WORK: Remedies = Remedies {
    by_framework: &[(PyTorch, "try `torch.autocast` or `torch.compile`")],
    default: "try lower precision or fused kernels",
};

/// Returns the remedy for `topic` in the terms of `framework`.
pub(super) fn get_remedy(topic: Topic, framework: Framework) -> &'static str {
    let remedies = match topic {
        Topic::ReadBack => READ_BACK,
        Topic::StreamOrdering => STREAM_ORDERING,
        Topic::Prefetch => PREFETCH,
        Topic::Graph => GRAPH,
        Topic::FusedOptimizer => FUSED_OPTIMIZER,
        Topic::Allocation => ALLOCATION,
        Topic::PinnedMemory => PINNED_MEMORY,
        Topic::Compilation => COMPILATION,
        Topic::GpuWork => GPU_WORK,
    };
    remedies.by_framework.iter().find(|&&(key, _)| key == framework).map_or(remedies.default, |&(_, remedy)| remedy)
}

/// What a vendor calls its tools.
pub(super) struct VendorTerms {
    pub(super) graph: &'static str,
    pub(super) kernel_profiler: &'static str,
}

pub(super) fn get_vendor_terms(vendor: GpuVendor) -> VendorTerms {
    match vendor {
        GpuVendor::Nvidia => VendorTerms { graph: "CUDA graph", kernel_profiler: "Nsight Compute" },
        GpuVendor::Amd => VendorTerms { graph: "HIP graph", kernel_profiler: "ROCm Compute Profiler" },
        GpuVendor::Unknown => VendorTerms { graph: "graph", kernel_profiler: "a kernel profiler" },
    }
}
