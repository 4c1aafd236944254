//! Benchmarks on a device whose clock advances only when work is launched, so that every GPU time is exact.

mod sweeps;
mod timing;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use stepscope_bench::{Failure, Reached, Stream, StreamTimer};

struct Event {
    device_ns: i64,
    /// The first poll reports the event as incomplete.
    was_polled: bool,
}

#[derive(Default)]
struct DeviceState {
    now_ns: i64,
    /// The events, by slot.
    events: HashMap<usize, Event>,
    has_fault: bool,
}

#[derive(Clone, Default)]
struct SimulatedQueue(Arc<Mutex<DeviceState>>);

impl SimulatedQueue {
    fn create_stream(&self) -> Stream {
        Stream::with_timer(self.clone())
    }

    fn launch(&self, microseconds: usize) -> Result<(), Failure> {
        self.0.lock().unwrap().now_ns += microseconds as i64 * 1000;
        Ok(())
    }

    fn inject_fault(&self) {
        self.0.lock().unwrap().has_fault = true;
    }
}

impl StreamTimer for SimulatedQueue {
    fn can_mark(&self) -> bool {
        true
    }

    fn mark(&self, slot: usize) -> Result<(), Failure> {
        let mut state = self.0.lock().unwrap();
        let now_ns = state.now_ns;
        state.events.insert(slot, Event { device_ns: now_ns, was_polled: false });
        Ok(())
    }

    fn read(&self, slot: usize) -> Result<Option<Reached>, Failure> {
        let mut state = self.0.lock().unwrap();
        if state.has_fault {
            return Err("an illegal address".into());
        }
        let Event { device_ns, was_polled } = state.events.get_mut(&slot).unwrap();
        Ok(std::mem::replace(was_polled, true).then_some(Reached { device_ns: *device_ns, anchor: Default::default() }))
    }

    fn device(&self) -> (u32, &str) {
        (0, "SimulatedQueue")
    }

    fn memory_used(&self) -> Result<u64, Failure> {
        Ok(0)
    }
}
