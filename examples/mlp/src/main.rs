//! The trainer's command line.

use std::io::{Write, stdout};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Parser, ValueEnum};
use mlp::backend::{Backend, Cpu, Gpu};
use mlp::batch::{sequential_batches, shuffled_batches};
use mlp::busy_wait::busy_wait;
use mlp::data::{Dataset, prefetch_batches};
use mlp::fault::{self, Fault, FaultInjector};
use mlp::model::{Mlp, Score, Shape};
use mlp::optimizer::{Algorithm, Optimizer};
use mlp::train::Trainer;
use stepscope::Level;

/// The largest matrix that cuBLAS's 32-bit sizes are guaranteed to address.
const MAX_MATRIX_ELEMENTS: usize = i32::MAX as usize;

/// Trains a multi-layer perceptron, annotated with stepscope.
#[derive(Parser)]
struct Options {
    /// Where to train.
    #[arg(long, value_enum, default_value_t = Device::Auto)]
    device: Device,
    /// A directory of MNIST-format files, instead of generated data.
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Examples in a step.
    #[arg(long, default_value = "128")]
    batch: NonZeroUsize,
    /// Outputs of each hidden layer.
    #[arg(long, default_value = "256")]
    width: NonZeroUsize,
    /// Linear layers.
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u16).range(1..=1000))]
    depth: u16,
    /// Training steps.
    #[arg(long, default_value = "500")]
    steps: NonZeroUsize,
    /// The maximum number of progress lines. Each reads the loss back, between two steps.
    #[arg(long, default_value = "10")]
    rounds: NonZeroUsize,
    /// The optimization algorithm.
    #[arg(long, value_enum, default_value_t = Algorithm::Sgd)]
    optimizer: Algorithm,
    /// The learning rate [default: 0.01 for sgd, 0.001 for adam].
    #[arg(long, value_parser = parse_rate)]
    rate: Option<f32>,
    /// Multiply in full f32 on the GPU, not in TF32.
    #[arg(long)]
    fp32: bool,
    /// Which ranges wait for the GPU: off, coarsest, second or finest [default: STEPSCOPE_SYNC].
    #[arg(long, value_name = "LEVEL", value_parser = |text: &str| Level::parse_setting(text).map(SyncSetting))]
    sync: Option<SyncSetting>,
    /// Replay each step as a CUDA graph.
    #[arg(long)]
    graph: bool,
    /// With --graph, detach the stream, capture the graph this many times before training, and again in every step.
    #[arg(long, value_name = "COUNT", requires = "graph")]
    recapture: Option<NonZeroUsize>,
    /// Inject a performance fault for stepscope to find. May be repeated.
    #[arg(long, value_enum, value_name = "KIND", value_delimiter = ',')]
    fault: Vec<Fault>,
    /// Prefetch batches on this many threads.
    #[arg(long, value_name = "THREADS", default_value_t = 0)]
    prefetch: u8,
    /// Upload 16 MiB from pinned memory in each step.
    #[arg(long)]
    upload: bool,
    /// The seed of the weights and of the batches' order.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

#[derive(Clone)]
struct SyncSetting(Option<Level>);

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Device {
    /// The GPU if there is one, else the CPU.
    Auto,
    /// The first CUDA device.
    Gpu,
    /// One CPU core.
    Cpu,
}

/// Parses a learning rate, which must be finite and positive.
fn parse_rate(text: &str) -> Result<f32, &'static str> {
    text.parse().ok().filter(|rate: &f32| rate.is_finite() && *rate > 0.0).ok_or("expected a number above 0")
}

