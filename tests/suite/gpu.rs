//! The CUDA back end on a real GPU.

#![expect(unsafe_code, reason = "the tests launch kernels and query the driver's state")]

use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaFunction, CudaStream, DriverError, LaunchConfig, PushKernelArg, result};
use stepscope::{cuda, range};
use stepscope_tests::{Child, Driver, Observed};

/// A kernel that busy-waits for `duration_ns`.
const SPIN_PTX: &str = "
.version 7.0
.target sm_50
.address_size 64
.entry spin(.param .u64 duration_ns) {
    .reg .u64 now, end;
    .reg .pred is_before_end;
    ld.param.u64 end, [duration_ns];
    mov.u64 now, %globaltimer;
    add.u64 end, end, now;
poll:
    mov.u64 now, %globaltimer;
    setp.lt.u64 is_before_end, now, end;
    @is_before_end bra poll;
}";

/// A stream, with the spin kernel loaded in its context.
pub(crate) struct Spinner {
    pub(crate) stream: Arc<CudaStream>,
    kernel: CudaFunction,
}

impl Spinner {
    /// Creates a spinner on a new stream of device 0.
    pub(crate) fn new() -> Self {
        Self::on(CudaContext::new(0).unwrap().new_stream().unwrap())
    }

    /// Creates a spinner on `stream`, and runs the kernel once so that later launches do not load it.
    pub(crate) fn on(stream: Arc<CudaStream>) -> Self {
        let kernel = stream.context().load_module(SPIN_PTX.into()).unwrap().load_function("spin").unwrap();
        let spinner = Self { stream, kernel };
        spinner.spin_us(1);
        spinner.stream.synchronize().unwrap();
        spinner
    }

    /// Launches a kernel that runs for `microseconds`.
    pub(crate) fn spin_us(&self, microseconds: u64) {
        let config = LaunchConfig { grid_dim: (1, 1, 1), block_dim: (1, 1, 1), shared_mem_bytes: 0 };
        // SAFETY: the kernel takes one `u64` and accesses no memory.
        unsafe { self.stream.launch_builder(&self.kernel).arg(&(microseconds * 1000)).launch(config) }.unwrap();
    }

    /// Captures what `work` launches into a graph, and panics if the capture was invalidated.
    pub(crate) fn capture(&self, work: impl FnOnce()) -> cudarc::driver::CudaGraph {
        self.stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL).unwrap();
        work();
        let flags = CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        self.stream.end_capture(flags).unwrap().unwrap()
    }
}

fn run_on_gpu(scenario: impl FnOnce()) -> Observed {
    Child::with_tool().driver(Driver::Real).run(scenario)
}

fn get_duration_ms(observed: &Observed, name: &str) -> u64 {
    observed.only(name).nanoseconds / 1_000_000
}

#[test]
#[ignore = "needs a GPU"]
fn a_synced_range_lasts_as_long_as_its_own_gpu_work() {
    let observed = run_on_gpu(|| {
        let gpu = Spinner::new();
        range!("unsynced", { gpu.spin_us(200_000) });
        range!("synced", sync, { gpu.spin_us(50_000) });
        std::thread::spawn(move || {
            gpu.spin_us(50_000);
            gpu.stream.context().record_err::<()>(Err(DriverError(sys::CUresult::CUDA_ERROR_UNKNOWN)));
            // SAFETY: null unbinds the context.
            unsafe { result::ctx::set_current(std::ptr::null_mut()) }.unwrap();
            cuda::attach(&gpu.stream);
            range!("around attached", { range!("attached", sync, {}) });
            assert_eq!(result::ctx::get_current().unwrap(), None);
            assert!(gpu.stream.context().check_err().is_err(), "the sync cleared the context's stored error");
        })
        .join()
        .unwrap();
    });
    assert!(get_duration_ms(&observed, "unsynced") < 40 && (49..150).contains(&get_duration_ms(&observed, "synced")));
    assert!(get_duration_ms(&observed, "around attached") >= 40 && observed.stderr.is_empty(), "{}", observed.stderr);
}

#[test]
#[ignore = "needs a GPU"]
fn neither_a_sync_nor_a_device_query_creates_a_context() {
    let observed = run_on_gpu(|| {
        range!("before cuInit", sync, {});
        let device = cuda::devices().unwrap().remove(0);
        range!("after cuInit", sync, {});
        let mut flags = 0;
        let mut active = 0;
        // SAFETY: both out-pointers are live locals.
        unsafe { sys::cuDevicePrimaryCtxGetState(0, &mut flags, &mut active) }.result().unwrap();
        assert_eq!(active, 0);

        let memory = device.memory().unwrap();
        let context = CudaContext::new(0).unwrap();
        let (major, minor) = context.compute_capability().unwrap();
        assert_eq!((&device.name, device.compute_capability), (&context.name().unwrap(), (major as u32, minor as u32)));
        assert_eq!((device.warp_size, device.max_threads_per_block, device.max_block), (32, 1024, [1024, 1024, 64]));
        assert!(0 < memory.free && memory.free < memory.total && memory.total == device.total_memory, "{memory:?}");
    });
    observed.assert_one_notice("no CUDA context");
}

#[test]
#[ignore = "needs a GPU"]
fn syncs_leave_a_graph_capture_valid() {
    let observed = run_on_gpu(|| {
        let attached = Spinner::new();
        let per_thread = Spinner::on(attached.stream.context().per_thread_stream());
        cuda::attach(&attached.stream);
        for gpu in [attached, per_thread] {
            let graph = gpu.capture(|| range!("captured", sync, { gpu.spin_us(50_000) }));
            range!("replay", sync, { graph.launch().unwrap() });
        }
    });
    assert!(observed.named("replay").iter().map(|replay| replay.nanoseconds >= 49_000_000).eq([true; 2]));
    assert_eq!(observed.stderr, "");
}
