//! The trainer, as a user runs it, with a tiny model on the CPU.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use candle_core::{Device, safetensors};
use stepscope_tests::Recorded;
use tempfile::tempdir;

const STEPS: u64 = 8;
const MICRO_BATCHES: u64 = 2;
const BLOCKS: u64 = 2;

/// Builds the command, which writes its checkpoints to `directory`.
fn build_command(directory: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_candle-gpt"));
    command.current_dir(directory).args(["--device=cpu", "--width=8", "--heads=2", "--batch=2", "--max-length=8"]);
    command.args([format!("--blocks={BLOCKS}"), format!("--micro-batches={MICRO_BATCHES}")]);
    command
}

#[derive(Debug, PartialEq)]
struct TrainingLog {
    train_losses: Vec<f32>,
    eval_losses: Vec<f32>,
    digest: u64,
}

impl TrainingLog {
    fn parse(output: Output) -> Self {
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        let stdout = String::from_utf8(output.stdout).unwrap();
        let parse_losses = |label: &str| {
            stdout.lines().filter_map(|line| line.split_once(label)).map(|(_, loss)| loss.parse().unwrap()).collect()
        };
        let (_, digest) = stdout.trim_end().rsplit_once("loss digest ").unwrap();
        Self {
            train_losses: parse_losses("train loss "),
            eval_losses: parse_losses("eval loss "),
            digest: u64::from_str_radix(digest, 16).unwrap(),
        }
    }
}

/// Trains for [`STEPS`] steps in `directory`.
fn run_trainer(directory: &Path, flags: &[&str]) -> TrainingLog {
    TrainingLog::parse(build_command(directory).arg(format!("--steps={STEPS}")).args(flags).output().unwrap())
}

#[test]
fn it_learns_to_predict_the_next_byte_of_a_text() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("text"), "abcd".repeat(100)).unwrap();
    let flags = ["--text=text", "--rate=0.03", "--steps=40", "--eval-every=40"];
    let log = TrainingLog::parse(build_command(directory.path()).args(flags).output().unwrap());
    // A model that ignores its input cannot get below ln 4, which is 1.39.
    assert!(log.train_losses[0] > 5.0 && log.eval_losses[0] < 0.7, "{log:?}");
}

#[test]
fn the_losses_depend_on_the_seed_and_not_on_the_schedule() {
    let directory = tempdir().unwrap();
    let expected = run_trainer(directory.path(), &[]).digest;
    let flags = ["--prefetch=0", "--log-every=3", "--eval-every=4", "--checkpoint-every=2"];
    assert_eq!(run_trainer(directory.path(), &flags).digest, expected);
    assert_ne!(run_trainer(directory.path(), &["--seed=1"]).digest, expected);
}

#[test]
fn the_clipping_methods_agree() {
    let directory = tempdir().unwrap();
    let train = |method| run_trainer(directory.path(), &["--rate=0.03", "--clip", method]).train_losses;
    let expected = train("per-parameter");
    let is_close = |losses: Vec<f32>| losses.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-3);
    assert_eq!(["total", "on-device", "off"].map(train).map(is_close), [true, true, false]);
}

#[test]
fn a_background_checkpoint_holds_the_weights_of_its_own_step() {
    let directory = tempdir().unwrap();
    run_trainer(directory.path(), &["--checkpoint-every=5", "--checkpoint=a"]);
    run_trainer(directory.path(), &["--checkpoint-every=5", "--checkpoint=b", "--background-checkpoint"]);
    let [foreground, background] = ["a", "b"].map(|name| fs::read(directory.path().join(name)).unwrap());
    assert!(foreground == background);
    assert_eq!(safetensors::load_buffer(&background, &Device::Cpu).unwrap().len() as u64, 12 * BLOCKS + 6);
}

#[test]
fn a_recording_has_every_phase_and_leaves_the_losses_unchanged() {
    let directory = tempdir().unwrap();
    let flags = ["--eval-every=4", "--checkpoint-every=8"];
    let expected = run_trainer(directory.path(), &flags);

    let recordings = tempdir().unwrap();
    let mut command = build_command(directory.path());
    command.arg(format!("--steps={STEPS}")).args(flags).env("STEPSCOPE_RECORD", recordings.path());
    assert_eq!(TrainingLog::parse(command.output().unwrap()), expected);
    let recorded = Recorded::read(&recordings).unwrap();
    for (path, expected_calls) in [
        ("iteration/model.forward/attention", STEPS * MICRO_BATCHES * BLOCKS),
        ("iteration/model.backward", STEPS * MICRO_BATCHES),
        ("iteration/clip_gradients", STEPS),
        ("iteration/model.update", STEPS),
        ("iteration/checkpoint", 1),
        ("eval", 2),
    ] {
        assert_eq!(recorded.range(path).calls, expected_calls, "{path}");
    }
}

#[test]
fn invalid_input_is_an_error_that_names_it() {
    let directory = tempdir().unwrap();
    fs::write(directory.path().join("short"), "abc").unwrap();
    for (flags, expected_message) in [
        (&["--text=missing"][..], "cannot read missing"),
        (&["--text=short"], "the text has 3 bytes"),
        (&["--min-length=9"], "--min-length (9) exceeds --max-length (8)"),
        (&["--rate=0"], "--rate (0)"),
        (&["--checkpoint-every=1", "--checkpoint=missing/a", "--background-checkpoint"], "cannot write missing/a"),
    ] {
        let output = build_command(directory.path()).args(flags).output().unwrap();
        let stderr = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && stderr.contains(expected_message), "{flags:?}: {stderr}");
    }
}
