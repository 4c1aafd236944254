//! Whether a worker's traced steps support predictions.

use serde::Serialize;
use stepscope_profile::Step;

/// The check that precedes every finding from the execution graph.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct SimulationCheck {
    /// The number of whole traced steps, without warm-up.
    pub steps: u64,
    /// The difference between their unchanged simulation and the trace, as a fraction of the traced time.
    pub replay_error: Option<f64>,
    /// Why nothing is predicted from them, if that is so.
    pub abstention: Option<Abstention>,
    /// The fraction of the step that a CUDA graph would gain, if padding the batches to one shape would cost as much.
    pub unpadded_graph_gain: Option<f64>,
}

/// A reason why traced steps support no prediction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case", tag = "reason")]
pub enum Abstention {
    /// No step was traced whole.
    NoWholeStep,
    /// The run's steps vary or lost records, and too few were traced whole to stand for them.
    TooFewSteps {
        /// The minimum number of traced steps.
        required_count: usize,
    },
    /// Each launch waited for its kernel.
    LaunchBlocking,
    /// Another thread launches the work, and the trace does not show when it waits for the stepping thread.
    LaunchesDeferred,
    /// The unchanged simulation differs too much from the trace.
    NotReproduced,
}

impl SimulationCheck {
    /// Returns the check of `sequences` before any part of it has been made.
    pub(crate) fn new(sequences: &[Vec<&Step>]) -> Self {
        Self {
            steps: sequences.iter().map(Vec::len).sum::<usize>() as u64,
            replay_error: None,
            abstention: None,
            unpadded_graph_gain: None,
        }
    }
}
