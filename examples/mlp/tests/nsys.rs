//! The trainer under Nsight Systems.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use rusqlite::Connection;
use stepscope_tests::{Recorded, assert_near};

/// A pushed range in an SQLite export.
struct Range {
    /// The names of its ancestors and its own name, joined by `/`.
    path: String,
    start: i64,
    end: i64,
    argb: u32,
}

/// Returns the pushed ranges in the default domain, sorted by start time.
fn read_ranges(export: &Connection) -> Vec<Range> {
    let query = "SELECT value, start, end, color FROM NVTX_EVENTS JOIN StringIds ON id = textId \
                 WHERE eventType = 59 AND domainId = 0 ORDER BY start";
    let mut statement = export.prepare(query).unwrap();
    let mut ranges = Vec::<Range>::new();
    for row in statement.query_map([], |row| <(String, i64, i64, u32)>::try_from(row)).unwrap() {
        let (name, start, end, argb) = row.unwrap();
        let path =
            find_innermost_range(&ranges, start).map_or(name.clone(), |parent| format!("{}/{name}", parent.path));
        ranges.push(Range { path, start, end, argb });
    }
    ranges
}

/// Returns the innermost of `ranges`, which must be sorted by start time, that contains `timestamp`.
fn find_innermost_range(ranges: &[Range], timestamp: i64) -> Option<&Range> {
    ranges.iter().rev().find(|range| (range.start..range.end).contains(&timestamp))
}

fn count_occurrences(keys: impl IntoIterator<Item = String>) -> BTreeMap<String, usize> {
    let mut counts = BTreeMap::new();
    for key in keys {
        *counts.entry(key).or_default() += 1;
    }
    counts
}

fn get_path_from_env(name: &str) -> PathBuf {
    std::env::var_os(name).unwrap_or_else(|| panic!("set {name}")).into()
}

/// Runs seven CPU steps under nsys with `nsys_options`, and returns the captured ranges.
fn profile_on_cpu(nsys_options: &[&str]) -> Vec<Range> {
    let directory = tempfile::tempdir().unwrap();
    let output = Command::new(get_path_from_env("NSYS"))
        .args(["profile", "-t", "nvtx", "-s", "none", "--cpuctxsw=none", "--export=sqlite", "-o", "cpu"])
        .args(nsys_options)
        .args([env!("CARGO_BIN_EXE_mlp"), "--device=cpu", "--depth=2", "--width=8", "--batch=1024", "--steps=7"])
        .current_dir(&directory)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    read_ranges(&Connection::open(directory.path().join("cpu.sqlite")).unwrap())
}

#[test]
#[ignore = "needs Nsight Systems, named by NSYS"]
fn nsys_captures_the_cpu_trainers_names_nesting_colors_and_counts() {
    let ranges = profile_on_cpu(&[]);
    let expected = [
        ("iteration", 7, Some(0xFFFFF100)),
        ("iteration/data.load", 7, None),
        ("iteration/model.forward", 7, Some(0xFF76B900)),
        ("iteration/model.forward/fc1.forward", 7, Some(0xFF76B900)),
        ("iteration/model.forward/fc2.forward", 7, Some(0xFF76B900)),
        ("iteration/model.backward", 7, Some(0xFF7FDBFF)),
        ("iteration/model.backward/fc1.backward", 7, Some(0xFF7FDBFF)),
        ("iteration/model.backward/fc2.backward", 7, Some(0xFF7FDBFF)),
        ("iteration/model.update", 7, Some(0xFFE60012)),
        ("eval", 2, None),
        ("eval/data.load", 2, None),
        ("eval/model.forward", 2, Some(0xFF76B900)),
        ("eval/model.forward/fc1.forward", 2, Some(0xFF76B900)),
        ("eval/model.forward/fc2.forward", 2, Some(0xFF76B900)),
    ];
    let counts = expected.iter().map(|&(path, count, _)| (path.to_owned(), count)).collect();
    assert_eq!(count_occurrences(ranges.iter().map(|range| range.path.clone())), counts);
    for (path, _, argb) in expected {
        let mut colors = ranges.iter().filter(|range| range.path == path).map(|range| range.argb);
        assert!(colors.all(|color| argb.map_or(color >> 24 == 0xFF, |argb| color == argb)), "{path}");
    }
}

