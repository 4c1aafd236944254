//! The sampling loop.
//!
//! A *sample* is a batch of consecutive calls, timed by two readings of the host clock and by two events on each
//! stream. It is *pending* from its launch until its events have been read.
//!
//! Waiting for each sample would leave the GPU idle until the next launch, and the next sample would count that latency
//! as kernel time. So up to [`MAX_PENDING_SAMPLES`] are pending at once: enough to keep the GPU busy, and too few to
//! fill the driver's queue and block a launch.

use std::collections::VecDeque;
use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::error::{Error, Failure};
use crate::length::Length;
use crate::statistics::{Sample, SampleAccumulator};
use crate::stream::{EventSlots, Stream};

/// The batch size is chosen so that a sample lasts at least this long, which makes the cost of its events negligible.
const TARGET_SAMPLE_DURATION: Duration = Duration::from_micros(100);
/// Bounds the batch size after a sample that a coarse clock measured as zero.
const MAX_BATCH_GROWTH_FACTOR: u64 = 8;
const MAX_PENDING_SAMPLES: usize = 4;
const MIN_SAMPLE_COUNT: u64 = 10;
const MAX_RELATIVE_STANDARD_ERROR: f64 = 0.01;

/// Calls an operation the given number of times, and returns the elapsed host time.
pub(crate) type BatchRunner<'a> = dyn FnMut(u64) -> Result<Duration, Failure> + 'a;

/// Calls `operation` `call_count` times, and returns the elapsed host time.
///
/// This is the only loop that is monomorphized per operation, so that a short operation is inlined into it.
pub(crate) fn time_batch<T>(
    call_count: u64,
    mut operation: impl FnMut() -> Result<T, Failure>,
) -> Result<Duration, Failure> {
    let start_time = Instant::now();
    for _ in 0..call_count {
        // The inner `black_box` prevents the compiler from hoisting the call out of the loop.
        black_box(black_box(&mut operation)()?);
    }
    Ok(start_time.elapsed())
}

/// The completed samples, accumulated separately for each clock.
#[derive(Default)]
pub(crate) struct Measurements {
    pub(crate) host: SampleAccumulator,
    /// The maximum over the streams in each sample.
    pub(crate) gpu: SampleAccumulator,
    pub(crate) streams: Vec<SampleAccumulator>,
}

impl Measurements {
    /// Returns whether the mean GPU time, or without streams the mean host time, is precise enough to stop.
    fn has_converged(&self) -> bool {
        let samples = if self.streams.is_empty() { &self.host } else { &self.gpu };
        samples.sample_count >= MIN_SAMPLE_COUNT && samples.has_relative_error_within(MAX_RELATIVE_STANDARD_ERROR)
    }
}

/// A sample whose events the streams may not have reached.
struct PendingSample {
    host: Sample,
    slots: EventSlots,
}

/// Takes samples of one operation. The batch size carries over from one run to the next.
pub(crate) struct Sampler<'a, 'b> {
    streams: &'a [Stream],
    run_batch: &'a mut BatchRunner<'b>,
    pending: VecDeque<PendingSample>,
    launched_sample_count: usize,
    /// The most recent completed sample, with the longest of its host and stream durations.
    last_completed: Option<Sample>,
}

impl<'a, 'b> Sampler<'a, 'b> {
    pub(crate) fn new(streams: &'a [Stream], run_batch: &'a mut BatchRunner<'b>) -> Self {
        Self { streams, run_batch, pending: VecDeque::new(), launched_sample_count: 0, last_completed: None }
    }

