//! The steps of recordings, whose spans and GPU events are built here as the recording reader builds them.

use stepscope_format::{CallTreeNode, NodeKind, Number};
use stepscope_model::{
    ApiCall, CallHandles, CorrelationId, DeviceId, GpuOperation, GpuOperationKind, Interval, Nanoseconds, NodeId,
    StepKind, StreamId, StringId, ThreadId, Timestamp,
};

use super::{GpuEvents, attribute_events};
use crate::{Process, Span};

/// The time from one step's start to the next one's, in nanoseconds.
const PERIOD: u64 = 1000;

fn create_interval(start: u64, duration: u64) -> Interval {
    Interval::starting_at(Timestamp(start), Nanoseconds(duration))
}

/// Returns a process with a track, and one node of `kind` below it.
fn create_process(kind: NodeKind, name: &str) -> (Process, NodeId) {
    let mut process = Process::default();
    process.timeline.names = ["cuLaunchKernel", "gemm", "adam"].map(String::from).into();
    let create_node =
        |parent, kind, name: &str| CallTreeNode { parent, kind, name: name.into(), source: None, argb: None };
    let track = process.add_node(create_node(None, NodeKind::Track, "main"));
    let node = process.add_node(create_node(Some(track), kind, name));
    (process, node)
}

/// Adds a launch by `thread` at `start` of the kernel `name`, which ends 100 ns later.
fn add_launch(events: &mut GpuEvents, thread: ThreadId, start: u64, name: StringId) {
    let correlation_id = CorrelationId(start);
    let handles = CallHandles::default();
    events.calls.push(ApiCall { thread, name: StringId(0), time: create_interval(start, 5), correlation_id, handles });
    events.operations.push(GpuOperation {
        kind: GpuOperationKind::Kernel(name),
        device: DeviceId(0),
        stream: StreamId(7),
        time: create_interval(start + 10, 90),
        correlation_id,
    });
}

#[test]
fn the_polls_of_async_steps_on_several_threads_are_the_steps_of_one_worker() {
    let (mut process, step_node) = create_process(NodeKind::Step(StepKind::Training), StepKind::TRAINING_NAME);
    process.timeline.windows.push(create_interval(0, 10 * PERIOD));
    let mut events = GpuEvents::default();
    for poll in 0..10 {
        let thread = ThreadId(poll as u32 % 3);
        let span = process.add_span(Span { thread, node: step_node, host: create_interval(poll * PERIOD, PERIOD) });
        process.timeline.numbers.insert(span, Number::Unsigned(40 + poll / 2));
        add_launch(&mut events, thread, poll * PERIOD + 1, StringId(1));
    }
    attribute_events(&mut process, events);
    let [worker] = process.workers()[..] else { panic!("expected one worker") };
    let steps: Vec<_> = worker.collect_steps().iter().map(|step| (step.number, step.time)).collect();
    let expected: Vec<_> = (0..5).map(|index| (40 + index, create_interval(2 * index * PERIOD, 2 * PERIOD))).collect();
    assert_eq!(steps, expected);
    assert_eq!(worker.collect_operations().len(), 10);
}

#[test]
fn steps_are_inferred_in_each_window_and_adopt_the_ranges_inside_them() {
    let thread = ThreadId(0);
    for has_ranges in [false, true] {
        let (mut process, range_node) = create_process(NodeKind::Range, "forward");
        let mut events = GpuEvents::default();
        for window_start in [0, 100 * PERIOD] {
            process.timeline.windows.push(create_interval(window_start, 6 * PERIOD));
            for start in (0..6).map(|index| window_start + index * PERIOD + 500) {
                if has_ranges {
                    process.add_span(Span { thread, node: range_node, host: create_interval(start - 1, 50) });
                }
                add_launch(&mut events, thread, start, StringId(1));
                add_launch(&mut events, thread, start + 200, StringId(2));
            }
        }
        attribute_events(&mut process, events);
        let worker = process.workers()[0];
        let steps = worker.collect_steps();
        assert!(process.steps_were_inferred);
        assert_eq!((steps.len(), steps[3].time.duration()), (12, Nanoseconds(PERIOD)));
        assert_eq!(process.gpu_busy[&worker.step.unwrap()].kernels.count, 24);
        let adopted = process.node_ids().find(|&id| process.get_name_path(id) == ["iteration", "forward"]);
        assert_eq!(adopted.map(|node| process.gpu_busy[&node].kernels.count), has_ranges.then_some(12));
    }
}
