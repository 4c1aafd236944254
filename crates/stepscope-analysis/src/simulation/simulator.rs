//! Simulation of an [`ExecutionGraph`] on one host thread and the GPU's streams, in time linear in its size.
//!
//! A step ends when both the host and the tasks that it has launched have finished. The *steady state* is that of a loop
//! that repeats the graph's steps forever. The *lead* is how far the host is ahead of the GPU. All times are
//! nanoseconds.

use std::collections::BTreeMap;

use super::cause::{Cause, CauseKind};
use super::graph::{Action, Dependency, ExecutionGraph, Sequence, StartBound, Task};
use super::platform::{CUDA_GRAPH_GAP_NS, CUDA_GRAPH_LAUNCH_NS};

/// Host time that recurs every so many steps, as a checkpoint does.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PeriodicStall {
    pub(super) duration_ns: f64,
    pub(super) period_steps: f64,
}

/// How a simulation differs from the traced steps.
#[derive(Clone, Debug, Default)]
pub(crate) struct Scenario {
    /// The part of the tracer's maximum cost that is subtracted, from 0 to 1.
    pub(crate) tracer_discount: f64,
    /// Whether removed launches are replaced by a CUDA graph, which also shortens the gaps between their tasks.
    pub(crate) uses_cuda_graph: bool,
    /// Whether batches are padded to a fixed shape, as a graph of the whole step requires.
    pub(crate) pads_batches: bool,
    pub(crate) stall: Option<PeriodicStall>,
    /// The factor on each cause's cost. It is 1 for a cause that is absent, and 0 removes the cause.
    cause_scales: BTreeMap<Cause, f64>,
}

impl Scenario {
    /// Returns the factor on the cost of `cause`.
    pub(crate) fn get_scale(&self, cause: Cause) -> f64 {
        self.cause_scales.get(&cause).copied().unwrap_or(1.0)
    }

    /// Multiplies the cost of each of `causes` by `factor`.
    pub(crate) fn scale_causes(&mut self, causes: impl IntoIterator<Item = Cause>, factor: f64) {
        for cause in causes {
            *self.cause_scales.entry(cause).or_insert(1.0) *= factor;
        }
    }
}

/// The steady state of a graph under a scenario.
pub(crate) struct Simulation {
    /// The duration of each of the graph's steps, without stalls.
    pub(super) steps_ns: Vec<f64>,
    /// The mean step time, with stalls.
    pub(crate) step_ns: f64,
    /// The mean time per step of the tasks on the busiest stream.
    pub(crate) gpu_work_ns: f64,
}

/// What a scenario does to one cause.
#[derive(Clone, Copy)]
struct CauseEffect {
    host_scale: f64,
    /// Whether its tasks take their residual time, at the gaps of a CUDA graph.
    replaces_tasks: bool,
}

#[derive(Clone, Default)]
struct StreamState {
    /// When each entry ends.
    ends: Vec<f64>,
    /// The total duration of its tasks.
    work_ns: f64,
}

struct Simulator<'a> {
    graph: &'a ExecutionGraph,
    scenario: &'a Scenario,
    /// Indexed by cause id.
    effects: Vec<CauseEffect>,
    keeps_unexplained_delays: bool,
    host_time: f64,
    /// When the last task that the host has launched ends.
    device_time: f64,
    streams: Vec<StreamState>,
    /// When each step ended.
    step_ends: Vec<f64>,
}

/// Returns the steady state of `graph` under `scenario`.
pub(super) fn simulate(graph: &ExecutionGraph, scenario: &Scenario) -> Simulation {
    let mut simulator = Simulator::new(graph, scenario);
    // The steps before the measured ones build the lead. After a whole pass, either the GPU has been idle, so that the
    // state repeats, or it has not, and more lead changes nothing. A second pass settles the other streams.
    simulator.run_last_steps(count_steps_to_fill_queue(graph).min(2 * graph.step_count));
    let first_measured = simulator.step_ends.len();
    simulator.streams.iter_mut().for_each(|stream| stream.work_ns = 0.0);
    simulator.run(&graph.actions);
    let ends = &simulator.step_ends[first_measured - 1..];
    let steps_ns: Vec<_> = ends.array_windows().map(|&[start, end]| end - start).collect();
    let stall_ns = scenario.stall.map_or(0.0, |stall| {
        (stall.duration_ns - measure_lead_ns(graph, scenario, stall.period_steps)).max(0.0) / stall.period_steps
    });
    Simulation {
        step_ns: graph.per_step(steps_ns.iter().sum()) + stall_ns,
        steps_ns,
        gpu_work_ns: graph.per_step(simulator.streams.iter().map(|stream| stream.work_ns).fold(0.0, f64::max)),
    }
}

/// Returns the lead that the host gains in `step_count` steps from an idle GPU. That much of a stall is hidden.
pub(super) fn measure_lead_ns(graph: &ExecutionGraph, scenario: &Scenario, step_count: f64) -> f64 {
    let mut simulator = Simulator::new(graph, scenario);
    simulator.run_last_steps((step_count.round() as usize).clamp(1, count_steps_to_fill_queue(graph)));
    (simulator.device_time - simulator.host_time).max(0.0)
}

/// Returns the duration of `sequence` with no change, from the backlog with which it began in the trace.
///
/// Delays that no edge explains are left out, so the result falls short of the trace by what the graph is missing.
pub(super) fn replay(graph: &ExecutionGraph, sequence: &Sequence) -> f64 {
    let mut scenario = Scenario::default();
    scenario.scale_causes([Cause::UNEXPLAINED], 0.0);
    let mut simulator = Simulator::new(graph, &scenario);
    simulator.keeps_unexplained_delays = false;
    simulator.device_time = sequence.traced_ns.start;
    for task in &sequence.backlog {
        simulator.push_entry(task.stream, task.end_ns);
    }
    simulator.run(&graph.actions[sequence.actions.clone()]);
    simulator.host_time.max(simulator.device_time) - sequence.traced_ns.start
}

