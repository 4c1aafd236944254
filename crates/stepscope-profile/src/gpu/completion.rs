//! When the GPU had completed the work that a thread had launched by a given time.
//!
//! This is the time that a CUDA event recorded at that point would have reported, if it waited for all streams.

use rustc_hash::FxHashMap;
use stepscope_model::{ThreadId, Timestamp};

use crate::Process;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Launch {
    /// When the launching call began.
    call_start: Timestamp,
    /// When its operation, and those of all earlier launches in its list, had ended.
    completion: Timestamp,
}

/// Each thread's launches, sorted by time.
#[derive(Default)]
pub(super) struct CompletionIndex {
    /// A launch is listed for the calling thread and for its owner.
    launches_by_thread: FxHashMap<ThreadId, Vec<Launch>>,
    /// The launches of all threads, if the process's launches are deferred. They apply to threads that have none.
    deferred_launches: Vec<Launch>,
    /// The ends of the operations that have no known call. Those at the start of a trace delay its first step.
    unlinked_ends: Vec<Timestamp>,
}

impl CompletionIndex {
    pub(super) fn new(process: &Process) -> Self {
        let timeline = &process.timeline;
        let mut index = Self::default();
        for operation in &timeline.operations {
            let Some(call) = timeline.get_launch_call(operation) else {
                index.unlinked_ends.push(operation.time.end);
                continue;
            };
            let launch = Launch { call_start: call.time.start, completion: operation.time.end };
            index.launches_by_thread.entry(call.thread).or_default().push(launch);
            if let Some(owner) = call.owner.filter(|owner| owner.thread != call.thread) {
                index.launches_by_thread.entry(owner.thread).or_default().push(launch);
            }
            if process.launches_deferred {
                index.deferred_launches.push(launch);
            }
        }
        index.unlinked_ends.extend(timeline.find_unrecorded_backlog_end());
        index.unlinked_ends.sort_unstable();
        for launches in index.launches_by_thread.values_mut().chain([&mut index.deferred_launches]) {
            launches.sort_unstable();
            let mut latest_completion = Timestamp::ORIGIN;
            for launch in launches {
                latest_completion = latest_completion.max(launch.completion);
                launch.completion = latest_completion;
            }
        }
        index
    }

    /// Returns whether `thread` made or owns any launch.
    pub(super) fn has_launches(&self, thread: ThreadId) -> bool {
        self.launches_by_thread.contains_key(&thread)
    }

    /// Returns when all that `thread` launched before `host_time` had completed, or `host_time` if that is later.
    pub(super) fn get_completion_time(&self, thread: ThreadId, host_time: Timestamp) -> Timestamp {
        let launches = self.launches_by_thread.get(&thread).unwrap_or(&self.deferred_launches);
        let Some(first_launch) = launches.first() else { return host_time };
        let completion = match launches[..launches.partition_point(|launch| launch.call_start < host_time)].last() {
            Some(launch) => Some(launch.completion),
            // Before the first launch, the GPU may still be running work that was launched before the trace began.
            None => {
                let backlog_count = self.unlinked_ends.partition_point(|&end| end < first_launch.completion);
                self.unlinked_ends[..backlog_count].last().copied()
            }
        };
        completion.map_or(host_time, |completion| completion.max(host_time))
    }
}
