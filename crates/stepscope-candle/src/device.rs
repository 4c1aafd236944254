//! Attaches a candle device's stream to stepscope.

use std::sync::Arc;

use candle_core::{CudaDevice, Device};

/// Attaches the stream of `device` to the calling thread, so that the thread's ranges get GPU times.
///
/// Call it on each thread that trains, since candle uses a separate stream per thread. It does nothing for a
/// non-CUDA device.
pub fn attach(device: &Device) {
    if let Device::Cuda(device) = device {
        stepscope::cuda::attach(&device.cuda_stream());
    }
}

/// A fallback for the inherent method that candle has only with its `cuda` feature, which takes precedence if present.
/// With a `cuda` feature in this crate instead, a user who forgot to enable it would silently get no GPU times.
#[allow(dead_code, reason = "whether it is used depends on candle's features")]
trait CudaStreamFallback {
    fn cuda_stream<Stream>(&self) -> Arc<Stream> {
        unreachable!("candle creates no CUDA device without its `cuda` feature")
    }
}

impl CudaStreamFallback for CudaDevice {}
