//! The example, as a user runs it.

use std::process::Command;

use stepscope_tests::Recorded;

const STEPS: u64 = 12;

/// Trains under the recorder, and returns the printed losses and the recording.
fn train(flags: &[&str]) -> (Vec<f32>, Recorded) {
    let directory = tempfile::tempdir().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_candle-example"));
    command.args(["--width=8", "--batch=16", &format!("--steps={STEPS}")]).args(flags);
    let output = command.env("STEPSCOPE_RECORD", directory.path()).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let losses = stdout.lines().filter_map(|line| line.split_once("loss ")).map(|(_, loss)| loss.parse().unwrap());
    (losses.collect(), Recorded::read(&directory).unwrap())
}

#[test]
fn profiling_takes_four_lines() {
    let added: Vec<_> = include_str!("../src/main.rs").lines().filter(|line| line.contains("stepscope")).collect();
    assert!(added.len() <= 4 && added.iter().all(|line| line.ends_with("// added")), "{added:#?}");
}

#[test]
fn a_recording_has_every_phase_of_every_step_with_and_without_the_fixes() {
    for (flags, expected_loss_count) in [(&[][..], STEPS), (&["--log-every=4", "--preload", "--sgd"], STEPS / 4)] {
        let (losses, recorded) = train(flags);
        assert!(losses.len() as u64 == expected_loss_count && losses.iter().all(|loss| loss.is_finite()), "{losses:?}");
        for phase in ["data.load", "model.forward", "model.backward", "model.update"] {
            assert_eq!(recorded.range(&format!("iteration/{phase}")).calls, STEPS, "{phase}");
        }
    }
}
