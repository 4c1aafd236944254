//! The `stepscope` command, as a user runs it.

use std::assert_matches;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::{Value, json};
use stepscope_profile::InputNote;
use stepscope_tests::{Child, Driver, Recorded, SyntheticTrace, sleep_ms, wait_until};

const STEPSCOPE: &str = env!("CARGO_BIN_EXE_stepscope");

/// The exit status and the output of a command.
#[derive(Debug)]
struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    /// Parses stdout as a JSON report.
    #[track_caller]
    fn parse_report(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Asserts that the command exited with `expected_status`, and that its stderr contains `substring`.
    #[track_caller]
    fn assert_diagnostic(&self, expected_status: i32, substring: &str) {
        assert!(self.status == Some(expected_status) && self.stderr.contains(substring), "{self:?}");
    }
}

fn decode_output(output: &Output) -> Outcome {
    let decode = |bytes| String::from_utf8_lossy(bytes).into_owned();
    Outcome { status: output.status.code(), stdout: decode(&output.stdout), stderr: decode(&output.stderr) }
}

fn run_stepscope(arguments: &[&str]) -> Outcome {
    decode_output(&Command::new(STEPSCOPE).args(arguments).output().unwrap())
}

/// Returns a child that is started by `stepscope run -o DIRECTORY ARGUMENTS`.
fn wrap_in_run(directory: &Path, arguments: &[&str]) -> Child {
    Child::alone().through([&[STEPSCOPE, "run", "-o", directory.to_str().unwrap()], arguments].concat())
}

fn train_forever() {
    stepscope::steps(0..).for_each(|_: u64| sleep_ms(2));
}

/// Runs one `stepscope run` for each of two ranks, as on two nodes, in a directory that holds another job's rank.
/// Returns the ranks in the second one's report, and the run ids of the directory's latest run.
fn run_on_two_nodes(job_variables: &[(&str, &str)]) -> (Vec<Value>, Vec<Option<String>>) {
    let directory = tempfile::tempdir().unwrap();
    let run_node = |rank: &str, variables: &[(&str, &str)]| {
        let child = wrap_in_run(directory.path(), &["--json", "env", &format!("RANK={rank}"), "WORLD_SIZE=3"]);
        let child = variables.iter().fold(child, |child, (name, value)| child.env(name, value));
        decode_output(&child.spawn(|| stepscope::steps(0..5).for_each(drop)).wait()).parse_report()
    };
    run_node("2", &[]);
    run_node("0", job_variables);
    let report = run_node("1", job_variables);
    let ranks = report["workers"].as_array().unwrap().iter().map(|worker| worker["rank"].clone()).collect();
    let processes = Recorded::read(&directory).unwrap().run.processes;
    (ranks, processes.into_iter().map(|process| process.info.run_id).collect())
}

#[test]
fn run_on_each_node_keeps_the_users_run_id() {
    let (ranks, run_ids) = run_on_two_nodes(&[("STEPSCOPE_RUN", "mine")]);
    assert_eq!(ranks, [0, 1]);
    assert_eq!(run_ids, [Some("mine".into()), Some("mine".into())]);
}

#[test]
fn run_on_each_node_is_joined_by_the_launchers_ids() {
    let (ranks, run_ids) = run_on_two_nodes(&[("MASTER_ADDR", "master"), ("MASTER_PORT", "29500")]);
    assert_eq!(ranks, [0, 1]);
    assert_matches!(&run_ids[..], [Some(first), Some(second)] if first != second);
}

