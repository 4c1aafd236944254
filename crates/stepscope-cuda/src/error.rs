//! The error type of the CUDA back end.

/// Why a CUDA operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver's library could not be loaded.
    #[error("no CUDA driver was found ({0})")]
    NoDriver(String),
    /// The driver lacks the named function.
    #[error("the CUDA driver is too old: it has no `{0}`; upgrade it")]
    OldDriver(&'static str),
    /// The driver is installed, but reports no GPU.
    #[error("the CUDA driver sees no device; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoDevice,
    /// The calling thread has no current context.
    #[error(
        "a thread has no CUDA context; if its GPU work is launched elsewhere, \
         call `stepscope::cuda::attach` or `stepscope::set_device`"
    )]
    NoContext,
    /// CUPTI is not installed in a version, up to the given one, that the driver can work with.
    #[error(
        "CUPTI was not found; install the CUDA toolkit's `cuda-cupti` package, \
         or put the directory that holds libcupti.so.{0} on LD_LIBRARY_PATH"
    )]
    NoCupti(u32),
    /// CUPTI lacks the named function.
    #[error("CUPTI is too old: it has no `{0}`")]
    OldCupti(&'static str),
    /// CUPTI serves one profiler at a time.
    #[error("another profiler, such as nsys, is using CUPTI")]
    CuptiInUse,
    /// Attaching CUPTI blocks every thread's launches until enqueued work completes, which a collective never would.
    #[error(
        "attaching CUPTI could deadlock a process that uses several GPUs; set STEPSCOPE_KERNELS, \
         and reach an annotation such as `stepscope::mark!(\"start\")` before the second GPU is used"
    )]
    AttachCouldDeadlock,
    /// Detaching CUPTI blocks launches in the same way.
    #[error("detaching CUPTI could deadlock a process that uses several GPUs")]
    DetachCouldDeadlock,
    /// This CUPTI cannot be detached safely.
    #[error("detaching CUPTI before version 12.6 can crash a program that uses CUDA graphs")]
    DetachCouldCrash,
    /// A call failed.
    #[error("`{call}` failed with {name} ({code})")]
    Call {
        /// The function.
        call: &'static str,
        /// Its result code.
        code: u32,
        /// The name of that code.
        name: String,
    },
}
