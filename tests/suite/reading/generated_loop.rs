//! Random training loops whose truth is known by construction.
//!
//! A *healthy* loop launches its kernels far faster than the GPU runs them, and hides its loading behind them. A *fault*
//! is added with a size that costs at least a tenth of the step. [`SyntheticTrace`] runs the loop on clocks of its own,
//! so the same loop without its fault gives the true gain.

use fastrand::Rng;
use serde_json::Value;
use stepscope_analysis::FindingKind;
use stepscope_tests::{CallMode, SyntheticTrace};

const STEP_COUNT: u64 = 8;
/// The bandwidth of pinned copies on a GPU of unknown model.
const PINNED_BYTES_PER_US: u64 = 24_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    SlowLoader,
    ReadBack,
    Free,
    PageableUpload,
    ModuleLoad,
    SlowLaunches,
}

impl Fault {
    pub(super) const ALL: [Self; 6] =
        [Self::SlowLoader, Self::ReadBack, Self::Free, Self::PageableUpload, Self::ModuleLoad, Self::SlowLaunches];

    pub(super) fn get_finding_kind(self) -> FindingKind {
        match self {
            Self::SlowLoader => FindingKind::HostWork,
            Self::ReadBack => FindingKind::Sync,
            Self::Free => FindingKind::Allocation,
            Self::PageableUpload => FindingKind::PageableCopy,
            Self::ModuleLoad => FindingKind::Compilation,
            Self::SlowLaunches => FindingKind::LaunchBound,
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct GeneratedLoop {
    seed: u64,
    pub(super) fault: Option<Fault>,
    /// The kernels of the forward pass. The backward pass has twice as many, and the optimizer has one.
    forward_kernel_count: u64,
    kernel_us: u64,
    /// How much a step's kernels may differ from `kernel_us`, in percent.
    batch_variation: u64,
    /// The time of loading, as a percentage of the GPU's work.
    loading_percentage: u64,
    /// The size of the fault, as a percentage of the GPU's work.
    fault_percentage: u64,
    /// Whether the backward pass runs on a second stream.
    has_second_stream: bool,
}

impl GeneratedLoop {
    pub(super) fn new(seed: u64, fault: Option<Fault>) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            seed,
            fault,
            forward_kernel_count: rng.u64(3..8),
            kernel_us: rng.u64(100..2000),
            // The advice for slow launches is a graph, which has one shape.
            batch_variation: rng.u64(0..=20) * u64::from(fault != Some(Fault::SlowLaunches)),
            loading_percentage: rng.u64(15..55),
            fault_percentage: rng.u64(20..200),
            has_second_stream: rng.bool(),
        }
    }

    /// Returns the trace of the loop with its fault.
    pub(super) fn run(&self) -> SyntheticTrace {
        SyntheticTrace::with_steps(STEP_COUNT, |trace, number| self.add_step(trace, number, self.fault))
    }

    /// Returns the trace of the loop once the advice for its fault has been followed.
    pub(super) fn run_fixed(&self) -> SyntheticTrace {
        SyntheticTrace::with_steps(STEP_COUNT, |trace, number| self.add_step(trace, number, None))
    }

    fn add_step(&self, trace: &mut SyntheticTrace, number: u64, fault: Option<Fault>) {
        let mut rng = Rng::with_seed(self.seed * STEP_COUNT + number);
        let gpu_work_us = self.kernel_us * (3 * self.forward_kernel_count + 1);
        let fault_us = gpu_work_us * self.fault_percentage / 100;
        let loading_us = match fault {
            Some(Fault::SlowLoader) => gpu_work_us + fault_us,
            _ => gpu_work_us * self.loading_percentage / 100,
        };
        trace.add_host_work("data.load", loading_us * rng.u64(95..=105) / 100);
        if self.fault == Some(Fault::PageableUpload) {
            let bytes = fault_us / 4 * PINNED_BYTES_PER_US;
            match fault {
                Some(_) => trace.add_copy("upload", "HtoD (Pageable -> Device)", bytes, fault_us, CallMode::Blocking),
                None => trace.add_copy("upload", "HtoD (Pinned -> Device)", bytes, fault_us / 4, CallMode::Async),
            }
        }

        let batch_kernel_us = self.kernel_us * rng.u64(100 - self.batch_variation..=100 + self.batch_variation) / 100;
        let dispatch_us = match fault {
            Some(Fault::SlowLaunches) => self.kernel_us * (250 + self.fault_percentage) / 100,
            _ => 0,
        };
        let mut add_phase = |trace: &mut SyntheticTrace, name: &str, kernel_count: u64, stream: usize| {
            trace.add_range(name, |trace| {
                if trace.stream != stream {
                    trace.stream = stream;
                    trace.add_api_call("cudaStreamWaitEvent", 1, CallMode::Async);
                    trace.join_streams();
                }
                for _ in 0..kernel_count {
                    trace.add_api_call("cudaMallocAsync", rng.u64(1..4), CallMode::Async);
                    trace.add_host_code(dispatch_us + rng.u64(0..10));
                    trace.add_kernel("gemm", batch_kernel_us * rng.u64(90..=110) / 100);
                }
            });
        };
        add_phase(trace, "forward", self.forward_kernel_count, 0);
        add_phase(trace, "backward", 2 * self.forward_kernel_count, usize::from(self.has_second_stream));
        add_phase(trace, "optimizer", 1, 0);

        match fault {
            Some(Fault::ReadBack) => trace.add_readback("log"),
            Some(Fault::Free) => trace.add_blocking_call("scratch", "cudaFree", fault_us),
            Some(Fault::ModuleLoad) => trace.add_range("compile", |trace| {
                trace.add_api_call("cuModuleLoadData", gpu_work_us + fault_us, CallMode::Async);
            }),
            _ => {}
        }
    }
}

/// The GPU's time in the mean step of a trace, in nanoseconds.
pub(super) struct GpuTimes {
    /// The total duration of the operations.
    pub(super) work_ns: f64,
    /// The time from the first operation's start to the last one's end.
    pub(super) elapsed_ns: f64,
}

impl GpuTimes {
    pub(super) fn measure(trace: &SyntheticTrace) -> Self {
        let get_ns = |event: &Value, key: &str| 1000.0 * event[key].as_f64().unwrap();
        let operations: Vec<_> = trace.events.iter().filter(|event| is_operation(event)).collect();
        let last = operations[operations.len() - 1];
        let elapsed_ns = get_ns(last, "ts") + get_ns(last, "dur") - get_ns(operations[0], "ts");
        let work_ns: f64 = operations.iter().map(|operation| get_ns(operation, "dur")).sum();
        Self { work_ns: work_ns / STEP_COUNT as f64, elapsed_ns: elapsed_ns / STEP_COUNT as f64 }
    }
}

pub(super) fn is_operation(event: &Value) -> bool {
    event["cat"] == "kernel" || event["cat"] == "gpu_memcpy"
}