#[test]
fn run_reports_on_its_own_run_and_exits_with_the_commands_status() {
    let directory = tempfile::tempdir().unwrap();
    for earlier_run_count in 0..2 {
        let mut child = wrap_in_run(directory.path(), &["--json", "--"]).spawn(|| {
            stepscope::steps(0..5).for_each(drop);
            std::process::exit(7);
        });
        let outcome = decode_output(&child.wait());
        let report = outcome.parse_report();
        assert!(outcome.status == Some(7) && report["workers"][0]["steps"]["count"] == 5, "{outcome:?}");
        // A report on the directory has a note on the earlier run, which the report of `run` must not have.
        let recorded = Recorded::read(&directory).unwrap();
        let input_notes = &recorded.run.notes;
        assert_eq!(input_notes.len(), earlier_run_count);
        assert!(input_notes.iter().all(|note| matches!(note, InputNote::LatestOfRuns { .. })));
        assert_eq!(report["notes"].as_array().unwrap().len(), recorded.analysis.notes.len() - input_notes.len());
    }
    let outcome = run_stepscope(&["report", "--json", directory.path().to_str().unwrap()]);
    let report = outcome.parse_report();
    let worker = &report["workers"][0];
    assert_eq!((outcome.status, &report["schema"], &worker["steps"]["count"]), (Some(0), &1.into(), &5.into()));
    assert_eq!((&worker["ranges"][0]["path"][0], &worker["rank"]), (&"iteration".into(), &0.into()));
    assert_eq!(worker["ranges"][0].get("gpu_span_ns"), Some(&Value::Null));
}

/// Completes three steps, and then fails inside nested ranges in the way that the variable `FAILURE` names.
fn train_until_failure() {
    stepscope::steps(0..3).for_each(drop);
    let _step = stepscope::step();
    let _forward = stepscope::range!("forward");
    let _attention = stepscope::range!("attention");
    match std::env::var("FAILURE").unwrap().as_str() {
        "exit" => std::process::exit(3),
        "panic" => panic!("expected"),
        _ => {
            // SIGKILL prevents a final flush, so the ranges must already be in the file.
            let directory = std::env::var_os("STEPSCOPE_RECORD").unwrap();
            let is_flushed = |recorded: &Recorded| {
                recorded.worker().open_ranges.len() == 3 && !recorded.worker().last_ranges.is_empty()
            };
            wait_until(|| Recorded::read(&directory).ok().filter(is_flushed));
            signal_hook::low_level::raise(libc::SIGKILL).unwrap();
        }
    }
}

#[test]
fn run_reports_the_exit_status_and_the_last_ranges_of_a_failed_trainer() {
    const NESTED_RANGES: [&str; 3] = ["iteration", "forward", "attention"];
    let cases = [
        ("exit", 3, json!({"code": 3, "signal": null}), "status 3"),
        ("panic", 101, json!({"code": 101, "signal": null}), "status 101"),
        ("kill", 128 + libc::SIGKILL, json!({"code": null, "signal": 9}), "SIGKILL"),
    ];
    for (failure, expected_status, expected_exit, status_name) in cases {
        let directory = tempfile::tempdir().unwrap();
        let run = |arguments: &[&str]| {
            let child = wrap_in_run(directory.path(), arguments).env("FAILURE", failure);
            decode_output(&child.spawn(train_until_failure).wait())
        };
        let outcome = run(&["--json", "--"]);
        let report = outcome.parse_report();
        let worker = &report["workers"][0];
        assert_eq!(outcome.status, Some(expected_status), "{outcome:?}");
        assert_eq!([&report["exit"], &worker["exit"]], [&expected_exit; 2], "{failure}");
        assert_eq!(worker["truncated"], failure == "kill", "{failure}");

        let last_ranges: Vec<_> =
            worker["last_ranges"].as_array().unwrap().iter().map(|range| &range["name"]).collect();
        // After SIGKILL, the timeline ends with the last completed step.
        let expected_ranges: &[&str] = if failure == "kill" { &["iteration", "data.load"] } else { &NESTED_RANGES };
        assert_eq!(last_ranges, expected_ranges, "{failure}");
        let open_paths: Vec<_> = worker["open_ranges"].as_array().unwrap().iter().map(|range| &range["path"]).collect();
        let expected_paths: &[&[&str]] = match failure {
            // `exit` runs the thread's destructors, which cancel the open step but close no range.
            "exit" => &[&NESTED_RANGES[..2], &NESTED_RANGES],
            // Unwinding closes the step and the ranges.
            "panic" => &[],
            _ => &[&NESTED_RANGES[..1], &NESTED_RANGES[..2], &NESTED_RANGES],
        };
        assert_eq!(json!(open_paths), json!(expected_paths), "{failure}");

        // The shell discards the trainer's stdout, which would precede the text report.
        std::fs::remove_dir_all(&directory).unwrap();
        let outcome = run(&["--", "sh", "-c", "exec \"$@\" >/dev/null", "sh"]);
        assert_eq!(outcome.status, Some(expected_status), "{outcome:?}");
        assert!(outcome.stdout.lines().next().unwrap().contains(status_name), "{outcome:?}");
    }
}

