//! `stepscope run` when the command detaches, the disk is full, or the output is closed.

use std::assert_matches;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use serde_json::Value;
use stepscope_profile::InputNote;
use stepscope_tests::{Child, Recorded, sleep_ms};

const STEPSCOPE: &str = env!("CARGO_BIN_EXE_stepscope");
const SAMPLE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/version-1.stepscope");
/// What a trainer prints if nothing has stopped it.
const NOT_STOPPED: &str = "the trainer was not stopped";

/// Runs steps until it is stopped. It times out after 30 s, so that a failing test leaves no process behind.
fn train_until_stopped() {
    let start = Instant::now();
    for _ in stepscope::steps(0_u64..).take_while(|_| start.elapsed() < Duration::from_secs(30)) {
        sleep_ms(2);
    }
    println!("{NOT_STOPPED}");
}

struct Outcome {
    status: Option<i32>,
    /// Stdout and then stderr, each read until every process that holds it has exited.
    output: String,
}

/// Parses the JSON report on the first line of `output`.
fn parse_report(output: &str) -> Value {
    serde_json::from_str(output.lines().next().unwrap()).unwrap_or_else(|error| panic!("{error}: {output}"))
}

/// Runs `scenario` through `launcher`, whose arguments may start with `stepscope run -o DIRECTORY`.
fn run_scenario(directory: &Path, launcher: &[&str], scenario: fn()) -> Outcome {
    let output = Child::recording(directory).through(launcher).spawn(scenario).wait();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    Outcome { status: output.status.code(), output: text }
}

/// Runs a trainer under `stepscope run --json --steps STEPS -- WRAPPER`.
fn run_with_step_limit(steps: &str, wrapper: &[&str]) -> Outcome {
    let directory = tempfile::tempdir().unwrap();
    let run = [STEPSCOPE, "run", "-o", directory.path().to_str().unwrap(), "--json", "--steps", steps, "--"];
    run_scenario(directory.path(), &[&run, wrapper].concat(), train_until_stopped)
}

#[test]
fn steps_stops_a_trainer_that_leaves_the_session_or_daemonizes() {
    let wrappers: [&[&str]; 3] = [
        &["sh", "-c", "setsid \"$@\"; true", "sh"],
        &["setsid", "--fork"],
        &["sh", "-c", "(sleep 1; setsid --fork \"$@\") &", "sh"],
    ];
    for wrapper in wrappers {
        let Outcome { status, output } = run_with_step_limit("40", wrapper);
        assert!(status == Some(0) && !output.contains(NOT_STOPPED), "{output}");
        assert_eq!(parse_report(&output)["workers"][0]["steps"]["count"], 40);
    }
}

#[test]
fn steps_stops_a_trainer_whose_recording_does_not_fit_on_the_disk() {
    let Outcome { status, output } = run_with_step_limit("400", &["sh", "-c", "ulimit -f 1 && exec \"$@\"", "sh"]);
    assert!(status == Some(0) && output.contains("stopping the command") && !output.contains(NOT_STOPPED), "{output}");
}

#[test]
fn a_failure_after_the_step_limit_is_reported_as_outside_the_recording() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    // The shell ignores SIGTERM, so that it always gets to fail.
    let script = "trap '' TERM; \"$@\"; exit 3";
    let launcher = [STEPSCOPE, "run", "-o", path, "--json", "--steps", "5", "sh", "-c", script, "sh"];
    let Outcome { status, output } =
        run_scenario(directory.path(), &launcher, || stepscope::steps(0..9).for_each(drop));
    let report = parse_report(&output);
    assert_eq!(report["workers"][0]["reached_step_limit"], true);
    // On a slow machine, the limit is seen first and stops the command.
    assert_eq!(status == Some(3), report["exit"]["code"] == 3, "{output}");
}

#[test]
fn a_failed_command_keeps_its_status_if_the_report_fails_too() {
    let directory = tempfile::tempdir().unwrap();
    let page = directory.path().join("page.html");
    let script = format!("\"$@\"; echo notes >{}; exit 3", page.display());
    let path = directory.path().to_str().unwrap();
    let launcher = [STEPSCOPE, "run", "-o", path, "--html", page.to_str().unwrap(), "sh", "-c", &script, "sh"];
    let Outcome { status, output } =
        run_scenario(directory.path(), &launcher, || stepscope::steps(0..9).for_each(drop));
    assert!(status == Some(3) && output.contains("page.html"), "{output}");
    assert_eq!(fs::read_to_string(page).unwrap(), "notes\n");
}

