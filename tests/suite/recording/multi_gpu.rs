//! One stepping thread per GPU, joined by a collective, while kernel windows open and close.

use std::assert_matches;
use std::sync::{Barrier, mpsc};

use stepscope::{range, steps};
use stepscope_tests::{Child, Recorded, fake_cuda, record, sleep_ms};

const STEP_COUNT: usize = 60;

fn on_two_gpus(schedule: &str) -> impl FnOnce(Child) -> Child {
    move |child| child.env("DOUBLES_DEVICES", "2").env("STEPSCOPE_KERNELS", schedule)
}

/// Trains on two threads. The second enqueues each step's collective only once the first has begun its next step, so
/// the program deadlocks if the first thread waits at a step boundary, for the second or for their collective.
fn train_with_a_lagging_thread(before_step: impl Fn(usize) + Sync) {
    let (step_begun, await_step_begun) = mpsc::channel();
    let (collective_enqueued, await_collective_enqueued) = mpsc::channel();
    let before_step = &before_step;
    // Creating a communicator is a collective too, so every GPU has its context before the first step.
    let communicator_ready = &Barrier::new(2);
    std::thread::scope(|scope| {
        let leader = move || {
            fake_cuda::enter_context(1);
            communicator_ready.wait();
            for number in steps(0..STEP_COUNT) {
                if number > 0 {
                    step_begun.send(()).unwrap();
                    await_collective_enqueued.recv().unwrap();
                }
                before_step(number);
                range!("all-reduce", { fake_cuda::launch_collective(100, 2) });
                sleep_ms(5);
            }
        };
        let follower = move || {
            fake_cuda::enter_context(2);
            communicator_ready.wait();
            for _ in steps(0..STEP_COUNT) {
                // The leader hangs up after its last step.
                let _ = await_step_begun.recv();
                range!("all-reduce", { fake_cuda::launch_collective(200, 2) });
                let _ = collective_enqueued.send(());
            }
        };
        std::thread::Builder::new().name("gpu0".into()).spawn_scoped(scope, leader).unwrap();
        std::thread::Builder::new().name("gpu1".into()).spawn_scoped(scope, follower).unwrap();
    });
}

fn get_step_counts(recorded: &Recorded) -> Vec<u64> {
    recorded.analysis.workers.iter().map(|worker| worker.steps.count).collect()
}

#[test]
fn windows_open_and_close_while_one_thread_lags_and_no_thread_waits() {
    for schedule in ["auto", "skip=20,length=8,repeat=2"] {
        let recorded = record(on_two_gpus(schedule), || {
            stepscope::mark!("start");
            train_with_a_lagging_thread(|_| ());
        });
        assert_eq!(get_step_counts(&recorded), [STEP_COUNT as u64; 2]);
        for worker in &recorded.analysis.workers {
            let kernel_count: u64 = worker.kernels.iter().flatten().map(|kernel| kernel.calls).sum();
            assert!(kernel_count >= 14 && worker.discarded == 0, "{schedule}: {}", recorded.report);
        }
        assert_matches!(&recorded.analysis.workers[0].notices[..], [warning] if warning.contains("stays attached"));
    }
}

#[test]
fn a_window_that_would_attach_while_a_collective_is_pending_is_refused() {
    let recorded = record(on_two_gpus("off"), || {
        train_with_a_lagging_thread(|number| {
            if number == 10 {
                stepscope::trace_kernels(5);
            }
        });
    });
    assert_eq!(get_step_counts(&recorded), [STEP_COUNT as u64; 2]);
    let worker = &recorded.analysis.workers[0];
    assert!(worker.kernels.is_none());
    assert_matches!(&worker.notices[..], [warning] if warning.contains("could deadlock") && warning.contains("STEPSCOPE_KERNELS"));
}

#[test]
fn a_process_that_uses_one_of_several_gpus_detaches_after_its_window() {
    let recorded = record(on_two_gpus("skip=3,length=2"), || {
        stepscope::mark!("start");
        fake_cuda::enter_context(2);
        steps(0..10).for_each(|_| fake_cuda::launch(200, 100));
    });
    assert_eq!((recorded.range("iteration").kernels, recorded.worker().notices.len()), (Some(2), 0));
}
