use stepscope::{mark, profiled, range};

#[profiled]
const fn constant() {}

#[profiled]
struct NotAFunction;

#[profiled(colour = 1)]
fn unknown_argument() {}

#[profiled(color = 1, color_id = 2)]
fn both_colours() {}

#[profiled(level = "coarse")]
fn unknown_level() {}

fn main() {
    constant();
    unknown_argument();
    both_colours();
    unknown_level();
    let _ = NotAFunction;
    let _range = range!("both", color_id = 2, color = 1);
    let _range = range!(color = 1);
    mark!("instant", sync);
}
