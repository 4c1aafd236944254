//! The example's GPU times compared with those of Nsight Systems.

use std::path::PathBuf;

use rusqlite::Connection;
use serde_json::Value;

/// Returns the median duration of the kernels that were launched inside `range`.
fn query_median_kernel_ns(export: &Connection, range: &str) -> f64 {
    let query = "SELECT kernel.end - kernel.start FROM NVTX_EVENTS AS range JOIN StringIds ON id = textId \
                 JOIN CUPTI_ACTIVITY_KIND_RUNTIME AS launch ON launch.start BETWEEN range.start AND range.end \
                 JOIN CUPTI_ACTIVITY_KIND_KERNEL AS kernel USING (correlationId) WHERE value = ? ORDER BY 1";
    let mut statement = export.prepare(query).unwrap();
    let durations: Vec<f64> = statement.query_map([range], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    durations[durations.len() / 2]
}

struct GpuPoint {
    /// The name of the range around its timed calls.
    range: String,
    median_ns: f64,
}

/// Returns the points of the `gpu` variants in a suite's JSON output.
fn parse_gpu_points(json: &Value) -> Vec<GpuPoint> {
    let mut points = Vec::new();
    for benchmark in json["benchmarks"].as_array().unwrap() {
        for point in benchmark["points"].as_array().unwrap().iter().filter(|point| point["variant"] == "gpu") {
            let input = point["input"].to_string().trim_matches(['[', ']']).replace(',', "×");
            let range = format!("{}/gpu/{input}", benchmark["name"].as_str().unwrap());
            points.push(GpuPoint { range, median_ns: point["gpu"]["median_ns"].as_f64().unwrap() });
        }
    }
    points
}

#[test]
#[ignore = "needs the example's results and capture from a GPU, in the directory CAPTURES"]
fn gpu_times_over_100_us_are_within_3_percent_or_5_us_of_nsys() {
    let directory = PathBuf::from(std::env::var_os("CAPTURES").expect("set CAPTURES"));
    let export = Connection::open(directory.join("ops.sqlite")).unwrap();
    let json = serde_json::from_slice(&std::fs::read(directory.join("ops.json")).unwrap()).unwrap();
    let mut compared_count = 0;
    let mut mismatches = Vec::new();
    for GpuPoint { range, median_ns } in parse_gpu_points(&json) {
        let nsys_ns = query_median_kernel_ns(&export, &range);
        if nsys_ns > 100e3 {
            println!("{range}: {:.1} us, nsys {:.1} us", median_ns / 1e3, nsys_ns / 1e3);
            compared_count += 1;
            if (median_ns - nsys_ns).abs() > f64::max(0.03 * nsys_ns, 5e3) {
                mismatches.push(range);
            }
        }
    }
    assert!(compared_count > 0 && mismatches.is_empty(), "of {compared_count} points, these differ: {mismatches:?}");
}
