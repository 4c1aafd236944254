//! Short training loops whose right verdict is known, recorded in child processes. The tests and the scoreboard share
//! them.
//!
//! A child reruns the test, or the scoreboard row, that the current thread is named after.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::mpsc::sync_channel;
use std::time::{Duration, Instant};
use std::{env, thread};

use stepscope::{hooks, range, step_named, steps};

use crate::{Child, Recorded, sleep_ms, wait_until};

/// Runs `scenario` at once in the children that `create_children` makes for a new directory, and reads that directory.
fn record_children<const COUNT: usize>(
    create_children: impl FnOnce(&Path) -> [Child; COUNT],
    scenario: fn(),
) -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    for mut child in create_children(directory.path()).map(|child| child.spawn(scenario)) {
        assert!(child.wait().status.success());
    }
    Recorded::read(&directory).unwrap()
}

fn record_child(scenario: fn()) -> Recorded {
    record_children(|directory| [Child::recording(directory)], scenario)
}

/// Creates a child that records into `directory` as `rank` of two ranks.
fn create_rank(directory: &Path, rank: u32) -> Child {
    Child::recording(directory).env("STEPSCOPE_RUN", "job").env("RANK", rank.to_string()).env("WORLD_SIZE", "2")
}

fn is_rank_1() -> bool {
    env::var("RANK").unwrap() == "1"
}

/// Returns the path of `file_name` in the directory that this child records into.
fn get_output_path(file_name: &str) -> PathBuf {
    Path::new(&env::var_os("STEPSCOPE_RECORD").unwrap()).join(file_name)
}

fn spin_for(duration: Duration) {
    let start = Instant::now();
    while start.elapsed() < duration {
        std::hint::spin_loop();
    }
}

/// Records two ranks with an `all-reduce` in each step, after which rank 1 spends 40 ms in `log`.
pub fn record_late_logger() -> Recorded {
    let train = || {
        // Each rank appends one byte per step, and then waits until both have.
        let mut barrier_file = File::options().append(true).create(true).open(get_output_path("barrier")).unwrap();
        for step in steps(1..=20) {
            range!("compute", { sleep_ms(10) });
            range!("all-reduce", {
                barrier_file.write_all(b".").unwrap();
                while barrier_file.metadata().unwrap().len() < 2 * step {
                    sleep_ms(1);
                }
            });
            range!("log", { sleep_ms(if is_rank_1() { 40 } else { 0 }) });
        }
    };
    record_children(|directory| [0, 1].map(|rank| create_rank(directory, rank)), train)
}

/// Records two ranks, one after the other, whose steps take equally long but divide their time in opposite ways.
pub fn record_programs_in_sequence() -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    for rank in [0, 1] {
        let mut child = create_rank(directory.path(), rank).spawn(|| {
            for _ in steps(0..12) {
                range!("load", { sleep_ms(if is_rank_1() { 30 } else { 5 }) });
                range!("compute", { sleep_ms(if is_rank_1() { 5 } else { 30 }) });
            }
        });
        assert!(child.wait().status.success());
    }
    Recorded::read(&directory).unwrap()
}

/// Records a loader that is always blocked in the `send` inside its range, beside a thread that is always busy.
pub fn record_loader_that_is_ahead() -> Recorded {
    record_child(|| {
        let (sender, receiver) = sync_channel(4);
        thread::spawn(move || (0..30).try_for_each(|_| range!("decode", { sender.send(()) })));
        thread::spawn(|| (0..100).for_each(|_| range!("compress", { sleep_ms(20) })));
        steps(receiver).for_each(|()| range!("compute", { sleep_ms(20) }));
    })
}

/// Records a loader whose `next` runs `decode` on four threads and waits for them, as a parallel iterator does.
pub fn record_pool_without_prefetching() -> Recorded {
    record_child(|| {
        let load_batch = |_| {
            thread::scope(|scope| {
                for _ in 0..4 {
                    scope.spawn(|| range!("decode", { sleep_ms(30) }));
                }
            });
        };
        steps((0..15).map(load_batch)).for_each(|()| range!("compute", { sleep_ms(20) }));
    })
}

/// Records steps of 1 ms on a single core that two other threads keep busy.
pub fn record_too_few_cores() -> Recorded {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let allowed_cores = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed_list:")).unwrap().trim();
    let core = allowed_cores.split(['-', ',']).next().unwrap();
    let train = || {
        for _ in 0..2 {
            thread::spawn(|| spin_for(Duration::from_secs(60)));
        }
        for _ in steps(0..200) {
            range!("augment", { spin_for(Duration::from_micros(100)) });
            range!("compute", { spin_for(Duration::from_micros(900)) });
        }
    };
    record_children(|directory| [Child::recording(directory).through(["taskset", "--cpu-list", core])], train)
}

/// Records steps of 10 ms, during which the process is stopped for 500 ms.
pub fn record_stopped_process() -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    let mut child = Child::recording(&directory).spawn(|| {
        let mut remaining_step_count = 10;
        for step in steps(0..) {
            if step == 20 {
                fs::write(get_output_path("started"), "").unwrap();
            }
            range!("compute", { sleep_ms(10) });
            remaining_step_count -= u32::from(get_output_path("continued").exists());
            if remaining_step_count == 0 {
                break;
            }
        }
    });
    wait_until(|| directory.path().join("started").exists().then_some(()));
    child.signal(libc::SIGSTOP);
    sleep_ms(500);
    child.signal(libc::SIGCONT);
    fs::write(directory.path().join("continued"), "").unwrap();
    assert!(child.wait().status.success());
    Recorded::read(&directory).unwrap()
}

/// Records three epochs of ten steps, each of which ends with a `checkpoint` of 150 ms and then some `eval` steps.
pub fn record_checkpoint_before_evaluation() -> Recorded {
    record_child(|| {
        for epoch in 0..3 {
            steps(0..10).for_each(|_| range!("compute", { sleep_ms(10) }));
            range!("checkpoint", { sleep_ms(150) });
            for _ in 0..=epoch {
                let _step = step_named("eval");
                sleep_ms(100);
            }
        }
    })
}

/// Records 32 steps, of which every fourth has an update that is longer than the rest of the step.
pub fn record_gradient_accumulation() -> Recorded {
    record_child(|| {
        for micro_step in steps(0..32) {
            hooks::forward(|| sleep_ms(5));
            hooks::backward(|| sleep_ms(10));
            if micro_step % 4 == 3 {
                hooks::update(|| sleep_ms(40));
            }
        }
    })
}

/// Records a complete run of 20 steps, and then a run of the same loop that exits with 3 after three steps.
pub fn record_complete_and_failed_runs() -> [Recorded; 2] {
    ["20", "3"].map(|exit_step| {
        let directory = tempfile::tempdir().unwrap();
        let mut child = Child::recording(&directory).env("EXIT_STEP", exit_step).spawn(|| {
            for step in steps(0..20) {
                if env::var("EXIT_STEP").unwrap() == step.to_string() {
                    std::process::exit(3);
                }
                sleep_ms(10);
            }
        });
        child.wait();
        Recorded::read(&directory).unwrap()
    })
}
