//! Escaping and truncation of user-supplied text. The template escapes HTML afterwards.

use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_model::escape_control_chars;

use crate::wording::format_worker_label;

const MAX_NAME_CHARS: usize = 120;
const MAX_TEXT_CHARS: usize = 1200;

/// Escapes the control characters of `text`, and truncates the result to `max_chars` and an ellipsis.
fn escape_and_truncate(text: &str, max_chars: usize) -> String {
    // Escaping never shortens text, so a prefix of `max_chars + 1` characters is enough.
    let mut escaped = escape_control_chars(&text[..text.floor_char_boundary(char::MAX_LEN_UTF8 * (max_chars + 1))]);
    if let Some((end, _)) = escaped.char_indices().nth(max_chars) {
        escaped.replace_range(end.., "…");
    }
    escaped
}

/// Escapes and truncates a name. An empty one gets a placeholder.
pub(super) fn escape_name(name: &str) -> String {
    if name.is_empty() { "(no name)".into() } else { escape_and_truncate(name, MAX_NAME_CHARS) }
}

/// Escapes and truncates a sentence or a tooltip.
pub(super) fn escape_text(text: &str) -> String {
    escape_and_truncate(text, MAX_TEXT_CHARS)
}

/// Returns the worker's label without code span delimiters, for contexts that do not render them.
pub(super) fn format_plain_worker_label(worker: &WorkerMetrics) -> String {
    format_worker_label(worker).replace('`', "")
}

/// Escapes `sentence` and splits it at backticks, so that the parts at odd indices are code spans.
///
/// If the backticks are unbalanced, the sentence is returned as one part.
pub(super) fn split_code_spans(sentence: &str) -> Vec<String> {
    let sentence = escape_text(&sentence.replace(" -> about ", " → about "));
    if sentence.matches('`').count() % 2 == 1 {
        vec![sentence]
    } else {
        sentence.split('`').map(str::to_owned).collect()
    }
}
