//! The `tracing` layer.

use std::sync::{Arc, Barrier, Mutex};

use futures::channel::oneshot;
use stepscope::Level;
use stepscope::tracing::{RangeLayer, layer};
use stepscope_tests::{Child, Observed, fake_cuda, under_tool};
use tracing::field::Empty;
use tracing::{Instrument, Subscriber, debug_span, info, info_span, span};
use tracing_subscriber::filter::{LevelFilter, filter_fn};
use tracing_subscriber::layer::Context;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, registry, reload};

/// Runs `scenario` in `child`, with `layer` in the global subscriber and a current CUDA context.
fn run_with_layer(child: Child, layer: RangeLayer, scenario: impl FnOnce()) -> Observed {
    child.run(|| {
        fake_cuda::enter_context(1);
        registry().with(layer).init();
        scenario();
    })
}

fn run_with_default_layer(scenario: impl FnOnce()) -> Observed {
    run_with_layer(Child::with_tool(), layer(), scenario)
}

#[test]
fn spans_are_ranges_and_events_are_marks() {
    let observed = run_with_default_layer(|| {
        let _outer = info_span!("outer").entered();
        stepscope::range!("macro", { info_span!("inner", size = 3).in_scope(|| info!(epoch = 1, "loss {:.1}", 0.25)) });
        info!(name: "saved", payload = 2, color = "red");
        drop(info_span!("never entered"));
    });
    assert_eq!(observed.outline(), "outer(macro(inner(!loss 0.2)) !saved)");
    assert_eq!((observed.marks()[1].argb, observed.marks()[1].payload.as_deref()), (Some(0xFFFF0000), Some("2i64")));
}

#[test]
fn color_and_payload_fields_are_applied() {
    let observed = run_with_default_layer(|| {
        let spans = [
            info_span!("s", color = 0x8076B900_u32, payload = 7_u8),
            info_span!("s", color = "#76b900", payload = -7),
            info_span!("s", color = "RebeccaPurple", payload = 0.5),
            info_span!("s", color = %"navy"),
            info_span!("s", color_id = 13),
            info_span!("s", color_id = -1),
        ];
        spans.iter().for_each(|span| span.in_scope(|| ()));
        let late = info_span!("late", color = Empty, payload = Empty);
        late.in_scope(|| late.record("color", "blue").record("payload", 1_u64));
        late.in_scope(|| ());
        let before_entry = info_span!("early", payload = Empty);
        std::thread::scope(|scope| drop(scope.spawn(|| before_entry.record("payload", 2_u64))));
        before_entry.in_scope(|| ());
    });
    let styles: Vec<_> =
        observed.ranges.iter().map(|range| (range.event.argb, range.event.payload.as_deref())).collect();
    let colors = [Some(0x8076B900), Some(0xFF76B900), Some(0xFF663399), Some(0xFF000080), Some(0xFFFF0000), None];
    let payloads = [Some("7u64"), Some("-7i64"), Some("0.5f64"), None, None, None];
    assert!(styles[..6].iter().copied().eq(colors.into_iter().zip(payloads)), "{styles:x?}");
    assert_eq!((styles[6].1, styles[7]), (None, (Some(0xFF0000FF), Some("1u64"))));
    assert_eq!(styles[8].1, Some("2u64"));
}

#[test]
fn only_prefixed_fields_change_behavior() {
    let observed = run_with_layer(Child::with_tool().env("STEPSCOPE_SYNC", "second"), layer(), || {
        info_span!("plain").in_scope(|| ());
        info_span!("plain", sync = true, level = "coarsest", color = "not a color", payload = "text").in_scope(|| ());
        info_span!("forced", stepscope.sync = true).in_scope(|| ());
        info_span!("phase", stepscope.level = "second").in_scope(|| ());
        info_span!("typed", stepscope.level = ?Level::Coarsest).in_scope(|| ());
        (0..2).for_each(|_| info_span!("bad", stepscope.level = "coarse").in_scope(|| ()));
    });
    assert_eq!(observed.outline(), "plain() plain() S forced(S) S phase(S) S typed(S) bad() bad()");
    assert_eq!(observed.ranges[0].event.argb, observed.ranges[1].event.argb);
    observed.assert_one_notice("a value of `stepscope.level` is ignored");
}

#[test]
fn color_and_color_id_on_one_span_cause_a_warning() {
    run_with_default_layer(|| info_span!("both", color = 1, color_id = 1).in_scope(|| ()))
        .assert_one_notice("`both` has both");
}

#[test]
fn the_builder_styles_spans_and_names_the_step() {
    let layer = layer()
        .step("train")
        .color_for_name("attn", 1)
        .color_for_target("model::blocks", 2)
        .color_for_target("model", 3)
        .level_for_target("model", Level::Second)
        .level_for_name("attn", Level::Finest);
    let observed = run_with_layer(Child::with_tool().env("STEPSCOPE_SYNC", "second"), layer, || {
        let _step = info_span!("train").entered();
        info_span!(target: "model::blocks", "attn").in_scope(|| ());
        info_span!(target: "model::blocks", "attn", color = 4).in_scope(|| ());
        info_span!(target: "model::blocks::mlp", "mlp").in_scope(|| ());
        info_span!(target: "model", "head").in_scope(|| ());
        info_span!(target: "modeller", "other").in_scope(|| stepscope::hooks::forward(|| ()));
    });
    assert_eq!(observed.outline(), "S iteration(train(attn() attn() S mlp(S) S head(S) other(S model.forward(S))) S)");
    let get_colors = |name| observed.named(name).iter().map(|range| range.event.argb.unwrap()).collect::<Vec<_>>();
    assert_eq!([get_colors("attn"), get_colors("mlp"), get_colors("head")], [vec![1, 4], vec![2], vec![3]]);
    assert!(get_colors("other")[0] >= 0xFF000000);
}

