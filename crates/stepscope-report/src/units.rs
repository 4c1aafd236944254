//! Formatting of durations, counts, rates, percentages and names.

use stepscope_model::{Nanoseconds, escape_control_chars};
use unicode_truncate::{Alignment, UnicodeTruncateStr};

/// A value of at least this many units rounds to 1.00 of them.
const ROUNDS_TO_ONE: f64 = 0.9995;
/// Larger counts are abbreviated with a metric prefix.
const MAX_EXACT_COUNT: u64 = 9_999_999;

/// Formats a non-negative value below 1000 with three significant digits.
fn format_significant(value: f64) -> String {
    let decimals = if value >= 99.95 { 0 } else { 1 + usize::from(value < 9.995) };
    format!("{value:.decimals$}")
}

/// Formats a nanosecond count in the largest unit that it reaches. Minutes, hours and days are used from two on.
pub(crate) fn format_ns(nanoseconds: f64) -> String {
    const UNITS: [(f64, &str); 6] = [(864e11, "d"), (36e11, "h"), (6e10, "min"), (1e9, "s"), (1e6, "ms"), (1e3, "µs")];
    for (unit_ns, symbol) in UNITS {
        let min_count = if unit_ns > 1e9 { 2.0 } else { ROUNDS_TO_ONE };
        if nanoseconds >= unit_ns * min_count {
            return format!("{} {symbol}", format_significant(nanoseconds / unit_ns));
        }
    }
    format!("{nanoseconds:.0} ns")
}

/// Formats `duration` as [`format_ns`] does.
pub(crate) fn format_duration(duration: Nanoseconds) -> String {
    format_ns(duration.as_f64())
}

/// Formats `duration`, or a dash if it was not measured.
pub(crate) fn format_duration_or_dash(duration: Option<Nanoseconds>) -> String {
    duration.map_or("-".into(), format_duration)
}

/// Returns `amount` as three significant digits and a metric prefix, which may be empty.
fn split_metric_prefix(amount: f64) -> (String, &'static str) {
    const PREFIXES: [(f64, &str); 6] = [(1e18, "E"), (1e15, "P"), (1e12, "T"), (1e9, "G"), (1e6, "M"), (1e3, "k")];
    let (factor, prefix) =
        PREFIXES.into_iter().find(|&(factor, _)| amount >= factor * ROUNDS_TO_ONE).unwrap_or((1.0, ""));
    (format_significant(amount / factor), prefix)
}

/// Formats `amount` with a metric prefix on `symbol`, such as `1.20 MB`.
pub(crate) fn format_quantity(amount: f64, symbol: &str) -> String {
    let (digits, prefix) = split_metric_prefix(amount);
    format!("{digits} {prefix}{symbol}")
}

/// Formats a rate with a metric prefix on its number, such as `49.6k items/s`.
pub(crate) fn format_rate(per_second: f64, plural_noun: &str) -> String {
    let (digits, prefix) = split_metric_prefix(per_second);
    format!("{digits}{prefix} {plural_noun}/s")
}

/// Formats `count` exactly, or with a metric prefix if it has over seven digits.
pub(crate) fn format_count(count: u64) -> String {
    if count <= MAX_EXACT_COUNT { count.to_string() } else { format_quantity(count as f64, "") }
}

/// Formats `count` followed by `noun`, which gets an `s` unless `count` is 1.
pub(crate) fn pluralize(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", format_count(count), if count == 1 { "" } else { "s" })
}

/// Formats a mean count with at most one decimal.
pub(crate) fn format_mean_count(mean: f64) -> String {
    ((mean * 10.0).round() / 10.0).to_string()
}

/// Formats `fraction` as a percentage with one decimal.
pub(crate) fn format_percent(fraction: f64) -> String {
    format!("{:.1}%", 100.0 * fraction)
}

/// Formats `fraction` as a percentage with no decimals.
pub(crate) fn format_whole_percent(fraction: f64) -> String {
    format!("{:.0}%", 100.0 * fraction)
}

/// Escapes `text`, and pads it or truncates it with an ellipsis to exactly `width` columns.
pub(crate) fn fit_to_width(text: &str, width: usize) -> String {
    let mut text = escape_control_chars(text);
    if text.unicode_truncate(width).0.len() < text.len() {
        text = format!("{}…", text.unicode_truncate(width - 1).0);
    }
    text.unicode_pad(width, Alignment::Left, true).into_owned()
}
