//! The command line of a suite.

use std::num::NonZeroU64;
use std::path::PathBuf;
use std::time::Duration;

use humantime::parse_duration;

use crate::length::Length;
use crate::plan::{DEFAULT_MAX_DURATION, DEFAULT_MIN_DURATION, Plan};

/// Times operations on the host and on the GPU.
#[derive(Clone, Debug, Default, clap::Parser)]
pub struct Options {
    /// The benchmarks to run [default: all].
    #[arg(value_name = "NAME")]
    pub(crate) names: Vec<String>,
    /// Print the benchmarks' names, and run nothing.
    #[arg(long)]
    pub(crate) list: bool,
    /// Skip sizes above SIZE.
    #[arg(long, value_name = "SIZE")]
    pub(crate) up_to: Option<usize>,
    /// The untimed calls at each point, as a count or a duration [default: 20ms].
    #[arg(long, value_name = "COUNT|DURATION", value_parser = parse_length)]
    warm_up: Option<Length>,
    /// Time exactly this many calls at each point.
    #[arg(long, value_name = "COUNT", conflicts_with_all = ["least", "most"])]
    repeat: Option<NonZeroU64>,
    /// Time each point for at least this long [default: 50ms].
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    least: Option<Duration>,
    /// Stop timing a point after this long, even if it is noisy [default: 500ms].
    #[arg(long, value_name = "DURATION", value_parser = parse_duration)]
    most: Option<Duration>,
    /// Print JSON instead of tables.
    #[arg(long)]
    pub(crate) json: bool,
    /// Plot each benchmark's variants in DIR/NAME.svg.
    #[arg(long, value_name = "DIR")]
    pub(crate) plot: Option<PathBuf>,
    /// `cargo bench` passes this.
    #[arg(long, hide = true)]
    bench: bool,
}

/// Parses a call count such as `10`, or a duration such as `50ms`.
fn parse_length(text: &str) -> Result<Length, &'static str> {
    if let Ok(call_count) = text.parse() {
        return Ok(Length::Calls(call_count));
    }
    parse_duration(text).map(Length::of).map_err(|_| "expected a count or a duration, such as 10 or 50ms")
}

impl Options {
    /// Returns the plan that the flags specify. If only one bound is given, the other's default is clamped to it.
    pub(crate) fn to_plan(&self) -> Plan {
        let least = self.least.unwrap_or(DEFAULT_MIN_DURATION.min(self.most.unwrap_or(DEFAULT_MAX_DURATION)));
        let most = self.most.unwrap_or(DEFAULT_MAX_DURATION.max(least));
        Plan {
            warm_up: self.warm_up.unwrap_or(Plan::default().warm_up),
            timed: self.repeat.map_or(Length::Between { least, most }, |count| Length::Calls(count.get())),
        }
    }
}
