//! The operating system calls that the recorder needs and `std` lacks.

#![expect(unsafe_code, reason = "these are C interfaces")]

use std::fs::File;
use std::io;
use std::mem::MaybeUninit;
use std::ptr;

use stepscope_model::Nanoseconds;

/// Spawns a thread with every signal blocked, so that signals are still delivered to the program's own threads.
pub(crate) fn spawn_with_signals_blocked(name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut all_signals = MaybeUninit::uninit();
    let mut previous_mask = MaybeUninit::uninit();
    // SAFETY: this initializes `all_signals`.
    unsafe { libc::sigfillset(all_signals.as_mut_ptr()) };
    // SAFETY: `all_signals` is initialized, and this initializes `previous_mask`. A new thread inherits the mask.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, all_signals.as_ptr(), previous_mask.as_mut_ptr()) };
    let spawned = std::thread::Builder::new().name(name.to_owned()).spawn(body);
    // SAFETY: `previous_mask` is initialized.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, previous_mask.as_ptr(), ptr::null_mut()) };
    spawned.map(drop)
}

/// Gives the calling thread an empty file descriptor table of its own, with `/dev/null` as its standard streams.
///
/// The program can then neither close nor reuse the thread's descriptors, and a forked child does not inherit them or
/// their locks. Where the kernel or a seccomp filter refuses, the thread keeps sharing the process's table.
pub(crate) fn isolate_file_descriptors() {
    // SAFETY: this closes descriptors only in the thread's new table, and the thread owns none yet.
    let mut is_isolated =
        unsafe { libc::syscall(libc::SYS_close_range, 0, libc::c_uint::MAX, libc::CLOSE_RANGE_UNSHARE) } == 0;
    // Linux before 5.9 has no `close_range`.
    // SAFETY: this only copies the table.
    if !is_isolated && unsafe { libc::unshare(libc::CLONE_FILES) } == 0 {
        is_isolated = true;
        let entries = std::fs::read_dir("/proc/thread-self/fd").into_iter().flatten().flatten();
        let descriptors: Vec<i32> = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).collect();
        for descriptor in descriptors {
            // SAFETY: as above.
            unsafe { libc::close(descriptor) };
        }
    }
    if is_isolated {
        // Otherwise the recording could become descriptor 2, and receive a panic message.
        for _ in 0..3 {
            std::mem::forget(File::options().read(true).write(true).open("/dev/null"));
        }
    }
}

/// Returns whether the process could map `bytes` more of private memory. Nothing stays mapped.
pub(crate) fn can_allocate(bytes: usize) -> bool {
    let protection = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new anonymous mapping overlaps nothing.
    let address =
        unsafe { libc::mmap(ptr::null_mut(), bytes, protection, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS, -1, 0) };
    // SAFETY: this is the mapping just made, and nothing refers to it.
    address != libc::MAP_FAILED && unsafe { libc::munmap(address, bytes) } == 0
}

/// A function that runs when the process exits.
pub(crate) trait ExitHandler {
    /// `exit_code` is `None` unless the C library is glibc.
    fn on_exit(exit_code: Option<i32>);
}

/// Registers `H` to run when the process exits, before the handlers that were registered earlier.
pub(crate) fn register_exit_handler<H: ExitHandler>() {
    cfg_select! {
        target_env = "gnu" => {
            unsafe extern "C" {
                fn on_exit(handler: extern "C" fn(i32, *mut libc::c_void), argument: *mut libc::c_void) -> i32;
            }
            extern "C" fn run_handler<H: ExitHandler>(status: i32, _: *mut libc::c_void) {
                H::on_exit(Some(status & 0xFF));
            }
            // SAFETY: the handler is a safe function that lives as long as the program.
            unsafe { on_exit(run_handler::<H>, ptr::null_mut()) };
        }
        _ => {
            extern "C" fn run_handler<H: ExitHandler>() {
                H::on_exit(None);
            }
            // SAFETY: as above.
            unsafe { libc::atexit(run_handler::<H>) };
        }
    }
}

/// Returns the reading of `CLOCK_MONOTONIC`, which `Instant` does not expose.
pub(crate) fn read_monotonic_clock() -> Nanoseconds {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the out-pointer is a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    Nanoseconds::from_secs(time.tv_sec as u64) + Nanoseconds(time.tv_nsec as u64)
}
