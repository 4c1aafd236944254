//! Sweeps, through a suite's command line.

use clap::Parser;
use serde_json::{Value, json};
use stepscope_bench::{Benchmark, Options, Suite};

use crate::SimulatedQueue;

const NAME_WITH_METACHARACTERS: &str = "a/<b>&\"c\"";

/// Runs a suite of five benchmarks with `arguments`, and returns its output or its error message.
fn run_suite(arguments: &[&str]) -> Result<String, String> {
    let queue = SimulatedQueue::default();
    let streams = [queue.create_stream()];
    let copy = Benchmark::sizes("copy", [100, 200, 1000], Ok)
        .bytes(|size| size * 1_000_000)
        .variant("linear", &streams, |size| queue.launch(*size))
        .variant("flat", &streams, |_| queue.launch(500));
    let tiles = Benchmark::shapes("tiles", [[8, 32], [16, 16], [32, 8]], |[x, y]| Ok(200 + 10 * x.abs_diff(y)))
        .flops(|_| 400_000)
        .variant("tiled", &streams, |time| queue.launch(*time));
    let metacharacters = Benchmark::sizes(NAME_WITH_METACHARACTERS, [0], Ok).bytes(|_| 1).variant(
        NAME_WITH_METACHARACTERS,
        &streams,
        |_| Ok(()),
    );
    let wrong = Benchmark::sizes("wrong", [7, 8], |size| if size == 8 { Err("they differ".into()) } else { Ok(()) });
    let broken = Benchmark::sizes("broken", [7], Ok).variant::<()>("cpu", &[], |_| Err("no memory".into()));

    let options = Options::try_parse_from(["suite", "--warm-up=1"].iter().chain(arguments));
    let suite = Suite::new().with(copy).with(tiles).with(metacharacters).with(wrong).with(broken);
    let mut output = Vec::new();
    suite.run(&options.map_err(|error| error.to_string())?, &mut output).map_err(|error| error.to_string())?;
    Ok(String::from_utf8(output).unwrap())
}

fn split_words(line: &str) -> Vec<&str> {
    line.split_whitespace().collect()
}

#[test]
fn the_table_shows_time_and_bandwidth_by_size_and_the_fastest_variants() {
    let text = run_suite(&["copy", "--repeat=3"]).unwrap();
    let lines: Vec<&str> = text.lines().collect();
    assert_eq!(split_words(lines[1]), split_words("size variant median mean std dev min max launch GB/s"));
    let mut row = split_words(lines[3]);
    row.remove(7);
    assert_eq!(row, split_words("100 flat 500.0 500.0 0.0000 500.0 500.0 200.0"));
    assert_eq!(lines[8..], ["Fastest: linear from 100 to 200; flat at 1000"]);
}

#[test]
fn a_sweep_of_shapes_names_the_best_shape() {
    let text = run_suite(&["tiles", "--repeat=3", "--up-to=1"]).unwrap();
    assert!(text.contains("GFLOP/s") && text.ends_with("Fastest: tiled at 16×16\n"), "{text}");
}

#[test]
fn json_has_every_point_and_null_for_unspecified_throughput() {
    let json: Value = serde_json::from_str(&run_suite(&["copy", "tiles", "--repeat=3", "--json"]).unwrap()).unwrap();
    let [copy, tiles] = [0, 1].map(|index| json["benchmarks"][index]["points"].as_array().unwrap());
    assert_eq!((&json["schema"], &json["benchmarks"][1]["name"], copy.len()), (&json!(1), &json!("tiles"), 6));
    assert_eq!(copy.iter().map(|point| &point["fastest"]).collect::<Vec<_>>(), [true, false, true, false, false, true]);
    let fields = ["input", "variant", "calls", "bytes_per_second", "flops_per_second"].map(|name| &tiles[1][name]);
    assert_eq!(json!(fields), json!([[16, 16], "tiled", 3, null, 2e9]));
    assert_eq!(tiles[1]["gpu"]["median_ns"], 200e3);
}

#[test]
fn plots_are_well_formed_stay_in_their_directory_and_name_each_variant() {
    let directory = tempfile::tempdir().unwrap();
    let plots = directory.path().join("new");
    run_suite(&["copy", "tiles", NAME_WITH_METACHARACTERS, "--repeat=1", "--plot", plots.to_str().unwrap()]).unwrap();
    let expected = [
        ("copy", "linear"),
        ("copy", "flat"),
        ("copy", "1000"),
        ("tiles", "16×16"),
        (NAME_WITH_METACHARACTERS, NAME_WITH_METACHARACTERS),
    ];
    for (name, label) in expected {
        let svg = std::fs::read_to_string(plots.join(name.replace('/', "-") + ".svg")).unwrap();
        let svg = roxmltree::Document::parse(&svg).unwrap();
        assert!(svg.descendants().any(|node| node.text().map(str::trim) == Some(label)), "{name} lacks {label}");
    }
}

#[test]
fn names_are_listed_and_an_unknown_one_is_rejected_with_the_choices() {
    assert!(run_suite(&["--list", "--bench"]).unwrap().starts_with("copy\ntiles\n"));
    assert!(run_suite(&["copy", "cop"]).unwrap_err().starts_with("unknown benchmark `cop`; choose from: copy, tiles"));
}

#[test]
fn sizes_above_a_limit_are_skipped() {
    assert!(run_suite(&["copy", "--repeat=1", "--up-to=100"]).unwrap().ends_with("Fastest: linear at 100\n"));
    assert_eq!(run_suite(&["copy", "--up-to=1"]).unwrap(), "copy: nothing was timed\n");
}

#[test]
fn an_error_names_its_benchmark_variant_and_input() {
    assert_eq!(run_suite(&["wrong"]).unwrap_err(), "wrong/8: they differ");
    assert_eq!(run_suite(&["broken"]).unwrap_err(), "broken/cpu/7: no memory");
}

#[test]
fn an_error_preserves_the_results_of_earlier_sizes_and_other_benchmarks() {
    let benchmark = |name, max_size| {
        let prepare = move |size| if size <= max_size { Ok(()) } else { Err("no memory".into()) };
        Benchmark::sizes(name, [1, 2, 3], prepare).variant("cpu", &[], |()| Ok(()))
    };
    let options = Options::parse_from(["ops", "--repeat=1", "--json"]);
    let mut output = Vec::new();
    let error =
        Suite::new().with(benchmark("large", 2)).with(benchmark("small", 3)).run(&options, &mut output).unwrap_err();
    let json: Value = serde_json::from_slice(&output).unwrap();
    assert_eq!(error.to_string(), "large/3: no memory");
    assert_eq!([0, 1].map(|index| json["benchmarks"][index]["points"].as_array().unwrap().len()), [2, 3]);
}

#[test]
fn one_bound_clamps_the_default_of_the_other_and_conflicting_flags_are_rejected() {
    run_suite(&["tiles", "--most=1ms"]).unwrap();
    assert_eq!(
        run_suite(&["tiles", "--least=2ms", "--most=1ms"]).unwrap_err(),
        "tiles/tiled/8×32: --least (2ms) exceeds --most (1ms)"
    );
    assert!(run_suite(&["tiles", "--repeat=1", "--most=1ms"]).unwrap_err().contains("cannot be used with"));
}
