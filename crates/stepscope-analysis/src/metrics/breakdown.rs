//! The mean step after warm-up, as a tree of rows whose shares sum to 1.
//!
//! The tree has two roots: the step's own range, and the time between steps. A row's *share* is its fraction of the
//! step time. It is split among the row's children in proportion to their host times or, if the GPU runs behind the
//! host, their GPU spans; that choice is the *basis*. The remainder is the row's *self time*, which is a child row too.

use std::collections::BTreeMap;

use serde::Serialize;
use stepscope_model::{DurationSum, Nanoseconds, NodeId};
use stepscope_profile::{Process, Worker};

use super::steps::StepMetrics;
use crate::config::AnalysisConfig;
use crate::numeric::round_ns;
use crate::statistics::{Moments, Sample};

/// The mean step after warm-up, split by range.
#[derive(Clone, Debug)]
pub struct StepBreakdown {
    /// The times from which the shares are computed.
    pub basis: ShareBasis,
    /// How long after the host the GPU reached the end of a range, on average.
    pub queue_lag_ns: Option<Nanoseconds>,
    /// In depth-first order, starting with the step's own row. The shares of a row's children sum to its own.
    pub rows: Vec<BreakdownRow>,
}

/// The times from which shares are computed: those of the side that is the bottleneck.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ShareBasis {
    /// Host times. The GPU keeps up with the host, or was not measured.
    Host,
    /// GPU spans. The host runs ahead, so its times show only where it happened to block.
    GpuSpan,
}

/// What a row represents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum RowKind {
    /// A range, or the step itself.
    Range,
    /// The time from one step's end to the next one's start.
    BetweenSteps,
    /// The part of the parent row that is outside all its child ranges.
    #[serde(rename = "no_range")]
    SelfTime,
}

/// One part of the mean step.
#[derive(Clone, Debug, Serialize)]
pub struct BreakdownRow {
    /// The number of its ancestors.
    pub depth: usize,
    /// What it represents.
    pub kind: RowKind,
    /// The range's name. It is `None` for the other kinds, which `stepscope-report` labels.
    #[serde(skip)]
    pub name: Option<String>,
    /// The range's color, as ARGB.
    pub color: Option<u32>,
    /// The range's call count in the whole input.
    pub calls: Option<u64>,
    /// The host time per step.
    pub host_ns: Nanoseconds,
    /// The GPU span per step. Sampled spans whose sum exceeds their parent's are scaled down to fit it.
    pub gpu_span_ns: Option<Nanoseconds>,
    /// The GPU busy time per traced step.
    pub gpu_busy_ns: Option<Nanoseconds>,
    /// The number of kernels per traced step.
    pub kernels: Option<f64>,
    /// Its fraction of the step time.
    pub share: f64,
    /// The range's call tree node.
    #[serde(skip)]
    pub node: Option<NodeId>,
}

impl BreakdownRow {
    /// Returns whether it is a range directly inside the step, or directly between steps.
    pub fn is_phase(&self) -> bool {
        self.depth == 1 && self.kind == RowKind::Range
    }
}

