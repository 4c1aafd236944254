//! The identity of this process, and its rank in a distributed job.

use std::time::SystemTime;

use parking_lot::Mutex;
use stepscope_format::{INVOCATION_ID_VARIABLE, ProcessInfo};

use crate::ancestry::{read_ancestors, read_namespace_id};
use crate::launcher::{RankInfo, find_launcher_process, read_job_id, read_rank_info, read_rendezvous, read_variable};

static RANK_INFO: Mutex<Option<RankInfo>> = Mutex::new(None);

/// Sets this process's rank and the number of ranks in its job, overriding the launcher's variables.
pub fn set_rank(rank: u32, world_size: u32) {
    *RANK_INFO.lock() = Some(RankInfo { rank: Some(rank), world_size: Some(world_size) });
}

/// Returns the rank and world size. The first call reads the environment, so it must be on one of the program's threads.
pub(crate) fn get_rank_info() -> RankInfo {
    *RANK_INFO.lock().get_or_insert_with(read_rank_info)
}

/// Returns the identity of this process, with the current time as the start of its recording.
pub(crate) fn read_process_info(run_id: Option<String>) -> ProcessInfo {
    let start_unix_ns = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as u64);
    let program = std::env::current_exe().ok().and_then(|path| Some(path.file_name()?.to_string_lossy().into_owned()));
    let ancestors = read_ancestors();
    let parent_pids = ancestors.iter().skip(1).map(|ancestor| ancestor.pid);
    let launcher = find_launcher_process(&ancestors);
    let pid_namespace = read_namespace_id("pid");
    ProcessInfo {
        program: program.unwrap_or_default(),
        host: std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap_or_default().trim().to_owned(),
        ancestor_pids: std::iter::once(std::process::id()).chain(parent_pids).collect(),
        ancestor_ids: ancestors.iter().map(|ancestor| ancestor.compute_id(&pid_namespace)).collect(),
        start_unix_ns,
        run_id,
        invocation_id: read_variable(INVOCATION_ID_VARIABLE),
        job_id: read_job_id(),
        launcher: launcher.map(|launcher| launcher.compute_id(&pid_namespace)),
        rendezvous: read_rendezvous(launcher),
        debug_build: cfg!(debug_assertions),
        launch_blocking: read_variable("CUDA_LAUNCH_BLOCKING").is_some_and(|value| value == "1"),
    }
}
