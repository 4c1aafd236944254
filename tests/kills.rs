//! Recordings whose process is killed at a random time. This saturates the CPU, so it is separate from the suite.

use std::time::{Duration, Instant};

use stepscope::{range, steps};
use stepscope_tests::{Child, Recorded, Running, sleep_ms};
use tempfile::TempDir;

const KILL_COUNT: usize = 200;
const BATCH_SIZE: usize = 10;

/// A recording child, and the time at which to kill it.
struct ScheduledKill {
    deadline: Instant,
    child: Running,
    directory: TempDir,
}

/// Runs steps forever. Counters fill a file fastest, so some kills coincide with a compaction.
fn train() {
    for _ in steps(0_u64..) {
        range!("work", { (0..60).for_each(|gauge| stepscope::counter(gauge, fastrand::f64())) });
        sleep_ms(1);
    }
}

/// Runs [`BATCH_SIZE`] children at once, kills each at a random time, and returns their output directories.
fn run_and_kill_batch(random: &mut fastrand::Rng) -> Vec<TempDir> {
    let mut kills = Vec::new();
    for _ in 0..BATCH_SIZE {
        let directory = tempfile::tempdir().unwrap();
        let child = Child::recording(&directory).env("STEPSCOPE_MAX_FILE", "1MiB").spawn(train);
        // Squaring the delay concentrates the kills during startup.
        let deadline = Instant::now() + Duration::from_secs_f64(2.5 * random.f64().powi(2));
        kills.push(ScheduledKill { deadline, child, directory });
    }
    kills.sort_by_key(|kill| kill.deadline);
    let mut directories = Vec::new();
    for kill in kills {
        std::thread::sleep(kill.deadline.saturating_duration_since(Instant::now()));
        drop(kill.child);
        directories.push(kill.directory);
    }
    directories
}

#[test]
#[ignore = "takes a minute"]
fn every_kill_leaves_a_readable_file_with_consistent_counts() {
    let mut random = fastrand::Rng::with_seed(7);
    let mut runs_with_steps = 0;
    for directory in (0..KILL_COUNT / BATCH_SIZE).flat_map(|_| run_and_kill_batch(&mut random)) {
        if directory.path().read_dir().unwrap().next().is_none() {
            continue;
        }
        let recorded = Recorded::read(&directory).unwrap();
        assert!(recorded.worker().truncated && !recorded.worker().live);
        let step_count = recorded.worker().steps.count;
        if step_count > 0 {
            let call_count = recorded.range("iteration/work").calls;
            assert!((step_count..=step_count + 1).contains(&call_count), "{}", recorded.report);
            runs_with_steps += 1;
        }
    }
    assert!(runs_with_steps > KILL_COUNT / 4, "only {runs_with_steps} of {KILL_COUNT} runs recorded a step");
}
