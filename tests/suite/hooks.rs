//! Hooks, on a model unlike the trainer's: a recurrent cell over scalars, with gradients passed by value.

use std::convert::identity;
use std::sync::Arc;

use stepscope::hooks::{self, Backward, Forward, Update};
use stepscope::{mark, profiled, range};
use stepscope_tests::{Observed, record, under_tool};

/// `state = weight * state + input`, once for each input.
#[derive(Clone, Debug)]
struct Recurrence {
    weight: f64,
    slope: f64,
}

impl Recurrence {
    fn new() -> Self {
        Self { weight: 0.0, slope: 0.0 }
    }

    /// Returns the last state, and its derivative with respect to the weight.
    fn unroll(&self, inputs: &[f64]) -> (f64, f64) {
        inputs
            .iter()
            .fold((0.0, 0.0), |(state, slope), input| (self.weight * state + input, state + self.weight * slope))
    }

    /// An inherent method with the trait method's name. A call on the wrapper must not resolve to it.
    #[expect(dead_code)]
    fn forward(&self, _: &[f64]) -> f64 {
        unreachable!()
    }
}

impl Forward<&[f64]> for Recurrence {
    type Output = f64;

    fn forward(&mut self, inputs: &[f64]) -> f64 {
        let state;
        (state, self.slope) = self.unroll(inputs);
        state
    }
}

impl Backward<f64> for Recurrence {
    type Output = f64;

    fn backward(&mut self, error: f64) -> f64 {
        error * self.slope
    }
}

#[derive(Clone)]
struct Descent;

impl Update<(&mut f64, f64)> for Descent {
    type Output = ();

    fn update(&mut self, (weight, gradient): (&mut f64, f64)) {
        *weight -= 0.5 * gradient;
    }
}

/// Averages gradients across workers before its inner optimizer updates.
struct DataParallel<O>(O);

impl<I, O: Update<I>> Update<I> for DataParallel<O> {
    type Output = O::Output;

    fn update(&mut self, input: I) -> O::Output {
        range!("all-reduce", {});
        self.0.update(input)
    }
}

/// The model should map these to 2.5, which it does at a weight of 0.5.
const INPUTS: &[f64] = &[1.0, 2.0];

/// Runs a forward and a backward pass on [`INPUTS`], and returns the gradient.
fn compute_gradient(model: &mut hooks::Module<Recurrence>) -> f64 {
    let error = model.forward(INPUTS) - 2.5;
    model.backward(error)
}

fn train_step(model: &mut hooks::Module<Recurrence>, optimizer: &mut impl for<'a> Update<(&'a mut f64, f64)>) {
    let gradient = compute_gradient(model);
    optimizer.update((&mut model.weight, gradient));
}

/// Returns the outline with the phases abbreviated to `F`, `B` and `U`.
fn abbreviate_outline(observed: &Observed) -> String {
    let outline =
        observed.outline().replace("model.forward", "F").replace("model.backward", "B").replace("model.update", "U");
    outline.replace("()", "")
}

/// Runs `scenario` on a wrapped model and optimizer, and returns the abbreviated outline.
fn run_and_outline(scenario: impl FnOnce(&mut hooks::Module<Recurrence>, &mut hooks::Optimizer<Descent>)) -> String {
    let observed = under_tool(|| scenario(&mut hooks::model(Recurrence::new()), &mut hooks::optimizer(Descent)));
    assert_eq!(observed.stderr, "");
    abbreviate_outline(&observed)
}

#[test]
fn wrappers_produce_the_iteration_and_its_phases_in_their_colours() {
    let observed = under_tool(|| {
        let mut model = hooks::model(hooks::layer("cell", Recurrence::new()));
        let mut optimizer = hooks::optimizer(Descent);
        for _ in 0..20 {
            let error = model.forward(INPUTS) - 2.5;
            let gradient = model.backward(error);
            optimizer.update((&mut model.weight, gradient));
        }
        assert!((model.weight - 0.5).abs() < 1e-5);
    });
    assert_eq!(abbreviate_outline(&observed), ["iteration(F(cell.forward) B(cell.backward) U)"; 20].join(" "));
    let colors = observed.ranges[..6].iter().map(|range| range.event.argb);
    assert!(colors.eq([0xFFFFF100, 0xFF76B900, 0xFF76B900, 0xFF7FDBFF, 0xFF7FDBFF, 0xFFE60012].map(Some)));
}

