//! A decoder-only transformer with pre-normalization and learned positions.

use candle_core::{D, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, ops};

use crate::data::VOCABULARY_SIZE;
use crate::options::Options;
use crate::parameters::ParameterBuilder;

pub(crate) struct Gpt {
    token_embedding: Embedding,
    position_embedding: Tensor,
    /// Shape: (max length, max length). Minus infinity above the diagonal, and zero elsewhere.
    causal_mask: Tensor,
    blocks: Vec<Block>,
    final_norm: LayerNorm,
    head: Linear,
}

impl Gpt {
    pub(crate) fn new(options: &Options, builder: &mut ParameterBuilder) -> Result<Self> {
        let width = options.width.get();
        let max_length = options.max_length.get();
        let token_weights = builder.add_matrix("tokens".into(), VOCABULARY_SIZE, width)?;
        let mask_values = (0..max_length)
            .flat_map(|query| (0..max_length).map(move |key| if key > query { f32::NEG_INFINITY } else { 0.0 }));
        Ok(Self {
            causal_mask: Tensor::from_vec(mask_values.collect(), (max_length, max_length), token_weights.device())?,
            token_embedding: Embedding::new(token_weights, width),
            position_embedding: builder.add_matrix("positions".into(), max_length, width)?,
            blocks: (0..options.blocks.get())
                .map(|index| Block::new(&format!("blocks.{index}"), options, builder))
                .collect::<Result<_>>()?,
            final_norm: LayerNorm::new("final_norm", width, builder)?,
            head: build_linear("head", width, VOCABULARY_SIZE, builder)?,
        })
    }
}

impl Module for Gpt {
    /// Maps tokens of shape (sequences, length) to logits of shape (sequences * length, vocabulary).
    fn forward(&self, tokens: &Tensor) -> Result<Tensor> {
        let length = tokens.dim(1)?;
        let mask = self.causal_mask.narrow(0, 0, length)?.narrow(1, 0, length)?;
        let mut hidden = stepscope::range!("embedding", {
            self.token_embedding.forward(tokens)?.broadcast_add(&self.position_embedding.narrow(0, 0, length)?)?
        });
        for block in &self.blocks {
            hidden = (block.apply_attention(&hidden, &mask)? + hidden)?;
            hidden = (block.apply_mlp(&hidden)? + hidden)?;
        }
        stepscope::range!("head", { hidden.apply(&self.final_norm)?.apply(&self.head)?.flatten_to(1) })
    }
}

struct Block {
    head_count: usize,
    attention_norm: LayerNorm,
    query_key_value: Linear,
    attention_output: Linear,
    mlp_norm: LayerNorm,
    mlp_input: Linear,
    mlp_output: Linear,
}

impl Block {
    fn new(name: &str, options: &Options, builder: &mut ParameterBuilder) -> Result<Self> {
        let width = options.width.get();
        Ok(Self {
            head_count: options.heads.get(),
            attention_norm: LayerNorm::new(&format!("{name}.attention_norm"), width, builder)?,
            query_key_value: build_linear(&format!("{name}.query_key_value"), width, 3 * width, builder)?,
            attention_output: build_linear(&format!("{name}.attention_output"), width, width, builder)?,
            mlp_norm: LayerNorm::new(&format!("{name}.mlp_norm"), width, builder)?,
            mlp_input: build_linear(&format!("{name}.mlp_input"), width, 4 * width, builder)?,
            mlp_output: build_linear(&format!("{name}.mlp_output"), 4 * width, width, builder)?,
        })
    }

    /// Computes the residual branch of multi-head self-attention. `mask` is added to the attention scores.
    #[stepscope::profiled(name = "attention")]
    fn apply_attention(&self, hidden: &Tensor, mask: &Tensor) -> Result<Tensor> {
        let (sequence_count, length, width) = hidden.dims3()?;
        let head_width = width / self.head_count;
        let projections = hidden.apply(&self.attention_norm)?.apply(&self.query_key_value)?;
        let split_heads = |index: usize| {
            let projection = projections.narrow(2, index * width, width)?;
            projection.reshape((sequence_count, length, self.head_count, head_width))?.transpose(1, 2)?.contiguous()
        };
        let queries = split_heads(0)?;
        let keys = split_heads(1)?;
        let values = split_heads(2)?;
        let scores = (queries.matmul(&keys.t()?)? / (head_width as f64).sqrt())?.broadcast_add(mask)?;
        let attended = ops::softmax(&scores, D::Minus1)?.matmul(&values)?;
        attended.transpose(1, 2)?.reshape((sequence_count, length, width))?.apply(&self.attention_output)
    }

    /// Computes the residual branch of the feed-forward network.
    #[stepscope::profiled(name = "mlp")]
    fn apply_mlp(&self, hidden: &Tensor) -> Result<Tensor> {
        hidden.apply(&self.mlp_norm)?.apply(&self.mlp_input)?.gelu()?.apply(&self.mlp_output)
    }
}

/// Layer normalization from primitive operations, since candle's fused kernel has no backward pass.
struct LayerNorm {
    gain: Tensor,
    bias: Tensor,
}

impl LayerNorm {
    fn new(name: &str, width: usize, builder: &mut ParameterBuilder) -> Result<Self> {
        let gain = builder.add_gain(format!("{name}.weight"), width)?;
        let bias = builder.add_bias(format!("{name}.bias"), width)?;
        Ok(Self { gain, bias })
    }
}

impl Module for LayerNorm {
    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        ops::layer_norm_slow(input, &self.gain, &self.bias, 1e-5)
    }
}

fn build_linear(name: &str, input_size: usize, output_size: usize, builder: &mut ParameterBuilder) -> Result<Linear> {
    let weight = builder.add_matrix(format!("{name}.weight"), output_size, input_size)?;
    let bias = builder.add_bias(format!("{name}.bias"), output_size)?;
    Ok(Linear::new(weight, Some(bias)))
}
