//! Windows of any size, the calls that they hold, and the records that they lose.

use stepscope::{range, steps};
use stepscope_model::{ApiCallKind, StreamId};
use stepscope_profile::{Step, Timeline};
use stepscope_tests::fake_cuda::{self, Function};
use stepscope_tests::{Recorded, record, sleep_ms};

fn record_with_schedule(schedule: &str, scenario: impl FnOnce()) -> Recorded {
    record(|child| child.env("STEPSCOPE_KERNELS", schedule), scenario)
}

fn get_timeline(recorded: &Recorded) -> &Timeline {
    &recorded.run.processes[0].timeline
}

fn collect_traced_steps(recorded: &Recorded) -> Vec<&Step> {
    get_timeline(recorded).steps.iter().filter(|step| step.traced).collect()
}

#[test]
fn a_step_of_more_calls_or_graph_nodes_than_the_smallest_memory_limit_holds_is_traced_whole() {
    const COUNT: usize = 100_000;
    let recorded = record(
        |child| child.env("STEPSCOPE_KERNELS", "skip=1,length=1").env("STEPSCOPE_MAX_MEMORY", "8MiB"),
        || {
            for index in steps(0..3) {
                let count = if index == 1 { COUNT } else { 1 };
                range!("eager", { (0..count).for_each(|_| fake_cuda::launch(100, 0)) });
                range!("graph", { fake_cuda::launch_graph(100, count) });
                fake_cuda::wait(100);
            }
        },
    );
    let kernel_counts = ["iteration/eager", "iteration/graph"].map(|path| recorded.range(path).kernels);
    assert_eq!(kernel_counts, [Some(COUNT as u64); 2], "{}", recorded.report);
    assert!(matches!(collect_traced_steps(&recorded)[..], [Step { is_truncated: false, .. }]));
}

#[test]
fn only_the_step_that_lost_a_record_is_marked_and_left_out() {
    let recorded = record_with_schedule("skip=1,length=5", || {
        for index in steps(0..8) {
            range!("work", {
                fake_cuda::launch(100, 100);
                fake_cuda::lose_records(usize::from(index == 3));
                (0..2).for_each(|_| fake_cuda::launch(100, 100));
            });
            fake_cuda::wait(100);
        }
    });
    let truncated = collect_traced_steps(&recorded).into_iter().filter(|step| step.is_truncated);
    assert_eq!(truncated.map(|step| step.number).collect::<Vec<_>>(), [3]);
    let work = recorded.range("iteration/work");
    assert_eq!((work.gpu_busy_calls, work.kernels), (4, Some(12)));
}

#[test]
fn a_step_that_exceeds_the_file_limit_is_marked_and_yields_no_kernel_metrics() {
    let recorded = record(
        |child| child.env("STEPSCOPE_KERNELS", "skip=1,length=1").env("STEPSCOPE_MAX_FILE", "1MiB"),
        || {
            for index in steps(0..3) {
                range!("graph", { fake_cuda::launch_graph(100, if index == 1 { 60_000 } else { 1 }) });
                fake_cuda::wait(100);
            }
        },
    );
    assert!(collect_traced_steps(&recorded).iter().all(|step| step.is_truncated));
    assert_eq!((get_timeline(&recorded).lossy_intervals.len(), recorded.range("iteration/graph").kernels), (1, None));
}

#[test]
fn event_records_waits_polls_virtual_memory_calls_and_module_loads_are_traced_with_their_handles() {
    const EVENTS: [usize; 2] = [0x7000, 0x8000];
    let recorded = record_with_schedule("length=1", || {
        for _ in steps(0..2) {
            fake_cuda::launch(100, 10);
            EVENTS.iter().for_each(|&event| fake_cuda::call(Function::EventRecord, 100, [event, 100]));
            fake_cuda::call(Function::StreamWaitEvent, 101, [101, EVENTS[0]]);
            fake_cuda::call(Function::StreamQuery, 101, [101, 0]);
            fake_cuda::call(Function::MemCreate, 100, [0; 2]);
            fake_cuda::call(Function::ModuleLoadData, 100, [0; 2]);
        }
    });
    let calls = &get_timeline(&recorded).calls;
    let kinds: Vec<_> = calls.iter().map(|call| call.kind).collect();
    use ApiCallKind::*;
    assert_eq!(kinds, [Launch, RecordEvent, RecordEvent, WaitEvent, Poll, Allocate, LoadModule]);
    let streams: Vec<_> = calls[1..5].iter().map(|call| call.handles.stream).collect();
    assert_eq!(streams, [100, 100, 101, 101].map(|id| Some(StreamId(id))));
    let [first, second, awaited] = [1, 2, 3].map(|index| calls[index].handles.event.unwrap());
    assert!(awaited == first && second != first);
}

#[test]
fn the_automatic_schedule_spreads_windows_over_the_run_and_traces_a_lasting_shift() {
    const SHIFT_STEP: u64 = 800;
    let recorded = record_with_schedule("auto", || {
        for index in steps(0..SHIFT_STEP + 100) {
            range!("work", { fake_cuda::launch(100, 10) });
            sleep_ms(if index < SHIFT_STEP { 2 } else { 40 });
        }
    });
    let numbers: Vec<_> = collect_traced_steps(&recorded).iter().map(|step| step.number).collect();
    let is_traced = |range: std::ops::Range<u64>| numbers.iter().any(|number| range.contains(number));
    assert!([0..64, 64..SHIFT_STEP, SHIFT_STEP..u64::MAX].into_iter().all(is_traced), "{numbers:?}");
    assert_eq!(recorded.range("iteration/work").kernels, Some(numbers.len() as u64));
}