#[test]
fn closures_support_any_signature() {
    let observed = under_tool(|| {
        let mut model = Recurrence::new();
        for _ in 0..2 {
            let (state, slope) = hooks::forward(|| model.unroll(INPUTS));
            let gradient = hooks::backward(|| (state - 2.5) * slope);
            hooks::update(|| model.weight -= gradient);
        }
        assert_eq!(model.weight, 0.5);
    });
    assert_eq!(abbreviate_outline(&observed), "iteration(F B U) iteration(F B U)");
}

#[test]
fn accumulated_or_skipped_updates_share_the_next_updates_iteration() {
    let outline = run_and_outline(|model, optimizer| {
        compute_gradient(model);
        train_step(model, optimizer);
        train_step(model, optimizer);
    });
    assert_eq!(outline, "iteration(F B F B U) iteration(F B U)");
}

#[test]
fn evaluation_adds_no_iteration_between_steps_and_none_when_named() {
    let outline = run_and_outline(|model, optimizer| {
        train_step(model, optimizer);
        model.forward(INPUTS);
        train_step(model, optimizer);
        let _eval = stepscope::step_named("eval");
        model.forward(INPUTS);
    });
    assert_eq!(outline, "iteration(F B U) iteration(F F B U) eval(F)");
}

#[test]
fn a_named_step_during_accumulation_abandons_the_iteration_and_the_next_pass_opens_another() {
    let outline = run_and_outline(|model, optimizer| {
        compute_gradient(model);
        drop(stepscope::step_named("eval"));
        train_step(model, optimizer);
        optimizer.update((&mut 0.0, 0.0));
    });
    assert_eq!(outline, "iteration(F B) eval iteration(F B U) U");
}

#[test]
fn an_update_immediately_after_a_named_step_still_ends_an_iteration() {
    let observed = under_tool(|| {
        hooks::backward(|| ());
        let critic = stepscope::step_named("critic");
        hooks::update(|| ());
        drop(critic);
        hooks::update(|| ());
    });
    assert_eq!(abbreviate_outline(&observed), "iteration(B) critic(U) iteration(U)");
    observed.assert_one_notice("came between a pass and its update");
}

#[test]
fn a_named_step_prevents_other_threads_from_opening_iterations_only_while_it_is_open() {
    let observed = under_tool(|| {
        let eval = stepscope::step_named("eval");
        std::thread::spawn(|| hooks::forward(|| ())).join().unwrap();
        drop(eval);
        hooks::forward(|| ());
        hooks::backward(|| ());
        hooks::update(|| ());
    });
    assert_eq!(abbreviate_outline(&observed), "eval(F) iteration(F B U)");
}

#[test]
fn passes_that_no_update_follows_close_with_the_optimizer_or_the_thread() {
    let observed = under_tool(|| {
        let optimizer = hooks::optimizer(Descent);
        hooks::forward(|| ());
        drop(optimizer);
        std::thread::spawn(|| (0..2).for_each(|_| hooks::forward(|| ()))).join().unwrap();
        mark!("joined");
    });
    assert_eq!(abbreviate_outline(&observed), "iteration(F) iteration(F F) !joined");
}

#[test]
fn two_optimizers_share_one_iteration() {
    let outline = run_and_outline(|model, first| {
        let mut second = hooks::optimizer(Descent);
        train_step(model, first);
        second.update((&mut 0.0, 0.0));
        train_step(model, first);
        train_step(model, &mut second);
    });
    assert_eq!(outline, "iteration(F B U U) iteration(F B U F B U)");
}

#[test]
fn an_idle_optimizer_is_waited_for_only_once() {
    let outline = run_and_outline(|model, optimizer| {
        let _idle = hooks::optimizer(Descent);
        (0..4).for_each(|_| train_step(model, optimizer));
    });
    assert_eq!(outline, "iteration(F B U F B) iteration(U) iteration(F B U) iteration(F B U)");
}

/// Records 200 iterations of a loop in which `schedule` lists the indices of the optimizers that update in each, and
/// returns the number of inferred steps.
fn count_inferred_steps(schedule: impl Fn(usize) -> Vec<usize>) -> u64 {
    let recorded = record(identity, || {
        let mut model = hooks::model(Recurrence::new());
        let mut optimizers = [hooks::optimizer(Descent), hooks::optimizer(Descent)];
        for index in (0..200).flat_map(schedule) {
            train_step(&mut model, &mut optimizers[index]);
        }
    });
    recorded.worker().steps.count
}

