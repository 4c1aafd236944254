//! Why a thread waited: its CPU time, and the operating system's delays.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use stepscope::{range, steps};
use stepscope_core::get_thread_cpu_time;
use stepscope_model::{Nanoseconds, SchedulerDelay};
use stepscope_profile::Process;
use stepscope_tests::{Child, Recorded, record, sleep_ms, wait_until};

fn use_cpu(milliseconds: u64) {
    let end = get_thread_cpu_time() + Nanoseconds::from_millis(milliseconds);
    while get_thread_cpu_time() < end {}
}

/// Returns the measured CPU times of the spans called `name`.
fn collect_cpu_times(process: &Process, name: &str) -> Vec<Nanoseconds> {
    let timeline = &process.timeline;
    let times = timeline.cpu_times.iter().filter(|(span, _)| process.node(timeline.span(**span).node).name == name);
    times.map(|(_, &time)| time).collect()
}

fn collect_step_delays(recorded: &Recorded) -> Vec<SchedulerDelay> {
    recorded.run.processes[0].timeline.steps.iter().filter_map(|step| step.scheduler_delay).collect()
}

#[test]
fn cpu_time_tells_a_loader_that_works_from_one_that_blocks() {
    let recorded = record(
        |child| child,
        || {
            let loader = (0..20).inspect(|&index| if index < 10 { use_cpu(10) } else { sleep_ms(10) });
            steps(loader).for_each(|_| range!("compute", { use_cpu(5) }));
        },
    );
    let process = &recorded.run.processes[0];
    let is_working =
        collect_cpu_times(process, "data.load").into_iter().map(|time| time >= Nanoseconds::from_millis(9));
    assert_eq!(is_working.collect::<Vec<_>>(), Vec::from_iter((0..20).map(|index| index < 10)));
    let compute_times = collect_cpu_times(process, "compute");
    assert!(!compute_times.is_empty() && compute_times.iter().all(|&time| time >= Nanoseconds::from_micros(4900)));
    let step_cpu = process.timeline.steps[15].cpu.unwrap();
    assert!(step_cpu.cpu_time + Nanoseconds::from_millis(9) < step_cpu.elapsed, "{step_cpu:?}");
}

#[test]
fn a_thread_that_shares_its_core_has_run_queue_delay() {
    let recorded = record(
        |child| child.through(["taskset", "--cpu-list", "0"]),
        || {
            let is_done = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| {
                    while !is_done.load(Ordering::Relaxed) {
                        std::hint::spin_loop();
                    }
                });
                steps(0..20).for_each(|_| use_cpu(15));
                is_done.store(true, Ordering::Relaxed);
            });
        },
    );
    let delays = collect_step_delays(&recorded);
    let delayed_count = delays.iter().filter(|delay| delay.run_queue > Nanoseconds::from_millis(5)).count();
    assert!(delayed_count >= 10, "{delays:?}");
    let total = recorded.worker().steps.scheduler_delay.unwrap();
    assert!(total.run_queue_ns > total.elapsed_ns / 3, "{total:?}");
}

#[test]
fn the_step_in_which_the_process_was_stopped_has_that_time() {
    let directory = tempfile::tempdir().unwrap();
    let mut child = Child::recording(&directory).spawn(|| {
        let mut previous_end = Instant::now();
        for _ in steps(0..3000) {
            sleep_ms(20);
            let now = Instant::now();
            if now - std::mem::replace(&mut previous_end, now) > Duration::from_millis(900) {
                break;
            }
        }
        // A thread's counters cannot be sampled once it has exited.
        sleep_ms(200);
    });
    wait_until(|| Recorded::read(&directory).ok().filter(|recorded| !collect_step_delays(recorded).is_empty()));
    child.signal(libc::SIGSTOP);
    sleep_ms(1000);
    child.signal(libc::SIGCONT);
    child.wait();
    let delays = collect_step_delays(&Recorded::read(&directory).unwrap());
    assert!(delays.iter().any(|delay| delay.stopped > Nanoseconds::from_millis(900)), "{delays:?}");
}
