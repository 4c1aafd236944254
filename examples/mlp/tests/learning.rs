//! Numerical correctness: gradients, update rules, and the GPU against the CPU.

use anyhow::Result;
use mlp::backend::{Backend, Cpu, Gpu};
use mlp::batch::{sequential_batches, shuffled_batches};
use mlp::data::Dataset;
use mlp::model::{Mlp, Score, Shape};
use mlp::optimizer::{Algorithm, Optimizer};
use mlp::train::Trainer;
use stepscope::hooks::{Backward, Forward, Update};

/// Sizes that no kernel's tile divides.
const UNALIGNED_SHAPE: Shape = Shape { features: 37, width: 275, depth: 3, classes: 10, batch: 301 };

/// Returns the L2 norm of `a - b` divided by that of `b`.
fn compute_relative_error(a: &[f32], b: &[f32]) -> f32 {
    let norm = |values: &mut dyn Iterator<Item = f32>| values.map(|x| x * x).sum::<f32>().sqrt();
    norm(&mut a.iter().zip(b).map(|(a, b)| a - b)) / norm(&mut b.iter().copied())
}

/// Asserts that each parameter's gradient on `backend` matches its central finite difference.
fn check_gradients<B: Backend>(backend: &B) -> Result<()> {
    const EPSILON: f32 = 1e-3;
    let shape = Shape { features: 6, width: 7, depth: 3, classes: 10, batch: 5 };
    let examples = Dataset::generate(shape.features, shape.batch, 1).train.upload(backend)?;
    let batch = sequential_batches(shape.batch, shape.batch).next().unwrap();
    let mut model = Mlp::new(backend, shape, 7)?;
    model.forward((&examples, batch))?;
    model.backward(())?;
    model.take_score()?;

    for index in 0..2 * shape.depth {
        let parameter = model.parameters().nth(index).unwrap();
        let values = backend.download(&parameter.values)?;
        let analytic = backend.download(&parameter.gradient)?;
        let mut compute_perturbed_loss = |element: usize, delta: f32| {
            let mut perturbed = values.clone();
            perturbed[element] += delta;
            model.parameters().nth(index).unwrap().values = backend.upload(&perturbed).unwrap();
            model.forward((&examples, batch)).unwrap();
            model.take_score().unwrap().loss as f32
        };
        let numeric: Vec<f32> = (0..values.len())
            .map(|i| (compute_perturbed_loss(i, EPSILON) - compute_perturbed_loss(i, -EPSILON)) / (2.0 * EPSILON))
            .collect();
        // Restores the parameter's values.
        compute_perturbed_loss(0, 0.0);
        assert!(
            compute_relative_error(&analytic, &numeric) < 0.01,
            "parameter {index}: {analytic:?} against {numeric:?}"
        );
    }
    Ok(())
}

#[test]
fn gradients_match_finite_differences() -> Result<()> {
    check_gradients(&Cpu)
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_gradients_match_finite_differences() -> Result<()> {
    check_gradients(&Gpu::new(false)?)
}

#[test]
fn two_updates_move_a_value_as_each_algorithm_defines() -> Result<()> {
    // With gradients of 2 and then -1, at a rate of 0.1.
    let adam_second_update = (0.9 * 0.2 - 0.1) / 0.19 / ((0.999 * 0.004 + 0.001) / 0.001999_f32).sqrt();
    for (algorithm, expected) in
        [(Algorithm::Sgd, -0.1 * (2.0 + 0.8)), (Algorithm::Adam, -0.1 * (1.0 + adam_second_update))]
    {
        let mut model = Mlp::new(&Cpu, Shape { features: 1, width: 1, depth: 1, classes: 1, batch: 1 }, 0)?;
        let mut optimizer = Optimizer::new(&Cpu, &mut model, algorithm, 0.1)?;
        for gradient in [2.0, -1.0] {
            model.parameters().for_each(|parameter| parameter.gradient.fill(gradient));
            optimizer.update(&mut model)?;
        }
        let bias = model.parameters().last().unwrap().values[0];
        assert!((bias - expected).abs() < 1e-5, "{algorithm:?} produced {bias}, expected {expected}");
    }
    Ok(())
}

/// Trains for `steps` steps on generated data, and returns the test score.
fn train_and_evaluate<B: Backend>(backend: &B, shape: Shape, algorithm: Algorithm, steps: usize) -> Result<Score> {
    let dataset = Dataset::generate(shape.features, 4000, 500);
    let mut model = Mlp::new(backend, shape, 1)?;
    let optimizer = Optimizer::new(backend, &mut model, algorithm, algorithm.default_learning_rate())?;
    let mut trainer = Trainer::new(model, optimizer);
    trainer.train(&dataset.train.upload(backend)?, shuffled_batches(4000, shape.batch, 1).take(steps), |_| Ok(()))?;
    trainer.evaluate(&dataset.test.upload(backend)?, sequential_batches(500, shape.batch))
}

#[test]
fn both_algorithms_learn_the_generated_data() -> Result<()> {
    for algorithm in [Algorithm::Sgd, Algorithm::Adam] {
        let score = train_and_evaluate(
            &Cpu,
            Shape { features: 784, width: 32, depth: 2, classes: 10, batch: 64 },
            algorithm,
            150,
        )?;
        assert!(score.accuracy > 0.8, "{algorithm:?}: {score:?}");
    }
    Ok(())
}

/// Returns each parameter's gradient after one backward pass of a new model.
fn compute_first_gradients<B: Backend>(backend: &B) -> Result<Vec<Vec<f32>>> {
    let examples = Dataset::generate(UNALIGNED_SHAPE.features, 1000, 1).train.upload(backend)?;
    let mut model = Mlp::new(backend, UNALIGNED_SHAPE, 1)?;
    model.forward((&examples, shuffled_batches(1000, UNALIGNED_SHAPE.batch, 1).next().unwrap()))?;
    model.backward(())?;
    model.parameters().map(|parameter| backend.download(&parameter.gradient)).collect()
}

#[test]
#[ignore = "needs a GPU"]
fn gpu_results_match_cpu_results() -> Result<()> {
    // TF32's rounding flips the ReLUs that are near zero, so its gradients differ by more than its precision.
    for (tf32, tolerance) in [(false, 1e-3), (true, 5e-2)] {
        let gpu = Gpu::new(tf32)?;
        for (on_gpu, on_cpu) in compute_first_gradients(&gpu)?.iter().zip(compute_first_gradients(&Cpu)?) {
            assert!(
                compute_relative_error(on_gpu, &on_cpu) < tolerance,
                "TF32 {tf32}: {}",
                compute_relative_error(on_gpu, &on_cpu)
            );
        }
        for algorithm in [Algorithm::Sgd, Algorithm::Adam] {
            let on_gpu = train_and_evaluate(&gpu, UNALIGNED_SHAPE, algorithm, 10)?;
            let on_cpu = train_and_evaluate(&Cpu, UNALIGNED_SHAPE, algorithm, 10)?;
            assert!((on_gpu.loss / on_cpu.loss - 1.0).abs() < f64::from(tolerance) / 10.0, "{on_gpu:?} {on_cpu:?}");
            assert_eq!(on_gpu, train_and_evaluate(&gpu, UNALIGNED_SHAPE, algorithm, 10)?, "a second run differs");
        }
    }
    Ok(())
}
