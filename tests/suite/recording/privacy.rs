//! What a recording reveals, and to whom.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use stepscope_tests::{Child, Recorded, sleep_ms, wait_until};
use tracing_subscriber::prelude::*;

fn find_recording(directory: &Path) -> Option<PathBuf> {
    stepscope_profile::find_recordings(directory).ok()?.pop()
}

fn contains_text(path: &Path, text: &str) -> bool {
    String::from_utf8_lossy(&fs::read(path).unwrap()).contains(text)
}

#[test]
fn a_recording_holds_neither_the_environment_nor_the_command_line() {
    let directory = tempfile::tempdir().unwrap();
    Child::recording(&directory).env("API_TOKEN", "hunter2").run(|| drop(stepscope::step()));
    let path = find_recording(directory.path()).unwrap();
    assert!(contains_text(&path, "iteration"));
    assert!(!contains_text(&path, "hunter2") && !contains_text(&path, "--include-ignored"));
}

#[test]
fn an_events_text_reaches_nvtx_but_a_recording_only_if_the_user_opts_in() {
    for opts_in in [false, true] {
        let directory = tempfile::tempdir().unwrap();
        let child = Child::with_tool().env("STEPSCOPE_RECORD", directory.path()).env("OPTS_IN", opts_in.to_string());
        let observed = child.run(|| {
            let mut layer = stepscope::tracing::layer();
            if std::env::var("OPTS_IN").unwrap() == "true" {
                layer = layer.with_event_messages(true);
            }
            let _subscriber = tracing::subscriber::set_default(tracing_subscriber::registry().with(layer));
            tracing::info!(token = "hunter3", "the password is {}", "hunter2");
        });
        assert_eq!(observed.marks()[0].name, "the password is hunter2");
        let path = find_recording(directory.path()).unwrap();
        assert_eq!((contains_text(&path, "hunter2"), contains_text(&path, "hunter3")), (opts_in, false));
        let recorded = Recorded::read(&path).unwrap();
        assert!(recorded.worker().marks[0].name.starts_with(concat!("event ", file!())));
    }
}

#[test]
fn compaction_keeps_a_recordings_mode() {
    let directory = tempfile::tempdir().unwrap();
    let _child = Child::recording(&directory).env("STEPSCOPE_MAX_FILE", "1MiB").spawn(|| {
        loop {
            // Counters fill a file fastest.
            (0..100).for_each(|index| stepscope::counter(index, fastrand::f64()));
            sleep_ms(1);
        }
    });
    let path = wait_until(|| find_recording(directory.path()));
    // Held open, so that the compacted copy cannot reuse the inode number.
    let original = fs::File::open(&path).unwrap();
    original.set_permissions(Permissions::from_mode(0o640)).unwrap();
    let original_inode = original.metadata().unwrap().ino();
    let compacted = wait_until(|| fs::metadata(&path).ok().filter(|metadata| metadata.ino() != original_inode));
    assert_eq!(compacted.mode() & 0o777, 0o640);
}
