//! `stepscope export` and `--html`, as a user runs them.

use std::assert_matches;
use std::fs;
use std::path::Path;
use std::process::Command;

use stepscope_profile::InputNote;
use stepscope_tests::Recorded;

const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/version-1.stepscope");

/// Runs `stepscope` in `directory`. Returns its exit status, and its stdout followed by its stderr.
fn run_stepscope(directory: &Path, arguments: &[&str]) -> (Option<i32>, String) {
    let output = Command::new(env!("CARGO_BIN_EXE_stepscope")).current_dir(directory).args(arguments).output().unwrap();
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[test]
fn an_export_directory_reports_as_its_source_does_and_can_be_written_again() {
    let directory = tempfile::tempdir().unwrap();
    let run = |arguments: &[&str]| run_stepscope(directory.path(), arguments);
    for _ in 0..2 {
        assert_matches!(run(&["export", SAMPLE, "-o", "out"]), (Some(0), _));
        assert!(fs::read_to_string(directory.path().join("out/kernels.csv")).unwrap().contains("gemm"));
    }
    assert_eq!(run(&["report", "out"]), run(&["report", SAMPLE]));
    assert!(fs::read_to_string(directory.path().join("out/ranges.csv")).unwrap().contains("iteration > model.forward"));
}

#[test]
fn export_neither_overwrites_another_tools_trace_nor_mixes_runs() {
    let directory = tempfile::tempdir().unwrap();
    let export = || run_stepscope(directory.path(), &["export", SAMPLE, "-o", "."]);
    let [first, other] = ["rank-0.json", "rank-5.json"].map(|name| directory.path().join(name));
    fs::write(&first, "[]").unwrap();
    assert_matches!(export(), (Some(2), stderr) if stderr.contains("is not an export"));
    assert_eq!(fs::read_to_string(&first).unwrap(), "[]");
    fs::rename(&first, directory.path().join("ranges.csv")).unwrap();
    assert_matches!(export(), (Some(2), stderr) if stderr.contains("ranges.csv exists"));
    fs::remove_file(directory.path().join("ranges.csv")).unwrap();
    export();
    fs::copy(first, other).unwrap();
    assert_matches!(export(), (Some(2), stderr) if stderr.contains("rank-5.json is of another run"));
}

#[test]
fn requesting_missing_steps_lists_the_available_ones() {
    let directory = tempfile::tempdir().unwrap();
    let export = |steps| run_stepscope(directory.path(), &["export", SAMPLE, "-o", "out", "--steps", steps]);
    let (status, stderr) = export("9000-9009");
    assert!(status == Some(2) && stderr.contains("It has steps 0-") && stderr.contains("kernels in"), "{stderr}");
    assert_matches!(export("9-3"), (Some(2), stderr) if stderr.contains("a range such as"));
    assert_matches!(export("5-7"), (Some(0), _));
    let exported = Recorded::read(directory.path().join("out")).unwrap();
    assert_matches!(exported.run.notes[..], [InputNote::PartialExport { first_step: 5, last_step: 7 }]);
}

#[test]
fn html_writes_a_page_or_fails_with_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let report = |file| run_stepscope(directory.path(), &["report", SAMPLE, "--html", file]);
    assert_eq!(report("page.html").0, Some(0));
    assert!(fs::read_to_string(directory.path().join("page.html")).unwrap().starts_with("<!doctype html>"));
    assert_eq!(report("page.html").0, Some(0));
    fs::copy(SAMPLE, directory.path().join("run.stepscope")).unwrap();
    assert_matches!(report("run.stepscope"), (Some(2), stderr) if stderr.contains("is not a stepscope report page"));
    assert_eq!(fs::read(directory.path().join("run.stepscope")).unwrap(), fs::read(SAMPLE).unwrap());
    assert_matches!(report("absent/page.html"), (Some(2), stderr) if stderr.contains("cannot write absent/page.html"));
}

#[test]
fn export_and_diff_name_a_file_that_is_unreadable_or_truncated() {
    let directory = tempfile::tempdir().unwrap();
    let sample = fs::read(SAMPLE).unwrap();
    fs::write(directory.path().join("truncated.stepscope"), &sample[..sample.len() - 1]).unwrap();
    fs::write(directory.path().join("bad.stepscope"), "text").unwrap();
    for arguments in [&["export", ".", "-o", "out"][..], &["diff", SAMPLE, "."]] {
        let (status, output) = run_stepscope(directory.path(), arguments);
        assert!(status == Some(0) && output.contains("cannot read ./bad.stepscope"), "{output}");
        assert!(output.contains("truncated for rank 0"), "{output}");
    }
}
