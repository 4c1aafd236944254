//! The explicit interfaces beneath the annotations: `Recorder`, and the core's raw ranges.

use std::assert_matches;

use stepscope::steps;
use stepscope_core::{Attributes, Callsite, raw};
use stepscope_record::{Error, Recorder, RecorderConfig};
use stepscope_tests::{Child, Recorded, record, under_tool};

#[test]
fn a_recorder_is_started_flushed_and_stopped_from_code() {
    Child::alone().run(|| {
        let directory = tempfile::tempdir().unwrap();
        let config = RecorderConfig::new(directory.path().into());
        steps(0..100).for_each(drop);
        let recorder = Recorder::start(config.clone()).unwrap();

        steps(0..7).for_each(drop);
        recorder.flush().unwrap();
        let flushed = Recorded::read(&directory).unwrap();
        assert_eq!((flushed.worker().steps.count, flushed.worker().live), (7, true));

        steps(0..3).for_each(drop);
        recorder.stop().unwrap();
        steps(0..100).for_each(drop);
        let stopped = Recorded::read(&directory).unwrap();
        assert_eq!((stopped.worker().steps.count, stopped.worker().truncated), (10, false));
        assert!(!stepscope_core::is_enabled());
        assert_matches!(Recorder::start(config).err(), Some(Error::AlreadyStarted));
    });
}

#[test]
fn start_returns_the_recorder_that_the_environment_asks_for() {
    let recorded = record(std::convert::identity, || {
        let ignored_directory = tempfile::tempdir().unwrap();
        let recorder = Recorder::start(RecorderConfig::new(ignored_directory.path().into())).unwrap();
        steps(0..7).for_each(drop);
        recorder.stop().unwrap();
    });
    assert_eq!(recorded.worker().steps.count, 7);
    assert_matches!(&recorded.worker().notices[..], [warning] if warning.contains("already recording"));
}

#[test]
fn flush_recreates_a_deleted_recording() {
    Child::alone().run(|| {
        let directory = tempfile::tempdir().unwrap();
        let recorder = Recorder::start(RecorderConfig::new(directory.path().into())).unwrap();
        steps(0..7).for_each(drop);
        recorder.flush().unwrap();
        std::fs::remove_dir_all(&directory).unwrap();
        recorder.flush().unwrap();
        assert_eq!(Recorded::read(&directory).unwrap().worker().steps.count, 7);
        recorder.stop().unwrap();
    });
}

#[test]
fn flush_and_stop_fail_if_the_file_cannot_be_written() {
    let observed = Child::alone().run(|| {
        let file = tempfile::NamedTempFile::new().unwrap();
        let recorder = Recorder::start(RecorderConfig::new(file.path().join("inside"))).unwrap();
        assert_matches!(recorder.flush(), Err(Error::Incomplete));
        assert_matches!(recorder.stop(), Err(Error::Incomplete));
    });
    observed.assert_one_notice("cannot record in");
}

#[test]
fn raw_ranges_nest_with_those_of_the_macros() {
    let observed = under_tool(|| {
        static OUTER: Callsite = Callsite::new("outer", file!(), line!());
        assert!(stepscope_core::is_enabled());
        let outer = raw::push_range(&OUTER, &Attributes::DEFAULT);
        stepscope::range!("inner", {});
        raw::pop_range(outer);
    });
    assert_eq!(observed.outline(), "outer(inner())");
}
