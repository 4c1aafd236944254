//! The training loop, written once for every device.

use anyhow::Result;
use cudarc::driver::CudaGraph;
use stepscope::hooks::{self, Forward};
use stepscope::range;

use crate::backend::{Backend, Examples, Gpu};
use crate::batch::Batch;
use crate::model::{Mlp, Score};
use crate::optimizer::Optimizer;

/// A model and its optimizer, each inside its hook.
pub struct Trainer<'a, B: Backend> {
    model: hooks::Module<Mlp<'a, B>>,
    optimizer: hooks::Optimizer<Optimizer<'a, B>>,
    graph: Option<CudaGraph>,
    /// If set, each step captures `graph` again on this GPU.
    recapture_gpu: Option<&'a Gpu>,
}

impl<'a, B: Backend> Trainer<'a, B> {
    /// Wraps `model` and `optimizer` in hooks, which produce the ranges of the three phases.
    pub fn new(model: Mlp<'a, B>, optimizer: Optimizer<'a, B>) -> Self {
        Self { model: hooks::model(model), optimizer: hooks::optimizer(optimizer), graph: None, recapture_gpu: None }
    }

    /// Runs one training step per batch, each ending with `after_update`. Nothing else in a step waits for the device
    /// or allocates on it.
    pub fn train(
        &mut self,
        examples: &Examples<B>,
        batches: impl Iterator<Item = Batch>,
        mut after_update: impl FnMut(&Mlp<'a, B>) -> Result<()>,
    ) -> Result<Score> {
        for batch in stepscope::steps(batches) {
            if let Some(gpu) = self.recapture_gpu {
                self.graph = Some(range!("graph.capture", { gpu.capture(|| self.run_phases(()))? }));
            }
            if let Some(graph) = &self.graph {
                self.model.load_batch(examples, batch)?;
                range!("graph.replay", { graph.launch()? });
            } else {
                self.run_phases((examples, batch))?;
            }
            after_update(&self.model)?;
        }
        self.model.take_score()
    }

    /// Runs the forward pass on `input`, the backward pass and the update.
    fn run_phases<Input>(&mut self, input: Input) -> Result<()>
    where
        Mlp<'a, B>: Forward<Input, Output = Result<()>>,
    {
        self.model.forward(input)?;
        self.model.backward(())?;
        self.optimizer.update(&mut *self.model)
    }

    /// Captures the three phases as a CUDA graph, which later steps replay.
    pub fn capture(&mut self, gpu: &Gpu) -> Result<()> {
        let _not_training = stepscope::step_named("capture");
        self.graph = Some(gpu.capture(|| self.run_phases(()))?);
        Ok(())
    }

    /// Makes each step capture its graph again before it replays it, as a model whose shapes change would.
    pub fn recapture_in_every_step(&mut self, gpu: &'a Gpu) {
        self.recapture_gpu = Some(gpu);
    }

    /// Scores the batches without updating the model.
    pub fn evaluate(&mut self, examples: &Examples<B>, batches: impl Iterator<Item = Batch>) -> Result<Score> {
        for batch in stepscope::steps(batches).named("eval") {
            self.model.forward((examples, batch))?;
        }
        self.model.take_score()
    }
}