#[test]
#[ignore = "needs Nsight Systems, named by NSYS"]
fn nsys_starts_a_capture_on_a_static_name() {
    let ranges = profile_on_cpu(&["--capture-range=nvtx", "--nvtx-capture=model.backward", "--capture-range-end=stop"]);
    let names: Vec<_> = ranges.iter().filter_map(|range| range.path.rsplit('/').next()).collect();
    assert!(names.contains(&"fc1.backward") && !names.contains(&"fc1.forward"), "{names:?}");
}

/// An API call or kernel launch, with the path of the innermost range around it.
#[derive(Debug, PartialEq)]
struct AttributedCall {
    range_path: String,
    name: String,
}

/// Attributes each row of `query`, which must select a name and a start time, to a range.
fn attribute_to_ranges(export: &Connection, ranges: &[Range], query: &str) -> Vec<AttributedCall> {
    let mut statement = export.prepare(query).unwrap();
    let rows = statement.query_map([], |row| <(String, i64)>::try_from(row)).unwrap().map(Result::unwrap);
    let get_range_path = |start| find_innermost_range(ranges, start).map_or_default(|range| range.path.clone());
    rows.map(|(name, start)| AttributedCall { range_path: get_range_path(start), name }).collect()
}

/// Checks a capture of ten steps of four layers, in which `synced_range_count` ranges of each step sync.
fn check_gpu_capture(path: &Path, synced_range_count: usize) {
    let export = Connection::open(path).unwrap();
    let ranges = read_ranges(&export);
    assert_eq!(ranges.iter().filter(|range| range.path == "iteration").count(), 10, "{path:?}");

    let query = "SELECT value, start FROM CUPTI_ACTIVITY_KIND_RUNTIME JOIN StringIds ON id = nameId ORDER BY start";
    let mut calls = attribute_to_ranges(&export, &ranges, query);
    // nsys makes a sync of its own once the window has closed.
    calls.truncate(calls.iter().position(|call| call.name == "cuProfilerStop").unwrap());
    let sync_calls = calls.iter().filter(|call| call.name.contains("CtxSynchronize"));
    assert!(sync_calls.clone().all(|call| call.range_path.ends_with("stepscope.sync")), "{path:?}");
    // One more closes the capture window.
    assert_eq!(sync_calls.count(), 10 * 2 * synced_range_count + 1, "{path:?}");
    let mut trainer_calls = calls
        .iter()
        .filter(|call| call.range_path.starts_with("iteration") && !call.range_path.ends_with("stepscope.sync"));
    let blocking_substrings = ["Synchronize", "Alloc", "alloc", "Free", "Memcpy"];
    assert_eq!(
        trainer_calls.find(|call| blocking_substrings.iter().any(|substring| call.name.contains(substring))),
        None,
        "{path:?}"
    );

    let query = "SELECT value, launch.start FROM CUPTI_ACTIVITY_KIND_KERNEL JOIN StringIds ON id = shortName \
                   JOIN CUPTI_ACTIVITY_KIND_RUNTIME launch USING (correlationId)";
    let actual = count_occurrences(attribute_to_ranges(&export, &ranges, query).into_iter().map(
        |AttributedCall { range_path, name: kernel }| {
            let is_custom =
                ["gather", "add_bias", "add_bias_backward", "cross_entropy", "sgd"].contains(&kernel.as_str());
            format!("{range_path}: {}", if is_custom { &kernel } else { "cuBLAS" })
        },
    ));
    let mut expected = BTreeMap::from([
        ("iteration/model.forward: gather".to_owned(), 10..=10),
        ("iteration/model.forward: cross_entropy".to_owned(), 10..=10),
        ("iteration/model.update: sgd".to_owned(), 80..=80),
    ]);
    for layer in 1..=4 {
        let forward = format!("model.forward/fc{layer}.forward");
        let backward = format!("model.backward/fc{layer}.backward");
        let matmul_count = if layer == 1 { 10 } else { 20 };
        // cuBLAS may take a second kernel for one matrix multiplication.
        expected.extend([
            (format!("iteration/{forward}: cuBLAS"), 10..=20),
            (format!("iteration/{forward}: add_bias"), 10..=10),
            (format!("iteration/{backward}: add_bias_backward"), 10..=10),
            (format!("iteration/{backward}: cuBLAS"), matmul_count..=2 * matmul_count),
        ]);
    }
    assert!(actual.keys().eq(expected.keys()), "{path:?}: {actual:#?}");
    assert!(
        actual.values().zip(expected.values()).all(|(actual, expected)| expected.contains(actual)),
        "{path:?}: {actual:#?}"
    );
}

