//! An ordinary candle training loop. Profiling it takes the four lines that are marked `// added`.

use std::num::NonZeroUsize;
use std::time::Instant;

use candle_core::{D, DType, Device, Result, Tensor};
use candle_nn::{Activation, AdamW, Optimizer, SGD, Sequential, VarBuilder, VarMap, linear, loss};
use clap::Parser;

const FEATURES: usize = 784;
const CLASSES: usize = 10;
const EXAMPLES: usize = 16_384;
/// The first steps load kernels and grow memory pools, so the final statistics exclude them.
const WARM_UP_STEPS: usize = 20;

/// Trains a multi-layer perceptron with candle, on the GPU if it was built with `--features cuda`.
#[derive(Parser)]
struct Options {
    /// Training steps.
    #[arg(long, default_value = "1000")]
    steps: NonZeroUsize,
    /// Examples in a step.
    #[arg(long, default_value = "256")]
    batch: NonZeroUsize,
    /// Units in each of the two hidden layers.
    #[arg(long, default_value = "1024")]
    width: NonZeroUsize,
    /// Read the loss back and print it once every STEPS steps.
    #[arg(long, default_value = "1", value_name = "STEPS")]
    log_every: NonZeroUsize,
    /// Keep the data on the device, so that no step uploads its batch.
    #[arg(long)]
    preload: bool,
    /// Use plain SGD, which launches far fewer kernels than AdamW.
    #[arg(long)]
    sgd: bool,
}

/// Generates `count` batches of `size` random points, labelled by a random linear map.
fn generate_batches(size: usize, count: usize, device: &Device) -> Result<Vec<(Tensor, Tensor)>> {
    let teacher = Tensor::rand(-1_f32, 1.0, (FEATURES, CLASSES), device)?;
    let batch = |_| {
        let x = Tensor::rand(-1_f32, 1.0, (size, FEATURES), device)?;
        let labels = x.matmul(&teacher)?.argmax(D::Minus1)?;
        Ok((x, labels))
    };
    (0..count).map(batch).collect()
}

fn build_perceptron(width: usize, weights: &VarBuilder) -> Result<Sequential> {
    Ok(candle_nn::seq()
        .add(linear(FEATURES, width, weights.pp("fc1"))?)
        .add(Activation::Relu)
        .add(linear(width, width, weights.pp("fc2"))?)
        .add(Activation::Relu)
        .add(linear(width, CLASSES, weights.pp("fc3"))?))
}

fn main() -> Result<()> {
    let options = Options::parse();
    let device = Device::cuda_if_available(0)?;
    let variables = VarMap::new();
    let model = build_perceptron(options.width.get(), &VarBuilder::from_varmap(&variables, DType::F32, &device))?;
    if options.sgd {
        train(model, SGD::new(variables.all_vars(), 0.05)?, &device, &options)
    } else {
        train(model, AdamW::new_lr(variables.all_vars(), 0.001)?, &device, &options)
    }
}

fn train(model: Sequential, optimizer: impl Optimizer, device: &Device, options: &Options) -> Result<()> {
    let steps = options.steps.get();
    let batch = options.batch.get();
    let data_device = if options.preload { device } else { &Device::Cpu };
    let data = generate_batches(batch, EXAMPLES.div_ceil(batch).min(steps), data_device)?;
    let upload = |(x, labels): &(Tensor, Tensor)| Result::Ok((x.to_device(device)?, labels.to_device(device)?));
    let loader = data.iter().cycle().take(steps).map(upload);

    stepscope_candle::attach(device); // added
    let model = stepscope_candle::model(model); // added
    let mut optimizer = stepscope_candle::optimizer(optimizer); // added
    let loader = stepscope::steps(loader); // added

    let warm_up = WARM_UP_STEPS.min(steps / 2);
    let mut start_time = Instant::now();
    for (step, examples) in (1..).zip(loader) {
        let (x, labels) = examples?;
        let loss = loss::cross_entropy(&model.forward(&x)?, &labels)?;
        optimizer.backward_step(&loss)?;
        if step % options.log_every == 0 {
            println!("step {step:>6}  loss {:.4}", loss.to_scalar::<f32>()?);
        }
        if step == warm_up {
            device.synchronize()?;
            start_time = Instant::now();
        }
    }
    device.synchronize()?;
    let seconds = start_time.elapsed().as_secs_f64() / (steps - warm_up) as f64;
    println!("mean step {:.1} us, {:.0} examples a second", seconds * 1e6, batch as f64 / seconds);
    Ok(())
}
