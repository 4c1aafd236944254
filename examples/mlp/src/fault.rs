//! Performance faults that can be injected into the training loop, to check that stepscope finds them.

#![expect(unsafe_code, reason = "two of the faults need the driver's own allocators")]

use std::time::Duration;

use anyhow::{Result, ensure};
use cudarc::driver::{CudaSlice, DevicePtrMut, PinnedHostSlice, result};
use stepscope::range;

use crate::backend::{Backend, Gpu};
use crate::busy_wait::busy_wait;
use crate::model::Mlp;

const UPLOAD_BYTES: usize = 16 << 20;
const SCRATCH_BYTES: usize = 256 << 20;

/// A performance fault, named after the finding that it should produce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Fault {
    /// A batch takes 3 ms to prepare. `--prefetch` fixes it.
    HostWork,
    /// Each step reads its loss back, and then takes 0.2 ms to log it.
    Sync,
    /// Each launch takes 60 µs of host code, as in a slow framework. `--graph` fixes it.
    LaunchBound,
    /// Each step allocates and frees 256 MiB.
    Allocation,
    /// Each step uploads 16 MiB from pageable memory. `--upload` does the same from pinned memory.
    PageableCopy,
    /// Every tenth step writes a checkpoint for 20 ms.
    SlowSteps,
}

/// Returns the time that preparing one batch takes with `faults`.
pub fn get_preparation_time(faults: &[Fault]) -> Duration {
    Duration::from_millis(if faults.contains(&Fault::HostWork) { 3 } else { 0 })
}

/// Returns the host time before each launch with `faults`.
pub fn get_launch_delay(faults: &[Fault]) -> Duration {
    Duration::from_micros(if faults.contains(&Fault::LaunchBound) { 60 } else { 0 })
}

/// The host memory that an upload reads.
enum UploadSource {
    Pageable(Vec<u8>),
    Pinned { buffer: PinnedHostSlice<u8>, start: *const u8 },
}

/// The host-to-device copy that each step makes.
struct Upload {
    source: UploadSource,
    target: CudaSlice<u8>,
}

impl Upload {
    /// Allocates the target on `gpu`, and the source in pageable or pinned memory.
    fn new(gpu: &Gpu, is_pageable: bool) -> Result<Self> {
        // SAFETY: the memory is filled before anything reads it.
        let mut buffer = unsafe { gpu.stream().context().alloc_pinned(UPLOAD_BYTES) }?;
        buffer.as_mut_slice()?.fill(1);
        let start = buffer.as_ptr()?;
        let source = if is_pageable {
            UploadSource::Pageable(vec![1; UPLOAD_BYTES])
        } else {
            UploadSource::Pinned { buffer, start }
        };
        Ok(Self { source, target: gpu.stream().alloc_zeros(UPLOAD_BYTES)? })
    }
}

/// Runs the extra work that the faults add to each step after its update.
pub struct FaultInjector<'a> {
    faults: &'a [Fault],
    gpu: Option<&'a Gpu>,
    upload: Option<Upload>,
    step_count: u64,
}

impl<'a> FaultInjector<'a> {
    /// Creates an injector. With `upload`, each step uploads from pinned memory, unless a fault makes that pageable.
    pub fn new(faults: &'a [Fault], upload: bool, gpu: Option<&'a Gpu>) -> Result<Self> {
        let is_pageable = faults.contains(&Fault::PageableCopy);
        let has_upload = upload || is_pageable;
        let needs_gpu = has_upload || faults.contains(&Fault::Allocation) || faults.contains(&Fault::LaunchBound);
        ensure!(
            gpu.is_some() || !needs_gpu,
            "--upload and --fault launch_bound, allocation or pageable_copy need a GPU"
        );
        let upload = match gpu {
            Some(gpu) if has_upload => Some(Upload::new(gpu, is_pageable)?),
            _ => None,
        };
        Ok(Self { faults, gpu, upload, step_count: 0 })
    }

    /// Runs one step's upload and faults.
    pub fn run_step_faults<B: Backend>(&mut self, model: &Mlp<'_, B>) -> Result<()> {
        self.step_count += 1;
        if let (Some(Upload { source, target }), Some(gpu)) = (&mut self.upload, self.gpu) {
            let _range = range!("data.upload");
            let bytes = match source {
                UploadSource::Pageable(bytes) => bytes,
                // SAFETY: this is the pinned memory, which nothing writes. cudarc's accessor would synchronize.
                UploadSource::Pinned { buffer, start } => unsafe { std::slice::from_raw_parts(*start, buffer.len()) },
            };
            // SAFETY: the target is as long as the source, and both outlive the stream's work.
            unsafe {
                result::memcpy_htod_async(target.device_ptr_mut(gpu.stream()).0, bytes, gpu.stream().cu_stream())
            }?;
        }
        if self.faults.contains(&Fault::Allocation) {
            let _range = range!("scratch");
            // SAFETY: the memory is never used.
            let scratch = unsafe { result::malloc_sync(SCRATCH_BYTES) }?;
            // SAFETY: it was allocated just above.
            unsafe { result::free_sync(scratch) }?;
        }
        if self.faults.contains(&Fault::Sync) {
            let _range = range!("log");
            stepscope::counter("running loss", model.read_score()?.loss);
            busy_wait(Duration::from_micros(200));
        }
        if self.faults.contains(&Fault::SlowSteps) && self.step_count.is_multiple_of(10) {
            range!("checkpoint", { busy_wait(Duration::from_millis(20)) });
        }
        Ok(())
    }
}
