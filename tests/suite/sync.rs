//! Which ranges wait for the device, and when.

use std::panic::catch_unwind;
use std::sync::atomic::{AtomicUsize, Ordering};

use stepscope::{Level, hooks, mark, range};
use stepscope_tests::{Child, fake_cuda, under_tool};

#[test]
fn each_setting_syncs_both_ends_of_the_ranges_at_or_above_it() {
    let cases = [
        ("", "iteration(model.forward(fc.forward() plain()))"),
        ("off", "iteration(model.forward(fc.forward() plain()))"),
        ("coarsest", "S iteration(model.forward(fc.forward() plain()) S)"),
        (" Second\r", "S iteration(S model.forward(fc.forward() plain() S) S)"),
        ("finest", "S iteration(S model.forward(S fc.forward(S) S plain(S) S) S)"),
    ];
    for (setting, expected) in cases {
        let observed = Child::with_tool().env("STEPSCOPE_SYNC", setting).run(|| {
            fake_cuda::enter_context(1);
            let layer = hooks::layer("fc", ());
            let _step = stepscope::step();
            hooks::forward(|| {
                layer.forward_with(|()| ());
                range!("plain", {});
            });
        });
        assert_eq!((observed.outline().as_str(), observed.stderr.as_str()), (expected, ""));
        assert_eq!(observed.cuda_calls("cuCtxSynchronize").len(), expected.matches('S').count());
    }
}

#[test]
fn set_sync_and_range_arguments_override_the_environment_variable() {
    let observed = Child::with_tool().env("STEPSCOPE_SYNC", "finest").run(|| {
        fake_cuda::enter_context(1);
        stepscope::set_sync(None);
        range!("forced", sync, {});
        range!("unforced", sync = false, level = coarsest, {});
        stepscope::set_sync(Level::Second);
        range!("bare", level = second, {});
        range!("quoted", level = "finest", {});
        range!("typed", level = Level::Coarsest, { stepscope::set_sync(None) });
    });
    assert_eq!(observed.outline(), "S forced(S) unforced() S bare(S) quoted() S typed(S)");
}

#[test]
fn an_invalid_setting_is_reported_and_ignored() {
    let observed = Child::with_tool().env("STEPSCOPE_SYNC", "fast").run(|| drop(stepscope::step()));
    assert_eq!(observed.outline(), "iteration()");
    observed.assert_one_notice("STEPSCOPE_SYNC=fast is ignored: expected off, coarsest, second or finest");
}

#[test]
fn a_failing_sync_closes_the_range_and_propagates_a_panic() {
    let observed = under_tool(|| {
        fake_cuda::enter_context(1);
        range!("fails", sync, { fake_cuda::fault(700) });
        assert!(catch_unwind(|| range!("panics", sync, { panic!("expected") })).is_err());
    });
    assert_eq!(observed.outline(), "S fails(S) S panics(S)");
    observed.assert_one_notice("`cuCtxSynchronize` failed with CUDA_ERROR_DOUBLE (700)");
}

#[test]
fn without_a_context_one_warning_is_printed_and_a_supplied_device_is_used() {
    static SYNC_COUNT: AtomicUsize = AtomicUsize::new(0);
    let observed = under_tool(|| {
        (0..3).for_each(|_| range!("host only", sync, {}));
        stepscope::set_device(|| {
            range!("the device's own", sync, { SYNC_COUNT.fetch_add(1, Ordering::Relaxed) });
            Ok(())
        });
        std::thread::spawn(|| range!("supplied", sync, {})).join().unwrap();
        assert_eq!(SYNC_COUNT.load(Ordering::Relaxed), 2);
    });
    observed.assert_one_notice("no CUDA context");
    let is_at_most_a_context_query =
        |line: &doubles::Line| !matches!(&line.call, doubles::Call::Cuda(name, _) if name != "cuCtxGetCurrent");
    assert!(observed.lines.iter().all(is_at_most_a_context_query), "a context may have been created");
}

#[test]
fn a_panic_in_a_supplied_device_does_not_propagate_to_the_program() {
    let observed = under_tool(|| {
        stepscope::set_device(|| panic!("in the device"));
        let panic = catch_unwind(|| range!("r", sync, { panic!("in the program") })).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"in the program"));
        mark!("after");
    });
    assert_eq!(observed.outline(), "S r(S) !after");
    observed.assert_one_notice("the supplied device panicked");
}
