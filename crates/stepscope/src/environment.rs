//! Initialization from the environment and the enabled features.

use std::ffi::OsString;
use std::fmt::Display;
use std::ops::Range;

use stepscope_core::{Config, Initializer, Level, warn_once};

inventory::submit!(Initializer(initialize_from_environment));

/// Starts the recorder if `STEPSCOPE_RECORD` is set, and returns the core's settings.
fn initialize_from_environment() -> Config {
    let config = Config {
        sync_level: parse_variable("STEPSCOPE_SYNC", Level::parse_setting).flatten(),
        capture_range: parse_variable("STEPSCOPE_CAPTURE", parse_step_range),
        #[cfg(feature = "cuda")]
        backend: Some(&stepscope_cuda::CudaBackend),
        #[cfg(not(feature = "cuda"))]
        backend: None,
    };
    if let Some(directory) = std::env::var_os("STEPSCOPE_RECORD").filter(|directory| !directory.is_empty()) {
        start_recorder(directory);
    }
    config
}

#[cfg(feature = "record")]
fn start_recorder(output_directory: OsString) {
    use std::num::NonZeroU64;

    use stepscope_record::{Recorder, RecorderConfig};

    let parse_size = |name, min_bytes: usize| {
        parse_variable(name, |text| {
            let bytes = text.parse().map_or(0, |size: bytesize::ByteSize| size.as_u64() as usize);
            (bytes >= min_bytes).then_some(bytes).ok_or(format!("expected a size of at least {}MiB", min_bytes >> 20))
        })
    };
    let parse_overhead = |text: &str| match stepscope_model::parse_percentage(text) {
        Ok(0.0) => Err("expected a percentage above 0%"),
        result => result,
    };
    let defaults = RecorderConfig::new(output_directory.into());
    let config = RecorderConfig {
        #[cfg(feature = "cuda")]
        kernel_tracer: Some(&stepscope_cuda::CuptiTracer),
        trace_schedule: parse_variable("STEPSCOPE_KERNELS", str::parse).unwrap_or(defaults.trace_schedule),
        run_id: parse_variable("STEPSCOPE_RUN", str::parse),
        max_overhead: parse_variable("STEPSCOPE_OVERHEAD", parse_overhead).unwrap_or(defaults.max_overhead),
        max_file_bytes: parse_size("STEPSCOPE_MAX_FILE", RecorderConfig::MIN_FILE_BYTES)
            .unwrap_or(defaults.max_file_bytes),
        max_memory_bytes: parse_size("STEPSCOPE_MAX_MEMORY", RecorderConfig::MIN_MEMORY_BYTES)
            .unwrap_or(defaults.max_memory_bytes),
        max_steps: parse_variable("STEPSCOPE_STEPS", str::parse).map(NonZeroU64::get),
        ..defaults
    };
    if let Err(error) = Recorder::start(config) {
        warn_once(format_args!("cannot record: {error}"));
    }
}

#[cfg(not(feature = "record"))]
fn start_recorder(_output_directory: OsString) {
    warn_once("STEPSCOPE_RECORD is ignored: stepscope was built without its `record` feature");
}

/// Parses the environment variable `name`. Returns `None` if it is unset or empty, or, with a warning, invalid.
fn parse_variable<T, E: Display>(name: &str, parse: impl FnOnce(&str) -> Result<T, E>) -> Option<T> {
    let value = std::env::var_os(name)?;
    let value = value.to_string_lossy();
    let value = Some(value.trim()).filter(|value| !value.is_empty())?;
    parse(value).inspect_err(|error| warn_once(format_args!("{name}={value} is ignored: {error}"))).ok()
}

fn parse_step_range(text: &str) -> Result<Range<u64>, &'static str> {
    text.split_once("..")
        .and_then(|(first, end)| Some(first.parse().ok()?..end.parse().ok()?))
        .filter(|steps| !steps.is_empty())
        .ok_or("expected FIRST..END with FIRST below END, such as 100..110")
}
