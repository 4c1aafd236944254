//! The properties of each device, as the driver reports them.

use std::fmt;

use cudarc::driver::sys::CUdevice;
use cudarc::driver::sys::CUdevice_attribute::*;

use crate::driver::Driver;
pub use crate::driver::Memory;
use crate::error::Error;

/// The fixed properties of one GPU. `Display` writes a one-line summary.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceFacts {
    /// Its index among the devices that this process can see.
    pub ordinal: usize,
    /// The product name.
    pub name: String,
    /// Major and minor version.
    pub compute_capability: (u32, u32),
    /// Streaming multiprocessors.
    pub sm_count: u32,
    /// Threads in a warp.
    pub warp_size: u32,
    /// The maximum number of threads in one block.
    pub max_threads_per_block: u32,
    /// The maximum number of threads resident on one multiprocessor.
    pub max_threads_per_sm: u32,
    /// The largest block, in x, y and z.
    pub max_block: [u32; 3],
    /// The largest grid, in x, y and z.
    pub max_grid: [u32; 3],
    /// Bytes of shared memory that a block may use without opting in to more.
    pub shared_memory_per_block: u32,
    /// Bytes of shared memory on one multiprocessor.
    pub shared_memory_per_sm: u32,
    /// `domain:bus:device.function`.
    pub pci_id: String,
    /// Bytes of device memory.
    pub total_memory: u64,
    handle: CUdevice,
}

/// Returns the visible GPUs: at least one, or else an error. It initializes CUDA, but creates no context.
pub fn devices() -> Result<Vec<DeviceFacts>, Error> {
    let driver = Driver::get()?;
    let handles = driver.initialize_and_list_devices()?;
    handles.into_iter().enumerate().map(|(ordinal, handle)| DeviceFacts::query(driver, ordinal, handle)).collect()
}

/// Returns the newest CUDA version that the driver supports, as major and minor.
pub fn driver_version() -> Result<(u32, u32), Error> {
    Driver::get()?.get_version().map(|version| (version.major, version.minor))
}

impl DeviceFacts {
    fn query(driver: &Driver, ordinal: usize, handle: CUdevice) -> Result<Self, Error> {
        let get = |attribute| driver.get_attribute(handle, attribute);
        let get_xyz = |x, y, z| Ok::<_, Error>([get(x)?, get(y)?, get(z)?]);
        Ok(Self {
            ordinal,
            name: driver.get_device_name(handle)?,
            compute_capability: (
                get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
                get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
            ),
            sm_count: get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            warp_size: get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?,
            max_threads_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            max_threads_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            max_block: get_xyz(
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X,
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y,
                CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z,
            )?,
            max_grid: get_xyz(
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X,
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y,
                CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z,
            )?,
            shared_memory_per_block: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
            shared_memory_per_sm: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?,
            pci_id: driver.get_pci_id(handle)?,
            total_memory: driver.get_total_memory(handle)?,
            handle,
        })
    }

    /// Returns the free and total memory.
    ///
    /// CUDA reports this only within a context. If the device's primary context does not exist, it is created for the
    /// call, which takes a fraction of a second, and its own memory counts as used.
    pub fn memory(&self) -> Result<Memory, Error> {
        let driver = Driver::get()?;
        driver.with_primary_context(self.handle, || driver.get_memory())
    }
}

impl fmt::Display for DeviceFacts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, compute_capability: (major, minor), sm_count, pci_id, .. } = self;
        let gib = self.total_memory as f64 / f64::from(1 << 30);
        write!(f, "{name} (compute {major}.{minor}, {sm_count} SMs, {gib:.1} GiB, PCI {pci_id})")
    }
}
