//! Settings for spans that the user cannot edit, selected by name or target.

use tracing_core::Metadata;

#[derive(Debug)]
pub(crate) enum Selector {
    Name(String),
    /// A module path, with everything below it.
    Target(String),
}

impl Selector {
    /// Returns how specifically this matches `span`, if it does. A name beats any target, and a longer target a shorter.
    fn get_specificity(&self, span: &Metadata<'_>) -> Option<usize> {
        match self {
            Self::Name(name) => (span.name() == name).then_some(usize::MAX),
            Self::Target(target) => {
                let suffix = span.target().strip_prefix(target.as_str())?;
                (suffix.is_empty() || suffix.starts_with("::")).then_some(target.len())
            }
        }
    }
}

/// The values that one setting takes for different spans.
#[derive(Debug)]
pub(crate) struct Rules<T>(Vec<(Selector, T)>);

impl<T: Copy> Rules<T> {
    pub(crate) const EMPTY: Self = Self(Vec::new());

    pub(crate) fn add(&mut self, selector: Selector, value: T) {
        self.0.push((selector, value));
    }

    /// Returns the value of the most specific rule that matches `span`. Ties go to the rule that was added last.
    pub(crate) fn find_value(&self, span: &Metadata<'_>) -> Option<T> {
        let matches = self.0.iter().filter_map(|(selector, value)| Some((selector.get_specificity(span)?, *value)));
        matches.max_by_key(|(specificity, _)| *specificity).map(|(_, value)| value)
    }
}
