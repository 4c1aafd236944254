//! The network: linear layers with ReLU between them, and softmax cross-entropy at the end.

use anyhow::Result;
use stepscope::hooks::{self, Backward, Forward};

use crate::backend::{Backend, Cpu, Examples, LogitsShape, Operand, Parameter, Product};
use crate::batch::Batch;

/// The sizes of a network.
#[derive(Clone, Copy, Debug)]
pub struct Shape {
    /// Values in one example.
    pub features: usize,
    /// Outputs of each hidden layer.
    pub width: usize,
    /// Linear layers, the last included.
    pub depth: usize,
    /// Outputs of the last layer.
    pub classes: usize,
    /// The maximum number of examples in one batch.
    pub batch: usize,
}

impl Shape {
    /// Returns the size of the input, and of each layer's output.
    fn activation_sizes(&self) -> Vec<usize> {
        [vec![self.features], vec![self.width; self.depth - 1], vec![self.classes]].concat()
    }

    /// Returns the floating-point operations in one step's matrix products: three per layer, but two in the first.
    pub fn flops_per_step(&self) -> usize {
        let sizes = self.activation_sizes();
        let weights: usize = sizes.windows(2).map(|pair| pair[0] * pair[1]).sum();
        2 * self.batch * (3 * weights - sizes[0] * sizes[1])
    }
}

/// A batch's values between two layers, and the loss's gradient with respect to them.
struct Activation<B: Backend> {
    values: B::Floats,
    gradient: B::Floats,
}

/// The activations that one layer reads and writes.
struct LayerBuffers<'a, B: Backend> {
    input: &'a mut Activation<B>,
    output: &'a mut Activation<B>,
    /// The number of examples in the batch.
    rows: usize,
}

/// `output = input · weightsᵀ + bias`, then ReLU in all but the last layer.
struct Linear<'a, B: Backend> {
    backend: &'a B,
    /// One row for each output.
    weights: Parameter<B>,
    bias: Parameter<B>,
    inputs: usize,
    /// The first layer computes no gradient for its input.
    is_first: bool,
    relu: bool,
}

impl<B: Backend> Forward<LayerBuffers<'_, B>> for Linear<'_, B> {
    type Output = Result<()>;

    fn forward(&mut self, LayerBuffers { input, output, rows }: LayerBuffers<'_, B>) -> Result<()> {
        let left = Operand::plain(&input.values);
        let right = Operand::transposed(&self.weights.values);
        let product = Product { left, right, rows, inner: self.inputs, columns: self.bias.len };
        self.backend.multiply(product, &mut output.values)?;
        self.backend.add_bias(&mut output.values, &self.bias.values, rows, self.relu)
    }
}

impl<B: Backend> Backward<LayerBuffers<'_, B>> for Linear<'_, B> {
    type Output = Result<()>;

    fn backward(&mut self, LayerBuffers { input, output, rows }: LayerBuffers<'_, B>) -> Result<()> {
        let inputs = self.inputs;
        let outputs = self.bias.len;
        let relu_output = self.relu.then_some(&output.values);
        self.backend.add_bias_backward(&mut output.gradient, relu_output, &mut self.bias.gradient, rows)?;

        let left = Operand::transposed(&output.gradient);
        let right = Operand::plain(&input.values);
        let product = Product { left, right, rows: outputs, inner: rows, columns: inputs };
        self.backend.multiply(product, &mut self.weights.gradient)?;
        if self.is_first {
            return Ok(());
        }
        let left = Operand::plain(&output.gradient);
        let right = Operand::plain(&self.weights.values);
        self.backend.multiply(Product { left, right, rows, inner: outputs, columns: inputs }, &mut input.gradient)
    }
}

/// Mean loss and accuracy over some examples.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Score {
    /// Cross-entropy, in nats.
    pub loss: f64,
    /// From 0 to 1.
    pub accuracy: f64,
}

/// The network, with all the memory that a step needs.
pub struct Mlp<'a, B: Backend> {
    backend: &'a B,
    layers: Vec<hooks::Module<Linear<'a, B>>>,
    /// The batch itself, then each layer's output.
    activations: Vec<Activation<B>>,
    labels: B::Bytes,
    classes: usize,
    rows: usize,
    /// The summed loss and correct prediction count of each batch row. They stay on the device until `read_score`.
    score_sums: B::Floats,
    scored_example_count: usize,
}

