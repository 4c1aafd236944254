//! The measurements behind each kind of finding.
//!
//! Amounts are per step unless a field says otherwise. A list of locations is never empty, and starts with the one that
//! costs most.

use stepscope_model::Nanoseconds;
use stepscope_profile::{PythonFunction, Role};

mod ranks;
mod variation;

pub use self::ranks::{Collective, Communication, MatchedSteps, RotatingStraggler, Straggler};
pub use self::variation::{CpuContention, CpuDelayKind, SlowStepCause, SlowSteps, Slowdown};
use crate::location::Location;
use crate::metrics::TransferKind;

/// The cause of a slow step, and the measurements that show it.
#[derive(Clone, Debug, PartialEq)]
pub enum Evidence {
    /// The host blocks on the GPU, whose queue is then empty.
    Sync(SyncWait),
    /// The stepping thread runs long code that launches nothing.
    HostWork(HostWork),
    /// The stepping thread waits for loader threads.
    LoaderWait(LoaderWait),
    /// The host launches operations more slowly than the GPU runs them.
    LaunchBound(LaunchBound),
    /// Device memory is allocated or freed in the step.
    Allocation(BlockingCalls),
    /// GPU code is compiled or loaded in the step.
    Compilation(BlockingCalls),
    /// A large copy uses pageable memory.
    PageableCopy(PageableCopy),
    /// Some steps take far longer than the others.
    SlowSteps(SlowSteps),
    /// The step time rises at one step, and stays there.
    Slowdown(Slowdown),
    /// The operating system keeps the stepping thread from running.
    CpuContention(CpuContention),
    /// The other ranks wait for one rank.
    Straggler(Straggler),
    /// The ranks wait for a different one of them from step to step.
    RotatingStraggler(RotatingStraggler),
    /// Communication does not overlap compute.
    Communication(Communication),
    /// Traced kernels show that the GPU is busy for most of the step.
    GpuBusy(GpuBusy),
    /// The GPU is busy for most of the step, and mostly with copies between host and device.
    CopyBound(CopyBound),
    /// No kernels were traced, but timing events show that the GPU always has work queued.
    GpuBacklog(GpuBacklog),
}

/// The evidence for [`Evidence::Sync`].
#[derive(Clone, Debug, PartialEq)]
pub struct SyncWait {
    /// Where the host blocks.
    pub locations: Vec<Location>,
    /// The API functions called in the first two locations, sorted.
    pub functions: Vec<String>,
    /// The Python function that blocks in the first location, if the trace has stacks.
    pub python_caller: Option<PythonFunction>,
    /// The mean number of waits.
    pub call_count: f64,
    /// How long the host blocks.
    pub wait_ns: Nanoseconds,
    /// Whether the wait may only order two streams: the step uses several, and the call is no copy.
    pub may_order_streams: bool,
}

/// The evidence for [`Evidence::HostWork`].
#[derive(Clone, Debug, PartialEq)]
pub struct HostWork {
    /// Where the code runs.
    pub location: Location,
    /// The role of the innermost range around it that has one.
    pub role: Option<Role>,
    /// Its host time per step.
    pub work_ns: Nanoseconds,
    /// How it lengthens the step.
    pub effect: HostWorkEffect,
    /// Whether other code in the same range launches GPU work.
    pub has_gpu_launches: bool,
    /// The background threads that would take it off the critical path.
    pub required_threads: RequiredThreads,
    /// The duration up to which it would overlap GPU work and cost nothing, unless that is negligible.
    pub overlappable_ns: Option<Nanoseconds>,
}

/// How host work lengthens a step. Each variant holds a fraction of the step time.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HostWorkEffect {
    /// The GPU is idle during the work.
    GpuIdle(f64),
    /// The GPU is mostly busy, but the work delays launches that could have run concurrently.
    LaunchDelay(f64),
}