impl StepBreakdown {
    /// Returns `None` if the worker has no measured step.
    pub(super) fn new(worker: &Worker<'_>, steps: &StepMetrics, config: &AnalysisConfig) -> Option<Self> {
        let process = worker.process;
        let step_node = worker.step?;
        let step_ns = steps.mean_ns?.as_f64();
        let mut costs = compute_costs_per_step(worker, steps.warm_up.count)?;
        let mut children = BTreeMap::<_, Vec<_>>::new();
        let mut queue_lag = DurationSum::default();
        for &node in costs.keys() {
            if node != step_node {
                let parent = process.ancestors(node).skip(1).find(|ancestor| costs.contains_key(ancestor));
                children.entry(parent).or_default().push(node);
            }
            if let Some(totals) = process.totals(node) {
                queue_lag += DurationSum { count: totals.gpu_samples.count, total: totals.gpu_end_lag };
            }
        }

        // The few sampled steps may be unrepresentative. The step's GPU span is at least the sum of its children's,
        // which are sampled independently, and at most the step time less the spans of the ranges between steps.
        let sum_child_spans = |parent| -> f64 {
            children.get(&parent).into_iter().flatten().filter_map(|child| costs[child].gpu_span_ns).sum()
        };
        let min_span_ns = sum_child_spans(Some(step_node));
        let max_span_ns = (step_ns - sum_child_spans(None)).max(0.0);
        let step_cost = costs.get_mut(&step_node)?;
        step_cost.gpu_span_ns = step_cost.gpu_span_ns.map(|span| span.max(min_span_ns).min(max_span_ns));
        let step_cost = *step_cost;

        let gpu_is_behind = step_cost.gpu_span_ns.is_some() && is_gpu_behind(process, &costs, step_ns, config);
        let basis = if gpu_is_behind { ShareBasis::GpuSpan } else { ShareBasis::Host };

        let mut builder = TreeBuilder { process, basis, costs, children, rows: Vec::new() };
        let step_share = (step_cost.weight(basis) / step_ns.max(1.0)).min(1.0);
        builder.push_subtree(RowKind::Range, Some(step_node), step_cost, 0, step_share);
        // The mean of all steps, less that of a sample of their GPU spans, would be mostly sampling error.
        let has_all_gpu_spans =
            process.totals(step_node).is_some_and(|totals| totals.gpu_samples.count >= totals.in_steps.count);
        let between_steps =
            Cost { call_count: 0.0, host_ns: step_ns, gpu_span_ns: has_all_gpu_spans.then_some(step_ns) }
                .subtract(step_cost);
        builder.push_subtree(RowKind::BetweenSteps, None, between_steps, 0, 1.0 - step_share);
        Some(Self { basis, queue_lag_ns: queue_lag.mean_ns().map(Nanoseconds::from_f64), rows: builder.rows })
    }

    /// Returns the row of the range `node`.
    pub fn find_row(&self, node: NodeId) -> Option<&BreakdownRow> {
        self.rows.iter().find(|row| row.node == Some(node))
    }
}

/// Returns whether the GPU runs behind the host for much of the step, so that host times misplace its cost.
///
/// Each range's mean queue lag is weighted by its GPU span, since one long kernel matters more than many short ones.
fn is_gpu_behind(process: &Process, costs: &BTreeMap<NodeId, Cost>, step_ns: f64, config: &AnalysisConfig) -> bool {
    let lags = costs.iter().filter_map(|(&node, cost)| {
        let totals = process.totals(node)?;
        let lag_ns = DurationSum { count: totals.gpu.count, total: totals.gpu_end_lag }.mean_ns()?;
        Some(Sample { value: lag_ns, weight: cost.gpu_span_ns? })
    });
    Moments::new(lags).mean > config.max_launch_latency.as_f64().max(config.min_cause_fraction * step_ns)
}

/// The mean calls and times of one row per step.
#[derive(Clone, Copy)]
struct Cost {
    call_count: f64,
    host_ns: f64,
    gpu_span_ns: Option<f64>,
}

impl Cost {
    /// Returns the time to which its share is proportional.
    fn weight(self, basis: ShareBasis) -> f64 {
        self.gpu_span_ns.filter(|_| basis == ShareBasis::GpuSpan).unwrap_or(self.host_ns)
    }

    /// Returns the times that remain without `part`, clamped at zero. The result has no calls.
    fn subtract(self, part: Self) -> Self {
        Self {
            call_count: 0.0,
            host_ns: (self.host_ns - part.host_ns).max(0.0),
            gpu_span_ns: self.gpu_span_ns.zip(part.gpu_span_ns).map(|(whole, part)| (whole - part).max(0.0)),
        }
    }
}

/// One range's totals in the steps after warm-up.
struct SteadyTotals {
    host: DurationSum,
    gpu_spans: DurationSum,
}

