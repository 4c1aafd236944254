//! A named operation, with its variants and the inputs to time them at.

use std::time::Duration;

use crate::error::{Error, Failure};
use crate::plan::Plan;
use crate::sampler::time_batch;
use crate::stream::Stream;
use crate::sweep::{Input, Point, Sweep};

/// A named operation, with its variants and the inputs to time them at.
///
/// At each input `I` it prepares the data `D` once, outside any timing, and passes it to each variant in turn.
/// Preparing should also check that the variants agree: an error from it ends the sweep.
#[must_use]
pub struct Benchmark<'a, I, D> {
    name: String,
    inputs: Vec<TypedInput<I>>,
    prepare: Box<dyn FnMut(I) -> Result<D, Failure> + 'a>,
    bytes: Option<WorkPerCall<'a, I>>,
    flops: Option<WorkPerCall<'a, I>>,
    variants: Vec<Variant<'a, D>>,
}

/// An input, as the benchmark's closures take it and as the results show it.
struct TypedInput<I> {
    value: I,
    label: Input,
}

/// Returns the bytes or floating-point operations of one call at an input.
type WorkPerCall<'a, I> = Box<dyn Fn(I) -> usize + 'a>;
/// Calls a variant on its data the given number of times, and returns the elapsed host time.
type VariantBatchRunner<'a, D> = Box<dyn FnMut(&mut D, u64) -> Result<Duration, Failure> + 'a>;

struct Variant<'a, D> {
    name: String,
    streams: Vec<Stream>,
    run_batch: VariantBatchRunner<'a, D>,
}

impl<'a, D> Benchmark<'a, usize, D> {
    /// Creates a sweep over problem sizes.
    pub fn sizes(
        name: impl Into<String>,
        sizes: impl IntoIterator<Item = usize>,
        prepare: impl FnMut(usize) -> Result<D, Failure> + 'a,
    ) -> Self {
        Self::new(
            name.into(),
            sizes.into_iter().map(|size| TypedInput { value: size, label: Input::Size(size) }).collect(),
            prepare,
        )
    }
}

impl<'a, const N: usize, D> Benchmark<'a, [usize; N], D> {
    /// Creates a sweep over launch configurations for the same work, such as `[blocks, threads]`.
    pub fn shapes(
        name: impl Into<String>,
        shapes: impl IntoIterator<Item = [usize; N]>,
        prepare: impl FnMut([usize; N]) -> Result<D, Failure> + 'a,
    ) -> Self {
        Self::new(
            name.into(),
            shapes.into_iter().map(|shape| TypedInput { value: shape, label: Input::Shape(shape.into()) }).collect(),
            prepare,
        )
    }
}

impl<'a, I: Copy, D> Benchmark<'a, I, D> {
    fn new(name: String, inputs: Vec<TypedInput<I>>, prepare: impl FnMut(I) -> Result<D, Failure> + 'a) -> Self {
        Self { name, inputs, prepare: Box::new(prepare), bytes: None, flops: None, variants: Vec::new() }
    }

    /// Sets the bytes that one call reads and writes, from which GB/s is computed.
    pub fn bytes(self, bytes: impl Fn(I) -> usize + 'a) -> Self {
        Self { bytes: Some(Box::new(bytes)), ..self }
    }

    /// Sets the floating-point operations per call, from which GFLOP/s is computed.
    pub fn flops(self, flops: impl Fn(I) -> usize + 'a) -> Self {
        Self { flops: Some(Box::new(flops)), ..self }
    }

    /// Adds one implementation of the operation, which launches its GPU work on `streams`.
    pub fn variant<T>(
        mut self,
        name: impl Into<String>,
        streams: &[Stream],
        mut operation: impl FnMut(&mut D) -> Result<T, Failure> + 'a,
    ) -> Self {
        let run_batch = Box::new(move |data: &mut D, call_count| time_batch(call_count, || operation(data)));
        self.variants.push(Variant { name: name.into(), streams: streams.to_vec(), run_batch });
        self
    }

    /// Times each variant at each input.
    pub fn run(&mut self, plan: &Plan) -> Result<Sweep, Error> {
        let SweepOutcome { sweep, error } = self.run_up_to(usize::MAX, plan);
        error.map_or(Ok(sweep), Err)
    }

    /// Appends the points of each input to `points`, and stops at the first error.
    fn append_points(&mut self, points: &mut Vec<Point>, plan: &Plan) -> Result<(), Error> {
        for TypedInput { value, label } in &self.inputs {
            let mut data = (self.prepare)(*value).map_err(|error| Error::Point {
                point_name: format!("{}/{label}", self.name),
                error: Box::new(Error::Operation(error)),
            })?;
            let mut input_points = Vec::new();
            for Variant { name, streams, run_batch } in &mut self.variants {
                let point_name = format!("{}/{name}/{label}", self.name);
                let timing = plan
                    .time_batches(&point_name, streams, &mut |call_count| run_batch(&mut data, call_count))
                    .map_err(|error| Error::Point { point_name, error: Box::new(error) })?;
                let compute_rate = |work_per_call: &Option<WorkPerCall<'_, I>>| {
                    let rate = work_per_call.as_ref()?(*value) as f64 * 1e9 / timing.iteration().median_ns;
                    rate.is_finite().then_some(rate)
                };
                input_points.push(Point {
                    input: label.clone(),
                    variant: name.clone(),
                    fastest: false,
                    bytes_per_second: compute_rate(&self.bytes),
                    flops_per_second: compute_rate(&self.flops),
                    timing,
                });
            }
            if let Some(point) = input_points.iter_mut().min_by(|a, b| a.cmp_time(b)) {
                point.fastest = true;
            }
            points.extend(input_points);
        }
        Ok(())
    }
}

/// The result of a sweep that may have ended early.
pub(crate) struct SweepOutcome {
    /// The points of the inputs that were completed.
    pub(crate) sweep: Sweep,
    /// The error that ended the sweep, if any.
    pub(crate) error: Option<Error>,
}

/// A type-erased [`Benchmark`].
pub(crate) trait AnyBenchmark {
    fn name(&self) -> &str;

    /// Removes the sizes above `max_size`, and times each variant at each remaining input.
    fn run_up_to(&mut self, max_size: usize, plan: &Plan) -> SweepOutcome;
}

impl<I: Copy, D> AnyBenchmark for Benchmark<'_, I, D> {
    fn name(&self) -> &str {
        &self.name
    }

    fn run_up_to(&mut self, max_size: usize, plan: &Plan) -> SweepOutcome {
        self.inputs.retain(|input| input.label.size().is_none_or(|size| size <= max_size));
        let mut points = Vec::new();
        let error = self.append_points(&mut points, plan).err();
        SweepOutcome { sweep: Sweep { name: self.name.clone(), points }, error }
    }
}
