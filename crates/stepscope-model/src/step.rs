//! Kinds of step, and their encodings in formats that have no field for one.

use serde::{Deserialize, Serialize};

/// What a step counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StepKind {
    /// One iteration of the training loop.
    Training,
    /// Any other step, such as an evaluation batch. Its time is excluded from that of training steps.
    Named,
}

impl StepKind {
    /// The range name of every training step.
    pub const TRAINING_NAME: &str = "iteration";

    /// Returns the kind of the step called `name`. Call this only where a name is all that the input supplies.
    pub fn from_name(name: &str) -> Self {
        if name == Self::TRAINING_NAME { Self::Training } else { Self::Named }
    }

    /// Returns the color of its ranges. NVTX has no other attribute that tells a named step from a plain range.
    pub const fn argb(self) -> u32 {
        match self {
            Self::Training => 0xFFFFF100,
            Self::Named => 0xFFFFC41D,
        }
    }
}
