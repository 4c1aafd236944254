//! Ranges, marks and thread names, as NVTX receives them.

use std::cell::RefCell;
use std::panic::catch_unwind;
use std::thread;

use doubles::Call;
use futures::executor::LocalPool;
use futures::task::LocalSpawnExt;
use stepscope::{free_range, hooks, mark, profiled, range};
use stepscope_tests::{Child, allocated_bytes, under_tool};

static_assertions::assert_not_impl_any!(stepscope::Range: Send);
static_assertions::assert_not_impl_any!(stepscope::Step: Send);

#[test]
fn ranges_nest_and_a_block_returns_its_value() {
    let observed = under_tool(|| {
        let _outer = range!("outer");
        assert_eq!(range!("inner", { 6 * 7 }), 42);
        mark!("instant");
        let index = 3;
        range!("shard {index}", {});
    });
    assert_eq!(observed.outline(), "outer(inner() !instant shard 3())");
    assert!(observed.ranges.iter().all(|range| range.event.registered));
}

#[test]
fn when_disabled_nothing_is_evaluated_allocated_or_called() {
    #[profiled(sync)]
    fn annotated() {}

    let observed = Child::alone().env("STEPSCOPE_SYNC", "finest").run(|| {
        let panic_if_evaluated = || -> u32 { panic!("an argument was evaluated") };
        let count_threads = || std::fs::read_dir("/proc/self/task").unwrap().count();
        let threads_before = count_threads();
        annotated();
        let bytes = allocated_bytes(|| {
            let layer = hooks::layer("layer", ());
            for _ in stepscope::steps(0..3) {
                let _named = range!(
                    name = format_args!("{}", panic_if_evaluated()),
                    payload = panic_if_evaluated(),
                    color = panic_if_evaluated()
                );
                let _eval = stepscope::step_named("eval");
                hooks::forward(|| layer.forward_with(|()| annotated()));
                hooks::update(|| mark!("mark"));
            }
        });
        stepscope_tests::fake_cuda::attach(100);
        assert_eq!((bytes, count_threads()), (0, threads_before));
    });
    assert!(observed.lines.is_empty() && observed.stderr.is_empty(), "{observed:?}");
}

#[test]
fn explicit_palette_and_name_derived_colours_reach_nvtx() {
    let run = || {
        under_tool(|| {
            range!("argb", color = 0x1276B900, {});
            (-1..12).for_each(|id| range!("id", color_id = id, {}));
            range!("fc1", {});
            range!("fc2", {});
            range!(format_args!("fc{}", 1), {});
        })
    };
    let get_colors =
        |observed: &stepscope_tests::Observed| observed.ranges.iter().map(|range| range.event.argb).collect::<Vec<_>>();
    let first = get_colors(&run());
    let palette = [
        0xFF00FF00, 0xFF007FFF, 0xFF7F00FF, 0xFFFF0000, 0xFF7FFF00, 0xFF00FF7F, 0xFF0000FF, 0xFFFF007F, 0xFFFF7F00,
        0xFF7F7F7F, 0xFF00FF00, 0xFF007FFF,
    ];
    assert_eq!(first[..2], [Some(0x1276B900), None]);
    assert_eq!(first[2..14], palette.map(Some));
    assert!(first[14] == first[16] && first[14] != first[15] && first[14] >= Some(0xFF000000), "{first:x?}");
    assert_eq!(first, get_colors(&run()));
}

#[test]
fn payloads_keep_their_type() {
    let observed = under_tool(|| {
        range!("a", payload = u64::MAX, {});
        range!("a", payload = -7, {});
        range!("a", payload = 0.5_f32, {});
        range!("a", {});
        mark!("m", payload = 3_usize, color_id = 3);
    });
    let payloads: Vec<_> = observed.ranges.iter().map(|range| range.event.payload.as_deref()).collect();
    assert_eq!(payloads, [Some("18446744073709551615u64"), Some("-7i64"), Some("0.5f64"), None]);
    assert_eq!((observed.marks()[0].payload.as_deref(), observed.marks()[0].argb), (Some("3u64"), Some(0xFFFF0000)));
}

#[test]
fn early_exits_and_panics_close_a_range_once() {
    fn parse(text: &str) -> Result<u8, std::num::ParseIntError> {
        range!("parse", {
            if text.is_empty() {
                return Ok(0);
            }
            Ok(text.parse::<u8>()? + 1)
        })
    }

    let observed = under_tool(|| {
        assert_eq!((parse(""), parse("1"), parse("x").is_err()), (Ok(0), Ok(2), true));
        let panic = catch_unwind(|| range!("outer", { range!("inner", { panic!("expected") }) })).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"expected"));
    });
    assert_eq!(observed.outline(), "parse() parse() parse() outer(inner())");
}

#[test]
fn a_range_that_outlives_its_parent_is_resumed_once_and_then_never_split() {
    let observed = under_tool(|| {
        for _ in 0..2 {
            let first = range!("a");
            let second = range!("b", color = 0xFF010203, payload = 9);
            drop(first);
            mark!("between");
            drop(second);
        }
    });
    assert_eq!(observed.outline(), "a(b()) b[ !between ]b a(b[) !between ]b");
    assert!(observed.named("b").iter().all(|b| b.event.argb == Some(0xFF010203) && b.event.payload.is_some()));
}

enum Action {
    Open,
    /// Closes the range at this index among those that are open.
    Close(usize),
}

