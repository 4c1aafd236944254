//! A long recording on a GPU, with repeated kernel windows, a loader thread that uses CUDA, and two streams.

use std::assert_matches;
use std::io::{BufRead, BufReader, Write, stdout};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use mlp::backend::Gpu;
use mlp::batch::shuffled_batches;
use mlp::data::Dataset;
use mlp::model::{Mlp, Shape};
use mlp::optimizer::{Algorithm, Optimizer};
use mlp::train::Trainer;
use stepscope::range;
use stepscope_tests::{Note, Recorded};

const CHILD_ENV_VAR: &str = "SOAK_IN_CHILD";
const SOAK_DURATION: Duration = Duration::from_secs(303);
const STEPS_PER_ROUND: usize = 500;
// The limits on memory growth after the first fifth of the run, an interval that contains about ten windows.
const MAX_HOST_GROWTH_KIB: u64 = 3 << 10;
const MAX_DEVICE_GROWTH_KIB: u64 = 12 << 10;

/// One line of a child's output.
struct Round {
    loss: String,
    resident_kib: u64,
}

/// Trains until stdout is closed. After each round it prints the loss and the process's resident memory.
fn train() -> Result<()> {
    let gpu = Gpu::new(true)?;
    let dataset = Dataset::generate(64, 4096, 1);
    let shape = Shape { features: 64, width: 256, depth: 4, classes: 10, batch: 128 };
    let mut model = Mlp::new(&gpu, shape, 1)?;
    let optimizer = Optimizer::new(&gpu, &mut model, Algorithm::Sgd, 1e-4)?;
    let mut trainer = Trainer::new(model, optimizer);
    let examples = dataset.train.upload(&gpu)?;

    let context = Arc::clone(gpu.stream().context());
    let (sender, batches) = std::sync::mpsc::sync_channel(8);
    let second_stream = context.new_stream()?;
    let mut scratch = second_stream.alloc_zeros::<f32>(1 << 16)?;
    stepscope::cuda::attach(&second_stream);
    let loader = std::thread::Builder::new().name("loader".into()).spawn(move || {
        let stream = context.new_stream()?;
        let mut staging = stream.alloc_zeros::<f32>(1024)?;
        stepscope::cuda::attach(&stream);
        for batch in shuffled_batches(4096, shape.batch, 1) {
            range!("stage", { stream.memcpy_htod(&[1.0; 1024], &mut staging)? });
            let Ok(()) = sender.send(batch) else { break };
        }
        anyhow::Ok(())
    })?;
    loop {
        let clear = |_: &Mlp<'_, Gpu>| range!("clear", { Ok(second_stream.memset_zeros(&mut scratch)?) });
        let loss = trainer.train(&examples, batches.iter().take(STEPS_PER_ROUND), clear)?.loss;
        let status = std::fs::read_to_string("/proc/self/status")?;
        let memory = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.split_whitespace().next());
        if writeln!(stdout(), "round {loss} {}", memory.context("/proc/self/status has no VmRSS")?).is_err() {
            drop(batches);
            return loader.join().expect("the loader panicked");
        }
    }
}

#[test]
#[ignore = "needs a GPU, and takes five minutes"]
fn gpu_losses_are_unchanged_and_memory_growth_is_bounded() {
    if std::env::var_os(CHILD_ENV_VAR).is_some() {
        train().unwrap();
        std::process::exit(0);
    }
    let directory = tempfile::tempdir().unwrap();
    let mut children = [directory.path(), "".as_ref()].map(|output_directory| {
        let mut child = Command::new(std::env::current_exe().unwrap());
        child.args(["--ignored", "--nocapture"]).env(CHILD_ENV_VAR, "1").stdout(Stdio::piped());
        child.env("STEPSCOPE_RECORD", output_directory).env("STEPSCOPE_KERNELS", "skip=3000,length=10,repeat=0");
        child.spawn().unwrap()
    });
    let [recorded, plain] = children.each_mut().map(|child| {
        BufReader::new(child.stdout.take().unwrap()).lines().filter_map(|line| {
            let (loss, memory) = line.as_ref().unwrap().split_once("round ")?.1.split_once(' ')?;
            Some(Round { loss: loss.to_owned(), resident_kib: memory.parse().unwrap() })
        })
    });
    let start_time = Instant::now();
    let rounds: Vec<_> = recorded.zip(plain).take_while(|_| start_time.elapsed() < SOAK_DURATION).collect();
    assert!(children.iter_mut().all(|child| child.wait().unwrap().success()) && start_time.elapsed() >= SOAK_DURATION);
    assert!(rounds.iter().all(|(recorded, plain)| recorded.loss == plain.loss), "the losses differ");

    let recording = Recorded::read(&directory).unwrap();
    let host_kib = [1, 2, 3, 4, 5].map(|fifth| rounds[fifth * rounds.len() / 5 - 1].0.resident_kib);
    let worker = recording.worker();
    let forward = recording.range("iteration/model.forward");
    let counter = worker.counters.iter().find(|counter| counter.name.starts_with("memory in use on device")).unwrap();
    let device_kib =
        [1, 2, 3, 4, 5].map(|fifth| counter.series[fifth * counter.series.len() / 5 - 1].mean as u64 >> 10);
    let window_count = worker.traced.as_ref().unwrap().windows as u64;
    println!("{}\n{} equal losses, {window_count} windows", recording.report, rounds.len());
    println!("KiB in use after each fifth: host {host_kib:?}, device {device_kib:?}");
    assert!(!worker.truncated && worker.dropped == 0);
    assert_matches!(&worker.notices[..], [warning] if warning.contains("windows grow rarer"));
    assert!(window_count >= 40 && forward.gpu_busy_calls == 10 * window_count);
    assert!(forward.kernels.unwrap().is_multiple_of(forward.gpu_busy_calls));
    for path in ["stage", "iteration/clear"] {
        assert!(recording.range(path).gpu_busy_ns.is_some_and(|busy| busy.0 > 0), "{path}");
    }
    assert!(host_kib[4] < host_kib[0] + MAX_HOST_GROWTH_KIB, "host memory grows");
    assert!(device_kib[4] < device_kib[0] + MAX_DEVICE_GROWTH_KIB, "device memory grows");
    let notes = &recording.analysis.notes;
    assert!(!notes.iter().any(|note| matches!(note, Note::MemoryGrowth(_))), "{notes:?}");
}
