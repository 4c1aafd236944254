//! The stopping condition of a warm-up or timed phase.

use std::time::Duration;

/// How long to keep calling an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Length {
    /// Exactly this many calls.
    Calls(u64),
    /// At least one call, and then until there are ten samples and the standard error of their mean is within 1%.
    Between {
        /// The minimum duration, even if the mean converges earlier.
        least: Duration,
        /// The maximum duration, even if the mean has not converged.
        most: Duration,
    },
}

impl Length {
    /// Returns the length whose minimum and maximum are both `duration`.
    pub const fn of(duration: Duration) -> Self {
        Self::Between { least: duration, most: duration }
    }
}
