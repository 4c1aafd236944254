//! The evidence of findings that involve several ranks.

use stepscope_model::Nanoseconds;

use crate::location::Location;

/// The evidence for [`Evidence::Straggler`](super::Evidence::Straggler). The finding's range is where it is slow.
#[derive(Clone, Debug, PartialEq)]
pub struct Straggler {
    /// The name of the range in which the other ranks wait, or `None` if they wait between steps.
    pub wait_range: Option<String>,
    /// The straggler's time in its slow range, without exposed communication and child ranges.
    pub straggler_ns: Nanoseconds,
    /// The median of the other ranks' times in that range.
    pub other_ranks_ns: Nanoseconds,
    /// The comparison of individual steps, if the ranks have detailed steps in common.
    pub matched_steps: Option<MatchedSteps>,
    /// The number of other ranks that are slow in the same range.
    pub similar_rank_count: u64,
    /// The straggler's host name, if it is known.
    pub host: Option<String>,
    /// A rank that fits the measurements equally well: it may be slow in `wait_range` while this one waits.
    pub alternative_rank: Option<u32>,
}

/// A comparison of ranks in steps that have the same number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatchedSteps {
    /// The number of steps that all compared ranks have in detail.
    pub step_count: u64,
    /// The number of those in which the straggler is the slowest in its range.
    pub slowest_count: u64,
}

/// The evidence for [`Evidence::RotatingStraggler`](super::Evidence::RotatingStraggler).
#[derive(Clone, Debug, PartialEq)]
pub struct RotatingStraggler {
    /// Where the late rank loses most time.
    pub location: Location,
    /// How long the median rank waits for the latest one.
    pub delay_ns: Nanoseconds,
    /// The number of ranks that are the latest in some step.
    pub late_rank_count: u64,
}

/// The evidence for [`Evidence::Communication`](super::Evidence::Communication).
#[derive(Clone, Debug, PartialEq)]
pub struct Communication {
    /// The location that launches the most communication.
    pub location: Location,
    /// How long the GPU runs communication kernels and nothing else.
    pub exposed_ns: Nanoseconds,
    /// The collective that has most of that time.
    pub collective: Collective,
}

/// What a communication kernel does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Collective {
    /// An all-reduce, as of data-parallel gradients.
    AllReduce,
    /// An all-gather, as of sharded parameters.
    AllGather,
    /// A reduce-scatter, as of sharded gradients.
    ReduceScatter,
    /// Point-to-point transfers, of which an all-to-all consists.
    SendReceive,
    /// Any other collective, or one that the kernel's name does not give.
    Other,
}
