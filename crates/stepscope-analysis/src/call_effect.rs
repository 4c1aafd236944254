//! What an API call does to the host thread, by CUDA's documented synchronization behavior.

use std::mem;

use rustc_hash::FxHashMap;
use stepscope_model::{ApiCallKind, CopyDirection, GpuOperationKind, Nanoseconds, ThreadId, Timestamp};
use stepscope_profile::{CallIndex, LinkedCall, LinkedOperation, Timeline};

use crate::config::AnalysisConfig;

/// CUDA documents that a pageable copy up to this size is staged without blocking.
const MAX_STAGED_COPY_BYTES: u64 = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum CallEffect {
    /// It returns without waiting, unless the launch queue is full.
    Asynchronous,
    /// It waits for earlier GPU work.
    Sync,
    /// It launches a copy and waits for it.
    BlockingCopy,
    /// It copies this many bytes of pageable memory, which is too much for the driver to stage at once.
    PageableCopy { bytes: u64 },
    /// It obtains memory from the driver.
    Allocation,
    /// It returns memory to the driver, which first waits for the device.
    Free,
    /// It compiles, links or loads GPU code.
    Compilation,
}

impl CallEffect {
    /// Classifies `call`, whose first operation is `operation`. A pool allocation that lasts
    /// `min_blocking_time` had to grow its pool.
    pub(crate) fn new(
        timeline: &Timeline,
        call: &LinkedCall,
        operation: Option<&LinkedOperation>,
        min_blocking_time: Nanoseconds,
    ) -> Self {
        let name = timeline.name(call.name);
        match (call.kind, operation.map(|operation| operation.kind)) {
            (ApiCallKind::Synchronize, _) => Self::Sync,
            (ApiCallKind::Allocate, _) if name.contains("Free") => Self::Free,
            (ApiCallKind::Allocate, _) => Self::Allocation,
            (ApiCallKind::PoolAllocate, _) if call.time.duration() >= min_blocking_time => Self::Allocation,
            (ApiCallKind::LoadModule, _) => Self::Compilation,
            (ApiCallKind::Copy, Some(GpuOperationKind::Copy { direction, pageable, bytes })) => {
                let is_blocking = match direction {
                    _ if pageable && bytes > MAX_STAGED_COPY_BYTES => return Self::PageableCopy { bytes },
                    CopyDirection::DeviceToHost => pageable || !name.contains("Async"),
                    CopyDirection::HostToDevice => !pageable && !name.contains("Async"),
                    CopyDirection::SameSide => false,
                };
                if is_blocking { Self::BlockingCopy } else { Self::Asynchronous }
            }
            _ => Self::Asynchronous,
        }
    }

    /// Returns whether such a call waits for earlier GPU work.
    pub(crate) fn waits_for_gpu(self) -> bool {
        matches!(self, Self::Sync | Self::BlockingCopy | Self::PageableCopy { .. } | Self::Free)
    }
}

/// Returns when each polling loop ended, keyed by its first call.
///
/// A *polling loop* is a sync in effect. It is one thread's consecutive polls of the same handles in one span, if they
/// last `min_blocking_time`, and an operation ended between the last two of them, within the clocks' tolerance.
pub(crate) fn find_polling_loops(timeline: &Timeline, config: &AnalysisConfig) -> FxHashMap<CallIndex, Timestamp> {
    let mut runs = Vec::<PollRun>::new();
    let mut open_runs = FxHashMap::<ThreadId, usize>::default();
    for (index, call) in (0..).zip(&timeline.calls) {
        let open_run = open_runs.remove(&call.thread);
        if call.kind != ApiCallKind::Poll {
            continue;
        }
        let continued_run = open_run.filter(|&run| {
            let first = timeline.call(runs[run].first);
            first.span == call.span && first.handles == call.handles
        });
        let run_index = continued_run.unwrap_or_else(|| {
            runs.push(PollRun { first: index, second_to_last: index, last: index });
            runs.len() - 1
        });
        runs[run_index].second_to_last = mem::replace(&mut runs[run_index].last, index);
        open_runs.insert(call.thread, run_index);
    }
    let get_time = |index| timeline.call(index).time;
    runs.retain(|run| {
        run.first != run.last && get_time(run.last).end >= get_time(run.first).start + config.min_blocking_time
    });
    if runs.is_empty() {
        return FxHashMap::default();
    }
    let mut operation_ends: Vec<_> = timeline.operations.iter().map(|operation| operation.time.end).collect();
    operation_ends.sort_unstable();
    runs.retain(|run| {
        let earliest_end = get_time(run.second_to_last).start.saturating_sub(config.max_launch_latency);
        let next_end = operation_ends.get(operation_ends.partition_point(|&end| end < earliest_end));
        next_end.is_some_and(|&end| end <= get_time(run.last).end + config.max_launch_latency)
    });
    runs.iter().map(|run| (run.first, get_time(run.last).end)).collect()
}

/// Consecutive polls.
struct PollRun {
    first: CallIndex,
    second_to_last: CallIndex,
    last: CallIndex,
}
