//! Device synchronization, through the built-in back end or a device that the user supplies.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use stepscope_model::SYNC_RANGE_NAME;

use crate::attributes::Attributes;
use crate::callsite::Callsite;
use crate::error::DeviceError;
use crate::level::Level;
use crate::open_range::{Nesting, OpenRange};
use crate::suppression::suppress_annotations;
use crate::warning::warn_once;

/// Something that runs work asynchronously and can be waited for. A closure with the signature of `sync` is one.
pub trait Device: Send + Sync + 'static {
    /// Blocks until the work that the calling thread has submitted is complete.
    fn sync(&self) -> Result<(), DeviceError>;
}

impl<F: Fn() -> Result<(), DeviceError> + Send + Sync + 'static> Device for F {
    fn sync(&self) -> Result<(), DeviceError> {
        self()
    }
}

/// A built-in device API, which can do more than a user's [`Device`].
pub trait Backend: Device {
    /// Starts or stops the capture of an external profiler that waits for this API's signal.
    fn set_profiler_enabled(&self, enabled: bool) -> Result<(), DeviceError>;
}

static BACKEND: OnceLock<&'static dyn Backend> = OnceLock::new();
static USER_DEVICE: RwLock<Option<Arc<dyn Device>>> = RwLock::new(None);

/// Makes every range that syncs, on any thread, wait through `device` instead of through CUDA.
///
/// This is for frameworks that launch from a thread of their own, and for devices that are not CUDA's.
/// An error or a panic from `device` is reported once and does not reach the program.
pub fn set_device(device: impl Device) {
    let device = Arc::new(device);
    // Bound, so that the user's destructor runs after the lock is released.
    let _previous = USER_DEVICE.write().replace(device);
}

pub(crate) fn set_backend(backend: &'static dyn Backend) {
    BACKEND.get_or_init(|| backend);
}

pub(crate) fn get_backend() -> Result<&'static dyn Backend, DeviceError> {
    BACKEND.get().copied().ok_or_else(|| "stepscope was built without its `cuda` feature".into())
}

/// Waits for the device, inside a range by which readers tell stepscope's syncs from the program's.
#[cold]
pub(crate) fn synchronize() {
    static CALLSITE: Callsite = Callsite::new(SYNC_RANGE_NAME, "", 0);
    const GRAY: Attributes = Attributes::styled(0xFF9E9E9E, Level::Finest);
    thread_local!(static IS_SYNCHRONIZING: Cell<bool> = const { Cell::new(false) });

    // A user's device may open ranges or spans of its own, which must not synchronize recursively.
    if IS_SYNCHRONIZING.replace(true) {
        return;
    }
    let mut range = OpenRange::new();
    range.begin_in_nvtx(&CALLSITE, &GRAY, Nesting::Scoped);
    range.begin_in_recorder(&CALLSITE, &GRAY);
    let user_device = USER_DEVICE.read().clone();
    let result = match user_device {
        Some(device) => catch_unwind(AssertUnwindSafe(|| device.sync()))
            .unwrap_or_else(|_| Err("the supplied device panicked".into())),
        None => suppress_annotations(|| get_backend()?.sync()),
    };
    range.end();
    if let Err(error) = result {
        warn_once(format_args!("cannot sync, so ranges show host time only: {error}"));
    }
    IS_SYNCHRONIZING.set(false);
}