/// Returns the number of steps in which a host at twice the GPU's speed fills the launch queue.
fn count_steps_to_fill_queue(graph: &ExecutionGraph) -> usize {
    (2 * graph.queue_capacity * graph.step_count).div_ceil(graph.task_count)
}

impl<'a> Simulator<'a> {
    fn new(graph: &'a ExecutionGraph, scenario: &'a Scenario) -> Self {
        let mut effects = vec![CauseEffect { host_scale: 1.0, replaces_tasks: false }; graph.causes.count_ids()];
        for (&cause, &host_scale) in &scenario.cause_scales {
            let Some(id) = graph.causes.find_id(cause) else { continue };
            let replaces_tasks = host_scale == 0.0 && (cause.kind != CauseKind::Launches || scenario.uses_cuda_graph);
            effects[id.0 as usize] = CauseEffect { host_scale, replaces_tasks };
        }
        let streams = vec![StreamState::default(); graph.stream_count];
        Self {
            graph,
            scenario,
            effects,
            keeps_unexplained_delays: true,
            host_time: 0.0,
            device_time: 0.0,
            streams,
            step_ends: Vec::new(),
        }
    }

    /// Runs the `step_count` steps that precede the graph's first step in a loop that repeats the graph.
    fn run_last_steps(&mut self, step_count: usize) {
        let actions = self.graph.actions.as_slice();
        let steps = actions.split_inclusive(|action| matches!(action, Action::EndStep));
        let partial_length: usize = steps.rev().take(step_count % self.graph.step_count).map(<[_]>::len).sum();
        self.run(&actions[actions.len() - partial_length..]);
        for _ in 0..step_count / self.graph.step_count {
            self.run(actions);
        }
    }

    fn run(&mut self, actions: &[Action]) {
        for action in actions {
            match *action {
                Action::Run { duration_ns, max_tracer_ns, cause } => {
                    self.host_time +=
                        self.discount(duration_ns, max_tracer_ns) * self.effects[cause.0 as usize].host_scale;
                }
                Action::Submit(ref task) => self.submit_task(task),
                Action::Barrier { stream, dependency } => self.push_entry(stream, self.get_end(dependency)),
                Action::Wait { dependency, offset_ns, cause } => {
                    if self.effects[cause.0 as usize].host_scale > 0.0 {
                        self.host_time = self.host_time.max(self.get_end(dependency) + f64::from(offset_ns));
                    }
                }
                Action::EndStep => {
                    if self.scenario.uses_cuda_graph {
                        self.host_time += CUDA_GRAPH_LAUNCH_NS;
                    }
                    self.step_ends.push(self.host_time.max(self.device_time));
                }
            }
        }
    }

    /// Returns `duration_ns` without the scenario's part of `max_tracer_ns`.
    fn discount(&self, duration_ns: f32, max_tracer_ns: f32) -> f64 {
        f64::from(duration_ns) - self.scenario.tracer_discount * f64::from(max_tracer_ns)
    }

    /// Returns the end of the entry that `dependency` names, or minus infinity if that precedes the simulation.
    fn get_end(&self, dependency: Dependency) -> f64 {
        let ends = &self.streams[dependency.stream as usize].ends;
        ends.iter().nth_back(dependency.lag as usize).copied().unwrap_or(f64::NEG_INFINITY)
    }

    /// Appends an entry to `stream` that ends at `end`, or with the entry before it if that is later.
    fn push_entry(&mut self, stream: u32, end: f64) {
        let end = end.max(self.get_end(Dependency { stream, lag: 0 }));
        self.streams[stream as usize].ends.push(end);
    }

    /// Schedules `task` on its stream. If the stream's queue is full, the host first blocks until an entry ends.
    fn submit_task(&mut self, task: &Task) {
        let stream = task.stream;
        let mut duration_ns = self.discount(task.duration_ns, task.max_tracer_ns);
        let mut gap_ns = task.gap_ns;
        let mut latency_ns = task.latency_ns;
        let is_replaced = self.effects[task.cause.0 as usize].replaces_tasks;
        if is_replaced {
            let padding_factor = if self.scenario.pads_batches { task.padding_factor } else { 1.0 };
            duration_ns = f64::from(task.residual_ns * padding_factor);
        }
        let starts_promptly = match task.bound {
            StartBound::Unexplained => !self.keeps_unexplained_delays,
            StartBound::Launch | StartBound::Stream | StartBound::Staging => is_replaced,
        };
        if starts_promptly {
            gap_ns = gap_ns.min(CUDA_GRAPH_GAP_NS);
            latency_ns = latency_ns.min(CUDA_GRAPH_GAP_NS);
        }
        if !task.is_background {
            let oldest_entry = Dependency { stream, lag: self.graph.queue_capacity as u32 };
            self.host_time = self.host_time.max(self.get_end(oldest_entry));
        }
        let ready_at = self.get_end(Dependency { stream, lag: 0 });
        let end = (ready_at + f64::from(gap_ns)).max(self.host_time + f64::from(latency_ns)) + duration_ns;
        self.push_entry(stream, end);
        // Consecutive kernels of a stream can overlap, in which case the gap is negative.
        self.streams[stream as usize].work_ns += (duration_ns + f64::from(gap_ns.min(0.0))).max(0.0);
        if !task.is_background {
            self.device_time = self.device_time.max(end);
        }
    }
}
