//! Which of a job's ranks are in the input, and which have died.

use std::collections::BTreeSet;

use stepscope_profile::Process;

/// Missing ranks are not listed for a larger world size, which can only come from a corrupt input.
const MAX_WORLD_SIZE: u32 = 1 << 20;

/// The state of a job's ranks. Each list is in ascending order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RankStatus {
    /// The number of ranks in the job, if a process states it.
    pub world_size: Option<u32>,
    /// The ranks below `world_size` that have no process in the input.
    pub missing: Vec<u32>,
    /// The ranks that were killed or failed while another rank is still recording.
    pub dead: Vec<u32>,
}

impl RankStatus {
    pub(crate) fn new(processes: &[Process]) -> Self {
        let collect_ranks = |predicate: fn(&Process) -> bool| -> BTreeSet<u32> {
            let selected = processes.iter().filter(|process| predicate(process));
            selected.filter_map(|process| process.summary.status.rank).collect()
        };
        let world_sizes = processes.iter().filter_map(|process| process.summary.status.world_size);
        let world_size = world_sizes.max().filter(|&size| size <= MAX_WORLD_SIZE);
        let present = collect_ranks(|_| true);
        let missing = (0..world_size.unwrap_or(0)).filter(|rank| !present.contains(rank)).collect();
        let live = collect_ranks(|process| process.live);
        // Children inherit their parent's rank, and that rank is not dead while any of its processes is live.
        let dead = if live.is_empty() { Vec::new() } else { (&collect_ranks(has_died) - &live).into_iter().collect() };
        Self { world_size, missing, dead }
    }
}

/// Returns whether `process` exited with a failure, or released its file with no end frame and no write error.
fn has_died(process: &Process) -> bool {
    let was_killed = process.truncated && !process.live && !process.write_failed;
    was_killed || process.exit_code.is_some_and(|code| code != 0)
}
