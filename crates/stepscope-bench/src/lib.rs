//! Timing one operation on the host and on the GPU, and sweeps of it over sizes or launch shapes.
//!
//! [`Plan::time`] times a closure. Pass it the [`Stream`]s that the closure launches on, or none for CPU work.
//!
//! ```
//! use stepscope_bench::{Length, Plan};
//!
//! let values = vec![1.0_f32; 1000];
//! let plan = Plan { timed: Length::Calls(100), ..Plan::default() };
//! let timing = plan.time(&[], || Ok(values.iter().sum::<f32>()))?;
//! println!("{:.0} ns, standard deviation {:.0}", timing.host.mean_ns, timing.host.deviation_ns);
//! # Ok::<(), stepscope_bench::Error>(())
//! ```
//!
//! A [`Benchmark`] times several variants at each of its inputs, and a [`Suite`] of them is a command-line program.
//!
//! ```no_run
//! use stepscope_bench::{Benchmark, Suite};
//!
//! fn main() -> std::process::ExitCode {
//!     let sum = Benchmark::sizes("sum", [1_000, 1_000_000], |size| Ok(vec![1.0_f32; size]))
//!         .bytes(|size| 4 * size)
//!         .variant("single", &[], |values| Ok(values.iter().sum::<f32>()))
//!         .variant("double", &[], |values| Ok(values.iter().map(|&value| f64::from(value)).sum::<f64>()));
//!     Suite::new().with(sum).main()
//! }
//! ```

mod benchmark;
mod error;
mod length;
mod options;
mod plan;
mod plot;
mod sampler;
mod statistics;
mod stream;
mod suite;
mod sweep;
mod table;

pub use benchmark::Benchmark;
pub use error::{Error, Failure};
pub use length::Length;
pub use options::Options;
pub use plan::{Plan, Timing};
pub use statistics::Statistics;
pub use stepscope_core::timing::{Reached, StreamTimer};
pub use stream::Stream;
pub use suite::Suite;
pub use sweep::{Input, Point, Sweep};