/// Returns the cost of each range of the stepping thread that has calls in the steps after the first `warm_up_count`.
fn compute_costs_per_step(worker: &Worker<'_>, warm_up_count: u64) -> Option<BTreeMap<NodeId, Cost>> {
    let process = worker.process;
    let step_node = worker.step?;
    // Only training steps have separate totals for the calls that lie in or between them.
    let has_training_totals = process.totals(step_node)?.in_steps.count > 0;
    let get_steady_totals = |node: NodeId| {
        let totals = process.totals(node)?;
        if !has_training_totals && !process.is_in_subtree(node, step_node) {
            return None;
        }
        let mut host = if has_training_totals { totals.in_steps } else { totals.host };
        let mut gpu_spans = totals.gpu;
        let warm_up = totals.sum_initial_steps(warm_up_count);
        host -= warm_up.in_steps;
        gpu_spans -= warm_up.gpu;
        (host.count > 0).then_some(SteadyTotals { host, gpu_spans })
    };
    let step_count = get_steady_totals(step_node)?.host.count as f64;
    let mut costs = BTreeMap::new();
    for node in process.node_ids() {
        let kind = process.node(node).kind;
        let is_other_step = kind.is_step() && node != step_node;
        if !kind.is_range() || is_other_step || Some(process.find_track(node)) != worker.track() {
            continue;
        }
        let Some(SteadyTotals { host, gpu_spans }) = get_steady_totals(node) else { continue };
        let cost = Cost {
            call_count: host.count as f64 / step_count,
            host_ns: host.total.as_f64() / step_count,
            // The calls that were timed on the GPU are a sample of all calls.
            gpu_span_ns: gpu_spans.mean_ns().map(|mean| mean * host.count as f64 / step_count),
        };
        costs.insert(node, cost);
    }
    Some(costs)
}

struct TreeBuilder<'a> {
    process: &'a Process,
    basis: ShareBasis,
    costs: BTreeMap<NodeId, Cost>,
    /// The child ranges of each range. Those between steps are under `None`.
    children: BTreeMap<Option<NodeId>, Vec<NodeId>>,
    rows: Vec<BreakdownRow>,
}

impl TreeBuilder<'_> {
    /// Appends a row and its descendants, and splits its `share` among its children and its self time.
    fn push_subtree(&mut self, kind: RowKind, node: Option<NodeId>, cost: Cost, depth: usize, share: f64) {
        self.push_row(kind, node, cost, depth, share);
        let children = self.children.remove(&node).unwrap_or_default();
        // The step has a self time row even if it has no child ranges.
        let is_step = depth == 0 && kind == RowKind::Range;
        if children.is_empty() && !is_step {
            return;
        }
        // Sampled spans may sum to more than their parent's, and are then scaled down.
        let child_span_sum: f64 = children.iter().filter_map(|child| self.costs[child].gpu_span_ns).sum();
        let span_scale = cost.gpu_span_ns.map_or(1.0, |parent_span| (parent_span / child_span_sum).min(1.0));
        let scale_span = |cost: Cost| Cost { gpu_span_ns: cost.gpu_span_ns.map(|span| span * span_scale), ..cost };
        let child_costs: Vec<Cost> = children.iter().map(|child| scale_span(self.costs[child])).collect();
        let child_weight_sum: f64 = child_costs.iter().map(|child| child.weight(self.basis)).sum();
        let total_weight = child_weight_sum.max(cost.weight(self.basis)).max(f64::MIN_POSITIVE);

        let mut self_cost = cost;
        for (child, child_cost) in children.into_iter().zip(child_costs) {
            let child_share = share * child_cost.weight(self.basis) / total_weight;
            self.push_subtree(RowKind::Range, Some(child), child_cost, depth + 1, child_share);
            self_cost = self_cost.subtract(child_cost);
        }
        self.push_row(RowKind::SelfTime, None, self_cost, depth + 1, share * (1.0 - child_weight_sum / total_weight));
    }

    fn push_row(&mut self, kind: RowKind, node: Option<NodeId>, cost: Cost, depth: usize, share: f64) {
        let range = node.map(|node| self.process.node(node));
        let busy = node.and_then(|node| self.process.gpu_busy.get(&node));
        let traced_call_count = busy.map_or(1, |busy| busy.call_count.max(1)) as f64;
        let per_step = |traced_total: f64| traced_total / traced_call_count * cost.call_count;
        self.rows.push(BreakdownRow {
            depth,
            kind,
            name: range.map(|range| range.name.clone()),
            color: range.and_then(|range| range.argb),
            calls: node.and_then(|node| self.process.totals(node)).map(|totals| totals.host.count),
            host_ns: round_ns(cost.host_ns),
            gpu_span_ns: cost.gpu_span_ns.map(round_ns),
            gpu_busy_ns: busy.map(|busy| round_ns(per_step(busy.busy_time.as_f64()))),
            kernels: busy.map(|busy| per_step(busy.kernels.count as f64)),
            share,
            node,
        });
    }
}
