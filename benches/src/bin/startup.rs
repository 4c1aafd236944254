//! Measures the wall time that stepscope adds to a program that runs one step and exits.

use std::ffi::OsStr;
use std::time::Instant;

use stepscope_benches::run_in_subprocess;
use stepscope_model::median;

const RUN_COUNT: usize = 101;

/// One way to run the child process.
#[derive(Clone, Copy)]
struct Scenario<'a> {
    name: &'a str,
    /// The child's argument.
    mode: &'a str,
    env_var: Option<(&'a str, &'a OsStr)>,
}

fn main() {
    if let Some(mode) = std::env::args().nth(1) {
        if mode == "step" {
            drop(stepscope::step());
        }
        return;
    }
    let directory = tempfile::tempdir().expect("a temporary directory");
    let tool = doubles::library();
    let scenarios = [
        Scenario { name: "no annotation", mode: "nothing", env_var: None },
        Scenario { name: "nobody listening", mode: "step", env_var: None },
        Scenario {
            name: "under a do-nothing tool",
            mode: "step",
            env_var: Some(("NVTX_INJECTION64_PATH", tool.as_os_str())),
        },
        Scenario { name: "recording", mode: "step", env_var: Some(("STEPSCOPE_RECORD", directory.path().as_os_str())) },
    ];
    let measure_ms = |scenario: Scenario<'_>| {
        let start_time = Instant::now();
        run_in_subprocess(scenario.mode, scenario.env_var.as_slice());
        start_time.elapsed().as_secs_f64() * 1e3
    };
    let runs: Vec<_> = (0..RUN_COUNT).map(|_| scenarios.map(measure_ms)).collect();
    for (index, Scenario { name, .. }) in scenarios.iter().enumerate() {
        println!("{name:<28}{:>8.2} ms", median(runs.iter().map(|run| run[index])).expect("there are runs"));
    }
}
