//! A heatmap of workers against steps.
//!
//! A row covers one or more consecutive workers, and a column one or more consecutive steps. Each *layer* holds one
//! time for every cell. The first layer is the step time. Ranks that wait for each other all have the same step time,
//! so the phases that vary most have layers too.

use rayon::prelude::*;
use serde::Serialize;
use stepscope_analysis::metrics::{StepMetrics, WorkerMetrics};
use stepscope_analysis::step_selection::{get_first_step_number, sum_host_time_by_step};
use stepscope_analysis::{Analysis, FindingKind};
use stepscope_model::Nanoseconds;
use stepscope_profile::Worker;

use super::escape::escape_name;

const MAX_ROWS: usize = 1024;
const MAX_COLUMNS: usize = 256;
const MAX_CELLS: usize = 32_768;
const MAX_PHASE_LAYERS: usize = 3;

#[derive(Serialize)]
pub(super) struct Heatmap {
    rows: Vec<RankRange>,
    first_step: u64,
    steps_per_column: u64,
    layers: Vec<Layer>,
    /// The index of the layer to show first: the straggler's phase, if that is the top finding.
    initial_layer: usize,
}

/// The ranks of one row, both inclusive.
#[derive(Serialize)]
struct RankRange {
    first: u32,
    last: u32,
}

#[derive(Serialize)]
struct Layer {
    title: String,
    /// The mean time per step, by row and column. A row of several workers has their maximum.
    cells: Vec<Vec<Option<Nanoseconds>>>,
}

/// A mean time over consecutive steps.
struct Sample {
    first_step: u64,
    step_count: u64,
    mean: Nanoseconds,
}

/// The mapping from workers to rows and from steps to columns.
struct Grid {
    workers_per_row: usize,
    first_step: u64,
    steps_per_column: u64,
    column_count: usize,
}

impl Heatmap {
    /// Returns `None` unless at least two of `workers`, from which `analysis` was created, have steps.
    pub(super) fn new(workers: &[Worker<'_>], analysis: &Analysis) -> Option<Self> {
        let with_steps = workers.iter().zip(&analysis.workers).filter(|(_, metrics)| metrics.steps.count > 0);
        let (workers, metrics): (Vec<_>, Vec<_>) = with_steps.unzip();
        if workers.len() < 2 {
            return None;
        }
        let step_times: Vec<_> = workers.par_iter().map(|worker| sample_step_times(worker)).collect();
        let grid = Grid::new(&step_times)?;
        let mut layers = vec![grid.build_layer("Step time".into(), &step_times)];
        let mut initial_layer = 0;
        let straggler = analysis.findings.first().filter(|finding| finding.kind() == FindingKind::Straggler);
        for phase in analysis.spreads.iter().take(MAX_PHASE_LAYERS) {
            if straggler.and_then(|finding| finding.range_path()).is_some_and(|path| path.contains(&phase.name)) {
                initial_layer = layers.len();
            }
            let phase_times: Vec<_> = workers
                .par_iter()
                .zip(&metrics)
                .map(|(worker, metrics)| sample_phase_times(worker, metrics, &phase.name))
                .collect();
            layers.push(grid.build_layer(format!("Host in {}", escape_name(&phase.name)), &phase_times));
        }
        let rows = metrics
            .chunks(grid.workers_per_row)
            .map(|row| RankRange { first: row[0].rank, last: row[row.len() - 1].rank });
        Some(Self {
            rows: rows.collect(),
            first_step: grid.first_step,
            steps_per_column: grid.steps_per_column,
            layers,
            initial_layer,
        })
    }
}

impl Grid {
    /// Returns the finest grid within the limits that covers each worker's `samples`, or `None` if there are none.
    fn new(samples: &[Vec<Sample>]) -> Option<Self> {
        let first_step = samples.iter().flatten().map(|sample| sample.first_step).min()?;
        let end_step =
            samples.iter().flatten().map(|sample| sample.first_step.saturating_add(sample.step_count)).max()?;
        let step_count = end_step - first_step;
        let workers_per_row = samples.len().div_ceil(MAX_ROWS);
        let max_columns = (MAX_CELLS / samples.len().div_ceil(workers_per_row)).min(MAX_COLUMNS);
        let steps_per_column = step_count.div_ceil(max_columns as u64).max(1);
        Some(Self {
            workers_per_row,
            first_step,
            steps_per_column,
            column_count: step_count.div_ceil(steps_per_column) as usize,
        })
    }

    /// Builds a layer from each worker's `samples`.
    fn build_layer(&self, title: String, samples: &[Vec<Sample>]) -> Layer {
        let build_row = |workers: &[Vec<Sample>]| {
            let means: Vec<_> = workers.iter().map(|samples| self.compute_column_means(samples)).collect();
            (0..self.column_count).map(|column| means.iter().filter_map(|means| means[column]).max()).collect()
        };
        Layer { title, cells: samples.chunks(self.workers_per_row).map(build_row).collect() }
    }

    /// Returns, for each column, the weighted mean of the `samples` that overlap it.
    fn compute_column_means(&self, samples: &[Sample]) -> Vec<Option<Nanoseconds>> {
        #[derive(Clone, Default)]
        struct ColumnSum {
            total_ns: f64,
            step_count: f64,
        }
        let mut sums = vec![ColumnSum::default(); self.column_count];
        for sample in samples {
            let Some(offset) = sample.first_step.checked_sub(self.first_step) else { continue };
            let first_column = (offset / self.steps_per_column) as usize;
            let last_column = (offset.saturating_add(sample.step_count.max(1) - 1) / self.steps_per_column) as usize;
            for sum in sums.iter_mut().take(last_column.saturating_add(1)).skip(first_column) {
                sum.total_ns += sample.mean.as_f64() * sample.step_count as f64;
                sum.step_count += sample.step_count as f64;
            }
        }
        sums.iter()
            .map(|sum| (sum.step_count > 0.0).then(|| Nanoseconds::from_f64(sum.total_ns / sum.step_count)))
            .collect()
    }
}

/// Returns the worker's step times over the whole run, at the resolution of its profile.
fn sample_step_times(worker: &Worker<'_>) -> Vec<Sample> {
    let first_number = get_first_step_number(worker);
    let points = worker.step_stats().map_or_default(|steps| StepMetrics::downsample(steps, usize::MAX));
    let samples = points.into_iter().map(|point| Sample {
        first_step: first_number.saturating_add(point.first),
        step_count: point.count,
        mean: point.mean,
    });
    samples.collect()
}

/// Returns the host time of the phase called `phase_name` in each of the worker's detailed steps.
fn sample_phase_times(worker: &Worker<'_>, metrics: &WorkerMetrics, phase_name: &str) -> Vec<Sample> {
    let mut rows = metrics.breakdown.iter().flat_map(|breakdown| &breakdown.rows);
    let row = rows.find(|row| row.is_phase() && row.name.as_deref() == Some(phase_name));
    let Some(node) = row.and_then(|row| row.node) else { return Vec::new() };
    let times = sum_host_time_by_step(worker, &worker.process.get_name_path(node));
    times.into_iter().map(|(step_number, time)| Sample { first_step: step_number, step_count: 1, mean: time }).collect()
}
