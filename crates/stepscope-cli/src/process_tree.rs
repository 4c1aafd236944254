//! The processes that a command has started, found through `/proc`.
//!
//! We are a child subreaper (see `prctl(2)`), so a process whose parent exits becomes our child, and neither `setsid`
//! nor a double fork takes it out of our subtree. Signals go only to that subtree, never to a pid read from a file.

use std::collections::BTreeMap;
use std::ffi::OsStr;

use procfs::process::{Process, Stat, all_processes};
use rustix::io::Errno;
use rustix::process::{
    Pid, PidfdFlags, Signal, getpid, kill_process, pidfd_open, pidfd_send_signal, set_child_subreaper,
};
use stepscope_profile::INVOCATION_ID_VARIABLE;

/// A running process in the command's tree.
#[derive(Clone, Copy)]
pub(crate) struct Descendant {
    pub(crate) pid: Pid,
    /// The process group of its topmost ancestor below us, which may be itself.
    pub(crate) root_group: i32,
    /// In clock ticks since boot. It distinguishes the process from a later one with the same pid.
    start_time: u64,
}

impl Descendant {
    /// Sends `signal`, unless the process has exited.
    pub(crate) fn send_signal(self, signal: Signal) -> rustix::io::Result<()> {
        // The pidfd is opened before the identity check, so that the pid cannot be reused between check and signal.
        let pidfd = pidfd_open(self.pid, PidfdFlags::empty());
        let stat = Process::new(self.pid.as_raw_pid()).and_then(|process| process.stat());
        if !stat.is_ok_and(|stat| stat.starttime == self.start_time) {
            return Ok(());
        }
        let result = match pidfd {
            Ok(pidfd) => pidfd_send_signal(pidfd, signal),
            // Old kernels and some sandboxes have no pidfds.
            Err(_) => kill_process(self.pid, signal),
        };
        if result == Err(Errno::SRCH) { Ok(()) } else { result }
    }
}

/// Finds the descendants of a command.
pub(crate) struct ProcessTree {
    invocation_id: String,
    /// Whether we can have children that the command did not start: we inherited some through `exec`, or we are init.
    has_unrelated_children: bool,
}

impl ProcessTree {
    /// Makes this process a subreaper. Call it before spawning the command, with
    /// `invocation_id` in [`INVOCATION_ID_VARIABLE`].
    pub(crate) fn new(invocation_id: &str) -> Self {
        // Where this fails, the tree lacks only the processes that have been orphaned.
        let _ = set_child_subreaper(Some(getpid()));
        let has_unrelated_children =
            getpid().is_init() || list_children_by_parent().contains_key(&getpid().as_raw_pid());
        Self { invocation_id: invocation_id.to_owned(), has_unrelated_children }
    }

    /// Returns the running processes of the tree, parents first. `command_pid` is `None` once the command is reaped.
    pub(crate) fn list_descendants(&self, command_pid: Option<Pid>) -> Vec<Descendant> {
        let mut children_by_parent = list_children_by_parent();
        let mut descendants = Vec::new();
        for root in children_by_parent.remove(&getpid().as_raw_pid()).unwrap_or_default() {
            if self.has_unrelated_children
                && Pid::from_raw(root.pid) != command_pid
                && !self.has_invocation_id(root.pid)
            {
                continue;
            }
            let root_group = root.pgrp;
            let mut pending = vec![root];
            while let Some(stat) = pending.pop() {
                pending.extend(children_by_parent.remove(&stat.pid).unwrap_or_default());
                // A process whose main thread has exited shows as a zombie while its other threads run.
                let is_running = stat.state != 'Z' || stat.num_threads > 1;
                if is_running && let Some(pid) = Pid::from_raw(stat.pid) {
                    descendants.push(Descendant { pid, root_group, start_time: stat.starttime });
                }
            }
        }
        descendants
    }

    fn has_invocation_id(&self, pid: i32) -> bool {
        let environment = Process::new(pid).and_then(|process| process.environ()).unwrap_or_default();
        environment
            .get(OsStr::new(INVOCATION_ID_VARIABLE))
            .is_some_and(|invocation_id| *invocation_id == *self.invocation_id)
    }
}

/// Returns all processes by parent pid. It is empty if `/proc` is missing or belongs to another pid namespace.
fn list_children_by_parent() -> BTreeMap<i32, Vec<Stat>> {
    let mut children_by_parent = BTreeMap::<_, Vec<_>>::new();
    if Process::myself().is_ok_and(|own| own.pid == getpid().as_raw_pid()) {
        let processes = all_processes().into_iter().flatten();
        for stat in processes.filter_map(|process| process.ok()?.stat().ok()) {
            children_by_parent.entry(stat.ppid).or_default().push(stat);
        }
    }
    children_by_parent
}

/// Returns the pids of `descendants`, separated by commas.
pub(crate) fn format_pids(descendants: &[Descendant]) -> String {
    let pids: Vec<_> = descendants.iter().map(|descendant| descendant.pid.as_raw_pid().to_string()).collect();
    pids.join(", ")
}
