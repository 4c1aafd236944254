//! The results of one benchmark.

use std::cmp::Ordering;
use std::fmt;

use serde::Serialize;

use crate::plan::Timing;

/// What a sweep varies.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Input {
    /// A problem size.
    Size(usize),
    /// A launch configuration for the same work, such as blocks and threads.
    Shape(Vec<usize>),
}

impl Input {
    pub(crate) fn size(&self) -> Option<usize> {
        if let Self::Size(size) = *self { Some(size) } else { None }
    }
}

impl fmt::Display for Input {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Size(size) => size.fmt(f),
            Self::Shape(shape) => shape.iter().map(usize::to_string).collect::<Vec<_>>().join("×").fmt(f),
        }
    }
}

/// One variant at one input.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Point {
    /// The problem size or launch configuration.
    pub input: Input,
    /// The variant's name.
    pub variant: String,
    /// Whether it is the fastest variant at this input.
    pub fastest: bool,
    /// The throughput at the median time, if the benchmark specifies its bytes.
    pub bytes_per_second: Option<f64>,
    /// The throughput at the median time, if the benchmark specifies its floating-point operations.
    pub flops_per_second: Option<f64>,
    /// The measured times.
    #[serde(flatten)]
    pub timing: Timing,
}

impl Point {
    /// Returns the median time of an iteration, by which points are compared.
    pub fn median_ns(&self) -> f64 {
        self.timing.iteration().median_ns
    }

    /// Compares by median time, and then by mean, because close medians fall in the same histogram bucket.
    pub(crate) fn cmp_time(&self, other: &Self) -> Ordering {
        let left = self.timing.iteration();
        let right = other.timing.iteration();
        left.median_ns.total_cmp(&right.median_ns).then(left.mean_ns.total_cmp(&right.mean_ns))
    }
}

/// The results of one benchmark. It displays as a table, and serialises as JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Sweep {
    /// The benchmark's name.
    pub name: String,
    /// The points, ordered by input and then by variant.
    pub points: Vec<Point>,
}

impl Sweep {
    /// Returns the fastest variant at each input.
    pub fn fastest(&self) -> impl Iterator<Item = &Point> {
        self.points.iter().filter(|point| point.fastest)
    }

    /// Returns the fastest point among launch configurations, or `None` among sizes, whose times are not comparable.
    pub fn best_shape(&self) -> Option<&Point> {
        self.fastest().min_by(|a, b| a.cmp_time(b)).filter(|point| point.input.size().is_none())
    }

    /// Returns the heading of the input column or axis.
    pub(crate) fn input_heading(&self) -> &'static str {
        if self.best_shape().is_some() { "shape" } else { "size" }
    }
}