#[test]
fn steps_does_not_signal_a_child_that_the_command_did_not_start() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    // The background job becomes a child of `stepscope` through the `exec`, and ends after it.
    let script = "(while [ -e /proc/$$/fd/1 ]; do sleep 0.1; done; echo unrelated job survived) & exec \"$@\"";
    let launcher = ["sh", "-c", script, "sh", STEPSCOPE, "run", "-o", path, "--steps", "40", "setsid", "--fork"];
    let Outcome { output, .. } = run_scenario(directory.path(), &launcher, train_until_stopped);
    assert!(output.contains("unrelated job survived") && !output.contains(NOT_STOPPED), "{output}");
}

#[test]
fn a_background_process_that_does_not_record_is_named_and_left_running() {
    let directory = tempfile::tempdir().unwrap();
    let script = "(while [ -e /proc/$PPID/fd/1 ]; do sleep 0.1; done; echo server survived) & \"$@\"; exit 3";
    let path = directory.path().to_str().unwrap();
    let launcher = [STEPSCOPE, "run", "-o", path, "--steps", "40", "sh", "-c", script, "sh"];
    let Outcome { status, output } =
        run_scenario(directory.path(), &launcher, || stepscope::steps(0..5).for_each(drop));
    assert!(status == Some(3) && output.contains("server survived") && output.contains("is not recording"), "{output}");
}

#[test]
fn an_unwritable_output_directory_is_refused_before_the_command_starts() {
    let directory = tempfile::tempdir().unwrap();
    let script = "ulimit -f 0 && exec \"$0\" run -o \"$1\" --steps 5 echo started";
    let output = Command::new("sh").args(["-c", script, STEPSCOPE]).arg(directory.path()).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.code() == Some(2) && output.stdout.is_empty() && stderr.contains("cannot write in"),
        "{stderr}"
    );
}

#[test]
fn run_reports_its_own_recording_with_a_damaged_process_frame_and_ignores_an_earlier_one() {
    let directory = tempfile::tempdir().unwrap();
    let mut damaged = fs::read(SAMPLE).unwrap();
    damaged[48] ^= 1;
    let earlier_path = directory.path().join("earlier.stepscope");
    fs::write(&earlier_path, damaged).unwrap();
    let path = directory.path().to_str().unwrap();
    let script = "\"$@\"; cp \"$0/earlier.stepscope\" \"$0/own.stepscope\"";
    let launcher = [STEPSCOPE, "run", "-o", path, "--json", "sh", "-c", script, path];
    let Outcome { output, .. } = run_scenario(directory.path(), &launcher, || stepscope::steps(0..5).for_each(drop));
    let report = parse_report(&output);
    assert_eq!(report["workers"].as_array().unwrap().len(), 2);
    assert!(!output.contains("earlier.stepscope"), "{output}");

    let own = Recorded::read(directory.path().join("own.stepscope")).unwrap();
    assert_matches!(&own.run.notes[..], [InputNote::Damaged { first, .. }] if first.offset == 32);
    let damage_note = stepscope_report::describe_note(own.analysis.notes.last().unwrap());
    assert!(damage_note.contains("own.stepscope") && report["notes"].as_array().unwrap().contains(&damage_note.into()));
}

#[test]
fn with_its_output_closed_run_writes_the_page_and_exits_with_the_commands_status() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().to_str().unwrap();
    let page_path = directory.path().join("page.html");
    // `true` exits at once, and the trainer's own output is discarded, so only `stepscope` sees the closed pipe.
    let script = "{ \"$@\" 2>&1; echo status $? >&3; } 3>&2 | true";
    let run = [STEPSCOPE, "run", "-o", path, "--html", page_path.to_str().unwrap()];
    let launcher = [&["sh", "-c", script, "sh"], &run[..], &["sh", "-c", "exec \"$@\" >/dev/null", "sh"]].concat();
    let Outcome { output, .. } = run_scenario(directory.path(), &launcher, || {
        stepscope::steps(0..5).for_each(|_| sleep_ms(50));
        std::process::exit(7);
    });
    assert_eq!(output, "status 7\n");
    assert!(fs::read_to_string(page_path).unwrap().trim_end().ends_with("</html>"));
}

#[test]
fn no_command_panics_on_closed_output() {
    let cases: [(&[&str], i32); 5] = [
        (&["report", SAMPLE], 0),
        (&["report", SAMPLE, "--html", "/dev/stdout"], 0),
        (&["report", "absent"], 2),
        (&["run", "false"], 1),
        (&["--help"], 0),
    ];
    for (arguments, expected_status) in cases {
        let directory = tempfile::tempdir().unwrap();
        let (_, writer) = std::io::pipe().unwrap();
        let mut command = Command::new(STEPSCOPE);
        command.args(arguments).current_dir(&directory).stdin(Stdio::null());
        let status = command.stdout(writer.try_clone().unwrap()).stderr(writer).status().unwrap();
        assert_eq!(status.code(), Some(expected_status), "{arguments:?}");
    }
}
