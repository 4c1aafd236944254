//! Op benchmarks through CUDA's events: against the fake driver, and on a real GPU.

use std::time::Duration;

use stepscope_bench::{Benchmark, Error, Length, Plan, Stream, Timing};
use stepscope_tests::{Child, Driver, assert_near, fake_cuda, under_tool};

use crate::gpu::Spinner;

const PLAN: Plan = Plan { warm_up: Length::Calls(2), timed: Length::Calls(15) };

#[expect(unsafe_code, reason = "the fake driver has only raw streams")]
fn create_fake_stream(number: usize) -> Stream {
    // SAFETY: the fake driver's handles are numbers, and always valid.
    unsafe { Stream::from_raw(number as *mut _) }.unwrap()
}

/// Times `launch(stream, microseconds)` on two streams, the first with three times the work of the second.
fn check_two_streams(streams: &[Stream; 2], microseconds: u64, tolerance: f64, launch: impl Fn(usize, u64)) {
    let launch_on_both = || {
        launch(0, 3 * microseconds);
        launch(1, microseconds);
        Ok(())
    };
    let Timing { host, gpu, streams, .. } = PLAN.time(streams, launch_on_both).unwrap();
    assert_near(gpu.unwrap().median_ns as u64, 3000 * microseconds, tolerance);
    assert_near(streams[1].median_ns as u64, 1000 * microseconds, tolerance);
    assert!(host.median_ns < 500.0 * microseconds as f64, "the host waited: {host:?}");
}

#[test]
fn each_streams_work_is_timed_separately_from_its_launch() {
    Child::alone().run(|| {
        let launch = |index, microseconds| fake_cuda::launch(101 + index, microseconds as usize);
        check_two_streams(&[101, 102].map(create_fake_stream), 10_000, 0.1, launch);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_each_streams_work_is_timed_separately_from_its_launch() {
    Child::alone().driver(Driver::Real).run(|| {
        let spinners = [Spinner::new(), Spinner::new()];
        let streams = spinners.each_ref().map(|spinner| Stream::new(&spinner.stream).unwrap());
        check_two_streams(&streams, 500, 0.03, |index, microseconds| spinners[index].spin_us(microseconds));
    });
}

#[test]
fn the_maximum_duration_includes_the_work_that_is_still_queued() {
    Child::alone().run(|| {
        let plan = Plan { warm_up: Length::Calls(0), timed: Length::of(Duration::from_millis(500)) };
        let launch = || {
            fake_cuda::launch(101, 200_000);
            Ok(())
        };
        let timing = plan.time(&[create_fake_stream(101)], launch).unwrap();
        assert!(timing.calls <= 3, "{timing:?}");
    });
}

#[test]
fn a_stream_under_graph_capture_is_rejected() {
    Child::alone().run(|| {
        let streams = [create_fake_stream(101)];
        fake_cuda::begin_capture(101);
        assert!(matches!(PLAN.time(&streams, || Ok(())), Err(Error::Capturing)));
    });
}

#[test]
fn under_a_tool_each_points_timed_calls_lie_in_a_range() {
    let observed = under_tool(|| {
        let call = |_: &mut usize| {
            stepscope::mark!("call");
            Ok(())
        };
        let plan = Plan { warm_up: Length::Calls(1), timed: Length::Calls(2) };
        Benchmark::sizes("sum", [10], Ok).variant("cpu", &[], call).run(&plan).unwrap();
    });
    assert_eq!(observed.outline(), "!call sum/cpu/10(!call !call)");
}
