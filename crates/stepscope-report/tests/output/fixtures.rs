//! The profiles that the tests render.

use std::path::Path;

use serde_json::{Value, json};
use stepscope_profile::Profile;

pub(crate) fn read_profile(path: &Path) -> Profile {
    stepscope_profile::read(&[path.to_owned()], Default::default()).unwrap()
}

/// Reads the recording `file_name` from the workspace's samples.
pub(crate) fn read_sample(file_name: &str) -> Profile {
    read_profile(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/samples").join(file_name))
}

/// Reads a recording of the MLP trainer on a GPU.
pub(crate) fn read_recording() -> Profile {
    read_sample("version-1.stepscope")
}

/// Reads a Chrome trace of `events`.
pub(crate) fn read_events(events: Vec<Value>) -> Profile {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, Value::from(events).to_string()).unwrap();
    read_profile(file.path())
}

/// Returns the events of `step_count` steps on `thread`, which has its own stream.
///
/// In a step, each of `names` is a range of 10 µs that launches a kernel of that name, which runs for `kernel_us`.
pub(crate) fn create_steps(thread: u64, step_count: u64, names: &[impl AsRef<str>], kernel_us: u64) -> Vec<Value> {
    let mut events = Vec::new();
    let mut add_event = |category: &str, name: &str, start_us: u64, duration_us: u64, args: &Value| {
        events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": 1, "tid": thread,
            "ts": start_us, "dur": duration_us, "args": args,
        }));
    };
    let step_us = 10 * names.len() as u64 + 100;
    for step_start in (0..step_count).map(|index| 1000 + index * step_us) {
        add_event("user_annotation", "iteration", step_start, step_us, &json!({}));
        for (range_start, name) in (step_start + 1..).step_by(10).zip(names.iter().map(AsRef::as_ref)) {
            let args = json!({ "correlation": range_start * 10 + thread, "device": 0, "stream": thread });
            add_event("user_annotation", name, range_start, 10, &json!({}));
            add_event("cuda_driver", "cuLaunchKernel", range_start + 1, 2, &args);
            add_event("kernel", name, range_start + 5, kernel_us, &args);
        }
    }
    events
}
