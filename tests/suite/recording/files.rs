//! The recording file: format compatibility, write failures and invalid settings.

use std::assert_matches;

use stepscope::{range, steps};
use stepscope_tests::{Child, Recorded, sleep_ms};

const SAMPLE: &[u8] = include_bytes!("../../samples/version-1.stepscope");

/// The sample was written by format version 1 and is never regenerated: later readers have to read all of it.
#[test]
fn the_version_1_sample_is_read_completely() {
    let recorded = Recorded::from_bytes(SAMPLE).unwrap();
    let expected: serde_json::Value = serde_json::from_str(include_str!("../../samples/version-1.json")).unwrap();
    let actual = serde_json::to_value(&recorded.report).unwrap();
    for (pointer, value) in expected.as_object().unwrap() {
        assert_eq!(actual.pointer(pointer), Some(value), "{pointer}");
    }
}

#[test]
fn a_directory_that_cannot_be_created_causes_one_warning() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let observed = Child::recording(file.path().join("inside")).run(|| steps(0..60).for_each(|_| sleep_ms(10)));
    observed.assert_one_notice("cannot record in");
}

#[test]
fn on_a_full_disk_training_continues_and_dropped_events_are_counted() {
    let directory = tempfile::tempdir().unwrap();
    let observed = Child::recording(&directory).through(["sh", "-c", "ulimit -f 8 && exec \"$@\"", "sh"]).run(|| {
        range!("early", {});
        sleep_ms(600);
        steps(0..5000).for_each(drop);
    });
    observed.assert_one_notice("File too large");
    let recorded = Recorded::read(&directory).unwrap();
    let worker = recorded.worker();
    let call_count: u64 = worker.ranges.iter().map(|range| range.calls).sum();
    assert!(worker.dropped > 0 && call_count + worker.dropped == 1 + 2 * 5000, "{}", recorded.report);
    let warnings = &worker.notices;
    assert!(warnings.iter().any(|warning| warning.contains("could not be written: File too large")), "{warnings:?}");
}

#[test]
fn an_invalid_setting_causes_a_warning_and_recording_continues() {
    for (name, value) in [("STEPSCOPE_MAX_FILE", "3kB"), ("STEPSCOPE_OVERHEAD", "0.02"), ("STEPSCOPE_STEPS", "0")] {
        let directory = tempfile::tempdir().unwrap();
        let observed = Child::recording(&directory).env(name, value).run(|| drop(stepscope::step()));
        let expected = format!("{name}={value} is ignored");
        observed.assert_one_notice(&expected);
        let recorded = Recorded::read(&directory).unwrap();
        assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains(&expected));
    }
}
