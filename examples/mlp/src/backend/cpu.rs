//! The operations on one CPU core. They are also the reference for the GPU's.

use anyhow::Result;
use ndarray::linalg::general_mat_mul;
use ndarray::{ArrayView2, ArrayViewMut2, ShapeBuilder};

use super::{AdamConfig, Backend, Examples, LogitsShape, Operand, Parameter, Product};
use crate::batch::Batch;

/// The CPU.
#[derive(Debug)]
pub struct Cpu;

/// Returns `operand` as a matrix of `rows` by `columns`, after its transposition if any.
fn view_as_matrix<'a>(operand: &Operand<'a, Vec<f32>>, rows: usize, columns: usize) -> Result<ArrayView2<'a, f32>> {
    Ok(ArrayView2::from_shape((rows, columns).set_f(operand.transposed), operand.buffer)?)
}

/// Rounds a tiny `moment` to zero, before it decays to a subnormal number, on which many CPUs are very slow.
fn flush_to_zero(moment: f32) -> f32 {
    if moment.abs() < 1e-30 { 0.0 } else { moment }
}

impl Backend for Cpu {
    type Floats = Vec<f32>;
    type Bytes = Vec<u8>;

    fn alloc_zeros(&self, len: usize) -> Result<Vec<f32>> {
        let mut zeros = Vec::new();
        zeros.try_reserve_exact(len)?;
        zeros.resize(len, 0.0);
        Ok(zeros)
    }

    fn clear(&self, buffer: &mut Vec<f32>) -> Result<()> {
        buffer.fill(0.0);
        Ok(())
    }

    fn upload(&self, values: &[f32]) -> Result<Vec<f32>> {
        let mut copy = self.alloc_zeros(values.len())?;
        copy.copy_from_slice(values);
        Ok(copy)
    }

    fn upload_bytes(&self, bytes: &[u8]) -> Result<Vec<u8>> {
        Ok(bytes.to_vec())
    }

    fn download(&self, buffer: &Vec<f32>) -> Result<Vec<f32>> {
        Ok(buffer.clone())
    }

    fn gather(&self, from: &Examples<Self>, batch: Batch, x: &mut Vec<f32>, labels: &mut Vec<u8>) -> Result<()> {
        for ((row, label), example) in x.chunks_mut(from.features).zip(labels).zip(batch.example_indices(from.count)) {
            let pixels = &from.pixels[example * from.features..];
            row.iter_mut().zip(pixels).for_each(|(x, &pixel)| *x = f32::from(pixel) / 127.5 - 1.0);
            *label = from.labels[example];
        }
        Ok(())
    }

    fn multiply(&self, product: Product<'_, Vec<f32>>, result: &mut Vec<f32>) -> Result<()> {
        let Product { left, right, rows, inner, columns } = product;
        let mut result = ArrayViewMut2::from_shape((rows, columns), result)?;
        general_mat_mul(
            1.0,
            &view_as_matrix(&left, rows, inner)?,
            &view_as_matrix(&right, inner, columns)?,
            0.0,
            &mut result,
        );
        Ok(())
    }

    fn add_bias(&self, y: &mut Vec<f32>, bias: &Vec<f32>, rows: usize, relu: bool) -> Result<()> {
        for row in y.chunks_mut(bias.len()).take(rows) {
            for (y, bias) in row.iter_mut().zip(bias) {
                *y = if relu && *y + bias < 0.0 { 0.0 } else { *y + bias };
            }
        }
        Ok(())
    }

    fn add_bias_backward(
        &self,
        gradient: &mut Vec<f32>,
        relu_output: Option<&Vec<f32>>,
        bias_gradient: &mut Vec<f32>,
        rows: usize,
    ) -> Result<()> {
        let gradient = &mut gradient[..rows * bias_gradient.len()];
        if let Some(output) = relu_output {
            gradient.iter_mut().zip(output).for_each(|(g, &y)| *g = if y > 0.0 { *g } else { 0.0 });
        }
        bias_gradient.fill(0.0);
        for row in gradient.chunks(bias_gradient.len()) {
            bias_gradient.iter_mut().zip(row).for_each(|(sum, g)| *sum += g);
        }
        Ok(())
    }

    fn cross_entropy(
        &self,
        logits: &Vec<f32>,
        labels: &Vec<u8>,
        LogitsShape { rows, classes }: LogitsShape,
        gradient: &mut Vec<f32>,
        score_sums: &mut Vec<f32>,
    ) -> Result<()> {
        for row in 0..rows {
            let logits = &logits[row * classes..][..classes];
            let label = usize::from(labels[row]);
            let predicted = (0..classes)
                .fold(0, |predicted, class| if logits[class] > logits[predicted] { class } else { predicted });
            let log_sum_exp =
                logits[predicted] + logits.iter().map(|logit| (logit - logits[predicted]).exp()).sum::<f32>().ln();
            for (class, logit) in logits.iter().enumerate() {
                gradient[row * classes + class] =
                    ((logit - log_sum_exp).exp() - f32::from(class == label)) / rows as f32;
            }
            score_sums[2 * row] += log_sum_exp - logits[label];
            score_sums[2 * row + 1] += f32::from(predicted == label);
        }
        Ok(())
    }

    fn apply_sgd(
        &self,
        parameter: &mut Parameter<Self>,
        velocity: &mut Vec<f32>,
        rate: f32,
        momentum: f32,
    ) -> Result<()> {
        for ((value, gradient), velocity) in parameter.values.iter_mut().zip(&parameter.gradient).zip(velocity) {
            *velocity = flush_to_zero(momentum * *velocity + gradient);
            *value -= rate * *velocity;
        }
        Ok(())
    }

    fn advance_decay_powers(&self, decay_powers: &mut Vec<f32>, config: AdamConfig) -> Result<()> {
        for (power, decay) in decay_powers.iter_mut().zip([config.mean_decay, config.square_decay]) {
            *power = flush_to_zero(*power * decay);
        }
        Ok(())
    }

    fn apply_adam(
        &self,
        parameter: &mut Parameter<Self>,
        mean: &mut Vec<f32>,
        square: &mut Vec<f32>,
        decay_powers: &Vec<f32>,
        config: AdamConfig,
    ) -> Result<()> {
        // Bias correction of the two moments.
        let rate = config.rate / (1.0 - decay_powers[0]);
        let square_scale = 1.0 / (1.0 - decay_powers[1]);
        let moments = mean.iter_mut().zip(square);
        for ((value, gradient), (mean, square)) in parameter.values.iter_mut().zip(&parameter.gradient).zip(moments) {
            *mean = flush_to_zero(config.mean_decay * *mean + (1.0 - config.mean_decay) * gradient);
            *square = flush_to_zero(config.square_decay * *square + (1.0 - config.square_decay) * gradient * gradient);
            *value -= rate * *mean / ((*square * square_scale).sqrt() + config.epsilon);
        }
        Ok(())
    }
}
