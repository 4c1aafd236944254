//! `#[profiled]` on every kind of function, and the macros' compile errors.

#![forbid(unsafe_code)]
#![deny(warnings, clippy::pedantic)]

use std::fmt::Display;
use std::task::{Context, Waker};

use futures::channel::oneshot;
use futures::executor::block_on;
use stepscope::{mark, profiled};
use stepscope_tests::under_tool;

#[profiled]
fn generic<T: Clone, const N: usize>(value: &T) -> [T; N] {
    std::array::from_fn(|_| value.clone())
}

#[profiled]
fn opaque(items: impl Iterator<Item = u8>) -> impl Iterator<Item = u8> {
    items.map(|item| item + 1)
}

#[profiled]
fn boxed(number: bool) -> Box<dyn Display> {
    if number {
        return Box::new(1);
    }
    Box::new("one")
}

#[profiled]
fn with_inner_attributes() {
    #![allow(unused_variables)]
    //! Inner docs.
    const ITEM_FIRST: u8 = 0;
    let unused = ITEM_FIRST;
}

#[profiled]
fn r#type(first: &mut (u8, u8)) -> &mut u8 {
    &mut first.0
}

#[profiled]
fn diverges() -> ! {
    std::panic::resume_unwind(Box::new(()))
}

#[profiled(name = "renamed", color = 0xFF01_0203, payload = size, sync)]
fn styled(size: usize) {}

trait Provided {
    #[profiled]
    fn provided(&self) {}
}

struct Encoder(u8);

impl Provided for Encoder {}

#[profiled(name = "encoder", color_id = 1)]
impl Encoder {
    const LIMIT: u8 = 9;

    const fn new() -> Self {
        Self(Self::LIMIT)
    }

    fn run(&mut self) -> &u8 {
        self.own();
        &self.0
    }

    #[profiled(name = format_args!("own {}", self.0))]
    fn own(&self) {}

    fn finish(self) -> u8 {
        self.0
    }
}

#[profiled]
impl Default for Encoder {
    fn default() -> Self {
        Self::new()
    }
}

#[test]
fn functions_and_methods_keep_their_behaviour_and_name_their_ranges() {
    let observed = under_tool(|| {
        assert_eq!(generic::<_, 2>(&7), [7, 7]);
        assert_eq!(opaque(0..2).sum::<u8>(), 3);
        assert_eq!(format!("{}{}", boxed(true), boxed(false)), "1one");
        with_inner_attributes();
        assert_eq!(*r#type(&mut (4, 5)), 4);
        assert!(std::panic::catch_unwind(diverges).is_err());
        let mut encoder = Encoder::default();
        encoder.provided();
        assert_eq!(*encoder.run(), 9);
        assert_eq!(encoder.finish(), 9);
        styled(12);
    });
    assert_eq!(
        observed.outline(),
        "generic() opaque() boxed() boxed() with_inner_attributes() type() diverges() default() provided() \
         encoder.run(own 9()) encoder.finish() S renamed(S)"
    );
    assert_eq!(observed.only("encoder.finish").event.argb, Some(0xFF00_7FFF));
    let renamed = &observed.only("renamed").event;
    assert_eq!((renamed.argb, renamed.payload.as_deref()), (Some(0xFF01_0203), Some("12u64")));
}

#[profiled(name = format_args!("wait {name}"))]
async fn wait(name: &str, wake: oneshot::Receiver<()>) {
    wake.await.unwrap();
}

#[test]
fn interleaved_futures_that_change_thread_each_keep_one_range() {
    let observed = under_tool(|| {
        let (wake_a, a) = oneshot::channel();
        let (wake_b, b) = oneshot::channel();
        let mut futures = [Box::pin(wait("a", a)), Box::pin(wait("b", b))];
        mark!("created");
        for future in &mut futures {
            assert!(future.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending());
        }
        let [a, cancelled] = futures;
        wake_a.send(()).unwrap();
        std::thread::spawn(|| block_on(a)).join().unwrap();
        drop((cancelled, wake_b));
    });
    assert_eq!(observed.outline(), "!created wait a[ wait b[ ]wait a ]wait b");
    assert_ne!(observed.only("wait a").threads[0], observed.only("wait a").threads[1]);
}

#[async_trait::async_trait]
trait Source {
    async fn fetch(&self) -> u8;
}

#[async_trait::async_trait]
impl Source for u8 {
    #[profiled(name = "on the method", payload = *self)]
    async fn fetch(&self) -> u8 {
        *self
    }
}

#[async_trait::async_trait]
#[profiled(name = "inside")]
impl Source for bool {
    async fn fetch(&self) -> u8 {
        1
    }
}

#[profiled(name = "outside")]
#[async_trait::async_trait]
impl Source for () {
    async fn fetch(&self) -> u8 {
        2
    }
}

#[profiled]
fn manual_future(value: u8) -> impl Future<Output = u8> + Send {
    let doubled = value * 2;
    async move { doubled }
}

#[test]
fn a_function_that_returns_a_future_is_timed_as_the_future_runs() {
    let observed = under_tool(|| {
        let futures = [4_u8.fetch(), true.fetch(), ().fetch(), Box::pin(manual_future(3))];
        mark!("created");
        assert_eq!(futures.map(block_on), [4, 1, 2, 6]);
    });
    assert_eq!(
        observed.outline(),
        "!created on the method[ ]on the method inside.fetch[ ]inside.fetch outside.fetch[ ]outside.fetch \
         manual_future[ ]manual_future"
    );
}

#[test]
fn misuse_produces_one_error_at_the_expected_source_location() {
    let cases = trybuild::TestCases::new();
    cases.compile_fail("compile/fail/*.rs");
    cases.pass("compile/pass/*.rs");
}