#[test]
fn there_is_a_step_for_each_update_of_the_most_frequent_optimizer() {
    let schedules: [fn(usize) -> Vec<usize>; 5] = [
        |_| vec![0, 1],
        // WGAN: the generator follows the first of five critic updates, or the last.
        |step| if step % 5 == 0 { vec![0, 1] } else { vec![0] },
        |step| if step % 5 == 4 { vec![0, 1] } else { vec![0] },
        // The second optimizer joins after a warm-up, or replaces the first.
        |step| if step < 50 { vec![0] } else { vec![0, 1] },
        |step| vec![step / 100],
    ];
    assert_eq!(schedules.map(count_inferred_steps), [200; 5]);
}

#[test]
fn inside_an_explicit_step_hooks_open_no_other() {
    let outline = run_and_outline(|model, optimizer| {
        for _ in stepscope::steps(0..2) {
            train_step(model, optimizer);
            train_step(model, optimizer);
        }
    });
    assert_eq!(outline, ["iteration(data.load F B U F B U)"; 2].join(" "));
}

#[test]
fn an_all_reduce_before_the_update_lies_inside_the_iteration() {
    let outline = run_and_outline(|model, optimizer| {
        train_step(model, &mut DataParallel(&mut *optimizer));
        train_step(model, &mut hooks::optimizer(DataParallel(optimizer)));
    });
    assert_eq!(outline, "iteration(F B all-reduce U) iteration(F B U(all-reduce U))");
}

#[test]
fn ranges_around_single_phases_do_not_split_the_iteration() {
    #[profiled]
    fn run_passes(model: &mut hooks::Module<Recurrence>) -> f64 {
        compute_gradient(model)
    }

    let outline = run_and_outline(|model, optimizer| {
        run_passes(model);
        optimizer.update((&mut 0.0, 0.0));
        compute_gradient(model);
        range!("apply", { optimizer.update((&mut 0.0, 0.0)) });
        mark!("after");
    });
    assert_eq!(outline, "run_passes(iteration[ F B) U ]iteration iteration(F B apply(U)) !after");
}

#[test]
fn a_wrapped_object_is_usable_as_itself_and_from_many_threads() {
    let observed = under_tool(|| {
        let mut layer = hooks::layer("cell", Recurrence::new());
        layer.weight = 2.0;
        assert_eq!(format!("{:?}", layer.clone()), format!("{:?}", layer.clone().into_inner()));
        let shared = Arc::new((layer, hooks::optimizer(Descent)));
        let run = |shared: Arc<(hooks::Module<Recurrence>, _)>| {
            std::thread::spawn(move || shared.0.forward_with(|cell| cell.unroll(INPUTS).0))
        };
        assert_eq!([shared.clone(), shared].map(run).map(|thread| thread.join().unwrap()), [4.0; 2]);
    });
    assert_eq!((observed.named("cell.forward").len(), observed.stderr.as_str()), (2, ""));
}

#[test]
fn a_clone_of_the_optimizer_is_not_waited_for() {
    let observed = under_tool(|| {
        let mut model = hooks::model(Recurrence::new());
        let mut optimizer = hooks::optimizer(Descent);
        let _checkpoint = optimizer.clone();
        (0..2).for_each(|_| train_step(&mut model, &mut optimizer));
    });
    assert_eq!(abbreviate_outline(&observed), "iteration(F B U) iteration(F B U)");
}

#[test]
fn passes_on_helper_threads_open_no_iterations_of_their_own() {
    let outline = run_and_outline(|model, optimizer| {
        let _step = stepscope::step();
        let gradient = std::thread::scope(|scope| scope.spawn(|| compute_gradient(model)).join().unwrap());
        optimizer.update((&mut model.weight, gradient));
    });
    assert_eq!(outline, "iteration(F B U)");
}

#[test]
fn a_backward_pass_that_always_bypasses_its_hook_is_reported() {
    let observed = under_tool(|| (0..5).for_each(|_| hooks::update(|| hooks::forward(|| ()))));
    observed.assert_one_notice("has no `model.backward`");
}

#[test]
fn an_update_that_always_bypasses_its_hook_is_reported_while_the_program_runs() {
    let observed = under_tool(|| {
        let mut model = hooks::model(Recurrence::new());
        let mut optimizer = std::mem::ManuallyDrop::new(hooks::optimizer(Descent));
        (0..300).for_each(|_| train_step(&mut model, &mut **optimizer));
    });
    observed.assert_one_notice("has no `model.update`");
}

#[test]
fn a_wrapper_that_is_only_ever_bypassed_is_reported() {
    let observed = under_tool(|| assert_eq!(hooks::model(Recurrence::new()).unroll(INPUTS).0, 2.0));
    observed.assert_one_notice("the model wrapped at tests/suite/hooks.rs");
}
