//! The trainer as a user runs it.

use std::fs;
use std::io::Write;
use std::path::Path;
use std::process::Command;

use flate2::write::GzEncoder;

struct TrainerOutput {
    status: i32,
    stdout: String,
    stderr: String,
}

/// Runs a small trainer with `arguments` and no visible GPU.
fn run_trainer(arguments: &[&str]) -> TrainerOutput {
    let mut command = Command::new(env!("CARGO_BIN_EXE_mlp"));
    let output = command.args(["--width", "8"]).args(arguments).env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let decode = |bytes| String::from_utf8(bytes).unwrap();
    TrainerOutput {
        status: output.status.code().unwrap(),
        stdout: decode(output.stdout),
        stderr: decode(output.stderr),
    }
}

/// Writes 40 images of 2 by 2 pixels for each split. The bright pixel is the label.
fn write_dataset(directory: &Path, suffix: &str, encode: fn(Vec<u8>) -> Vec<u8>) {
    let labels: Vec<u8> = (0..40).map(|image| image % 4).collect();
    let pixels: Vec<u8> = labels.iter().flat_map(|&label| (0..4).map(move |i| 255 * u8::from(i == label))).collect();
    for split in ["train", "t10k"] {
        let images = [&[0, 0, 8, 3, 0, 0, 0, 40, 0, 0, 0, 2, 0, 0, 0, 2], &pixels[..]].concat();
        fs::write(directory.join(format!("{split}-images-idx3-ubyte{suffix}")), encode(images)).unwrap();
        let labels = [&[0, 0, 8, 1, 0, 0, 0, 40], &labels[..]].concat();
        fs::write(directory.join(format!("{split}-labels-idx1-ubyte{suffix}")), encode(labels)).unwrap();
    }
}

fn gzip(bytes: Vec<u8>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::default());
    encoder.write_all(&bytes).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn without_a_gpu_it_warns_and_trains_on_the_cpu() {
    let TrainerOutput { status, stdout, stderr } = run_trainer(&["--steps", "3"]);
    assert_eq!((status, stderr.lines().count()), (0, 1), "{stderr}");
    assert!(stderr.contains("not using a GPU") && stdout.contains("on the CPU") && stdout.contains("3/3"));

    let TrainerOutput { status, stderr, .. } = run_trainer(&["--device", "gpu"]);
    assert!(status == 2 && stderr.contains("cannot use a GPU"), "{stderr}");
}

#[test]
fn the_rounds_flag_sets_the_number_of_progress_lines() {
    let TrainerOutput { stdout, .. } = run_trainer(&["--steps", "8", "--rounds", "2"]);
    let progress = stdout.lines().filter_map(|line| line.strip_prefix("step ")?.split_whitespace().next());
    assert!(progress.eq(["4/8", "8/8"]), "{stdout}");
}

#[test]
fn mnist_files_produce_the_same_result_gzipped_or_not_whatever_their_names() {
    let plain: fn(_) -> _ = |bytes| bytes;
    let results = [("", plain), (".gz", gzip), (".gz", plain)].map(|(suffix, encode)| {
        let directory = tempfile::tempdir().unwrap();
        write_dataset(directory.path(), suffix, encode);
        let TrainerOutput { stdout, .. } =
            run_trainer(&["--depth", "2", "--steps", "200", "--data", directory.path().to_str().unwrap()]);
        stdout.lines().filter(|line| line.starts_with("test")).collect::<String>()
    });
    assert!(results[0].ends_with("test accuracy 100.00%"), "{}", results[0]);
    assert!(results.iter().all(|result| *result == results[0]));
}

#[test]
fn invalid_data_is_rejected_with_the_file_and_the_cause() {
    let directory = tempfile::tempdir().unwrap();
    let assert_rejected = |cause: &str| {
        let TrainerOutput { status, stderr, .. } = run_trainer(&["--data", directory.path().to_str().unwrap()]);
        assert!(status == 2 && stderr.contains("train-images-idx3-ubyte") && stderr.contains(cause), "{stderr}");
    };
    assert_rejected("has no");
    write_dataset(directory.path(), "", |bytes| bytes[..bytes.len() - 1].to_vec());
    assert_rejected("159 of 160 bytes");
    write_dataset(directory.path(), "", |_| b"<html>Not found</html>".to_vec());
    assert_rejected("not an IDX file");
}
