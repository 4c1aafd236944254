//! A finding: one cause of a slow step, with its evidence and its predicted gain.

use serde::Serialize;
use stepscope_model::Nanoseconds;
use stepscope_profile::Source;

use crate::config::AnalysisConfig;
use crate::evidence::Evidence;
use crate::location::RangeRef;
use crate::numeric::round_ns;
use crate::simulation::Prediction;

/// A finding that would save less than this fraction of the step is omitted.
pub const MIN_GAIN_FRACTION: f64 = AnalysisConfig::DEFAULT.min_gain_fraction;

/// The category of a [`Finding`]. Findings of equal gain are sorted in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    /// The host blocks on the GPU, and cannot enqueue work meanwhile.
    Sync,
    /// The GPU is idle during long host code that launches nothing.
    HostWork,
    /// The GPU is idle in many short gaps between launches.
    LaunchBound,
    /// Device memory is allocated or freed in the step.
    Allocation,
    /// A large copy uses pageable memory.
    PageableCopy,
    /// GPU code is compiled or loaded in the step.
    Compilation,
    /// Some steps take far longer than the others.
    SlowSteps,
    /// The step time rises at one step, and stays there.
    Slowdown,
    /// The operating system keeps the stepping thread from running.
    CpuContention,
    /// The other ranks wait for one rank.
    Straggler,
    /// Communication does not overlap compute.
    Communication,
    /// Copies between host and device are the bottleneck.
    CopyBound,
    /// The GPU is the bottleneck.
    GpuBound,
}

impl FindingKind {
    /// Returns whether such a finding predicts nothing, and is given only where no other is.
    pub fn is_fallback(self) -> bool {
        matches!(self, Self::CopyBound | Self::GpuBound)
    }
}

/// The limits of a predicted step time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct PredictionInterval {
    /// The shortest plausible step.
    pub low_ns: Nanoseconds,
    /// The longest plausible step.
    pub high_ns: Nanoseconds,
}

/// One cause of a slow step.
#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    /// The cause, and the measurements that show it.
    pub evidence: Evidence,
    /// The range that is chiefly responsible, if there is one.
    pub range: Option<RangeRef>,
    /// The rank of the worker in which it was found.
    pub rank: u32,
    /// That worker's mean step time.
    pub step_ns: Nanoseconds,
    /// The mean step time without the cause. It is `None` for a [fallback](FindingKind::is_fallback).
    pub predicted_step_ns: Option<Nanoseconds>,
    /// The limits of that prediction, from the variation between steps and the plausible costs of the tracer.
    pub predicted_interval: Option<PredictionInterval>,
    /// The mean step time without the causes of the earlier simulated findings either, if there are any.
    pub cumulative_step_ns: Option<Nanoseconds>,
    /// The number of steps that it rests on.
    pub step_count: u64,
    /// The tracer, framework and vendor, on which the advice depends.
    pub source: Source,
}

impl Finding {
    /// Returns the same finding with `prediction` in place of its own.
    pub(crate) fn with_prediction(self, prediction: &Prediction) -> Self {
        let interval =
            PredictionInterval { low_ns: round_ns(prediction.low_ns), high_ns: round_ns(prediction.high_ns) };
        Self {
            predicted_step_ns: Some(round_ns(prediction.step_ns)),
            predicted_interval: Some(interval),
            step_count: prediction.step_count as u64,
            ..self
        }
    }

    /// Returns its category.
    pub fn kind(&self) -> FindingKind {
        match self.evidence {
            Evidence::Sync(_) => FindingKind::Sync,
            Evidence::HostWork(_) | Evidence::LoaderWait(_) => FindingKind::HostWork,
            Evidence::LaunchBound(_) => FindingKind::LaunchBound,
            Evidence::Allocation(_) => FindingKind::Allocation,
            Evidence::PageableCopy(_) => FindingKind::PageableCopy,
            Evidence::Compilation(_) => FindingKind::Compilation,
            Evidence::CopyBound(_) => FindingKind::CopyBound,
            Evidence::SlowSteps(_) => FindingKind::SlowSteps,
            Evidence::Slowdown(_) => FindingKind::Slowdown,
            Evidence::CpuContention(_) => FindingKind::CpuContention,
            Evidence::Straggler(_) | Evidence::RotatingStraggler(_) => FindingKind::Straggler,
            Evidence::Communication(_) => FindingKind::Communication,
            Evidence::GpuBusy(_) | Evidence::GpuBacklog(_) => FindingKind::GpuBound,
        }
    }

    /// Returns the name of the responsible range.
    pub fn range_name(&self) -> Option<&str> {
        self.range.as_ref().map(RangeRef::name)
    }

    /// Returns the path of the responsible range.
    pub fn range_path(&self) -> Option<&[String]> {
        self.range.as_ref().map(|range| range.path.as_slice())
    }

    /// Returns the fraction of the step time that removing the cause would save, or 0 without a prediction.
    pub fn gain_fraction(&self) -> f64 {
        self.predicted_step_ns.map_or(0.0, |predicted| 1.0 - predicted.as_f64() / self.step_ns.as_f64().max(1.0))
    }
}
