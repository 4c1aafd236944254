//! Analysis of a training run: a [`Profile`](stepscope_profile::Profile) goes in, and typed data comes out.
//!
//! ```no_run
//! use stepscope_analysis::{Analysis, Evidence};
//!
//! let profile = stepscope_profile::read(&["recordings".into()], Default::default())?;
//! for finding in Analysis::new(&profile).findings {
//!     if let Evidence::Sync(sync) = &finding.evidence {
//!         println!("{:?} blocks for {:?} per step", sync.functions, sync.wait_ns);
//!     }
//! }
//! # Ok::<(), stepscope_profile::Error>(())
//! ```
//!
//! An [`Analysis`] holds each worker's [`metrics`], the [`Finding`]s and the [`Note`]s. A [`Diff`] compares two
//! profiles. A value that was not measured is `None`. Sentences, labels and units belong to `stepscope-report`.

#![forbid(unsafe_code)]

mod analysis;
mod buckets;
mod call_effect;
mod config;
mod diagnosis;
pub mod diff;
pub mod evidence;
mod finding;
mod host_track;
mod location;
pub mod metrics;
pub mod notes;
mod numeric;
mod simulation;
mod statistics;
pub mod step_selection;
mod warm_up;

pub use crate::analysis::Analysis;
pub use crate::config::AnalysisConfig;
pub use crate::diff::Diff;
pub use crate::evidence::Evidence;
pub use crate::finding::{Finding, FindingKind, MIN_GAIN_FRACTION, PredictionInterval};
pub use crate::location::{Location, RangeRef};
pub use crate::notes::Note;
