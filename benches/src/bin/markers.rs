//! Measures annotations with profiling disabled and under a no-op NVTX tool, compared with the `nvtx` crate.

use std::hint::black_box;

use stepscope_benches::interfaces::EmptyLayer;
use stepscope_benches::{NamedCase, interfaces, measure_cases, print_comparison, run_in_subprocess};
use tracing::info_span;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Layer, Registry, registry};

fn main() {
    if std::env::args().len() == 1 {
        run_in_subprocess("nobody listening", &[]);
        run_in_subprocess("a do-nothing tool attached", &[("NVTX_INJECTION64_PATH", doubles::library().as_os_str())]);
        return;
    }
    println!("\n# With {}", std::env::args().nth(1).unwrap_or_default());
    compare_ranges();
    interfaces::print_by_thread_count();
    println!("\n{:<34}{:>10}{:>10}{:>10}{:>8}", "A layer's own ns a span", "registry", "stepscope", "nvtx", "ratio");
    for thread_count in [1, 2] {
        compare_spans("plain", thread_count, interfaces::run_span);
        compare_spans("colour name", thread_count, || info_span!("span", color = "teal").in_scope(|| ()));
        compare_spans("ARGB, payload", thread_count, || {
            info_span!("span", color = 0xFF76B900_u32, payload = black_box(7_u64)).in_scope(|| ());
        });
    }
}

/// Prints the time of each interface except spans, relative to a range of the `nvtx` crate.
fn compare_ranges() {
    const BASELINE: &str = "nvtx, coloured range";
    let nvtx = || {
        let attributes = nvtx::EventAttributes::builder().message(c"range").color(nvtx::color::teal).build();
        drop(nvtx::LocalRange::new(attributes));
    };
    let puffin = || {
        puffin::profile_scope!("range");
    };
    let mut cases = vec![NamedCase::new(BASELINE, nvtx), NamedCase::new("puffin, scopes off", puffin)];
    cases.extend(interfaces::create_cases().into_iter().filter(|case| !case.name.starts_with("span")));
    print_comparison(&cases, |_, other| other == BASELINE);
}

/// Returns a case that runs `span` under each of 16 identical subscribers in turn. A registry's address determines
/// whether two threads contend for its cache lines, and that can cost more than a layer.
fn create_layer_case<L: Layer<Registry> + Send + Sync>(
    name: &'static str,
    create_layer: fn() -> L,
    span: fn(),
) -> NamedCase<'static> {
    NamedCase::with_subscribers(name, (0..16).map(|_| registry().with(create_layer()).into()).collect(), span)
}

/// Prints the time of `span` under an empty layer, and the time that stepscope's and `nvtx`'s layers add to it.
fn compare_spans(kind: &str, thread_count: usize, span: fn()) {
    let cases = [
        create_layer_case("registry", || EmptyLayer, span),
        create_layer_case("stepscope", stepscope::tracing::layer, span),
        create_layer_case("nvtx", nvtx::tracing::NvtxLayer::default, span),
    ];
    let times_ns = measure_cases(thread_count, &cases);
    let registry_ns = times_ns[0];
    let stepscope_ns = times_ns[1] - registry_ns;
    let nvtx_ns = times_ns[2] - registry_ns;
    let label = format!("{kind}, threads: {thread_count}");
    println!("{label:<34}{registry_ns:>10.1}{stepscope_ns:>10.1}{nvtx_ns:>10.1}{:>8.3}", stepscope_ns / nvtx_ns);
}
