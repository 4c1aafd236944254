//! Backward ranges for layers.

use candle_core::{CpuStorage, CustomOp1, Device, Layout, Module, Result, Shape, Tensor};
use candle_nn::Embedding;
use stepscope::mark;
use stepscope_candle::layer;
use stepscope_tests::{Observed, under_tool};

use crate::{compute_loss, create_linear, create_matrix, read_values};

/// An identity that emits a mark when the backward pass reaches it, or fails there if it has no name.
struct BackwardProbe(Option<&'static str>);

impl CustomOp1 for BackwardProbe {
    fn name(&self) -> &'static str {
        "backward-probe"
    }

    fn cpu_fwd(&self, storage: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((storage.clone(), layout.shape().clone()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, gradient: &Tensor) -> Result<Option<Tensor>> {
        let Some(name) = self.0 else { candle_core::bail!("no gradient here") };
        mark!(name = name);
        Ok(Some(gradient.clone()))
    }
}

/// Returns a linear layer whose backward pass emits the mark `name`.
fn create_probed_layer(name: &'static str) -> impl Module {
    let (linear, _) = create_linear();
    move |input: &Tensor| linear.forward(input)?.apply_op1(BackwardProbe(Some(name)))
}

/// Returns a probed layer that has the range `<name>.backward`.
fn create_hooked_layer(name: &'static str) -> impl Module {
    layer(name, create_probed_layer(name)).with_backward()
}

/// Returns the outline of the backward pass from the output of `forward`.
fn outline_backward_pass(forward: impl FnOnce() -> Result<Tensor>) -> String {
    outline_after_loss(&under_tool(|| {
        let loss = compute_loss(forward());
        mark!("loss");
        loss.backward().unwrap();
        mark!("done");
    }))
}

fn outline_after_loss(observed: &Observed) -> String {
    observed.outline().split_once("!loss ").unwrap().1.to_owned()
}

#[test]
fn each_layers_range_contains_its_own_gradients_and_no_others() {
    let outline = outline_backward_pass(|| {
        create_matrix()
            .apply(&create_hooked_layer("a"))?
            .apply(&create_probed_layer("between"))?
            .apply(&create_hooked_layer("b"))
    });
    assert_eq!(outline, "b.backward(!b) !between a.backward(!a) !done");
}

#[test]
fn a_branch_whose_input_has_no_gradient_ends_before_the_next_branch_begins() {
    let outline = outline_backward_pass(|| {
        create_matrix().apply(&create_probed_layer("other"))? + create_matrix().apply(&create_hooked_layer("branch"))?
    });
    assert_eq!(outline, "branch.backward(!branch) !other !done");
}

#[test]
fn a_block_with_a_residual_contains_its_layers() {
    let outline = outline_backward_pass(|| {
        let inner = create_hooked_layer("inner");
        let block = layer("block", move |input: &Tensor| inner.forward(input)? + input).with_backward();
        create_matrix().apply(&create_probed_layer("before"))?.apply(&block)
    });
    assert_eq!(outline, "block.backward(inner.backward(!inner)) !before !done");
}

#[test]
fn a_layer_that_ran_twice_has_two_ranges() {
    let outline = outline_backward_pass(|| {
        let cell = create_hooked_layer("cell");
        create_matrix().apply(&cell)?.apply(&cell)
    });
    assert_eq!(outline, "cell.backward(!cell) cell.backward(!cell) !done");
}

#[test]
fn an_embedding_has_a_range_and_a_frozen_layer_has_none() {
    let outline = outline_backward_pass(|| {
        let embedding = layer("embedding", Embedding::new(create_linear().1.as_tensor().clone(), 4)).with_backward();
        let frozen = layer("frozen", Embedding::new(create_matrix(), 4)).with_backward();
        let tokens = Tensor::new(&[3_u32, 1], &Device::Cpu)?;
        embedding.forward(&tokens)? + frozen.forward(&tokens)?
    });
    assert_eq!(outline, "embedding.backward() !done");
}

#[test]
fn views_keep_their_values_and_gradients_and_no_gradient_is_added() {
    under_tool(|| {
        let (_, weight) = create_linear();
        let transpose = |input: &Tensor| input.t();
        let run_both_passes = |layer: &dyn Module| {
            let output = layer.forward(&weight.narrow(0, 1, 2).unwrap()).unwrap();
            let gradients = compute_loss(Ok(output.clone())).backward().unwrap();
            (read_values(&output), read_values(gradients.get(&weight).unwrap()), gradients.get_ids().count())
        };
        assert_eq!(run_both_passes(&layer("transpose", transpose).with_backward()), run_both_passes(&transpose));
    });
}

#[test]
fn a_failed_backward_pass_keeps_its_error_and_leaves_no_range_open() {
    let observed = under_tool(|| {
        let broken = layer("broken", |input: &Tensor| input.apply_op1(BackwardProbe(None))).with_backward();
        let loss = compute_loss(broken.forward(&create_linear().1));
        mark!("loss");
        assert!(loss.backward().unwrap_err().to_string().contains("no gradient here"));
        drop(loss);
        mark!("done");
    });
    assert_eq!(outline_after_loss(&observed), "broken.backward() !done");
}
