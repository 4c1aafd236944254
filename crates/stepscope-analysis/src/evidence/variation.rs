//! The evidence of findings that compare one worker's steps with each other.

use stepscope_model::Nanoseconds;

use crate::location::Location;

/// The evidence for [`Evidence::SlowSteps`](super::Evidence::SlowSteps).
#[derive(Clone, Debug, PartialEq)]
pub struct SlowSteps {
    /// The number of slow steps in the run that have this cause.
    pub slow_step_count: u64,
    /// The number of steps in the run, without warm-up.
    pub step_count: u64,
    /// The mean duration of those slow steps.
    pub slow_step_ns: Nanoseconds,
    /// The mean duration of comparable steps that are not slow.
    pub normal_step_ns: Nanoseconds,
    /// The mean time that this cause adds to one of those slow steps.
    pub growth_ns: Nanoseconds,
    /// What the slow steps have more of.
    pub cause: SlowStepCause,
    /// Whether the extra host time could be a wait for a larger batch, which timing events cannot rule out.
    pub may_be_gpu_wait: bool,
}

/// What slow steps have more of than other steps.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SlowStepCause {
    /// None of the slow steps is in the timeline.
    Unknown,
    /// Host time in no range.
    Unattributed,
    /// More calls of a range that other steps call too.
    ExtraCalls(Location),
    /// GPU work that other steps do not launch.
    GpuWork(Location),
    /// Host time, during which the GPU is idle.
    HostTime(Location),
    /// Host time in a range that gets the next batch.
    Loading(Location),
    /// Host time in the forward pass, the backward pass or the optimizer, none of which can leave the step.
    ModelHostTime(Location),
}

/// The evidence for [`Evidence::Slowdown`](super::Evidence::Slowdown).
#[derive(Clone, Debug, PartialEq)]
pub struct Slowdown {
    /// The number of the first slower step that is in the timeline.
    pub first_step: u64,
    /// The mean time of the earlier steps, without slow steps.
    pub earlier_step_ns: Nanoseconds,
    /// The same for the steps from `first_step` on.
    pub later_step_ns: Nanoseconds,
    /// What grew, largest growth first. It is empty if the growth is spread over many ranges.
    pub locations: Vec<Location>,
    /// Whether most of the growth is host time rather than GPU work.
    pub is_on_host: bool,
}

/// The evidence for [`Evidence::CpuContention`](super::Evidence::CpuContention).
#[derive(Clone, Debug, PartialEq)]
pub struct CpuContention {
    /// The kind of delay that costs most.
    pub kind: CpuDelayKind,
    /// How long delays of all kinds lengthen the mean step.
    pub delay_ns: Nanoseconds,
    /// The number of steps that are slow only because of a delay.
    pub slow_step_count: u64,
}

/// Why the operating system kept a thread from running.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CpuDelayKind {
    /// No core was free.
    RunQueue,
    /// Its cgroup had exhausted its CPU quota.
    Throttled,
    /// Its process was stopped, as by SIGSTOP.
    Stopped,
}
