//! SGD with momentum, and Adam.

use anyhow::Result;
use stepscope::hooks::Update;

use crate::backend::{AdamConfig, Backend};
use crate::model::Mlp;

const MOMENTUM: f32 = 0.9;
const SQUARE_DECAY: f32 = 0.999;

/// The optimization algorithm.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Algorithm {
    /// Stochastic gradient descent with momentum.
    Sgd,
    /// Adam.
    Adam,
}

impl Algorithm {
    /// Returns the default learning rate of the algorithm.
    pub fn default_learning_rate(self) -> f32 {
        match self {
            Self::Sgd => 0.01,
            Self::Adam => 0.001,
        }
    }
}

/// The optimizer's state for one parameter.
struct Moments<B: Backend> {
    /// Adam's first moment, or SGD's velocity.
    mean: B::Floats,
    /// Adam's second moment. `None` for SGD.
    square: Option<B::Floats>,
}

/// An optimization algorithm, with its state for each of a model's parameters.
pub struct Optimizer<'a, B: Backend> {
    backend: &'a B,
    rate: f32,
    moments: Vec<Moments<B>>,
    /// For Adam, β₁ and β₂ to the power of the update count. They are on the device, so that a graph can advance them.
    decay_powers: Option<B::Floats>,
}

impl<'a, B: Backend> Optimizer<'a, B> {
    /// Creates an optimizer for `model`.
    pub fn new(backend: &'a B, model: &mut Mlp<'_, B>, algorithm: Algorithm, rate: f32) -> Result<Self> {
        let is_adam = algorithm == Algorithm::Adam;
        let mut moments = Vec::new();
        for parameter in model.parameters() {
            let mean = backend.alloc_zeros(parameter.len)?;
            let square = if is_adam { Some(backend.alloc_zeros(parameter.len)?) } else { None };
            moments.push(Moments { mean, square });
        }
        let decay_powers = if is_adam { Some(backend.upload(&[1.0; 2])?) } else { None };
        Ok(Self { backend, rate, moments, decay_powers })
    }
}

impl<B: Backend> Update<&mut Mlp<'_, B>> for Optimizer<'_, B> {
    type Output = Result<()>;

    fn update(&mut self, model: &mut Mlp<'_, B>) -> Result<()> {
        let config = AdamConfig { rate: self.rate, mean_decay: MOMENTUM, square_decay: SQUARE_DECAY, epsilon: 1e-8 };
        if let Some(decay_powers) = &mut self.decay_powers {
            self.backend.advance_decay_powers(decay_powers, config)?;
        }
        for (parameter, Moments { mean, square }) in model.parameters().zip(&mut self.moments) {
            match square.as_mut().zip(self.decay_powers.as_ref()) {
                Some((square, decay_powers)) => {
                    self.backend.apply_adam(parameter, mean, square, decay_powers, config)?
                }
                None => self.backend.apply_sgd(parameter, mean, self.rate, MOMENTUM)?,
            }
        }
        Ok(())
    }
}
