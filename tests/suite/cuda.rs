//! The CUDA back end with a fake driver, and with no driver.

use stepscope::cuda::{self, Error};
use stepscope::range;
use stepscope_tests::{Child, Driver, fake_cuda, under_tool};

#[test]
fn sync_waits_on_each_attached_context_and_restores_the_callers() {
    let observed = under_tool(|| {
        fake_cuda::enter_context(1);
        [200, 201, 300, 200].into_iter().for_each(fake_cuda::attach);
        range!("attached", sync, {});
        cuda::detach();
        range!("current", sync, {});
    });
    assert_eq!(observed.cuda_calls("cuCtxSynchronize"), [2, 3, 2, 3, 1, 1]);
}

#[test]
fn no_thread_syncs_a_context_while_a_graph_is_being_captured_in_it() {
    let observed = under_tool(|| {
        let sync_in_context = |context| {
            let body = move || {
                fake_cuda::enter_context(context);
                range!("other thread", sync, {});
            };
            std::thread::spawn(body).join().unwrap();
        };
        fake_cuda::attach(100);
        fake_cuda::begin_capture(100);
        range!("captured", sync, {});
        sync_in_context(1);
        sync_in_context(2);
        fake_cuda::end_capture(100);
        range!("after", sync, {});
    });
    assert_eq!(observed.cuda_calls("cuCtxSynchronize"), [2, 2, 1, 1]);
}

#[test]
fn without_a_usable_driver_host_ranges_work_and_one_warning_has_the_reason() {
    let cases =
        [(Driver::Missing, "no CUDA driver was found"), (Driver::Old, "too old"), (Driver::Fake, "no CUDA context")];
    for (driver, reason) in cases {
        let observed = Child::with_tool().driver(driver).env("DOUBLES_DEVICES", "0").run(|| {
            // As with `panic = "abort"`, a panic cannot be caught.
            std::panic::set_hook(Box::new(|_| std::process::abort()));
            (0..3).for_each(|_| range!("host", sync, {}));
            let error = cuda::devices().unwrap_err();
            assert!(matches!(error, Error::NoDriver(_) | Error::OldDriver(_) | Error::NoDevice), "{error}");
        });
        assert_eq!(observed.named("host").len(), 3);
        observed.assert_one_notice(reason);
    }
}

#[test]
fn each_device_property_comes_from_its_own_attribute() {
    let observed = Child::alone().env("DOUBLES_DEVICES", "2").run(|| {
        // The fake driver returns the attribute's enum value in `cuda.h`.
        let [_, device] = &cuda::devices().unwrap()[..] else { panic!("expected two devices") };
        assert_eq!(device.to_string(), "Double (compute 75.76, 16 SMs, 8.0 GiB, PCI 0000:01:00.0)");
        assert_eq!((device.ordinal, device.warp_size), (1, 10));
        assert_eq!((device.max_threads_per_block, device.max_threads_per_sm), (1, 39));
        assert_eq!((device.max_block, device.max_grid), ([2, 3, 4], [5, 6, 7]));
        assert_eq!((device.shared_memory_per_block, device.shared_memory_per_sm), (8, 81));
        assert_eq!(device.memory().unwrap(), cuda::Memory { free: 5 << 30, total: 8 << 30 });
    });
    assert_eq!(observed.cuda_calls("cuMemGetInfo_v2"), [2]);
    assert_eq!(observed.cuda_calls("cuDevicePrimaryCtxRetain"), [0]);
    assert_eq!(observed.cuda_calls("cuDevicePrimaryCtxRelease_v2"), [0]);
}
