//! Which steps are one worker's, when they run on several threads or in several pieces.

use std::pin::{Pin, pin};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Barrier, mpsc};
use std::task::{Context, Poll, Waker};

use stepscope::{range, step, step_named};
use stepscope_model::Nanoseconds;
use stepscope_tests::{Recorded, assert_near, fake_cuda, record, sleep_ms};
use tracing::Instrument;
use tracing_subscriber::prelude::*;

type Task<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs `tasks` one after another, on three threads in turn, each of which first calls `set_up`.
fn run_on_pool<'a>(set_up: fn(), tasks: impl Iterator<Item = Task<'a>>) {
    let (done_sender, done) = mpsc::channel();
    std::thread::scope(|scope| {
        let senders = [(); 3].map(|()| {
            let (sender, receiver) = mpsc::channel::<Task<'a>>();
            let done_sender = done_sender.clone();
            scope.spawn(move || {
                set_up();
                for task in receiver {
                    task();
                    done_sender.send(()).unwrap();
                }
            });
            sender
        });
        for (task, sender) in tasks.zip(senders.iter().cycle()) {
            sender.send(task).unwrap();
            done.recv().unwrap();
        }
    });
}

/// Asserts that the one worker has `step_count` consecutive steps in its timeline, none of which overlap.
#[track_caller]
fn assert_serial_steps(recorded: &Recorded, step_count: u64) {
    assert_eq!(recorded.worker().steps.count, step_count);
    let steps = recorded.run.workers()[0].collect_steps();
    assert_eq!(steps.iter().map(|step| step.number).collect::<Vec<_>>(), Vec::from_iter(0..step_count));
    assert!(steps.array_windows().all(|[earlier, later]| earlier.time.end <= later.time.start), "{steps:?}");
}

#[test]
fn a_serial_loop_on_a_pool_is_one_worker_with_the_true_count_and_time() {
    let recorded = record(
        |child| child,
        || {
            let run_step = || {
                let _step = step();
                range!("work", { fake_cuda::launch(100, 40_000) });
            };
            run_on_pool(|| fake_cuda::attach(100), (0..30).map(|_| Box::new(run_step) as Task<'_>));
            fake_cuda::wait(100);
        },
    );
    assert_eq!((recorded.worker().steps.count, recorded.range("iteration/work").calls), (30, 30));
    assert_near(recorded.worker().steps.median_ns, Nanoseconds::from_millis(40), 0.1);
}

#[test]
fn threads_whose_steps_overlap_are_a_worker_each_and_evaluation_beside_them_takes_neither() {
    let recorded = record(
        |child| child,
        || {
            let barrier = Barrier::new(2);
            let train = || {
                for _ in 0..20 {
                    drop((step(), barrier.wait()));
                    std::thread::spawn(|| drop(step_named("eval"))).join().unwrap();
                }
            };
            std::thread::scope(|scope| drop([scope.spawn(train), scope.spawn(train)]));
        },
    );
    let training = recorded.analysis.workers.iter().filter(|worker| worker.steps.name.as_deref() == Some("iteration"));
    assert_eq!(training.map(|worker| worker.steps.count).collect::<Vec<_>>(), [20, 20]);
}

/// A step that is pending twice, and that sleeps for 5 ms in each of its three polls.
fn create_step_future() -> impl Future<Output = ()> + Send {
    let mut poll_count = 0;
    let work = std::future::poll_fn(move |_| {
        range!("work", { sleep_ms(5) });
        poll_count += 1;
        if poll_count == 3 { Poll::Ready(()) } else { Poll::Pending }
    });
    work.instrument(tracing::info_span!("train"))
}

fn poll_once(future: Pin<&mut impl Future>) {
    let _ = future.poll(&mut Context::from_waker(Waker::noop()));
}

#[test]
fn a_step_span_on_a_future_is_one_step_whichever_threads_poll_it() {
    for uses_pool in ["", "1"] {
        let recorded = record(
            |child| child.env("USES_POOL", uses_pool),
            || {
                tracing_subscriber::registry().with(stepscope::tracing::layer().step("train")).init();
                for _ in 0..10 {
                    let future = pin!(create_step_future());
                    let future = std::sync::Mutex::new(future);
                    let polls = (0..3).map(|_| Box::new(|| poll_once(future.lock().unwrap().as_mut())) as Task<'_>);
                    match std::env::var("USES_POOL").unwrap().is_empty() {
                        true => polls.for_each(|poll| poll()),
                        false => run_on_pool(|| {}, polls),
                    }
                }
            },
        );
        assert_serial_steps(&recorded, 10);
        assert_eq!(recorded.range("iteration/train/work").calls, 30);
        assert!(recorded.range("iteration").host_median_ns >= Some(Nanoseconds::from_micros(14_800)));
    }
}

#[test]
fn one_span_that_a_loop_enters_again_and_again_can_be_a_step_for_each_entry() {
    let recorded = record(
        |child| child,
        || {
            tracing_subscriber::registry().with(stepscope::tracing::layer().step_per_entry("train")).init();
            let span = tracing::info_span!("train");
            (0..7).for_each(|_| span.in_scope(|| sleep_ms(1)));
        },
    );
    assert_serial_steps(&recorded, 7);
}

#[test]
fn live_threads_with_a_stream_each_are_a_worker_each_although_their_steps_never_overlap() {
    let recorded = record(
        |child| child,
        || {
            static NEXT_STREAM: AtomicUsize = AtomicUsize::new(100);
            let attach = || fake_cuda::attach(NEXT_STREAM.fetch_add(1, Ordering::Relaxed));
            run_on_pool(attach, (0..30).map(|_| Box::new(|| drop(step())) as Task<'_>));
        },
    );
    assert_eq!(recorded.analysis.workers.iter().map(|worker| worker.steps.count).collect::<Vec<_>>(), [10; 3]);
}

#[test]
fn a_pool_thread_with_no_stream_gives_its_steps_no_time_of_their_own() {
    let recorded = record(
        |child| child,
        || {
            let create_task = |index| {
                Box::new(move || {
                    (index == 0).then(|| fake_cuda::attach(100));
                    let _step = step();
                    fake_cuda::launch(100, 20_000);
                    (index == 30).then(|| fake_cuda::wait(100));
                }) as Task<'_>
            };
            run_on_pool(|| {}, (0..31).map(create_task));
        },
    );
    let stats = recorded.run.workers()[0].step_stats().unwrap();
    assert_eq!((stats.times.count, stats.sampled_count), (31, 1));
    assert_near(stats.times.total, Nanoseconds::from_millis(31 * 20), 0.3);
}
