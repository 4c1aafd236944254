//! The always-on recorder: from the event buffer to a `.stepscope` file, within limits on time, memory and file size.
//!
//! ```no_run
//! use stepscope_record::{Recorder, RecorderConfig};
//!
//! let recorder = Recorder::start(RecorderConfig::new("recordings".into()))?;
//! // Annotated code runs here.
//! recorder.flush()?;
//! recorder.stop()?;
//! # Ok::<(), stepscope_record::Error>(())
//! ```
//!
//! Three background threads do the work. The *collector* drains the event buffer, adds each range to its call tree node's
//! totals, reads the GPU's timing events, and selects the steps whose timelines are retained. The *writer* appends what
//! the collector has put in the write queue. If the disk stalls, the queue merges totals and only timelines are lost.
//! The *scheduler sampler* reads how long the operating system delays the stepping threads.

mod ancestry;
mod batch;
mod clock;
mod collect;
mod collector_thread;
mod config;
mod error;
mod launcher;
mod process_info;
mod recorder;
mod scheduler;
mod system;
mod trace;
mod window_stream;
mod write;

pub use config::RecorderConfig;
pub use error::Error;
pub use process_info::set_rank;
pub use recorder::{Recorder, trace_kernels};
pub use trace::Schedule;
