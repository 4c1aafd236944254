//! Lines of bounded width. All text output passes through here, where its control characters are escaped.

use stepscope_model::escape_control_chars;
use textwrap::{Options, WordSplitter};
use unicode_truncate::{Alignment, UnicodeTruncateStr};

use crate::units::fit_to_width;

const LINE_WIDTH: usize = 100;
/// The width of a table cell, including the space before it.
const CELL_WIDTH: usize = 10;

/// A buffer of wrapped paragraphs and table rows.
#[derive(Default)]
pub(crate) struct TextWriter {
    text: String,
    /// Whether tables and lists have no limit on their rows.
    pub(super) shows_all_rows: bool,
}

impl TextWriter {
    pub(super) fn with_all_rows() -> Self {
        Self { shows_all_rows: true, ..Self::default() }
    }

    /// Returns the number of rows to write of a table that normally has up to `max_rows`.
    pub(crate) fn limit_rows(&self, max_rows: usize) -> usize {
        if self.shows_all_rows { usize::MAX } else { max_rows }
    }

    pub(crate) fn write_paragraph(&mut self, text: &str) {
        self.write_indented("", text);
    }

    /// Writes a paragraph whose first line starts with `prefix`, and whose other lines are indented by its length.
    pub(crate) fn write_indented(&mut self, prefix: &str, text: &str) {
        let indent = " ".repeat(prefix.len());
        let options = Options::new(LINE_WIDTH)
            .initial_indent(prefix)
            .subsequent_indent(&indent)
            .word_splitter(WordSplitter::NoHyphenation);
        self.text += &textwrap::fill(&escape_control_chars(text), options);
        self.text.push('\n');
    }

    /// Writes a table row: `label` on the left, and the right-aligned `cells` against the right edge.
    pub(crate) fn write_row(&mut self, label: &str, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        let pad =
            |cell: &str| format!(" {}", escape_control_chars(cell).unicode_pad(CELL_WIDTH - 1, Alignment::Right, true));
        let cells: Vec<String> = cells.into_iter().map(|cell| pad(cell.as_ref())).collect();
        let line = fit_to_width(label, LINE_WIDTH - CELL_WIDTH * cells.len()) + &cells.concat();
        self.text += line.trim_end();
        self.text.push('\n');
    }

    /// Writes a blank line, unless the text is empty or already ends with one.
    pub(crate) fn write_blank_line(&mut self) {
        if !self.text.is_empty() && !self.text.ends_with("\n\n") {
            self.text.push('\n');
        }
    }

    /// Returns the text, without trailing whitespace.
    pub(crate) fn finish(self) -> String {
        self.text.trim_end().to_owned()
    }
}

/// Returns `title`, and says so if only the longest `max_rows` of the table's `row_count` rows are shown.
pub(super) fn format_table_title(title: &str, max_rows: usize, row_count: usize) -> String {
    if row_count > max_rows { format!("{title} (the {max_rows} longest of {row_count})") } else { title.into() }
}
