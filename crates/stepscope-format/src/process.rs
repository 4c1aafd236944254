//! The recorded process: its identity, and snapshots of its state.

use serde::{Deserialize, Serialize};
use stepscope_model::{DurationSum, Nanoseconds, NodeId, ThreadId, Timestamp};

/// The environment variable in which `stepscope run` passes [`ProcessInfo::invocation_id`] to its command.
pub const INVOCATION_ID_VARIABLE: &str = "STEPSCOPE_INVOCATION";

/// The hash of an id that is only compared for equality.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct IdHash(pub u64);

/// The identity of a recorded process. It holds neither the command line nor the environment.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProcessInfo {
    /// The executable's file name.
    pub program: String,
    /// The host name.
    pub host: String,
    /// Its own pid, then its parent's, and so on.
    pub ancestor_pids: Vec<u32>,
    /// The wall-clock time of [`Timestamp::ORIGIN`], in nanoseconds since the Unix epoch.
    pub start_unix_ns: u64,
    /// The id of its run, from the user or from `stepscope run`.
    pub run_id: Option<String>,
    /// The launcher's id for the job, with the restart count if there was a restart.
    pub job_id: Option<String>,
    /// Whether it was built with debug assertions.
    pub debug_build: bool,
    /// Whether `CUDA_LAUNCH_BLOCKING` was set.
    pub launch_blocking: bool,
    /// Its own process id, then its parent's, and so on. Unlike a pid, each is unique across time, containers and hosts.
    pub ancestor_ids: Vec<IdHash>,
    /// The id of the `stepscope run` that started it. It equals `run_id` unless the user set that.
    pub invocation_id: Option<String>,
    /// The process id of the ancestor that gave it its rank.
    pub launcher: Option<IdHash>,
    /// The address and port at which its job's ranks meet.
    pub rendezvous: Option<IdHash>,
}

impl ProcessInfo {
    /// Returns its own pid, if that is known.
    pub fn pid(&self) -> Option<u32> {
        self.ancestor_pids.first().copied()
    }

    /// Returns it without the ids that relate it to other processes.
    #[must_use]
    pub fn without_run_ids(self) -> Self {
        let ancestor_pids = Vec::from_iter(self.pid());
        let Self { program, host, start_unix_ns, debug_build, launch_blocking, .. } = self;
        Self { program, host, ancestor_pids, start_unix_ns, debug_build, launch_blocking, ..Self::default() }
    }
}

/// A range that has not closed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OpenRange {
    /// The thread that opened it.
    pub thread: ThreadId,
    /// Its call tree node.
    pub node: NodeId,
    /// When it opened.
    pub start: Timestamp,
}

/// The time that recording has cost the process so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RecorderOverhead {
    /// The picoseconds that one range costs its thread, as measured at start-up.
    pub range_ps: u64,
    /// The CUDA events recorded on streams, and the host time of those calls.
    pub gpu_events: DurationSum,
    /// The CPU time of the recorder's own threads.
    pub background_cpu_time: Nanoseconds,
}

/// A snapshot of the process's state. Each replaces the previous one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Status {
    /// When the snapshot was taken.
    pub timestamp: Timestamp,
    /// The process's rank.
    pub rank: Option<u32>,
    /// The number of ranks in its job.
    pub world_size: Option<u32>,
    /// 0 for off, and 1 to 3 for the coarsest sync level to the finest.
    pub sync_level: u8,
    /// Each thread's open ranges, outermost first.
    pub open_ranges: Vec<OpenRange>,
    /// The number of ranges, marks and counter values that are in no metric.
    pub dropped_event_count: u64,
    /// The number of chunks that were discarded because the disk did not keep up.
    pub lost_chunk_count: u64,
    /// The cost of recording.
    pub overhead: RecorderOverhead,
    /// The warnings that stepscope has printed on stderr.
    pub warnings: Vec<String>,
    /// Whether the recording ended here because it reached its step limit.
    pub reached_step_limit: bool,
}
