//! Communication between ranks that does not overlap compute.

use std::collections::BTreeMap;

use stepscope_model::{Interval, Nanoseconds};
use stepscope_profile::{LinkedOperation, Worker};

use crate::diagnosis::context::AnalysisContext;
use crate::diagnosis::remedy::list_causes;
use crate::evidence::{Collective, Communication, Evidence};
use crate::finding::Finding;
use crate::metrics::is_communication;
use crate::simulation::{Cause, CauseKind};

/// Predicts the step without any communication, and holds the range that launches the most of it responsible.
pub(super) fn find_exposed_communication(context: &AnalysisContext<'_>) -> Option<Finding> {
    let model = context.model.as_ref()?;
    let exposed_ns = context.metrics.traced.as_ref()?.exposed_communication_ns?;
    let node = list_causes(model, CauseKind::Communication).first()?.node;
    let collective = find_longest_collective(&context.worker);
    let evidence = Evidence::Communication(Communication { location: context.locate(node), exposed_ns, collective });
    let prediction = model.predict(|scenario| scenario.scale_causes([Cause::ALL_COMMUNICATION], 0.0));
    Some(context.create_finding(evidence, node, None).with_prediction(&prediction))
}

/// Returns the collective whose kernels run longest while no compute does.
fn find_longest_collective(worker: &Worker<'_>) -> Collective {
    let timeline = &worker.process.timeline;
    let (communication, compute): (Vec<&LinkedOperation>, Vec<&LinkedOperation>) =
        worker.collect_operations().into_iter().partition(|operation| is_communication(timeline, operation));
    let compute_intervals = Interval::union(compute.iter().map(|operation| operation.time));
    let mut exposed_times = BTreeMap::<Collective, Nanoseconds>::new();
    for operation in communication {
        let total = exposed_times.entry(classify_kernel(timeline.get_operation_name(operation.kind))).or_default();
        *total = total.saturating_add(operation.time.duration() - operation.time.overlap_all(&compute_intervals));
    }
    exposed_times.into_iter().max_by_key(|&(_, time)| time).map_or(Collective::Other, |(collective, _)| collective)
}

/// Returns the collective that the NCCL kernel called `name` performs.
fn classify_kernel(name: &str) -> Collective {
    const COLLECTIVES_BY_NAME: [(&str, Collective); 4] = [
        ("AllReduce", Collective::AllReduce),
        ("AllGather", Collective::AllGather),
        ("ReduceScatter", Collective::ReduceScatter),
        ("SendRecv", Collective::SendReceive),
    ];
    COLLECTIVES_BY_NAME.iter().find(|(part, _)| name.contains(part)).map_or(Collective::Other, |&(_, kind)| kind)
}
