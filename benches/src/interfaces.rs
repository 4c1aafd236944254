//! One benchmark case for each of stepscope's annotation interfaces.

use std::hint::black_box;
use std::task::{Context, Waker};

use stepscope::{hooks, profiled, range};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, registry};

use crate::{NamedCase, measure_cases};

#[profiled]
#[inline]
fn annotated() {}

#[profiled]
#[inline]
async fn annotated_future() {}

/// A layer that does nothing, under which a span costs only the registry's work.
pub struct EmptyLayer;

impl Layer<Registry> for EmptyLayer {}

/// Creates, enters, exits and closes a span.
pub fn run_span() {
    tracing::info_span!("span").in_scope(|| ());
}

/// Returns a case for each interface. A span's time includes the registry's, which is the last row.
pub fn create_cases() -> Vec<NamedCase<'static>> {
    let layer = hooks::layer("layer", ());
    let poll = || assert!(std::pin::pin!(annotated_future()).poll(&mut Context::from_waker(Waker::noop())).is_ready());
    vec![
        NamedCase::new("range!", || range!("range", color = 0xFF76B900, {})),
        NamedCase::new("range! with a payload", || range!("range", payload = black_box(7), {})),
        NamedCase::new("range!, run-time name", || range!(format_args!("shard {}", black_box(7)), {})),
        NamedCase::new("#[profiled]", annotated),
        NamedCase::new("#[profiled] async", poll),
        NamedCase::new("a layer's hook", move || layer.forward_with(|()| ())),
        NamedCase::new("step()", || drop(stepscope::step())),
        NamedCase::new("mark!", || stepscope::mark!("mark")),
        NamedCase::new("counter()", || stepscope::counter("counter", 0.5)),
        NamedCase::with_subscribers(
            "span, stepscope",
            vec![registry().with(stepscope::tracing::layer()).into()],
            run_span,
        ),
        NamedCase::with_subscribers("span, an empty layer", vec![registry().with(EmptyLayer).into()], run_span),
    ]
}

/// Prints each interface's time while 1, 2 and 64 threads call it.
pub fn print_by_thread_count() {
    let cases = create_cases();
    let [one, two, many] = [1, 2, 64].map(|thread_count| measure_cases(thread_count, &cases));
    println!("\n{:<28}{:>10}{:>10}{:>10}", "ns a call, by threads", 1, 2, 64);
    for (row, NamedCase { name, .. }) in cases.iter().enumerate() {
        println!("{name:<28}{:>10.1}{:>10.1}{:>10.1}", one[row], two[row], many[row]);
    }
}
