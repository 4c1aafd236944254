//! Names of ranges and threads: the reserved ones, and the rules for those that users supply.

/// The name of the range around a data loader's `next()`.
pub const DATA_LOAD_RANGE_NAME: &str = "data.load";
/// The name of the range around each device sync that stepscope itself makes.
pub const SYNC_RANGE_NAME: &str = "stepscope.sync";
/// Longer names are truncated.
pub const MAX_NAME_BYTES: usize = 512;

/// Returns the longest prefix of `name` that fits in [`MAX_NAME_BYTES`].
pub fn truncate_name(name: &str) -> &str {
    &name[..name.floor_char_boundary(MAX_NAME_BYTES)]
}

/// Escapes control characters and bidirectional overrides, so that `text` holds no NUL and cannot control a terminal.
pub fn escape_control_chars(text: &str) -> String {
    // The extra byte is for callers that append a NUL.
    let mut escaped = String::with_capacity(text.len() + 1);
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202E}' | '\u{2066}'..='\u{2069}') {
            escaped.extend(character.escape_debug());
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Returns the name that the threads of one pool share: `thread_name` with each run of digits replaced by `*`.
pub fn get_thread_pool_name(thread_name: &str) -> String {
    let mut pool_name = String::with_capacity(thread_name.len());
    for character in thread_name.chars() {
        if !character.is_ascii_digit() {
            pool_name.push(character);
        } else if !pool_name.ends_with('*') {
            pool_name.push('*');
        }
    }
    pool_name
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn threads_whose_names_differ_only_in_digits_share_a_pool_name() {
        let pool_names = ["loader-7", "loader-12", "io-3-read", "main"].map(get_thread_pool_name);
        assert_eq!(pool_names, ["loader-*", "loader-*", "io-*-read", "main"]);
    }
}
