//! A small GPT trainer on candle, with the habits of real ones: sequence lengths that vary, a loader thread, gradient
//! accumulation, clipping that reads every norm back, evaluation and checkpoints. A flag removes each of their costs.

mod checkpoint;
mod data;
mod gradients;
mod model;
mod options;
mod parameters;
mod statistics;

use std::io::{Write, stdout};
use std::process::ExitCode;

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, loss};
use clap::Parser;
use fastrand::Rng;

use crate::checkpoint::CheckpointWriter;
use crate::data::{Batch, Corpus};
use crate::gradients::Gradients;
use crate::model::Gpt;
use crate::options::{ClipMethod, DeviceKind, Options};
use crate::parameters::{Parameter, ParameterBuilder};
use crate::statistics::{LossHistory, StepTimer, StepTimes};

fn main() -> ExitCode {
    match run_training(&Options::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("candle-gpt: {error:#}");
            ExitCode::from(2)
        }
    }
}

/// Trains a new model, and prints its losses, and then a line with the step times and a digest of the losses.
fn run_training(options: &Options) -> Result<()> {
    options.validate()?;
    let mut rng = Rng::with_seed(options.seed);
    let corpus = Corpus::load(options.text.as_deref(), options.max_length.get(), &mut rng)?;
    let eval_batches = corpus.sample_eval_batches(options, &mut rng);
    let mut trainer = Trainer::new(options, rng.fork())?;
    let loader = corpus.into_loader(options, rng)?;

    let mut checkpoints = CheckpointWriter::new(options.checkpoint.clone(), options.background_checkpoint);
    let mut losses = LossHistory::default();
    let mut timer = StepTimer::start();
    for (step, micro_batches) in (1_usize..).zip(stepscope::steps(loader)) {
        stepscope::counter("tokens", micro_batches.iter().map(Batch::token_count).sum::<usize>() as f64);
        losses.push(trainer.train_step(&micro_batches, options.clip)?);
        if step % options.log_every == 0 || step == options.steps.get() {
            let _range = stepscope::range!("log");
            let loss = losses.read_back()?;
            stepscope::counter("loss", loss);
            writeln!(stdout(), "step {step:>6}  train loss {loss:.4}")?;
        }
        if step.is_multiple_of(options.eval_every) {
            writeln!(stdout(), "step {step:>6}  eval loss {:.4}", trainer.compute_eval_loss(&eval_batches)?)?;
        }
        if step.is_multiple_of(options.checkpoint_every) {
            checkpoints.save_weights(&trainer.parameters, &trainer.device)?;
        }
        timer.end_step();
    }
    checkpoints.wait_for_write()?;

    let StepTimes { median_us, mean_us } = timer.summarize_steps();
    let digest = losses.compute_digest();
    Ok(writeln!(stdout(), "median step {median_us:.1} us, mean step {mean_us:.1} us, loss digest {digest:016x}")?)
}

struct Trainer {
    device: Device,
    model: stepscope_candle::Module<Gpt>,
    parameters: Vec<Parameter>,
    optimizer: stepscope_candle::Optimizer<AdamW>,
}

impl Trainer {
    /// Opens the device, and builds the model and its optimizer there.
    fn new(options: &Options, rng: Rng) -> Result<Self> {
        let device = match options.device {
            DeviceKind::Auto => Device::cuda_if_available(0)?,
            DeviceKind::Cpu => Device::Cpu,
            DeviceKind::Gpu => Device::new_cuda(0).context("cannot use a GPU")?,
        };
        candle_core::cuda::set_gemm_reduced_precision_f32(options.tf32);
        stepscope_candle::attach(&device);

        let mut builder = ParameterBuilder::new(&device, rng);
        let model = stepscope_candle::model(Gpt::new(options, &mut builder)?);
        let parameters = builder.into_parameters();
        let variables = parameters.iter().map(|parameter| parameter.variable.clone()).collect();
        let optimizer = stepscope_candle::optimizer(AdamW::new_lr(variables, options.rate)?);
        let weight_count: usize = parameters.iter().map(|parameter| parameter.variable.elem_count()).sum();
        writeln!(
            stdout(),
            "Training {weight_count} weights in {} tensors on {:?}",
            parameters.len(),
            device.location()
        )?;
        Ok(Self { device, model, parameters, optimizer })
    }

    /// Updates the weights once, and returns the mean loss of `micro_batches` as a scalar on the device.
    fn train_step(&mut self, micro_batches: &[Batch], clip_method: ClipMethod) -> Result<Tensor> {
        let mut gradients = Gradients::new(&self.parameters);
        let mut losses = Vec::new();
        for batch in micro_batches {
            let loss = (self.compute_loss(batch)? / micro_batches.len() as f64)?;
            let store = stepscope::hooks::backward(|| loss.backward())?;
            gradients.accumulate(&store)?;
            losses.push(loss.detach());
            stepscope::range!("free_activations", { drop((store, loss)) });
        }
        gradients.clip_norm(clip_method)?;
        self.optimizer.step(&gradients.into_store())?;
        Ok(Tensor::stack(&losses, 0)?.sum_all()?)
    }

    /// Computes the mean loss of `batches`, as one `eval` step.
    fn compute_eval_loss(&self, batches: &[Batch]) -> Result<f32> {
        let _step = stepscope::step_named("eval");
        let mut total_loss = 0.0;
        for batch in batches {
            total_loss += self.compute_loss(batch)?.to_scalar::<f32>()?;
        }
        Ok(total_loss / batches.len() as f32)
    }

    /// Uploads `batch`, and computes its mean cross-entropy.
    fn compute_loss(&self, batch: &Batch) -> Result<Tensor> {
        let batch = batch.upload(&self.device)?;
        let logits = self.model.forward(&batch.inputs)?;
        Ok(stepscope::range!("loss", { loss::cross_entropy(&logits, &batch.targets)? }))
    }
}
