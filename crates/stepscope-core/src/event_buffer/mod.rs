//! The event buffer, through which threads pass events to the recorder with no lock, allocation or system call.
//!
//! All threads share a fixed pool of *blocks*, so that a busy thread can use most of the memory and an idle one holds
//! little. A thread claims a block, fills its *slots* in order, and seals it. A slot's header word is stored last and is
//! never zero, so the [`Reader`] can follow a block while it is being filled. The reader clears each sealed block and
//! returns it to the pool. While the pool is empty, events are dropped and counted.

mod event;
#[cfg(test)]
mod loom_tests;
#[cfg(test)]
mod loom_types;
mod pool;
mod reader;
mod step_info;
pub(crate) mod writer;

pub(crate) use event::{EncodedEvent, SlotTag, SlotWords};
pub use event::{Event, Probe, RangeToken, RawHandles};
pub use reader::{BlockReader, CreateError, EventVisitor, Reader, measure_range_cost_ps};
pub use step_info::{Resumption, SamplingLevels, StepInfo};
