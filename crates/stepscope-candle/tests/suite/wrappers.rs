//! Models, layers and optimizers.

use candle_core::{Device, Module, ModuleT, Result, Tensor};
use candle_nn::{AdamW, Dropout, Linear, Optimizer, SGD};
use stepscope::hooks;
use stepscope_candle::{attach, layer, layer_t, model, model_t, optimizer};
use stepscope_tests::{Child, under_tool};

use crate::{compute_loss, create_linear, create_matrix, read_values};

const STEP_OUTLINE: &str = "iteration(model.forward() model.backward() model.update())";

fn train(model: &impl Module, optimizer: &mut impl Optimizer, steps: usize) {
    for _ in 0..steps {
        optimizer.backward_step(&compute_loss(create_matrix().apply(model))).unwrap();
    }
}

#[test]
fn backward_step_is_split_into_backward_and_update_and_ends_the_iteration() {
    let observed = under_tool(|| {
        let (linear, weight) = create_linear();
        attach(&Device::Cpu);
        train(&model(linear), &mut optimizer(SGD::new(vec![weight], 0.1).unwrap()), 2);
    });
    assert_eq!(observed.outline(), [STEP_OUTLINE; 2].join(" "));
    assert_eq!(observed.stderr, "");
}

#[test]
fn wrapped_training_produces_bitwise_identical_weights() {
    under_tool(|| {
        let adam = |weight| AdamW::new_lr(vec![weight], 0.1).unwrap();
        let [(plain, expected), (wrapped, actual)] = [create_linear(), create_linear()];
        train(&plain, &mut adam(expected.clone()), 5);
        train(&model(layer("fc", wrapped).with_backward()), &mut optimizer(adam(actual.clone())), 5);
        assert_ne!(read_values(&actual), read_values(&create_matrix()));
        assert_eq!(read_values(&actual), read_values(&expected));
    });
}

#[test]
fn accumulated_gradients_share_the_iteration_of_their_step() {
    let observed = under_tool(|| {
        let (linear, weight) = create_linear();
        let model = model(linear);
        let mut sgd = stepscope_candle::Optimizer::<SGD>::new(vec![weight], 0.1).unwrap();
        let gradients = [(); 2].map(|()| {
            let loss = compute_loss(model.forward(&create_matrix()));
            hooks::backward(|| loss.backward()).unwrap()
        });
        sgd.set_learning_rate(0.5);
        sgd.step(&gradients[1]).unwrap();
        assert_eq!((sgd.learning_rate(), sgd.into_inner().learning_rate()), (0.5, 0.5));
    });
    let pass = "model.forward() model.backward()";
    assert_eq!(observed.outline(), format!("iteration({pass} {pass} model.update())"));
}

#[test]
fn layers_nest_in_the_model_and_have_no_backward_range_by_default() {
    let observed = under_tool(|| {
        let [(fc1, first), (fc2, second)] = [create_linear(), create_linear()];
        let layers = candle_nn::seq().add(layer("fc1", fc1)).add(layer("fc2", fc2));
        train(&model(layers), &mut optimizer(SGD::new(vec![first, second], 0.1).unwrap()), 1);
    });
    assert_eq!(observed.outline(), STEP_OUTLINE.replace("forward()", "forward(fc1.forward() fc2.forward())"));
}

#[test]
fn the_train_flag_reaches_a_module_t_through_the_trait_and_the_inherent_method() {
    let observed = under_tool(|| {
        let _step = stepscope::step();
        let input = create_matrix().repeat((16, 1)).unwrap();
        let check = |pass: &dyn Fn(bool) -> Result<Tensor>| {
            assert_eq!(read_values(&pass(false).unwrap()), read_values(&input));
            assert_ne!(read_values(&pass(true).unwrap()), read_values(&input));
        };
        let as_trait: Box<dyn ModuleT> = Box::new(model_t(layer_t("drop", Dropout::new(0.5))));
        check(&|train| as_trait.forward_t(&input, train));
        let by_method = model(Dropout::new(0.5));
        check(&|train| by_method.forward_t(&input, train));
    });
    let nested = "model.forward(drop.forward())";
    let bare = "model.forward()";
    assert_eq!(observed.outline(), format!("iteration({nested} {nested} {bare} {bare})"));
}

/// Like most language models in candle, it implements neither trait.
struct Decoder {
    linear: Linear,
    position: usize,
}

impl Decoder {
    fn forward(&mut self, input: &Tensor, advance: usize) -> Result<Tensor> {
        self.position += advance;
        self.linear.forward(input)
    }
}

#[test]
fn a_model_with_neither_trait_gets_the_same_ranges() {
    let observed = under_tool(|| {
        let (linear, weight) = create_linear();
        let mut decoder = model(Decoder { linear, position: 0 });
        let mut sgd = optimizer(SGD::new(vec![weight], 0.1).unwrap());
        sgd.backward_step(&compute_loss(decoder.forward_with_mut(|decoder| decoder.forward(&create_matrix(), 4))))
            .unwrap();
        assert_eq!(decoder.position, 4);

        let mut bare = decoder.into_inner();
        sgd.backward_step(&compute_loss(hooks::forward(|| bare.forward(&create_matrix(), 4)))).unwrap();
    });
    assert_eq!(observed.outline(), [STEP_OUTLINE; 2].join(" "));
    assert_eq!(observed.stderr, "");
}

#[test]
fn a_model_that_always_bypasses_its_hook_is_reported_with_its_source_location() {
    let observed = under_tool(|| {
        let mut decoder = model(Decoder { linear: create_linear().0, position: 0 });
        Decoder::forward(&mut decoder, &create_matrix(), 1).unwrap();
    });
    observed.assert_one_notice(concat!("the model wrapped at ", file!()));
}

#[test]
fn when_disabled_there_are_no_copies_warnings_or_driver_calls() {
    let observed = Child::alone().run(|| {
        let (_, weight) = create_linear();
        let same = layer("same", |input: &Tensor| Ok(input.clone())).with_backward();
        assert_eq!(same.forward(&weight).unwrap().id(), weight.id());
    });
    assert!(observed.lines.is_empty() && observed.stderr.is_empty(), "{observed:?}");
}
