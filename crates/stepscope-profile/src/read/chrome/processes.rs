//! Assignment of the events of a Chrome trace to the processes that really ran.
//!
//! A `pid` is only a group of rows for a viewer. Operations have their device's, and counters or Python frames often
//! have one of their own. What belongs to no other process goes to the *main* process, which has the most calls.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stepscope_model::{CorrelationId, GpuOperation, GpuOperationKind, StringId, StringTable};

use crate::gpu::UNCORRELATED_OPERATION;
use crate::read::import::{ProcessBuilder, RawInterval, RawKind, RawRange};

/// The builder of each `pid`.
pub(super) type BuildersByPid = BTreeMap<StringId, ProcessBuilder>;

/// Returns whether `builder` has events that only a real process has.
fn is_real_process(builder: &ProcessBuilder) -> bool {
    let is_own_range = |range: &RawRange| matches!(range.kind, RawKind::Step | RawKind::Range | RawKind::Operator);
    !builder.calls.is_empty() || builder.ranges.iter().any(is_own_range)
}

/// Returns the `pid` of the main process.
pub(super) fn find_main_process(builders: &BuildersByPid) -> StringId {
    let get_size = |builder: &ProcessBuilder| (builder.calls.len(), is_real_process(builder), builder.ranges.len());
    builders.iter().max_by_key(|(_, builder)| get_size(builder)).map_or_default(|(&pid, _)| pid)
}

/// Removes the builders of the `pid`s that are no process, and moves their counters and marks to `main_process`.
///
/// Their frames are dropped. PyTorch writes those for the threads that ran Python but no operator, and has no ids for.
pub(super) fn merge_pseudo_processes(builders: &mut BuildersByPid, main_process: StringId) {
    let is_pseudo_process =
        |&pid: &StringId, builder: &mut ProcessBuilder| pid != main_process && !is_real_process(builder);
    let pseudo_processes: Vec<_> = builders.extract_if(.., is_pseudo_process).collect();
    let main_builder = builders.entry(main_process).or_default();
    for (_, builder) in pseudo_processes {
        for range in builder.ranges.into_iter().filter(|range| range.kind != RawKind::Frame) {
            let name = main_builder.range_names.intern(builder.range_names.get(range.name));
            main_builder.ranges.push(RawRange { name, ..range });
        }
    }
}

/// Moves each of `operations` to the process that has a call with its correlation id, or else to `main_process`.
pub(super) fn distribute_operations(
    builders: &mut BuildersByPid,
    main_process: StringId,
    operations: Vec<GpuOperation<RawInterval>>,
    kernel_names: &StringTable,
) {
    // The value is `None` for an id that several processes have used.
    let mut processes_by_id = FxHashMap::<CorrelationId, Option<StringId>>::default();
    if builders.len() > 1 {
        for (&process, builder) in builders.iter() {
            for call in &builder.calls {
                let entry = processes_by_id.entry(call.correlation_id).or_insert(Some(process));
                if *entry != Some(process) {
                    *entry = None;
                }
            }
        }
    }
    for mut operation in operations {
        let process = match processes_by_id.get(&operation.correlation_id) {
            Some(&Some(process)) => process,
            Some(None) => {
                operation.correlation_id = UNCORRELATED_OPERATION;
                main_process
            }
            None => main_process,
        };
        let builder = builders.entry(process).or_default();
        if let GpuOperationKind::Kernel(name) = &mut operation.kind {
            *name = builder.names.intern(kernel_names.get(*name));
        }
        builder.operations.push(operation);
    }
}
