//! A harness that compares the time per call of short operations.
//!
//! A *case* is one operation under test. A *round* runs one batch of calls of each case in turn. The rounds are short,
//! so that all cases see the same machine conditions, and a case's result is its median over the rounds.

pub mod interfaces;

use std::ffi::OsStr;
use std::process::Command;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use rustix::time::{ClockId, clock_gettime};
use stepscope_model::median;

const ROUND_COUNT: usize = 101;
const MIN_BATCH_DURATION: Duration = Duration::from_millis(2);
/// The calls per iteration of the timing loop, so that the loop's overhead is small relative to one load and branch.
const UNROLL_FACTOR: u64 = 8;
const MIN_BATCH_SIZE: u64 = 1 << 7;

/// Calls its operation the given number of times, and returns the elapsed time.
pub type Case<'a> = Box<dyn Fn(u64) -> Duration + Sync + 'a>;

/// A case, with the name of its row in the output.
pub struct NamedCase<'a> {
    /// The row's name.
    pub name: &'static str,
    /// The case.
    pub case: Case<'a>,
}

impl<'a> NamedCase<'a> {
    /// Creates the case called `name` that calls `operation`.
    pub fn new(name: &'static str, operation: impl Fn() + Sync + 'a) -> Self {
        Self { name, case: Box::new(move |call_count| time_calls(call_count, &operation)) }
    }

    /// Creates the case called `name` that divides its calls of `span` equally among the subscribers in `dispatches`.
    pub fn with_subscribers(name: &'static str, dispatches: Vec<tracing::Dispatch>, span: fn()) -> Self {
        let case = Box::new(move |call_count: u64| {
            let calls_per_subscriber = call_count / dispatches.len() as u64;
            dispatches
                .iter()
                .map(|dispatch| tracing::dispatcher::with_default(dispatch, || time_calls(calls_per_subscriber, span)))
                .sum()
        });
        Self { name, case }
    }
}

/// Times `call_count` calls of `operation`.
#[inline(always)]
pub fn time_calls(call_count: u64, operation: impl Fn()) -> Duration {
    let start_time = Instant::now();
    for _ in 0..call_count / UNROLL_FACTOR {
        for _ in 0..UNROLL_FACTOR {
            operation();
        }
    }
    start_time.elapsed()
}

/// Returns the calls of `case` that each of `thread_count` threads makes in one round.
///
/// The batch is doubled until it takes [`MIN_BATCH_DURATION`]. It is then divided among the threads, so that a recorder
/// receives no more events than one thread could produce.
fn calibrate_batch_size(case: &Case<'_>, thread_count: usize) -> u64 {
    // Warm-up.
    case(MIN_BATCH_SIZE);
    let mut batch_size = MIN_BATCH_SIZE;
    while case(batch_size) < MIN_BATCH_DURATION {
        batch_size *= 2;
    }
    (batch_size / thread_count.next_power_of_two() as u64).max(MIN_BATCH_SIZE)
}

/// Returns each case's median nanoseconds per call, while `thread_count` threads run it concurrently.
pub fn measure_cases(thread_count: usize, cases: &[NamedCase<'_>]) -> Vec<f64> {
    let batch_sizes: Vec<u64> = cases.iter().map(|row| calibrate_batch_size(&row.case, thread_count)).collect();
    let barrier = Barrier::new(thread_count);
    let time_batch = |(row, &batch_size): (&NamedCase<'_>, &u64)| {
        if barrier.wait().is_leader() {
            wait_until_process_idle();
        }
        barrier.wait();
        (row.case)(batch_size).as_secs_f64() * 1e9 / batch_size as f64
    };
    let run_round = || cases.iter().zip(&batch_sizes).map(time_batch).collect::<Vec<f64>>();
    let run_all_rounds = || (0..ROUND_COUNT).map(|_| run_round()).collect::<Vec<_>>();
    let rounds: Vec<_> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..thread_count).map(|_| scope.spawn(run_all_rounds)).collect();
        threads.into_iter().flat_map(|thread| thread.join().expect("a case panicked")).collect()
    });
    (0..cases.len()).map(|index| median(rounds.iter().map(|round| round[index])).expect("there are rounds")).collect()
}

/// Measures `cases` on one thread, and prints each one's time and its ratio to its fastest baseline.
///
/// `is_baseline(name, other)` returns whether the case called `other` is a baseline for the one called `name`.
pub fn print_comparison(cases: &[NamedCase<'_>], is_baseline: impl Fn(&str, &str) -> bool) {
    let times_ns = measure_cases(1, cases);
    println!("{:<28}{:>10}{:>14}", "One call", "ns", "of its peer");
    for (NamedCase { name, .. }, time_ns) in cases.iter().zip(&times_ns) {
        let baselines = cases.iter().zip(&times_ns).filter(|(other, _)| is_baseline(name, other.name));
        let baseline_ns = baselines.map(|(_, &time_ns)| time_ns).fold(f64::MAX, f64::min);
        println!("{name:<28}{time_ns:>10.2}{:>14.3}", time_ns / baseline_ns);
    }
}

/// Waits for the previous case's background threads to go idle, so that their work is not timed with the next case.
fn wait_until_process_idle() {
    let read_cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    for _ in 0..100 {
        let before = read_cpu_time();
        std::thread::sleep(MIN_BATCH_DURATION);
        if read_cpu_time() - before < MIN_BATCH_DURATION / 4 {
            return;
        }
    }
}

/// Returns this process's peak resident memory as `/proc/self/status` formats it.
pub fn read_peak_memory() -> String {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or("?").trim().to_owned()
}

/// Runs this program again, with `mode` as its argument. The enabled sinks are fixed once per process.
pub fn run_in_subprocess(mode: &str, env_vars: &[(&str, &OsStr)]) {
    let mut command = Command::new(std::env::current_exe().expect("the running program has a path"));
    let status = command.arg(mode).envs(env_vars.iter().copied()).status().expect("the program starts again");
    assert!(status.success(), "{mode} ended with {status}");
}