#[test]
fn the_step_span_opens_no_iteration_inside_one() {
    let scenario = || stepscope::steps(0..1).for_each(|_| info_span!("train").in_scope(|| ()));
    assert_eq!(
        run_with_layer(Child::with_tool(), layer().step("train"), scenario).outline(),
        "iteration(data.load() train())"
    );
}

#[test]
fn a_misspelled_field_causes_a_warning_and_a_negative_color_is_argb() {
    let observed =
        run_with_default_layer(|| info_span!("s", stepscope.levle = 1, color = 0xFF76B900_u32 as i32).in_scope(|| ()));
    assert_eq!(observed.only("s").event.argb, Some(0xFF76B900));
    observed.assert_one_notice("`stepscope.levle` is ignored");
}

#[test]
fn each_entry_is_one_range_on_the_thread_that_entered() {
    let observed = run_with_default_layer(|| {
        let reused = info_span!("reused", payload = 1);
        let barrier = Barrier::new(2);
        (0..5).for_each(|_| reused.in_scope(|| ()));
        reused.in_scope(|| reused.in_scope(|| ()));
        std::thread::scope(|scope| {
            for _ in 0..2 {
                scope.spawn(|| reused.in_scope(|| barrier.wait()));
            }
        });
    });
    assert_eq!(observed.outline(), "reused() reused() reused() reused() reused() reused(reused()) reused(reused())");
    assert!(observed.ranges.iter().all(|range| range.threads[0] == range.threads[1] && range.event.payload.is_some()));
    assert_ne!(observed.ranges[7].threads, observed.ranges[8].threads);
}

#[test]
fn spans_exited_out_of_order_keep_their_names_and_times() {
    let observed = run_with_default_layer(|| {
        let first = info_span!("a").entered();
        let second = info_span!("b").entered();
        drop(first);
        info!("between");
        drop(second);
    });
    assert_eq!(observed.outline(), "a(b()) b[ !between ]b");
}

#[test]
fn an_instrumented_future_has_a_range_for_each_poll_wherever_it_runs() {
    let observed = run_with_default_layer(|| {
        let (sender, receiver) = oneshot::channel::<()>();
        let mut task = Box::pin(receiver.instrument(info_span!("task")));
        assert!(task.as_mut().poll(&mut std::task::Context::from_waker(std::task::Waker::noop())).is_pending());
        info_span!("meanwhile").in_scope(|| sender.send(()).unwrap());
        std::thread::spawn(|| futures::executor::block_on(task)).join().unwrap().unwrap();
    });
    // `Instrumented` also enters its span to drop the future.
    assert_eq!(observed.outline(), "task() meanwhile() task() task()");
    assert_ne!(observed.ranges[0].threads, observed.ranges[2].threads);
}

/// A second layer, which logs the name of each span that is entered.
#[derive(Clone, Default)]
struct EntryLogger(Arc<Mutex<Vec<&'static str>>>);

impl<S: Subscriber + for<'a> registry::LookupSpan<'a>> Layer<S> for EntryLogger {
    fn on_enter(&self, id: &span::Id, context: Context<'_, S>) {
        self.0.lock().unwrap().push(context.metadata(id).unwrap().name());
    }
}

#[test]
fn a_filter_that_hides_a_parent_leaves_ranges_balanced_and_other_layers_unaffected() {
    let observed = under_tool(|| {
        let logger = EntryLogger::default();
        registry().with(layer().with_filter(filter_fn(|span| span.name() != "hidden"))).with(logger.clone()).init();
        info_span!("top").in_scope(|| info_span!("hidden").in_scope(|| info_span!("child").in_scope(|| ())));
        assert_eq!(*logger.0.lock().unwrap(), ["top", "hidden", "child"]);
    });
    assert_eq!(observed.outline(), "top(child())");
}

#[test]
fn a_filter_reloaded_inside_a_span_leaves_ranges_balanced() {
    let observed = under_tool(|| {
        let (filter, handle) = reload::Layer::new(LevelFilter::INFO);
        let logger = EntryLogger::default();
        registry().with(layer().with_filter(filter)).with(logger.clone()).init();
        debug_span!("was hidden").in_scope(|| handle.reload(LevelFilter::DEBUG).unwrap());
        debug_span!("was shown").in_scope(|| {
            handle.reload(LevelFilter::OFF).unwrap();
            info_span!("now hidden").in_scope(|| ());
        });
        stepscope::mark!("after");
        assert_eq!(*logger.0.lock().unwrap(), ["was hidden", "was shown", "now hidden"]);
    });
    assert_eq!(observed.outline(), "was shown() !after");
}
