//! The example, as a user runs it.

use std::process::{Command, Output};

use serde_json::Value;

fn run_without_gpu(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_ops")).args(arguments).env("CUDA_VISIBLE_DEVICES", "").output().unwrap()
}

#[test]
fn without_a_gpu_it_warns_and_sweeps_the_cpu() {
    let directory = tempfile::tempdir().unwrap();
    let output = run_without_gpu(&[
        "--up-to=1000",
        "--warm-up=1",
        "--repeat=5",
        "--json",
        "--plot",
        directory.path().to_str().unwrap(),
    ]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("not using a GPU"),
        "{output:?}"
    );
    let json: Value = serde_json::from_slice(&output.stdout).unwrap();
    for (index, name) in ["sum", "sum-of-squares", "softmax-loss"].into_iter().enumerate() {
        let points = json["benchmarks"][index]["points"].as_array().unwrap();
        assert_eq!(points.iter().map(|point| &point["input"]).collect::<Vec<_>>(), [1, 10, 100, 1000]);
        assert!(points.iter().all(|point| point["gpu"].is_null() && point["bytes_per_second"].is_number()));
        assert!(directory.path().join(format!("{name}.svg")).exists());
    }
}

#[test]
fn an_unknown_name_is_a_usage_error() {
    let output = run_without_gpu(&["product"]);
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("choose from: sum, sum-of-squares, softmax-loss"));
}
