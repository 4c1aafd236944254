//! What a job launcher tells the processes that it starts: their ranks, and the ids that they share.

use std::net::IpAddr;

use stepscope_format::IdHash;

use crate::ancestry::{Ancestor, hash_id, read_namespace_id};

/// The environment variables that one kind of launcher sets.
struct LauncherVariables {
    rank: &'static str,
    world_size: &'static str,
    /// The same for all of a job's ranks.
    job_id: &'static str,
}

const SLURM: LauncherVariables =
    LauncherVariables { rank: "SLURM_PROCID", world_size: "SLURM_NTASKS", job_id: "SLURM_JOB_ID" };

/// torchrun, Open MPI, MPICH and Slurm. Slurm is last, because the others run inside its jobs.
const LAUNCHERS: [LauncherVariables; 4] = [
    LauncherVariables { rank: "RANK", world_size: "WORLD_SIZE", job_id: "TORCHELASTIC_RUN_ID" },
    LauncherVariables { rank: "OMPI_COMM_WORLD_RANK", world_size: "OMPI_COMM_WORLD_SIZE", job_id: "PMIX_NAMESPACE" },
    LauncherVariables { rank: "PMI_RANK", world_size: "PMI_SIZE", job_id: "PMI_KVSNAME" },
    SLURM,
];

#[derive(Clone, Copy, Default)]
pub(crate) struct RankInfo {
    pub(crate) rank: Option<u32>,
    pub(crate) world_size: Option<u32>,
}

/// Returns the trimmed value of the environment variable `name`, unless it is unset or empty.
pub(crate) fn read_variable(name: &str) -> Option<String> {
    std::env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn read_number(name: &str) -> Option<u32> {
    read_variable(name)?.parse().ok()
}

/// Returns the variables of the innermost launcher that has given this process a rank.
fn find_rank_variables() -> Option<&'static LauncherVariables> {
    LAUNCHERS.iter().find(|variables| read_number(variables.rank).is_some())
}

/// Returns the rank and world size from the innermost launcher.
pub(crate) fn read_rank_info() -> RankInfo {
    find_rank_variables().map_or_default(|variables| RankInfo {
        rank: read_number(variables.rank),
        world_size: read_number(variables.world_size),
    })
}

/// Returns the job id of the innermost launcher that has one.
///
/// Slurm's has the form `JOB.STEP#RESTART`. torchrun's restart count is left out, since each node counts its own.
pub(crate) fn read_job_id() -> Option<String> {
    // torchrun calls a job that has no id "none".
    let read_id = |variables: &LauncherVariables| read_variable(variables.job_id).filter(|job_id| job_id != "none");
    let (variables, job_id) = LAUNCHERS.iter().find_map(|variables| Some((variables, read_id(variables)?)))?;
    if variables.job_id != SLURM.job_id {
        return Some(job_id);
    }
    // Unless the step's tasks are the ranks, an inner launcher's job may span several steps, such as one for each node.
    let tasks_are_ranks = read_rank_info().world_size == read_number(SLURM.world_size);
    let step = read_variable("SLURM_STEP_ID").filter(|_| tasks_are_ranks).map_or_default(|step| format!(".{step}"));
    let restart_count = read_variable("SLURM_RESTART_COUNT").filter(|count| count != "0");
    Some(format!("{job_id}{step}{}", restart_count.map_or_default(|count| format!("#{count}"))))
}

/// Returns the process that assigned the rank: the nearest of `ancestors` that was not itself started with that rank.
/// If no variable gives a rank, it is the parent. `ancestors` starts with this process.
pub(crate) fn find_launcher_process(ancestors: &[Ancestor]) -> Option<&Ancestor> {
    let rank_entry = find_rank_variables()
        .and_then(|variables| Some(format!("{}={}", variables.rank, std::env::var(variables.rank).ok()?)));
    let has_same_rank =
        |ancestor: &Ancestor| rank_entry.as_ref().is_some_and(|entry| ancestor.read_entries("environ").contains(entry));
    ancestors.iter().skip(1).find(|ancestor| !has_same_rank(ancestor))
}

/// Returns the hash of the address and port at which the job's ranks meet.
///
/// That is `MASTER_ADDR` and `MASTER_PORT`, or else the control port on the command line of `launcher`: MPICH's Hydra
/// sets no job id, but passes that option to its proxy on every node.
pub(crate) fn read_rendezvous(launcher: Option<&Ancestor>) -> Option<IdHash> {
    if let Some(address) = read_variable("MASTER_ADDR")
        && let Some(port) = read_variable("MASTER_PORT")
    {
        return Some(hash_endpoint(&address, &port));
    }
    let arguments = launcher?.read_entries("cmdline");
    let [_, endpoint] = arguments.array_windows().find(|[option, _]| option == "--control-port")?;
    endpoint.rsplit_once(':').map(|(address, port)| hash_endpoint(address, port))
}

/// Hashes an address and a port. A loopback address stands for this process's network namespace.
fn hash_endpoint(address: &str, port: &str) -> IdHash {
    let is_loopback = address == "localhost" || address.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let host = if is_loopback { read_namespace_id("net") } else { address.to_owned() };
    hash_id(&format!("{host} {port}"))
}
