//! The analysis of a training run as text, JSON, HTML and CSV.
//!
//! ```no_run
//! use stepscope_report::Report;
//!
//! let profile = stepscope_profile::read(&["recordings".into()], Default::default())?;
//! let report = Report::new(&profile);
//! println!("{report}");
//! # Ok::<(), stepscope_profile::Error>(())
//! ```
//!
//! A [`Report`] or a [`DiffReport`] displays as text, and serializes as the JSON that `docs/report.md` describes. The
//! data comes from [`stepscope_analysis`]; all sentences, labels and units come from this crate.

#![forbid(unsafe_code)]

mod csv;
mod diff;
mod html;
mod json;
mod report;
mod text;
mod tree;
mod units;
mod wording;

pub use crate::csv::CsvFile;
pub use crate::diff::DiffReport;
pub use crate::report::Report;
pub use crate::wording::{describe_advice, describe_evidence, describe_note};