#[test]
#[ignore = "needs the exports of a GPU bundle's `run captures`, in the directory named by CAPTURES"]
fn gpu_kernels_are_attributed_to_their_ranges_and_each_level_makes_exactly_its_syncs() {
    // The iteration; its three phases; `data.load` and two passes of each layer.
    for (level, synced_range_count) in [("off", 0), ("coarsest", 1), ("second", 1 + 3), ("finest", 1 + 3 + 1 + 8)] {
        check_gpu_capture(&get_path_from_env("CAPTURES").join(format!("sync-{level}.sqlite")), synced_range_count);
    }
}

#[test]
#[ignore = "needs the recordings and exports of a GPU bundle's `run kernels`, in the directory named by CAPTURES"]
fn gpu_ranges_have_the_same_kernels_as_under_nsys_and_busy_times_within_3_percent() {
    for mode in ["eager", "graph"] {
        let read =
            |suffix| Recorded::read(get_path_from_env("CAPTURES").join(format!("kernels-{mode}{suffix}"))).unwrap();
        let recording = read("");
        let nsys_export = read(".sqlite");
        let step_ranges: Vec<_> =
            nsys_export.worker().ranges.iter().filter(|range| range.path[0] == "iteration").collect();
        assert!(step_ranges.iter().filter(|range| range.kernels > Some(0)).count() > 1, "{}", nsys_export.report);
        for expected in step_ranges {
            let path = expected.path.join("/");
            let actual = recording.range(&path);
            let busy = expected.gpu_busy_ns.unwrap().0;
            println!("{mode} {path}: busy for {} ns, nsys {busy} ns", actual.gpu_busy_ns.unwrap().0);
            assert_eq!(
                (actual.gpu_busy_calls, actual.kernels),
                (expected.gpu_busy_calls, expected.kernels),
                "{mode} {path}"
            );
            assert_near(actual.gpu_busy_ns, busy, 0.03);
        }
    }
}

#[test]
#[ignore = "needs the recordings and exports of a GPU bundle's `run gpt-kernels`, in the directory named by CAPTURES"]
fn gpu_ranges_of_the_gpt_have_the_same_kernel_counts_as_under_nsys() {
    for block_count in [6, 24] {
        let count_kernels_by_range = |suffix| {
            let path = get_path_from_env("CAPTURES").join(format!("gpt-{block_count}{suffix}"));
            let ranges = Recorded::read(path).unwrap().worker().ranges.clone().into_iter();
            let ranges = ranges.filter(|range| range.path[0] == "iteration" && range.kernels > Some(0));
            BTreeMap::from_iter(ranges.map(|range| (range.path.join("/"), range.kernels)))
        };
        let expected = count_kernels_by_range(".sqlite");
        println!("{block_count} blocks: {} ranges, {:?} kernels", expected.len(), expected["iteration"]);
        assert_eq!(count_kernels_by_range(""), expected);
    }
}
