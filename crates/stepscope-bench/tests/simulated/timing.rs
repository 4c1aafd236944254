//! Timing one closure.

use std::time::{Duration, Instant};

use stepscope_bench::{Failure, Length, Plan, Timing};

use crate::SimulatedQueue;

const MS: Duration = Duration::from_millis(1);

fn plan_with_call_counts(warm_up: u64, timed: u64) -> Plan {
    Plan { warm_up: Length::Calls(warm_up), timed: Length::Calls(timed) }
}

fn sleep_2_ms() -> Result<(), Failure> {
    std::thread::sleep(2 * MS);
    Ok(())
}

/// Times launches whose durations are `microseconds`. Returns the timing and the elapsed wall time.
fn time_launches(plan: Plan, microseconds: impl IntoIterator<Item = usize>) -> (Timing, Duration) {
    let queue = SimulatedQueue::default();
    let mut microseconds = microseconds.into_iter();
    let start_time = Instant::now();
    let timing = plan.time(&[queue.create_stream()], || queue.launch(microseconds.next().unwrap())).unwrap();
    (timing, start_time.elapsed())
}

#[test]
fn the_statistics_are_those_of_the_calls_after_the_warm_up() {
    let (timing, _) = time_launches(plan_with_call_counts(2, 5), [90_000, 80_000, 200, 400, 1200, 300, 400]);
    let gpu = timing.gpu.unwrap();
    assert_eq!((timing.calls, gpu.mean_ns, gpu.min_ns, gpu.max_ns), (5, 500e3, 200e3, 1200e3));
    assert!((gpu.median_ns - 400e3).abs() < 4e3 && (gpu.deviation_ns - 400e3).abs() < 1.0, "{gpu:?}");
    assert_eq!((timing.iteration(), &timing.streams[..]), (&gpu, &[gpu][..]));
}

#[test]
fn a_repeat_count_is_met_exactly() {
    for (warm_up, timed) in [(0, 1), (3, 7), (0, 1009), (50, 100_003)] {
        let mut calls = 0;
        let count = || {
            calls += 1;
            Ok(())
        };
        let timing = plan_with_call_counts(warm_up, timed).time(&[], count).unwrap();
        assert_eq!((timing.calls, calls), (timed, warm_up + timed));
    }
}

#[test]
fn short_calls_share_samples_and_are_reported_per_call() {
    let (timing, _) = time_launches(plan_with_call_counts(100, 2000), std::iter::repeat(5));
    assert!(timing.samples < timing.calls / 2, "{timing:?}");
    assert_eq!(timing.gpu.map(|gpu| [gpu.min_ns, gpu.median_ns, gpu.max_ns]), Some([5e3; 3]));
}

#[test]
fn without_streams_the_iteration_time_is_the_host_time() {
    let timing = plan_with_call_counts(0, 3).time(&[], sleep_2_ms).unwrap();
    assert!(timing.gpu.is_none() && timing.streams.is_empty() && timing.iteration().min_ns >= 2e6, "{timing:?}");
}

#[test]
fn each_stream_has_its_own_statistics_and_the_iteration_time_is_their_maximum() {
    let queues = [SimulatedQueue::default(), SimulatedQueue::default()];
    let mut first_queue_durations = [200, 800].into_iter().cycle();
    let launch = || queues[0].launch(first_queue_durations.next().unwrap()).and(queues[1].launch(600));
    let timing =
        plan_with_call_counts(0, 4).time(&queues.each_ref().map(SimulatedQueue::create_stream), launch).unwrap();
    assert_eq!([timing.streams[0].mean_ns, timing.streams[1].mean_ns, timing.iteration().mean_ns], [5e5, 6e5, 7e5]);
}

#[test]
fn a_steady_operation_stops_at_the_minimum_duration_and_a_noisy_one_at_the_maximum() {
    let between = |least, most| Plan { warm_up: Length::Calls(0), timed: Length::Between { least, most } };
    let (_, elapsed) = time_launches(between(30 * MS, 60_000 * MS), std::iter::repeat(200));
    assert!((30 * MS..30_000 * MS).contains(&elapsed), "{elapsed:?}");
    // One early outlier leaves the mean uncertain however many samples follow.
    let (_, elapsed) = time_launches(between(MS, 100 * MS), [1 << 40].into_iter().chain(std::iter::repeat(200)));
    assert!(elapsed >= 100 * MS, "{elapsed:?}");
}

#[test]
fn a_call_that_exceeds_the_maximum_duration_is_timed_once() {
    let plan = Plan { warm_up: Length::of(MS), timed: Length::of(MS) };
    assert_eq!(plan.time(&[], sleep_2_ms).unwrap().calls, 1);
}

#[test]
fn a_cold_first_call_does_not_end_the_timing_early() {
    let plan = Plan { warm_up: Length::Calls(1), timed: Length::Between { least: MS, most: 60_000 * MS } };
    let (timing, _) = time_launches(plan, [100_000_000].into_iter().chain(std::iter::repeat(200)));
    assert!(timing.samples >= 10, "{timing:?}");
}

#[test]
fn an_error_of_the_operation_or_of_the_device_ends_the_timing() {
    let queue = SimulatedQueue::default();
    let error = Plan::default().time::<()>(&[queue.create_stream()], || Err("out of memory".into())).unwrap_err();
    assert_eq!(error.to_string(), "out of memory");
    queue.inject_fault();
    let error = Plan::default().time(&[queue.create_stream()], || Ok(())).unwrap_err();
    assert_eq!(error.to_string(), "cannot time a stream: an illegal address");
}

#[test]
fn an_invalid_plan_is_rejected_with_its_values() {
    let get_error = |timed| Plan { timed, ..plan_with_call_counts(0, 0) }.time(&[], || Ok(())).unwrap_err().to_string();
    assert_eq!(get_error(Length::Calls(0)), "`Plan::timed` is 0 calls; expected at least 1");
    assert_eq!(get_error(Length::Between { least: 2 * MS, most: MS }), "--least (2ms) exceeds --most (1ms)");
}