    /// Takes samples for `length`, waits for all of them, and returns their measurements.
    pub(crate) fn take_samples(&mut self, length: Length) -> Result<Measurements, Error> {
        let mut measurements = Measurements::default();
        measurements.streams.resize_with(self.streams.len(), SampleAccumulator::default);
        let start_time = Instant::now();
        let mut launched_call_count = 0;
        loop {
            let batch_size = match length {
                Length::Calls(call_count) => {
                    let remaining_call_count = call_count - launched_call_count;
                    self.compute_batch_size().min(call_count.div_ceil(MIN_SAMPLE_COUNT)).min(remaining_call_count)
                }
                Length::Between { least, most } => {
                    // The estimate may come from one cold call, so it only pauses launching and never ends the run.
                    while !self.pending.is_empty() && start_time.elapsed() + self.estimate_pending_duration() >= most {
                        self.complete_oldest_sample(&mut measurements)?;
                    }
                    let elapsed = start_time.elapsed();
                    let is_done = elapsed >= most || (elapsed >= least && measurements.has_converged());
                    if is_done && launched_call_count > 0 { 0 } else { self.compute_batch_size() }
                }
            };
            if batch_size == 0 {
                break;
            }
            self.launch_sample(batch_size)?;
            launched_call_count += batch_size;
            // The pending duration cannot be estimated until one sample has completed.
            if self.pending.len() == MAX_PENDING_SAMPLES || self.streams.is_empty() || self.last_completed.is_none() {
                self.complete_oldest_sample(&mut measurements)?;
            }
        }
        while !self.pending.is_empty() {
            self.complete_oldest_sample(&mut measurements)?;
        }
        Ok(measurements)
    }

    /// Returns the number of calls that would take [`TARGET_SAMPLE_DURATION`] at the last completed sample's rate.
    fn compute_batch_size(&self) -> u64 {
        let Some(Sample { call_count, duration }) = self.last_completed else { return 1 };
        let batch_size =
            (TARGET_SAMPLE_DURATION.as_nanos() as f64 * call_count as f64 / duration.as_nanos() as f64).ceil();
        (batch_size as u64).clamp(1, call_count.saturating_mul(MAX_BATCH_GROWTH_FACTOR))
    }

    /// Returns the time that the pending samples would take at the last completed sample's rate.
    fn estimate_pending_duration(&self) -> Duration {
        let call_count: u64 = self.pending.iter().map(|sample| sample.host.call_count).sum();
        let ns_per_call = self.last_completed.and_then(Sample::ns_per_call).unwrap_or(0.0);
        Duration::from_nanos((ns_per_call * call_count as f64) as u64)
    }

    /// Makes `call_count` calls between two events on each stream, and adds the sample to the pending queue.
    fn launch_sample(&mut self, call_count: u64) -> Result<(), Error> {
        let start_slot = 2 * (self.launched_sample_count % MAX_PENDING_SAMPLES);
        let slots = EventSlots { start: start_slot, end: start_slot + 1 };
        let record_events = |slot| self.streams.iter().try_for_each(|stream| stream.record_event(slot));
        record_events(slots.start)?;
        let duration = (self.run_batch)(call_count).map_err(Error::Operation)?;
        record_events(slots.end)?;
        self.launched_sample_count += 1;
        self.pending.push_back(PendingSample { host: Sample { call_count, duration }, slots });
        Ok(())
    }

    /// Waits for the oldest pending sample, and adds it to `measurements`.
    fn complete_oldest_sample(&mut self, measurements: &mut Measurements) -> Result<(), Error> {
        let Some(PendingSample { host, slots }) = self.pending.pop_front() else { return Ok(()) };
        let mut max_stream_duration = None;
        for (stream, accumulator) in self.streams.iter().zip(&mut measurements.streams) {
            let duration = stream.wait_for_duration(slots)?;
            accumulator.add(Sample { duration, ..host });
            max_stream_duration = max_stream_duration.max(Some(duration));
        }
        measurements.host.add(host);
        if let Some(duration) = max_stream_duration {
            measurements.gpu.add(Sample { duration, ..host });
        }
        let duration = host.duration.max(max_stream_duration.unwrap_or_default());
        self.last_completed = Some(Sample { duration, ..host });
        Ok(())
    }
}
