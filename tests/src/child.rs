//! Execution of a *scenario*, the closure that a test profiles, in a child process that reruns that test.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Output, Stdio};

use tempfile::TempDir;

use crate::Observed;

/// The environment variable that is set only in a child.
const CHILD_ENV_VAR: &str = "DOUBLES_IN_CHILD";

/// The library that the child loads as `libcuda.so.1`.
#[derive(Clone, Copy, Debug)]
pub enum Driver {
    /// The fake driver, with its CUPTI.
    Fake,
    /// The fake driver, with no CUPTI.
    FakeWithoutCupti,
    /// A file that does not load, which hides any real driver.
    Missing,
    /// A library with none of the driver's functions.
    Old,
    /// The system's driver, if there is one.
    Real,
}

/// A builder for a child process that reruns the current test.
pub struct Child {
    launcher: Vec<OsString>,
    variables: Vec<(String, OsString)>,
    directory: TempDir,
    driver: Driver,
}

/// Runs `scenario` under the NVTX tool, with the fake driver.
pub fn under_tool(scenario: impl FnOnce()) -> Observed {
    Child::with_tool().run(scenario)
}

impl Child {
    /// Creates a child with the fake driver and no enabled sink.
    pub fn alone() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let log = directory.path().join("log");
        Self { launcher: Vec::new(), variables: Vec::new(), directory, driver: Driver::Fake }.env(doubles::LOG, log)
    }

    /// Creates a child with the fake driver that records into `directory` and logs no calls.
    pub fn recording(directory: impl AsRef<Path>) -> Self {
        Self::alone().env("STEPSCOPE_RECORD", directory.as_ref()).env(doubles::LOG, "")
    }

    /// Starts the child through the command `launcher`, to which the child's command line is appended.
    pub fn through(self, launcher: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        Self { launcher: launcher.into_iter().map(Into::into).collect(), ..self }
    }

    /// Creates a child with the fake driver and the NVTX tool.
    pub fn with_tool() -> Self {
        Self::alone().env("NVTX_INJECTION64_PATH", doubles::library())
    }

    /// Sets the environment variable `name` in the child.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.variables.push((name.to_owned(), value.as_ref().to_owned()));
        self
    }

    /// Selects the CUDA driver that the child loads.
    pub fn driver(self, driver: Driver) -> Self {
        Self { driver, ..self }
    }

    /// Starts the child. When called in the child, runs `scenario` and exits.
    ///
    /// A child exits in the first `spawn` that it reaches, so all the children of one test run the same scenario.
    pub fn spawn(self, scenario: impl FnOnce()) -> Running {
        if std::env::var_os(CHILD_ENV_VAR).is_some() {
            drop(self);
            scenario();
            std::process::exit(0);
        }
        let test_name = std::thread::current().name().expect("libtest names the thread after the test").to_owned();
        let executable = std::env::current_exe().unwrap().into();
        let mut arguments = self.launcher.iter().chain([&executable]);
        let mut command = Command::new(arguments.next().unwrap());
        command.args(arguments).args([&test_name, "--exact", "--include-ignored", "--nocapture"]);
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"STEPSCOPE_")) {
            command.env_remove(name);
        }
        // The child's own temporary directories are never dropped, so they go inside one that is.
        command.env(CHILD_ENV_VAR, "1").env("RUST_BACKTRACE", "0").env("TMPDIR", self.directory.path());
        if self.install_driver() {
            command.env("LD_LIBRARY_PATH", self.directory.path());
        }
        reset_sigint_disposition(&mut command);
        command.envs(self.variables).process_group(0).stdout(Stdio::piped()).stderr(Stdio::piped());
        Running { process: Some(command.spawn().unwrap()), directory: self.directory }
    }

    /// Runs the child, asserts that it succeeded, and returns its calls and its stderr.
    pub fn run(self, scenario: impl FnOnce()) -> Observed {
        let mut running = self.spawn(scenario);
        let output = running.wait();
        let stderr = String::from_utf8_lossy(&output.stderr).into_owned();
        assert!(output.status.success(), "the child exited with {}:\n{stderr}", output.status);
        assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"), "the child did not find the test");
        Observed::new(&fs::read_to_string(running.directory.path().join("log")).unwrap_or_default(), stderr)
    }

    /// Creates the selected driver in the child's directory. Returns false if the system's driver is selected.
    fn install_driver(&self) -> bool {
        let path = self.directory.path().join("libcuda.so.1");
        match self.driver {
            Driver::Fake => {
                symlink(doubles::library(), &path).unwrap();
                symlink(doubles::library(), path.with_file_name("libcupti.so.12")).unwrap();
                symlink(doubles::library(), path.with_file_name("libnvidia-ml.so.1")).unwrap();
            }
            Driver::FakeWithoutCupti => symlink(doubles::library(), path).unwrap(),
            Driver::Missing => fs::write(path, "").unwrap(),
            Driver::Old => {
                let mut compiler = Command::new("cc");
                assert!(compiler.args(["-shared", "-xc", "/dev/null", "-o"]).arg(path).status().unwrap().success());
            }
            Driver::Real => return false,
        }
        true
    }
}

/// Restores the default action of SIGINT in `command`.
///
/// A script's background jobs inherit an ignored SIGINT, so a test that sends it would hang.
#[expect(unsafe_code, reason = "`std` cannot set a child's signal disposition")]
fn reset_sigint_disposition(command: &mut Command) {
    let reset = || {
        // SAFETY: the default action runs none of our code.
        unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
        Ok(())
    };
    // SAFETY: `signal` is async-signal-safe, so it may run between fork and exec.
    unsafe { command.pre_exec(reset) };
}

/// A running child, in its own process group. Dropping this kills the group.
pub struct Running {
    process: Option<std::process::Child>,
    directory: TempDir,
}

impl Running {
    /// Sends `signal` to the child only.
    pub fn signal(&self, signal: i32) {
        self.send_signal(signal, false);
    }

    /// Sends `signal` to the child's process group, as a terminal does.
    pub fn signal_group(&self, signal: i32) {
        self.send_signal(signal, true);
    }

    #[expect(unsafe_code, reason = "`std` sends only SIGKILL")]
    fn send_signal(&self, signal: i32, to_group: bool) {
        if let Some(process) = &self.process {
            let pid = process.id() as i32;
            // SAFETY: the child has not been reaped, so `pid` has not been reused.
            unsafe { libc::kill(if to_group { -pid } else { pid }, signal) };
        }
    }

    /// Waits for the child to exit, and returns its status and output.
    pub fn wait(&mut self) -> Output {
        self.process.take().expect("`wait` was already called").wait_with_output().unwrap()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.signal_group(libc::SIGKILL);
        self.process.as_mut().map(std::process::Child::wait);
    }
}