impl<'a, B: Backend> Mlp<'a, B> {
    /// Creates a network with He-initialised weights. `seed` determines them, on any device.
    pub fn new(backend: &'a B, shape: Shape, seed: u64) -> Result<Self> {
        let mut random = fastrand::Rng::with_seed(seed);
        let sizes = shape.activation_sizes();
        let create_layer = |index: usize| {
            let inputs = sizes[index];
            let outputs = sizes[index + 1];
            let bound = (6.0 / inputs as f32).sqrt();
            let mut weights = Cpu.alloc_zeros(inputs * outputs)?;
            weights.fill_with(|| (2.0 * random.f32() - 1.0) * bound);
            let weights = Parameter::new(backend, &weights)?;
            let bias = Parameter::new(backend, &vec![0.0; outputs])?;
            let linear = Linear { backend, weights, bias, inputs, is_first: index == 0, relu: index + 1 < shape.depth };
            Ok(hooks::layer(format_args!("fc{}", index + 1), linear))
        };
        let create_activation = |size: &usize| {
            Ok(Activation {
                values: backend.alloc_zeros(shape.batch * size)?,
                gradient: backend.alloc_zeros(shape.batch * size)?,
            })
        };
        Ok(Self {
            backend,
            activations: sizes.iter().map(create_activation).collect::<Result<_>>()?,
            layers: (0..shape.depth).map(create_layer).collect::<Result<_>>()?,
            labels: backend.upload_bytes(&vec![0; shape.batch])?,
            classes: shape.classes,
            rows: shape.batch,
            score_sums: backend.alloc_zeros(2 * shape.batch)?,
            scored_example_count: 0,
        })
    }

    /// Returns each layer's weights and then its bias.
    pub fn parameters(&mut self) -> impl Iterator<Item = &mut Parameter<B>> {
        self.layers.iter_mut().flat_map(|layer| {
            let Linear { weights, bias, .. } = &mut **layer;
            [weights, bias]
        })
    }

    /// Makes `batch` the input of the next forward pass.
    pub fn load_batch(&mut self, examples: &Examples<B>, batch: Batch) -> Result<()> {
        self.rows = batch.rows;
        self.scored_example_count += batch.rows;
        self.backend.gather(examples, batch, &mut self.activations[0].values, &mut self.labels)
    }

    /// Returns [`Mlp::read_score`], and resets it.
    pub fn take_score(&mut self) -> Result<Score> {
        let score = self.read_score()?;
        self.scored_example_count = 0;
        self.backend.clear(&mut self.score_sums)?;
        Ok(score)
    }

    /// Waits for the device, and returns the score of the forward passes since the last reset.
    pub fn read_score(&self) -> Result<Score> {
        let score_sums = self.backend.download(&self.score_sums)?;
        let compute_mean = |column: usize| {
            let sum: f64 = score_sums.iter().skip(column).step_by(2).map(|&value| f64::from(value)).sum();
            sum / self.scored_example_count as f64
        };
        Ok(Score { loss: compute_mean(0), accuracy: compute_mean(1) })
    }

    /// Borrows the input and output activations of the layer with index `layer`.
    fn get_layer_buffers<'b>(activations: &'b mut [Activation<B>], layer: usize, rows: usize) -> LayerBuffers<'b, B> {
        let (before, after) = activations.split_at_mut(layer + 1);
        LayerBuffers { input: &mut before[layer], output: &mut after[0], rows }
    }
}

impl<B: Backend> Forward<(&Examples<B>, Batch)> for Mlp<'_, B> {
    type Output = Result<()>;

    fn forward(&mut self, (examples, batch): (&Examples<B>, Batch)) -> Result<()> {
        self.load_batch(examples, batch)?;
        self.forward(())
    }
}

/// The pass over the batch that was loaded last.
impl<B: Backend> Forward<()> for Mlp<'_, B> {
    type Output = Result<()>;

    fn forward(&mut self, (): ()) -> Result<()> {
        for (index, layer) in self.layers.iter_mut().enumerate() {
            layer.forward(Self::get_layer_buffers(&mut self.activations, index, self.rows))?;
        }
        let Activation { values, gradient } = &mut self.activations[self.layers.len()];
        self.backend.cross_entropy(
            values,
            &self.labels,
            LogitsShape { rows: self.rows, classes: self.classes },
            gradient,
            &mut self.score_sums,
        )
    }
}

impl<B: Backend> Backward<()> for Mlp<'_, B> {
    type Output = Result<()>;

    fn backward(&mut self, (): ()) -> Result<()> {
        for (index, layer) in self.layers.iter_mut().enumerate().rev() {
            layer.backward(Self::get_layer_buffers(&mut self.activations, index, self.rows))?;
        }
        Ok(())
    }
}
