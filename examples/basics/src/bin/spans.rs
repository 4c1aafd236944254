//! An application that has `tracing` spans already. One `.with(…)` is all that it needs of stepscope.

use tracing::{info, info_span, instrument};
use tracing_subscriber::prelude::*;

#[instrument(skip_all)]
fn train_step(root: &mut f64, square: f64) {
    let error = info_span!("residual", color = "tomato").in_scope(|| *root * *root - square);
    info_span!("correct", payload = error).in_scope(|| *root -= error / (2.0 * *root));
}

fn main() {
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer())
        .with(stepscope::tracing::layer().step("train_step"))
        .init();

    let mut root = 1.0;
    for _ in 0..20 {
        train_step(&mut root, 2.0);
    }
    info!("the square root of 2 is {root:.6}");
}
