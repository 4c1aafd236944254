//! The analysis of a command that failed.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use serde_json::json;
use stepscope_analysis::metrics::Exit;
use stepscope_profile::Profile;
use stepscope_tests::Recorded;

/// A candle GPT on an H200 whose `main` returned an out-of-memory error, so that all its ranges closed.
const OUT_OF_MEMORY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples/candle_gpt_oom.stepscope");

fn read_with_wait_status(wait_status: i32) -> Profile {
    Profile { exit: Some(ExitStatus::from_raw(wait_status)), ..Recorded::read(OUT_OF_MEMORY).unwrap().run }
}

#[test]
fn a_failed_run_has_its_exit_code_and_last_ranges() {
    let recorded = Recorded::new(read_with_wait_status(1 << 8));
    let names: Vec<_> = recorded.worker().last_ranges.iter().map(|range| range.name.as_str()).collect();
    assert_eq!(names, ["iteration", "model.forward", "block5.forward", "mlp"]);
    let json = serde_json::to_value(&recorded.report).unwrap();
    assert_eq!(json["exit"], json!({"code": 1, "signal": null}));
    assert_eq!(json["workers"][0]["exit"], json["exit"]);
    assert_eq!(json["workers"][0]["last_ranges"][3], json!({"name": "mlp", "source": "gpt/src/main.rs:53"}));
}

#[test]
fn with_several_processes_only_the_run_has_the_exit_status() {
    let mut profile = read_with_wait_status(libc::SIGKILL);
    profile.processes.push(profile.processes[0].clone());
    let analysis = Recorded::new(profile).analysis;
    assert_eq!(analysis.exit, Some(Exit { code: None, signal: Some(9) }));
    assert!(analysis.workers.iter().all(|worker| worker.exit.is_none()));
}

#[test]
fn a_successful_exit_leaves_the_text_unchanged() {
    let without_exit = Recorded::read(OUT_OF_MEMORY).unwrap();
    assert_eq!(without_exit.analysis.exit, None);
    assert_eq!(Recorded::new(read_with_wait_status(0)).report.to_string(), without_exit.report.to_string());
}
