//! Real traces, against independent totals and nsys's own statistics. `SHARED` names the directory that holds them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use stepscope_analysis::{Analysis, Diff};
use stepscope_model::Nanoseconds;
use stepscope_tests::{Recorded, assert_near};

#[derive(Debug, Default, PartialEq)]
struct KernelTotal {
    count: u64,
    duration: Nanoseconds,
}

impl KernelTotal {
    fn add(&mut self, count: u64, duration: Nanoseconds) {
        self.count += count;
        self.duration += duration;
    }
}

fn get_shared_path(path: &str) -> PathBuf {
    Path::new(&std::env::var_os("SHARED").expect("set SHARED")).join(path)
}

/// Analyses the trace called `name`, which was captured with a known fault or with none.
fn analyze_planted(name: &str) -> Analysis {
    read_planted(name).analysis
}

fn read_planted(name: &str) -> Recorded {
    let extension = if name.starts_with("torch") { "json.gz" } else { "sqlite" };
    Recorded::read(get_shared_path(&format!("traces/planted/{name}.{extension}"))).unwrap()
}

fn list_traces() -> Vec<PathBuf> {
    let directories = ["planted", "public", "public/two_ranks"]
        .map(|directory| get_shared_path("traces").join(directory).read_dir().unwrap());
    let files = directories.into_iter().flatten().map(|file| file.unwrap().path());
    let traces: Vec<_> = files
        .filter(|file| file.extension().is_some_and(|extension| extension == "gz" || extension == "sqlite"))
        .collect();
    assert!(traces.len() >= 24);
    traces
}

/// Runs `command`, and returns its output as JSON, or `null` if it is not JSON.
fn run_for_json(command: &mut Command) -> Value {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    serde_json::from_slice(&output.stdout).unwrap_or_default()
}

#[test]
#[ignore = "needs the real traces, named by SHARED"]
fn kernel_count_and_time_equal_the_independent_totals() {
    for trace in list_traces() {
        let Recorded { analysis, report, .. } = Recorded::read(&trace).unwrap();
        let expected = run_for_json(Command::new(get_shared_path("scripts/trace-totals")).arg(&trace));
        let mut actual = KernelTotal::default();
        for kernel in analysis.workers.iter().flat_map(|worker| worker.kernels.iter().flatten()) {
            actual.add(kernel.calls, kernel.total_ns);
        }
        assert_eq!(Some(actual.count), expected["kernels"].as_u64(), "{trace:?}");
        assert_eq!(Some(actual.duration.0), expected["kernel_ns"].as_u64(), "{trace:?}");
        assert!(report.to_string().lines().count() <= 60, "{report}");
    }
}

/// Returns a range's name without its counters, and without the ids that PyTorch appends.
fn remove_numbers(name: &str) -> String {
    let base_name = [", seq = ", ", op_id = "].iter().fold(name, |name, id| name.split(id).next().unwrap());
    base_name.replace(|c: char| c.is_ascii_digit() || c == '*', "")
}

#[test]
#[ignore = "needs the real traces, named by SHARED, and Nsight Systems, named by NSYS"]
fn each_ranges_kernels_equal_those_of_nsys_stats() {
    let mut compared_count = 0;
    for trace in list_traces().into_iter().filter(|trace| trace.extension().unwrap() == "sqlite") {
        let rows = run_for_json(
            stepscope_profile::nsys_command().args(["stats", "-q", "-f", "json", "-r", "nvtx_kern_sum"]).arg(&trace),
        );
        let mut expected = BTreeMap::<_, KernelTotal>::new();
        for row in rows.as_array().into_iter().flatten() {
            // A range is written `domain:name`.
            if let Some((_, name)) = row["NVTX Range"].as_str().and_then(|range| range.split_once(':')) {
                let total = expected.entry((row["PID"].as_u64().unwrap(), remove_numbers(name))).or_default();
                total.add(row["Kern Inst"].as_u64().unwrap(), Nanoseconds(row["Total Time (ns)"].as_u64().unwrap()));
            }
        }
        let mut actual = BTreeMap::<_, KernelTotal>::new();
        let recorded = Recorded::read(&trace).unwrap();
        for worker in &recorded.analysis.workers {
            for range in worker.ranges.iter().filter(|range| range.kernels > Some(0)) {
                let total = actual.entry((worker.pid.unwrap().into(), remove_numbers(range.name()))).or_default();
                total.add(range.kernels.unwrap(), range.kernel_ns.unwrap());
            }
        }
        // nsys also counts the calls of a range that have lost a kernel.
        for process in &recorded.run.processes {
            for span in process.timeline.spans.iter().filter(|span| process.timeline.is_lossy(span.host)) {
                let key = (process.info.pid().unwrap().into(), remove_numbers(&process.node(span.node).name));
                actual.remove(&key);
                expected.remove(&key);
            }
        }
        assert!(
            actual == expected,
            "{trace:?}: {:?}",
            actual.iter().zip(&expected).find(|(actual, expected)| actual != expected)
        );
        compared_count += actual.len();
    }
    assert!(compared_count > 100, "only {compared_count} ranges were compared");
}

#[test]
#[ignore = "needs the real traces, named by SHARED"]
fn diff_finds_each_planted_fault() {
    for name in ["input_bound", "hidden_sync", "launch_bound", "step_alloc", "pageable_copy", "slow_steps"] {
        let diff = Diff::new(&read_planted(&format!("{name}-fixed")).run, &read_planted(name).run);
        assert!(diff.regressed_by(0.05), "{name}");
    }
}

#[test]
#[ignore = "needs the real traces, named by SHARED"]
fn step_times_equal_those_of_the_loops_own_clock() {
    assert_near(analyze_planted("healthy").workers[0].steps.mean_ns, 926_000, 0.05);
    assert_near(analyze_planted("torch_large").workers[0].steps.mean_ns, 11_000_000, 0.05);
}

#[test]
#[ignore = "needs the real traces, named by SHARED"]
fn diff_finds_no_change_between_equivalent_runs() {
    let fixed_runs = ["input_bound-fixed", "step_alloc-fixed", "slow_steps-fixed"].map(|name| read_planted(name).run);
    for diff in fixed_runs.iter().flat_map(|before| fixed_runs.iter().map(move |after| Diff::new(before, after))) {
        assert!(!diff.step.unwrap().changed && diff.ranges.is_empty() && diff.kernels.is_empty(), "{diff:?}");
    }
}
