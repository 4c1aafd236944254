//! The additive breakdown of each step.
//!
//! A step's time is split into exclusive *buckets* that sum to it exactly. A bucket is an [`Activity`] and the range that
//! it belongs to. Slow steps, slowdowns, stragglers and diffs are all differences of buckets.
//!
//! A [traced] step is split by its GPU operations, and an [untraced] one by its host spans and timing events. In both,
//! host time counts only where no earlier GPU work hides it, so a range that merely waits for the GPU has none.

mod step;
mod traced;
mod untraced;

use std::collections::BTreeMap;

use rayon::prelude::*;
use stepscope_profile::{SpanIndex, Worker};

pub(crate) use self::step::{Activity, Bucket, MeanBuckets, StepBuckets};
pub(crate) use self::traced::GpuTrack;
use self::untraced::UntracedSplitter;
use crate::config::AnalysisConfig;
use crate::host_track::HostTrack;
use crate::step_selection::{select_measured_steps, select_traced_sequences};
use crate::warm_up::SteadyState;

/// The breakdowns of one worker's steps after warm-up.
#[derive(Default)]
pub(crate) struct WorkerBuckets<'a> {
    pub(crate) host_track: HostTrack,
    pub(crate) gpu_track: GpuTrack,
    /// The steps from which the step statistics come, in order.
    pub(crate) measured: Vec<StepBuckets<'a>>,
    /// The traced steps, in order. It is empty if the worker has no GPU operation.
    pub(crate) traced: Vec<StepBuckets<'a>>,
}

impl<'a> WorkerBuckets<'a> {
    /// Returns the breakdowns of each of `workers`.
    pub(crate) fn compute_all(workers: &[Worker<'a>], config: &AnalysisConfig) -> Vec<Self> {
        let spans_by_worker: Vec<_> = workers
            .par_chunk_by(|worker, next| std::ptr::eq(worker.process, next.process))
            .flat_map_iter(group_spans_by_worker)
            .collect();
        workers.par_iter().zip(spans_by_worker).map(|(worker, spans)| Self::new(worker, spans, config)).collect()
    }

    /// Splits the steps of `worker` after its warm-up. `spans` are those of its track.
    fn new(worker: &Worker<'a>, spans: Vec<SpanIndex>, config: &AnalysisConfig) -> Self {
        let Some(step_stats) = worker.step_stats() else { return Self::default() };
        let warm_up_count = SteadyState::new(step_stats).warm_up.count;
        let host_track = HostTrack::from_spans(&worker.process.timeline, spans);
        let gpu_track = GpuTrack::new(worker);
        let split_traced = |step| gpu_track.split_step(step, worker.process, &host_track, config);
        let untraced_splitter = UntracedSplitter::new(worker, &host_track, config);
        let measured = select_measured_steps(worker, warm_up_count)
            .into_par_iter()
            .map(|step| if step.traced { split_traced(step) } else { untraced_splitter.split_step(step) })
            .collect();
        let traced_steps = if gpu_track.is_empty() { Vec::new() } else { select_traced_sequences(worker).concat() };
        let traced = traced_steps.into_par_iter().map(split_traced).collect();
        Self { host_track, gpu_track, measured, traced }
    }
}

/// Returns the spans on the track of each of `workers`, which must belong to one process.
fn group_spans_by_worker(workers: &[Worker<'_>]) -> Vec<Vec<SpanIndex>> {
    let process = workers[0].process;
    let worker_indices: BTreeMap<_, _> = workers.iter().map(Worker::track).zip(0_usize..).collect();
    let find_worker = |node| worker_indices.get(&Some(process.find_track(node))).copied();
    let worker_by_node: Vec<_> = process.node_ids().map(find_worker).collect();
    let mut groups = vec![Vec::new(); workers.len()];
    for (span_index, span) in (0..).zip(&process.timeline.spans) {
        if let Some(worker_index) = worker_by_node[span.node.index()] {
            groups[worker_index].push(span_index);
        }
    }
    groups
}
