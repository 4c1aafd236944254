//! The median.

use std::cmp::Ordering;

/// Returns the median of `values`, or `None` if there are none. Of an even count, it is the upper of the middle two.
pub fn median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values = Vec::from_iter(values);
    if values.is_empty() {
        return None;
    }
    let middle_index = values.len() / 2;
    let (_, middle, _) =
        values.select_nth_unstable_by(middle_index, |a, b| a.partial_cmp(b).unwrap_or(Ordering::Equal));
    Some(*middle)
}
