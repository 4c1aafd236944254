//! The synchronous calls from the core to the recorder. Everything else reaches it through the event buffer.

use std::sync::OnceLock;

use crate::sinks::{EnabledSinks, is_recording};

/// Callbacks that run on the program's own threads.
pub trait RecorderHooks: Sync {
    /// Called when the program is seen to use the GPU driver, which is therefore initialized.
    fn on_driver_use(&self);

    /// Called each time the kernel tracer attaches, and again for the first API call that it then sees.
    fn on_tracer_use(&self);

    /// Called just before the calling thread begins training step `number` of its worker.
    fn on_step_begin(&self, number: u64);
}

static HOOKS: OnceLock<&'static dyn RecorderHooks> = OnceLock::new();

/// Starts writing annotations to the event buffer and calling `hooks`. A process keeps its first `hooks`.
pub fn enable_recording(hooks: &'static dyn RecorderHooks) {
    HOOKS.get_or_init(|| hooks);
    EnabledSinks::RECORDER.enable();
}

/// Stops writing annotations to the event buffer.
pub fn disable_recording() {
    EnabledSinks::RECORDER.disable();
}

/// Tells the recorder, if there is one, that the program is using the GPU driver.
pub fn notify_driver_use() {
    if let Some(hooks) = HOOKS.get() {
        hooks.on_driver_use();
    }
}

/// Tells the recorder, if there is one, that the kernel tracer may have registered exit handlers.
pub fn notify_tracer_use() {
    if let Some(hooks) = HOOKS.get() {
        hooks.on_tracer_use();
    }
}

/// Returns the hooks while recording is enabled.
pub(crate) fn get_active_hooks() -> Option<&'static dyn RecorderHooks> {
    HOOKS.get().copied().filter(|_| is_recording())
}
