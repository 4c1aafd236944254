//! The wrappers on candle's CUDA back end. They are tested here, as this is the package with a `cuda` feature.

use std::process::Command;

use candle_core::{Device, Module, Result, Tensor, Var};
use candle_nn::{Linear, Optimizer, SGD};
use stepscope_candle::{attach, layer, model, optimizer};
use stepscope_report::Report;

const STEPS: u64 = 8;

/// Trains two layers that share a weight, and returns that weight.
fn train<M: Module, O: Optimizer>(
    device: &Device,
    model: impl FnOnce(Linear, Linear) -> M,
    optimizer: impl FnOnce(SGD) -> O,
) -> Result<Vec<Vec<f32>>> {
    let x = Tensor::arange(0_f32, 256.0, device)?.sin()?.reshape((16, 16))?;
    let weight = Var::from_tensor(&x)?;
    let linear = Linear::new(weight.as_tensor().clone(), None);
    let model = model(linear.clone(), linear);
    let mut optimizer = optimizer(SGD::new(vec![weight.clone()], 1e-3)?);
    for _ in 0..STEPS {
        optimizer.backward_step(&model.forward(&x)?.sqr()?.mean_all()?)?;
    }
    weight.to_vec2()
}

fn train_with_and_without_hooks() -> Result<()> {
    let device = Device::new_cuda(0)?;
    let expected = train(&device, |a, b| candle_nn::seq().add(a).add(b), |sgd| sgd)?;
    attach(&device);
    let hooked = |name, linear: Linear| layer(name, linear).with_backward();
    let layers = |a, b| model(candle_nn::seq().add(hooked("a", a)).add(hooked("b", b)));
    assert_eq!(train(&device, layers, optimizer)?, expected);
    Ok(())
}

#[test]
#[ignore = "needs a GPU, and the `cuda` feature"]
fn gpu_spans_cover_every_phase_and_layer_and_the_weights_are_unchanged() {
    if std::env::var_os("STEPSCOPE_RECORD").is_some() {
        return train_with_and_without_hooks().unwrap();
    }
    // Not through `stepscope_tests`: candle links to the driver, and would load that crate's fake one.
    let directory = tempfile::tempdir().unwrap();
    let mut child = Command::new(std::env::current_exe().unwrap());
    assert!(child.arg("--ignored").env("STEPSCOPE_RECORD", directory.path()).status().unwrap().success());
    let report = Report::new(&stepscope_profile::read(&[directory.path().into()], Default::default()).unwrap());
    for path in ["model.forward/a.forward", "model.backward/a.backward", "model.backward/b.backward", "model.update"] {
        let range = report.analysis.workers[0].ranges.iter().find(|range| range.path[1..].join("/") == path);
        assert_eq!(range.map(|range| (range.calls, range.gpu_span_calls)), Some((STEPS, STEPS)), "{path}:\n{report}");
    }
}
