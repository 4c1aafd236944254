//! What produced a process's events: the tracer, the framework and the GPU's vendor.

use serde::{Deserialize, Serialize};

/// What produced a process's events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    /// The tool that recorded them.
    pub tracer: Tracer,
    /// The library through which the program used the GPU.
    pub framework: Framework,
    /// The GPU's vendor.
    pub vendor: GpuVendor,
}

/// A tool that records events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracer {
    /// stepscope's own recorder.
    #[default]
    Stepscope,
    /// Nsight Systems.
    Nsys,
    /// Kineto, which is `torch.profiler`. Each of its options adds host time to every operator.
    Kineto {
        /// Whether it recorded Python function calls.
        with_stacks: bool,
        /// Whether it recorded the shapes of operators' inputs.
        with_shapes: bool,
    },
    /// The profiler that JAX and TensorFlow share.
    Xla,
    /// Another writer of Chrome trace JSON.
    Other,
}

/// A library through which a program uses the GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Framework {
    /// cudarc, with none of the frameworks that build on it.
    Cudarc,
    /// candle.
    Candle,
    /// burn.
    Burn,
    /// PyTorch.
    PyTorch,
    /// JAX.
    Jax,
    /// TensorFlow.
    TensorFlow,
    /// The input has no evidence of any.
    #[default]
    Unknown,
}

/// The vendor of a GPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GpuVendor {
    /// NVIDIA, with CUDA.
    Nvidia,
    /// AMD, with ROCm.
    Amd,
    /// The input has no evidence of either.
    #[default]
    Unknown,
}
