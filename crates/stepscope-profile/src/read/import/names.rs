//! Removal of the parts of range names that differ between calls of the same code.
//!
//! Some are known by their syntax: the ids that PyTorch's `emit_nvtx` appends, and the addresses of Python objects.
//! The others are *counters*. Names that differ only in their numbers form a *family*, whose *pattern* has `*` for each
//! number. `layer 1` and `layer 2` recur in every step and stay distinct; `batch 1` and `batch 2` become `batch *`.

use std::borrow::Cow;

use stepscope_model::{StringId, StringTable};

use super::call_tree::MAX_CHILDREN;
use super::raw_range::{RawKind, TimedRange};
use crate::gpu::MIN_REPETITIONS;

/// `emit_nvtx` follows the name of an operator or of a `record_function` with some of these.
const NVTX_ARGUMENTS: [&str; 3] = [", seq = ", ", op_id = ", ", sizes = "];
const ADDRESS_PREFIX: &str = " at 0x";
/// The prefixes of the ranges that PyTorch itself opens around its operators and its compiled graphs.
const OPERATOR_PREFIXES: [&str; 3] = ["aten::", "autograd::engine::", "## Call CompiledFxGraph"];

/// A range's name without its ids and addresses, and the kind that the name implies.
pub(super) struct StableName<'a> {
    pub(super) text: Cow<'a, str>,
    pub(super) is_operator: bool,
}

/// Removes the ids of `emit_nvtx` and a Python object's address from `name`.
pub(super) fn stabilize_name(name: &str) -> StableName<'_> {
    let is_arguments = |&index: &usize| NVTX_ARGUMENTS.iter().any(|argument| name[index..].starts_with(argument));
    let arguments_start = name.match_indices(',').map(|(index, _)| index).find(is_arguments);
    let (base_name, arguments) = name.split_at(arguments_start.unwrap_or(name.len()));
    // Only a node of the autograd graph has a sequence number.
    let is_operator =
        arguments.starts_with(NVTX_ARGUMENTS[0]) || OPERATOR_PREFIXES.iter().any(|prefix| name.starts_with(prefix));
    let text = match base_name.contains('<').then(|| base_name.split_once(ADDRESS_PREFIX)).flatten() {
        Some((before, after)) => [before, after.trim_start_matches(|c: char| c.is_ascii_hexdigit())].concat().into(),
        None => base_name.into(),
    };
    StableName { text, is_operator }
}

/// Returns `name` with `*` for each decimal number, and for each hexadecimal one that starts with `0x`.
fn mask_numbers(name: &str) -> String {
    let mut pattern = String::with_capacity(name.len());
    let mut rest = name;
    while let Some(number_start) = rest.find(|c: char| c.is_ascii_digit()) {
        pattern.push_str(&rest[..number_start]);
        pattern.push('*');
        rest = match rest[number_start..].strip_prefix("0x") {
            Some(digits) => digits.trim_start_matches(|c: char| c.is_ascii_hexdigit()),
            None => rest[number_start..].trim_start_matches(|c: char| c.is_ascii_digit()),
        };
    }
    pattern + rest
}

/// The names that share one pattern.
#[derive(Clone, Copy, Default)]
struct Family {
    name_count: usize,
    call_count: usize,
    has_steps: bool,
}

impl Family {
    /// Returns whether its numbers are counters. In a trace of one step, that a name does not recur proves nothing.
    fn has_counters(self, is_single_step: bool) -> bool {
        let recurs = self.call_count > self.name_count;
        let min_name_count = if self.has_steps { 2 } else { MIN_REPETITIONS };
        self.name_count > MAX_CHILDREN || (!recurs && !is_single_step && self.name_count >= min_name_count)
    }
}

/// Renames each of the program's `ranges` whose name has a counter to its family's pattern.
pub(super) fn merge_counter_names(ranges: &mut [TimedRange], names: &mut StringTable) {
    let is_program_range = |range: &TimedRange| matches!(range.kind, RawKind::Step | RawKind::Range | RawKind::Mark);
    let name_count = ranges.iter().map(|range| range.name.index() + 1).max().unwrap_or(0);
    let mut patterns_by_name = vec![None::<StringId>; name_count];
    let mut patterns = StringTable::default();
    let mut families = Vec::<Family>::new();
    for range in ranges.iter().filter(|range| is_program_range(range)) {
        let known_pattern = &mut patterns_by_name[range.name.index()];
        let is_new_name = known_pattern.is_none();
        let pattern = *known_pattern.get_or_insert_with(|| patterns.intern(mask_numbers(names.get(range.name))));
        families.resize(families.len().max(pattern.index() + 1), Family::default());
        let family = &mut families[pattern.index()];
        family.name_count += usize::from(is_new_name);
        family.call_count += 1;
        family.has_steps |= range.kind == RawKind::Step;
    }
    let is_single_step = ranges.iter().filter(|range| range.kind == RawKind::Step).count() == 1;
    let merged_names: Vec<Option<StringId>> = (families.iter().zip(patterns.into_strings()))
        .map(|(family, pattern)| family.has_counters(is_single_step).then(|| names.intern(pattern)))
        .collect();
    for range in ranges.iter_mut().filter(|range| is_program_range(range)) {
        let pattern = patterns_by_name[range.name.index()];
        range.name = pattern.and_then(|pattern| merged_names[pattern.index()]).unwrap_or(range.name);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_and_addresses_are_removed_and_other_text_is_kept() {
        for (name, expected) in [
            ("aten::mm, seq = 7, op_id = 9, sizes = [[2, 2]]", "aten::mm"),
            ("<built-in method item of Tensor object at 0x7f00>", "<built-in method item of Tensor object>"),
            ("load, decode, é", "load, decode, é"),
        ] {
            assert_eq!(stabilize_name(name).text, expected);
        }
        assert_eq!(mask_numbers("é12 buffer 0x7fA0, rank 0"), "é* buffer *, rank *");
    }
}