fn main() -> ExitCode {
    match run(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("mlp: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Loads the data set, selects the device and trains.
fn run(options: &Options) -> Result<()> {
    if let Some(SyncSetting(level)) = options.sync {
        stepscope::set_sync(level);
    }
    let dataset = match &options.data {
        Some(directory) => Dataset::load(directory)?,
        None => Dataset::generate(28 * 28, 16_384, 2048),
    };
    if options.device != Device::Cpu {
        match Gpu::new(!options.fp32) {
            Ok(mut gpu) => {
                gpu.launch_delay = fault::get_launch_delay(&options.fault);
                return train(&gpu, Some(&gpu), &dataset, options);
            }
            Err(error) if options.device == Device::Auto => eprintln!("mlp: not using a GPU: {error:#}"),
            Err(error) => return Err(error).context("cannot use a GPU"),
        }
    }
    train(&Cpu, None, &dataset, options)
}

/// Trains on `backend`, printing one line per round, and then prints the test score and the median step time.
fn train<B: Backend>(backend: &B, gpu: Option<&Gpu>, dataset: &Dataset, options: &Options) -> Result<()> {
    let batch = options.batch.get();
    let width = options.width.get();
    let depth = options.depth.into();
    let shape = Shape { features: dataset.feature_count(), width, depth, classes: dataset.class_count(), batch };
    let largest_matrix_len = batch.max(width).saturating_mul(width.max(shape.features));
    ensure!(
        largest_matrix_len <= MAX_MATRIX_ELEMENTS,
        "batch {batch} and width {width} need a matrix of more than {MAX_MATRIX_ELEMENTS} values"
    );
    let device = gpu.map_or("the CPU".into(), |gpu| gpu.properties().to_string());
    writeln!(stdout(), "Training {depth} layers of width {width} at batch {batch} on {device}")?;

    let mut model = Mlp::new(backend, shape, options.seed).context("cannot allocate the model")?;
    stepscope::items_per_step(batch);
    stepscope::flops_per_step(shape.flops_per_step());
    let rate = options.rate.unwrap_or(options.optimizer.default_learning_rate());
    let optimizer = Optimizer::new(backend, &mut model, options.optimizer, rate)?;
    let mut trainer = Trainer::new(model, optimizer);
    let train_set = dataset.train.upload(backend)?;
    let test_set = dataset.test.upload(backend)?;

    if options.graph {
        let gpu = gpu.context("--graph needs a GPU")?;
        if options.recapture.is_some() {
            stepscope::cuda::detach();
            trainer.recapture_in_every_step(gpu);
        }
        for _ in 0..options.recapture.map_or(1, NonZeroUsize::get) {
            trainer.capture(gpu)?;
        }
    }
    let mut injector = FaultInjector::new(&options.fault, options.upload, gpu)?;
    let preparation_time = fault::get_preparation_time(&options.fault);
    let prepare = move |batch| {
        busy_wait(preparation_time);
        batch
    };
    let mut batches =
        prefetch_batches(shuffled_batches(train_set.count(), batch, options.seed), options.prefetch.into(), prepare)?;
    let steps = options.steps.get();
    let mut completed_steps = 0;
    let mut round_step_times_us = Vec::new();
    while completed_steps < steps {
        let round_steps = steps.div_ceil(options.rounds.get()).min(steps - completed_steps);
        let start_time = Instant::now();
        let Score { loss, accuracy } =
            trainer.train(&train_set, batches.by_ref().take(round_steps), |model| injector.run_step_faults(model))?;
        let step_us = start_time.elapsed().as_secs_f64() * 1e6 / round_steps as f64;
        stepscope::counter("loss", loss);
        completed_steps += round_steps;
        round_step_times_us.push(step_us);
        let percent = 100.0 * accuracy;
        writeln!(
            stdout(),
            "step {completed_steps:>7}/{steps}  loss {loss:.4}  accuracy {percent:5.1}%  {step_us:9.1} us a step"
        )?;
        ensure!(loss.is_finite(), "training diverged with a loss of {loss}; lower --rate from {rate}");
    }

    let Score { loss, accuracy } = trainer.evaluate(&test_set, sequential_batches(test_set.count(), batch))?;
    round_step_times_us.sort_by(f64::total_cmp);
    writeln!(stdout(), "test loss {loss}\ntest accuracy {:.2}%", 100.0 * accuracy)?;
    Ok(writeln!(stdout(), "median step {:.2} us", round_step_times_us[round_step_times_us.len() / 2])?)
}