#[test]
fn each_command_with_arguments_has_examples_and_shell_completion() {
    let Outcome { status, stdout: script, .. } = run_stepscope(&["completions", "bash"]);
    assert!(status == Some(0) && script.contains("--fail-above"));
    for command in ["run", "report", "diff", "export", "trace", "completions"] {
        let help = run_stepscope(&[command, "--help"]).stdout;
        assert!(help.split_once("Example").is_some_and(|(_, examples)| examples.contains(command)), "{help}");
        assert!(script.contains(&format!("stepscope,{command})")));
    }
}

#[test]
fn run_rejects_step_without_nsys_before_it_starts_the_command() {
    let Outcome { status, stdout, stderr } = run_stepscope(&["run", "--step", "200", "--", "echo", "started"]);
    assert!(status == Some(2) && stdout.is_empty() && stderr.contains("did you mean --steps"), "{stderr}");
}

#[test]
fn run_survives_sigint_and_forwards_sigterm() {
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let directory = tempfile::tempdir().unwrap();
        let mut child = wrap_in_run(directory.path(), &["--json"]).spawn(train_forever);
        wait_until(|| Recorded::read(&directory).ok().filter(|recorded| recorded.worker().steps.measured > 1));
        if signal == libc::SIGINT {
            child.signal_group(signal)
        } else {
            child.signal(signal)
        }
        let outcome = decode_output(&child.wait());
        let worker = &outcome.parse_report()["workers"][0];
        assert_eq!(outcome.status, Some(128 + signal));
        assert!(worker["truncated"] == true && worker["steps"]["mean_ns"].is_u64(), "{worker}");
    }
}

#[test]
fn run_stops_after_exactly_the_requested_steps_even_behind_a_shell() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = ["--json", "--steps", "40", "--", "sh", "-c", "\"$@\"; echo after", "sh"];
    let outcome = decode_output(&wrap_in_run(directory.path(), &arguments).spawn(train_forever).wait());
    let worker = &outcome.parse_report()["workers"][0];
    assert!(outcome.status == Some(0) && worker["steps"]["count"] == 40 && worker["truncated"] == false, "{outcome:?}");
}

#[test]
fn run_explains_a_missing_recording() {
    let directory = tempfile::tempdir().unwrap();
    let run = |program| run_stepscope(&["run", "-o", directory.path().to_str().unwrap(), program]);
    run("true").assert_diagnostic(0, "has to depend on `stepscope`");
    run("false").assert_diagnostic(1, "ended with status 1");
    run("no-such-program").assert_diagnostic(2, "cannot run no-such-program");
}

#[test]
fn unreadable_input_exits_with_2_and_names_the_file() {
    let directory = tempfile::tempdir().unwrap();
    let foreign = directory.path().join("notes.txt");
    std::fs::write(&foreign, "not a trace").unwrap();
    for path in [&foreign, &directory.path().join("absent"), directory.path()].map(|path| path.to_str().unwrap()) {
        let Outcome { status, stdout, stderr } = run_stepscope(&["report", path]);
        assert!(status == Some(2) && stdout.is_empty() && stderr.contains(path), "{stderr}");
    }
}

