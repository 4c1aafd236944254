//! The clock that recorded threads read: the CPU's time-stamp counter (TSC) if it is invariant, else the monotonic clock.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use stepscope_model::Nanoseconds;

/// A raw clock reading. The recorder calibrates its unit against the system's monotonic clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tick(pub u64);

static USE_TSC: AtomicBool = AtomicBool::new(false);

impl Tick {
    /// Reads the clock.
    #[inline(always)]
    pub fn now() -> Self {
        #[cfg(target_arch = "x86_64")]
        if USE_TSC.load(Ordering::Relaxed) {
            // SAFETY: every x86-64 processor has the instruction.
            #[expect(unsafe_code)]
            return Self(unsafe { std::arch::x86_64::_rdtsc() });
        }
        Self::read_monotonic_clock()
    }

    #[cold]
    fn read_monotonic_clock() -> Self {
        static ORIGIN: OnceLock<Instant> = OnceLock::new();
        Self(ORIGIN.get_or_init(Instant::now).elapsed().as_nanos() as u64)
    }
}

/// Returns the CPU time that the calling thread has used. It is a system call.
#[expect(unsafe_code, reason = "`std` has no such clock")]
pub fn get_thread_cpu_time() -> Nanoseconds {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the out-pointer is a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Nanoseconds::from_secs(time.tv_sec as u64) + Nanoseconds(time.tv_nsec as u64)
}

/// Selects the TSC if its rate is independent of the CPU's power state. Must precede the first recorded reading.
pub(crate) fn select_clock_source() {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::__cpuid;
        const MAX_EXTENDED_LEAF: u32 = 0x8000_0000;
        const POWER_MANAGEMENT_LEAF: u32 = 0x8000_0007;
        const INVARIANT_TSC_BIT: u32 = 1 << 8;
        let is_invariant = __cpuid(MAX_EXTENDED_LEAF).eax >= POWER_MANAGEMENT_LEAF
            && __cpuid(POWER_MANAGEMENT_LEAF).edx & INVARIANT_TSC_BIT != 0;
        USE_TSC.store(is_invariant, Ordering::Relaxed);
    }
}