/// Returns a random sequence of at least 300 actions that closes every range that it opens, mostly innermost first.
fn generate_actions(seed: u64) -> Vec<Action> {
    let mut random = fastrand::Rng::with_seed(seed);
    let mut open_count = 0;
    let mut actions = Vec::new();
    while actions.len() < 300 || open_count > 0 {
        if actions.len() < 300 && (open_count == 0 || random.bool()) {
            actions.push(Action::Open);
            open_count += 1;
        } else {
            let index = if random.u8(..4) == 0 { random.usize(..open_count) } else { open_count - 1 };
            actions.push(Action::Close(index));
            open_count -= 1;
        }
    }
    actions
}

#[test]
fn the_tool_observes_exactly_the_open_ranges_for_any_closing_order() {
    let observed = under_tool(|| {
        for seed in 0..10 {
            let mut open = Vec::new();
            for (id, action) in generate_actions(seed).into_iter().enumerate() {
                match action {
                    Action::Close(index) => drop(open.remove(index)),
                    Action::Open => open.push(range!(format_args!("{seed}/{}", id % 40), payload = id)),
                }
                mark!("check");
            }
        }
    });
    let mut checks = observed.lines.iter().enumerate().filter(|(_, line)| matches!(line.call, Call::Mark(_)));
    for seed in 0..10 {
        let mut expected = Vec::new();
        for (id, action) in generate_actions(seed).into_iter().enumerate() {
            match action {
                Action::Close(index) => drop(expected.remove(index)),
                Action::Open => expected.push((format!("{seed}/{}", id % 40), format!("{id}u64"))),
            }
            let (line_index, _) = checks.next().unwrap();
            let open = observed.ranges.iter().filter(|range| (range.lines[0]..range.lines[1]).contains(&line_index));
            let mut open: Vec<_> = open.map(|r| (r.event.name.clone(), r.event.payload.clone().unwrap())).collect();
            open.sort_by_key(|(_, id)| (id.len(), id.clone()));
            assert_eq!(open, expected, "seed {seed}, action {id}");
        }
    }
}

#[test]
fn a_free_range_ends_on_another_thread() {
    let observed = under_tool(|| {
        let queued = range!("submit", { free_range!("queued") });
        thread::spawn(move || range!("work", { drop(queued) })).join().unwrap();
    });
    assert_eq!(observed.outline(), "submit(queued[) work(]queued)");
    assert_ne!(observed.only("queued").threads[0], observed.only("queued").threads[1]);
}

#[test]
fn scoped_ranges_in_interleaved_futures_do_not_close_each_other() {
    let observed = under_tool(|| {
        let mut pool = LocalPool::new();
        let (wake_a, a_wakes) = futures::channel::oneshot::channel();
        let (wake_b, b_wakes) = futures::channel::oneshot::channel();
        pool.spawner().spawn_local(async { range!("a", { a_wakes.await.unwrap() }) }).unwrap();
        pool.spawner().spawn_local(async { range!("b", { b_wakes.await.unwrap() }) }).unwrap();
        for wake in [wake_a, wake_b] {
            pool.run_until_stalled();
            mark!("wake");
            wake.send(()).unwrap();
        }
        pool.run();
    });
    assert_eq!(observed.outline(), "a(b(!wake)) b[ !wake ]b");
}

#[test]
fn ranges_work_in_thread_local_destructors_and_after_main() {
    struct AnnotatesOnDrop(Option<stepscope::Range>);

    impl Drop for AnnotatesOnDrop {
        fn drop(&mut self) {
            drop(self.0.take());
            let _step = stepscope::step();
            hooks::update(|| range!("late", {}));
        }
    }

    thread_local! {
        static INITIALIZED_BEFORE_STEPSCOPE: RefCell<AnnotatesOnDrop> = const { RefCell::new(AnnotatesOnDrop(None)) };
        static INITIALIZED_AFTER_STEPSCOPE: AnnotatesOnDrop = const { AnnotatesOnDrop(None) };
    }

    extern "C" fn at_exit() {
        drop(AnnotatesOnDrop(None));
    }

    #[expect(unsafe_code, reason = "only C can run code after `main`")]
    let observed = under_tool(|| {
        let thread = thread::spawn(|| {
            INITIALIZED_BEFORE_STEPSCOPE.with_borrow_mut(|late| late.0 = Some(range!("held")));
            INITIALIZED_AFTER_STEPSCOPE.with(|_| ());
        });
        thread.join().unwrap();
        range!("on the exiting thread", {});
        // SAFETY: the function is sound to call at any time.
        unsafe { libc::atexit(at_exit) };
    });
    assert_eq!((observed.named("late").len(), observed.named("held").len(), observed.stderr.as_str()), (3, 1, ""));
}

#[test]
fn threads_are_named_once_by_the_builder_or_explicitly() {
    let observed = under_tool(|| {
        let spawn = |body: fn()| thread::Builder::new().name("loader".into()).spawn(body).unwrap().join().unwrap();
        spawn(|| (0..2).for_each(|_| range!("load", {})));
        spawn(|| {
            stepscope::name_thread(format_args!("gpu {}", 1));
            mark!("ready");
        });
    });
    let names = observed.lines.iter().filter_map(|line| match &line.call {
        Call::NameThread(thread, name) if *thread == line.thread => Some(name),
        _ => None,
    });
    assert_eq!(names.collect::<Vec<_>>(), ["loader", "gpu 1"]);
}
