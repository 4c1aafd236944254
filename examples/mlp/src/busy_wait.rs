//! Simulated host work.

use std::time::{Duration, Instant};

/// Spins for `duration`, so that the thread stays on the CPU as it would during real work.
pub fn busy_wait(duration: Duration) {
    let start_time = Instant::now();
    while start_time.elapsed() < duration {
        std::hint::spin_loop();
    }
}
