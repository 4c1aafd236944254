//! Support for scenarios that run against the fake driver, and again on a real GPU.

use stepscope::cuda;
use stepscope_tests::{Child, Driver, Recorded, fake_cuda, record};

use crate::gpu::Spinner;

/// A stream on either kind of driver.
pub(super) enum Stream {
    Fake(usize),
    Real(Spinner),
}

impl Stream {
    /// Creates a stream on `driver`. `handle` is used only by the fake driver.
    pub(super) fn new(driver: Driver, handle: usize) -> Self {
        if let Driver::Real = driver { Self::Real(Spinner::new()) } else { Self::Fake(handle) }
    }

    /// Creates a stream as [`Self::new`] does, and attaches it to stepscope.
    pub(super) fn attached(driver: Driver, handle: usize) -> Self {
        let stream = Self::new(driver, handle);
        match &stream {
            Self::Fake(handle) => fake_cuda::attach(*handle),
            Self::Real(gpu) => cuda::attach(&gpu.stream),
        }
        stream
    }

    /// Launches a kernel that runs for `microseconds`.
    pub(super) fn launch(&self, microseconds: u64) {
        match self {
            Self::Fake(handle) => fake_cuda::launch(*handle, microseconds as usize),
            Self::Real(gpu) => gpu.spin_us(microseconds),
        }
    }

    /// Blocks until the stream's work is complete.
    pub(super) fn wait(&self) {
        match self {
            Self::Fake(handle) => fake_cuda::wait(*handle),
            Self::Real(gpu) => gpu.stream.synchronize().unwrap(),
        }
    }

    /// Captures `work` into a graph, and returns a function that replays the graph.
    ///
    /// `work` receives a function that launches a kernel of `microseconds`, and must call it once.
    pub(super) fn capture(&self, microseconds: u64, work: impl Fn(&dyn Fn())) -> Box<dyn Fn() + '_> {
        match self {
            Self::Fake(handle) => {
                fake_cuda::begin_capture(*handle);
                work(&|| self.launch(microseconds));
                fake_cuda::end_capture(*handle);
                Box::new(move || self.launch(microseconds))
            }
            Self::Real(gpu) => {
                let graph = gpu.capture(|| work(&|| gpu.spin_us(microseconds)));
                Box::new(move || graph.launch().unwrap())
            }
        }
    }
}

/// Returns a function that selects `driver` for a child.
pub(super) fn on(driver: Driver) -> impl Fn(Child) -> Child {
    move |child| child.driver(driver)
}

/// Records `scenario` with an overhead budget so small that most steps are not timed on the GPU.
pub(super) fn record_with_sparse_sampling(driver: Driver, scenario: impl FnOnce(&Stream)) -> Recorded {
    record(|child| on(driver)(child).env("STEPSCOPE_OVERHEAD", "0.01%"), || scenario(&Stream::attached(driver, 100)))
}

/// Defines two tests for each scenario: one on the fake driver, and an ignored one on a GPU.
macro_rules! on_both_drivers {
    ($($scenario:ident),+ $(,)?) => {
        mod fake_driver {
            $(#[test] fn $scenario() { super::$scenario(super::Driver::Fake) })+
        }
        mod on_gpu {
            $(#[test] #[ignore = "needs a GPU"] fn $scenario() { super::$scenario(super::Driver::Real) })+
        }
    };
}

pub(super) use on_both_drivers;