#[test]
fn doctor_lists_available_components_and_fixes_for_missing_ones() {
    let run_doctor = |devices| {
        let child = Child::alone().env("DOUBLES_DEVICES", devices).env("PATH", "").env("NSYS", "");
        decode_output(&child.through(["/bin/sh", "-c", "exec \"$0\" doctor", STEPSCOPE]).spawn(|| ()).wait()).stdout
    };
    assert!(run_doctor("1").contains("supports CUDA 12.4") && run_doctor("1").contains("0: Double (compute"));
    assert!(run_doctor("0").contains("check `nvidia-smi`") && run_doctor("0").contains("Install Nsight Systems"));
}

#[test]
fn trace_gets_a_window_from_a_running_job() {
    let directory = tempfile::tempdir().unwrap();
    let request_trace = || run_stepscope(&["trace", directory.path().to_str().unwrap(), "--steps", "5"]);
    request_trace().assert_diagnostic(2, "no running program");
    let _job = Child::recording(&directory).spawn(|| {
        for _ in stepscope::steps(0_u64..) {
            stepscope_tests::fake_cuda::launch(100, 100);
            sleep_ms(2);
        }
    });
    wait_until(|| (request_trace().status == Some(0)).then_some(()));
    let recorded =
        wait_until(|| Recorded::read(&directory).ok().filter(|recorded| recorded.worker().kernels.is_some()));
    assert_eq!(recorded.range("iteration").kernels, Some(5));
}

#[test]
fn diff_fails_if_the_step_time_regresses_beyond_the_limit() {
    let directory = tempfile::tempdir().unwrap();
    let [fast, slow, short, stepless] = [(10, 1000), (10, 1100), (3, 1001), (0, 0)].map(|(steps, duration_us)| {
        let path = directory.path().join(duration_us.to_string());
        let mut trace = SyntheticTrace::with_steps(steps, |trace, _| trace.add_host_work("work", duration_us));
        trace.add_host_work("exit", 1);
        std::fs::write(&path, trace.to_json()).unwrap();
        path.to_str().unwrap().to_owned()
    });
    let get_status =
        |before, after, limit| run_stepscope(&["diff", before, after, "--fail-above", limit]).status.unwrap();
    assert_eq!(
        [get_status(&fast, &slow, "5%"), get_status(&fast, &slow, "15%"), get_status(&slow, &fast, "5%")],
        [1, 0, 0]
    );
    assert_eq!(get_status(&fast, &short, "5%"), 2);
    assert_eq!([get_status(&fast, &stepless, "5%"), get_status(&fast, &slow, "0.05")], [2, 2]);
}

#[test]
#[ignore = "needs Nsight Systems, named by NSYS"]
fn run_can_capture_with_nsys_and_its_report_opens_through_nsys_export() {
    let directory = tempfile::tempdir().unwrap();
    let mut child = wrap_in_run(directory.path(), &["--nsys", "--json", "--"])
        .driver(Driver::Real)
        .spawn(|| stepscope::steps(0..7).for_each(|_| sleep_ms(1)));
    let outcome = decode_output(&child.wait());
    assert!(outcome.status == Some(0) && outcome.parse_report()["workers"][0]["steps"]["count"] == 7, "{outcome:?}");

    let without_nsys =
        Command::new(STEPSCOPE).arg("report").arg(directory.path()).env("NSYS", "/absent").output().unwrap();
    decode_output(&without_nsys).assert_diagnostic(2, "only nsys can open");
}

#[test]
fn a_signal_that_nohup_ignores_stays_ignored_in_the_command() {
    let directory = tempfile::tempdir().unwrap();
    let script = "trap '' HUP; exec \"$0\" run -o \"$1\" -- sh -c 'kill -HUP $$; echo survived'";
    let output = Command::new("sh").args(["-c", script, STEPSCOPE]).arg(directory.path()).output().unwrap();
    assert_eq!(decode_output(&output).stdout, "survived\n");
}
