//! The timing configuration for one operation, and its result.

use std::fmt::Display;
use std::time::Duration;

use serde::Serialize;
use stepscope_core::{Attributes, Callsite, Range, is_enabled};

use crate::error::{Error, Failure};
use crate::length::Length;
use crate::sampler::{BatchRunner, Sampler, time_batch};
use crate::statistics::{SampleAccumulator, Statistics};
use crate::stream::Stream;

/// How to time an operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// The first calls, whose times are discarded. The default is 20 ms.
    pub warm_up: Length,
    /// The measured calls. The default is between 50 and 500 ms.
    pub timed: Length,
}

pub(crate) const DEFAULT_MIN_DURATION: Duration = Duration::from_millis(50);
pub(crate) const DEFAULT_MAX_DURATION: Duration = Duration::from_millis(500);

impl Default for Plan {
    fn default() -> Self {
        Self {
            warm_up: Length::of(Duration::from_millis(20)),
            timed: Length::Between { least: DEFAULT_MIN_DURATION, most: DEFAULT_MAX_DURATION },
        }
    }
}

/// The measured time per call of an operation.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Timing {
    /// The number of timed calls.
    pub calls: u64,
    /// The number of samples that they were timed in.
    pub samples: u64,
    /// The host time inside a call. For GPU work, that is the cost of launching it.
    pub host: Statistics,
    /// A call's GPU span, on whichever stream took longest in each sample. `None` without streams.
    pub gpu: Option<Statistics>,
    /// A call's span on each stream, in the order of the `streams` argument.
    pub streams: Vec<Statistics>,
}

impl Timing {
    /// Returns the time per iteration: the GPU time if there are streams, otherwise the host time.
    pub fn iteration(&self) -> &Statistics {
        self.gpu.as_ref().unwrap_or(&self.host)
    }
}

impl Plan {
    /// Times `operation`, which launches its GPU work on `streams` and need not wait for it.
    pub fn time<T>(
        &self,
        streams: &[Stream],
        mut operation: impl FnMut() -> Result<T, Failure>,
    ) -> Result<Timing, Error> {
        self.time_batches(&"benchmark", streams, &mut |call_count| time_batch(call_count, &mut operation))
    }

    /// Runs the warm-up and then the timed calls. The latter and all their GPU work lie in a range called `range_name`.
    pub(crate) fn time_batches(
        &self,
        range_name: &dyn Display,
        streams: &[Stream],
        run_batch: &mut BatchRunner<'_>,
    ) -> Result<Timing, Error> {
        static CALLSITE: Callsite = Callsite::unnamed(file!(), line!());
        for length in [self.warm_up, self.timed] {
            if let Length::Between { least, most } = length
                && least > most
            {
                return Err(Error::InvalidBounds { least, most });
            }
        }
        let mut sampler = Sampler::new(streams, run_batch);
        sampler.take_samples(self.warm_up)?;
        let range = is_enabled().then(|| Range::open(CALLSITE.named(range_name), &Attributes::DEFAULT));
        let measurements = sampler.take_samples(self.timed)?;
        drop(range);
        Ok(Timing {
            calls: measurements.host.total.call_count,
            samples: measurements.host.sample_count,
            host: measurements.host.to_statistics().ok_or(Error::NoTimedCalls)?,
            gpu: measurements.gpu.to_statistics(),
            streams: measurements.streams.iter().filter_map(SampleAccumulator::to_statistics).collect(),
        })
    }
}
