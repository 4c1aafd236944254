//! The type that each output format is implemented on.

use stepscope_analysis::Analysis;
use stepscope_profile::Profile;

/// An analysis that displays as text, serializes as JSON, and converts to [HTML](Self::to_html) and
/// [CSV](Self::to_csv).
#[derive(Clone, Debug)]
pub struct Report {
    /// The data that it presents.
    pub analysis: Analysis,
}

impl Report {
    /// Analyses `profile`.
    pub fn new(profile: &Profile) -> Self {
        Self { analysis: Analysis::new(profile) }
    }
}
