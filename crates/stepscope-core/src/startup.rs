//! One-time initialization, which the first annotation runs so that programs need no set-up call.

use std::ops::Range;
use std::sync::Once;

use crate::device::{self, Backend};
use crate::level::{self, Level};
use crate::sinks::{self, EnabledSinks};
use crate::suppression::{is_suppressed, suppress_annotations};
use crate::{capture_range, nvtx};

/// The settings that initialization applies.
#[derive(Default)]
pub struct Config {
    /// The finest level that synchronizes the device, if any does.
    pub sync_level: Option<Level>,
    /// The training steps that an external profiler should capture.
    pub capture_range: Option<Range<u64>>,
    /// The device API that the program was built with.
    pub backend: Option<&'static dyn Backend>,
}

/// The function that the first annotation calls for its [`Config`]. It may also start the recorder.
///
/// The back ends depend on this crate, so the facade registers the function at link time, with `inventory::submit!`.
pub struct Initializer(pub fn() -> Config);

inventory::collect!(Initializer);

/// Returns whether any sink consumes the calling thread's annotations. Call it before opening a range.
#[inline(always)]
pub fn is_enabled() -> bool {
    let sinks = EnabledSinks::load_relaxed();
    sinks != EnabledSinks::NONE && !is_suppressed() && (!sinks.intersects(EnabledSinks::UNINITIALIZED) || initialize())
}

/// Makes ranges at `level` or coarser wait for the device; `None` turns that off. Overrides `STEPSCOPE_SYNC`.
///
/// Ranges synchronize only under a profiler or the recorder, so the call is harmless in any other run.
pub fn set_sync(level: impl Into<Option<Level>>) {
    initialize();
    level::store_sync_level(level.into());
}

/// Makes `nsys profile -c cudaProfilerApi` capture only these steps. Overrides `STEPSCOPE_CAPTURE`.
///
/// Each thread numbers its `iteration` steps from 0. Call this before the first of them.
pub fn set_capture(steps: Range<u64>) {
    initialize();
    capture_range::set_steps(steps);
}

/// Initializes stepscope unless that has been done, and returns whether any sink is enabled.
#[cold]
fn initialize() -> bool {
    static INITIALIZED: Once = Once::new();
    if sinks::is_forked_child() {
        if EnabledSinks::UNINITIALIZED.disable() {
            warn_of_unrecorded_fork();
        }
        return false;
    }
    INITIALIZED.call_once(|| {
        suppress_annotations(|| {
            let config = inventory::iter::<Initializer>().next().map_or_default(|initializer| initializer.0());
            apply_config(config);
        });
        register_fork_handler();
        EnabledSinks::UNINITIALIZED.disable();
    });
    EnabledSinks::load() != EnabledSinks::NONE
}

fn apply_config(config: Config) {
    level::store_sync_level(config.sync_level);
    if let Some(backend) = config.backend {
        device::set_backend(backend);
    }
    if let Some(steps) = config.capture_range {
        capture_range::set_steps(steps);
    }
    if nvtx::is_tool_attached() {
        EnabledSinks::NVTX.enable();
    }
}

#[expect(unsafe_code, reason = "`std` has no fork handlers")]
fn register_fork_handler() {
    // SAFETY: the handler only accesses atomics, which a forked child may do.
    #[cfg(unix)]
    unsafe {
        libc::pthread_atfork(None, None, Some(sinks::disable_after_fork))
    };
}

/// Writes to stderr without taking a lock, because a thread that the fork did not copy may hold any of them.
#[expect(unsafe_code, reason = "`std` locks stderr")]
fn warn_of_unrecorded_fork() {
    const MESSAGE: &str = "stepscope: this process is not recorded, because it was forked after recording began; \
                           fork or daemonize before the first annotation\n";
    // SAFETY: the pointer and the length are those of a static string.
    unsafe { libc::write(2, MESSAGE.as_ptr().cast(), MESSAGE.len() as _) };
}