/// The number of threads that would complete some host work within the predicted step time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RequiredThreads {
    /// The total, including those that already do the work.
    pub count: u64,
    /// Whether a typical machine has enough spare cores for the additional threads.
    pub is_practical: bool,
}

/// The evidence for [`Evidence::LoaderWait`].
#[derive(Clone, Debug, PartialEq)]
pub struct LoaderWait {
    /// Where the stepping thread waits.
    pub wait_location: Location,
    /// The fraction of the step time that the wait costs.
    pub wait_fraction: f64,
    /// The range in which the loader threads spend most time.
    pub loader_location: Location,
    /// The number of loader threads that run concurrently.
    pub thread_count: u64,
    /// The fraction of their time in which they are busy.
    pub busy_fraction: f64,
    /// Whether they also work while the loop does not wait for them.
    pub is_prefetching: bool,
    /// The loader threads that would remove the wait.
    pub required_threads: RequiredThreads,
}

/// The evidence for [`Evidence::LaunchBound`].
#[derive(Clone, Debug, PartialEq)]
pub struct LaunchBound {
    /// The number of GPU operations.
    pub operation_count: u64,
    /// The median duration of one operation.
    pub median_operation_ns: Nanoseconds,
    /// The CPU time per launch, including the code between launches.
    pub cpu_ns_per_launch: Nanoseconds,
    /// The phase that launches most operations.
    pub top_location: Location,
    /// The number that it launches.
    pub top_operation_count: u64,
    /// The change that the finding's prediction is for.
    pub remedy: LaunchRemedy,
}

/// A way to spend less CPU time on launches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LaunchRemedy {
    /// Replay the whole step as a CUDA graph.
    CudaGraph,
    /// Update all parameters in a few kernels.
    FusedOptimizer {
        /// The step time with a CUDA graph instead.
        graph_step_ns: Nanoseconds,
    },
}

/// The evidence for [`Evidence::CopyBound`].
#[derive(Clone, Debug, PartialEq)]
pub struct CopyBound {
    /// The direction whose copies take longest.
    pub direction: TransferKind,
    /// The fraction of the step time that they take.
    pub step_fraction: f64,
    /// Their mean total size.
    pub bytes: f64,
    /// Their bandwidth.
    pub bytes_per_second: f64,
}

/// The evidence for [`Evidence::Allocation`] and [`Evidence::Compilation`].
#[derive(Clone, Debug, PartialEq)]
pub struct BlockingCalls {
    /// Where the calls are made.
    pub locations: Vec<Location>,
    /// The API functions called in the first two locations, sorted.
    pub functions: Vec<String>,
    /// The mean number of calls.
    pub call_count: f64,
    /// How long they block the host.
    pub host_ns: Nanoseconds,
}

/// The evidence for [`Evidence::PageableCopy`].
#[derive(Clone, Debug, PartialEq)]
pub struct PageableCopy {
    /// Where the copies are made.
    pub locations: Vec<Location>,
    /// The mean number of bytes copied.
    pub bytes: f64,
    /// How long the copies block the host.
    pub host_ns: Nanoseconds,
}

/// The evidence for [`Evidence::GpuBusy`].
#[derive(Clone, Debug, PartialEq)]
pub struct GpuBusy {
    /// The fraction of the step time in which the GPU is busy.
    pub busy_fraction: f64,
    /// Whether the step would be about as long if the host took no time at all.
    pub is_saturated: bool,
    /// Up to two kernels with the most total time.
    pub top_kernels: Vec<KernelShare>,
}

/// One kernel's part of all kernel time.
#[derive(Clone, Debug, PartialEq)]
pub struct KernelShare {
    /// The kernel's short name.
    pub name: String,
    /// Its total time divided by that of all kernels.
    pub fraction: f64,
}

/// The evidence for [`Evidence::GpuBacklog`].
#[derive(Clone, Debug, PartialEq)]
pub struct GpuBacklog {
    /// How long after the host the GPU reaches the end of a range, on average.
    pub queue_lag_ns: Nanoseconds,
}
