//! Formatting a user's name without allocating.

use std::fmt::{self, Display, Write};

use arrayvec::ArrayString;
use stepscope_model::MAX_NAME_BYTES;

/// A stack buffer that truncates what is written to it at [`MAX_NAME_BYTES`].
#[derive(Default)]
pub(crate) struct NameBuffer {
    text: ArrayString<MAX_NAME_BYTES>,
    is_truncated: bool,
}

impl NameBuffer {
    /// Formats `name` and returns the result. If its `Display` fails, that is what it wrote until then.
    #[inline]
    pub(crate) fn format(&mut self, name: &dyn Display) -> &str {
        let _ = write!(self, "{name}");
        &self.text
    }
}

impl Write for NameBuffer {
    #[inline]
    fn write_str(&mut self, piece: &str) -> fmt::Result {
        if !self.is_truncated {
            let kept_len = piece.floor_char_boundary(self.text.remaining_capacity());
            self.text.push_str(&piece[..kept_len]);
            self.is_truncated = kept_len < piece.len();
        }
        Ok(())
    }
}
