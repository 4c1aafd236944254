//! Test doubles of an NVTX tool, the CUDA driver, CUPTI and NVML, in one shared library that logs its calls.
//!
//! A test's child process loads it through `NVTX_INJECTION64_PATH`, or under the real libraries' file names. The test
//! links it too, for [`Line`] and [`library`]. With no log file the tool does nothing, which benchmarks rely on.
//!
//! Where the real libraries would crash, deadlock or invalidate a graph capture, so do the doubles, or they abort.

#![expect(unsafe_code, reason = "they are all C interfaces")]

mod cupti;
mod device;
mod driver;
mod log;
mod nvml;
mod tool;

use std::path::PathBuf;

pub use log::{Call, Event, LOG, Line};

/// Returns the path of the shared library: the newest that cargo has built, or the one beside a bundled program.
///
/// Cargo does not tell a program where a dependency's `cdylib` is, so this relies on the layout of its build directory.
pub fn library() -> PathBuf {
    let executable = std::env::current_exe().expect("the running program has a path");
    let builds = executable.ancestors().find_map(|directory| directory.join("build/doubles").read_dir().ok());
    let built = builds.into_iter().flatten().flatten().map(|build| build.path().join("out/libdoubles.so"));
    let candidates = built.chain([executable.with_file_name("libdoubles.so")]);
    let newest = candidates.filter_map(|path| Some((path.metadata().ok()?.modified().ok()?, path))).max();
    newest.expect("cargo builds libdoubles.so with this crate").1
}
