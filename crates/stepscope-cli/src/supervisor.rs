//! Running a command: forwarding signals to it, reaping it, and stopping it with all its descendants.

use std::io;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, getpgrp, kill_process, wait};
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithOrigin;

use crate::console::print_diagnostic;
use crate::process_tree::{Descendant, ProcessTree, format_pids};

const POLL_INTERVAL: Duration = Duration::from_millis(10);
/// How long the processes have to exit after SIGTERM, and again after SIGKILL.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// Returns the status that a shell would report for `exit`, or success for a command that we stopped.
pub(crate) fn to_shell_status(exit: Option<ExitStatus>) -> u8 {
    exit.map_or(0, |status| status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

/// Returns whether `signal` is ignored, as SIGHUP is under nohup. A handler would stop the command inheriting that.
pub(crate) fn is_signal_ignored(signal: i32) -> bool {
    let status = procfs::process::Process::myself().and_then(|own| own.status());
    status.is_ok_and(|status| status.sigign >> (signal - 1) & 1 == 1)
}

/// A command that has been spawned.
pub(crate) struct Supervisor {
    command_pid: Pid,
    /// Set once the command has been reaped.
    exit_status: Option<ExitStatus>,
    /// `None` for a command that manages its descendants itself.
    tree: Option<ProcessTree>,
    signals: SignalsInfo<WithOrigin>,
    received_signal: bool,
}

impl Supervisor {
    /// Installs the signal handlers and spawns `command`.
    pub(crate) fn spawn(mut command: Command, tree: Option<ProcessTree>) -> io::Result<Self> {
        let handled = [SIGINT, SIGQUIT, SIGTERM, SIGHUP].into_iter().filter(|&signal| !is_signal_ignored(signal));
        let signals = SignalsInfo::<WithOrigin>::new(handled)?;
        let command_pid = Pid::from_child(&command.spawn()?);
        Ok(Self { command_pid, exit_status: None, tree, signals, received_signal: false })
    }

    /// Returns whether we have been sent a termination signal.
    pub(crate) fn has_received_signal(&self) -> bool {
        self.received_signal
    }

    /// Returns the command, if it is still running, and its running descendants.
    pub(crate) fn list_descendants(&self) -> Vec<Descendant> {
        self.tree.as_ref().map_or_default(|tree| tree.list_descendants(self.get_unreaped_pid()))
    }

    /// Waits for the command to exit.
    pub(crate) fn wait(&mut self) -> io::Result<ExitStatus> {
        loop {
            if let Some(status) = self.poll()? {
                return Ok(status);
            }
        }
    }

    /// Sleeps briefly, forwards pending signals and reaps children. Returns the command's status if it has exited.
    pub(crate) fn poll(&mut self) -> io::Result<Option<ExitStatus>> {
        std::thread::sleep(POLL_INTERVAL);
        for origin in self.signals.pending() {
            self.received_signal = true;
            let Some(signal) = Signal::from_named_raw(origin.signal) else { continue };
            if origin.process.is_some() {
                // It came to us alone, and a shell between us and the trainer would not forward it.
                self.signal_all(signal);
            } else {
                // The terminal has sent it to our whole process group, so it has missed only the subtrees outside it.
                let own_group = getpgrp().as_raw_pid();
                for descendant in self.list_descendants().iter().filter(|process| process.root_group != own_group) {
                    let _ = descendant.send_signal(signal);
                }
            }
        }
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if Some(pid) == self.get_unreaped_pid() => {
                    self.exit_status = Some(ExitStatus::from_raw(status.as_raw()));
                }
                Ok(Some(_)) => {}
                Ok(None) => return Ok(self.exit_status),
                Err(Errno::CHILD) if self.exit_status.is_some() => return Ok(self.exit_status),
                Err(error) => return Err(error.into()),
            }
        }
    }

    /// Stops the command and all its descendants with SIGTERM, and then with SIGKILL. Names any that survive.
    pub(crate) fn stop(&mut self) -> io::Result<()> {
        self.signal_all(Signal::TERM);
        let start = Instant::now();
        let mut last_error = None;
        while self.poll()?.is_none() || !self.list_descendants().is_empty() {
            if start.elapsed() > 2 * STOP_TIMEOUT {
                let cause = last_error.map_or("SIGKILL had no effect".to_owned(), |error: Errno| error.to_string());
                print_diagnostic(format_args!("cannot stop pid {}: {cause}", format_pids(&self.list_descendants())));
                break;
            }
            if start.elapsed() > STOP_TIMEOUT {
                last_error = self.signal_all(Signal::KILL);
            }
        }
        Ok(())
    }

    /// Returns the command's pid for as long as it cannot have been reused.
    fn get_unreaped_pid(&self) -> Option<Pid> {
        self.exit_status.is_none().then_some(self.command_pid)
    }

    /// Sends `signal` to the command and then to its descendants. Returns the last error, if any.
    fn signal_all(&self, signal: Signal) -> Option<Errno> {
        let command_pid = self.get_unreaped_pid();
        let descendants = self.list_descendants();
        let mut last_error = command_pid.and_then(|pid| kill_process(pid, signal).err());
        for descendant in descendants.iter().filter(|descendant| Some(descendant.pid) != command_pid) {
            last_error = descendant.send_signal(signal).err().or(last_error);
        }
        last_error
    }
}
