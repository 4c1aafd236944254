//! Reading a large JSON document incrementally.
//!
//! serde_json is several times faster on a slice than on a reader. So the caller walks the two outer levels byte by
//! byte, and each value below them is parsed from a buffer that slides along the input.

use std::io::Read;

use serde::Deserialize;
use serde_json::Deserializer;

use crate::error::Cause;

const MIN_READ_BYTES: usize = 1 << 20;
/// The maximum size of a value that is parsed whole, such as one event.
const MAX_VALUE_BYTES: usize = 64 << 20;

/// A type that borrows from the buffer. `Of` names it for any lifetime of that borrow.
pub(super) trait BorrowedType {
    type Of<'a>: Deserialize<'a>;
}

/// The result of parsing one value.
pub(super) enum Parsed<T> {
    Valid(T),
    /// The text is not JSON, or not of the expected type.
    Invalid(Cause),
    /// The input ends inside the value.
    Truncated,
}

pub(super) struct JsonStream<R> {
    input: R,
    buffer: Vec<u8>,
    /// The first byte of `buffer` that has not been consumed.
    position: usize,
    /// The offset of the start of `buffer` in the input.
    buffer_offset: u64,
    at_eof: bool,
}

impl<R: Read> JsonStream<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, buffer: Vec::new(), position: 0, buffer_offset: 0, at_eof: false }
    }

    /// Returns an error with `message` and the current offset.
    pub(super) fn create_error(&self, message: impl std::fmt::Display) -> Cause {
        format!("{message}, at byte {} of its text", self.buffer_offset + self.position as u64).into()
    }

    /// Drops the consumed bytes and at least doubles the rest, so that a long value is reparsed only a few times.
    fn refill(&mut self) -> Result<(), Cause> {
        self.buffer.drain(..self.position);
        self.buffer_offset += std::mem::take(&mut self.position) as u64;
        if self.buffer.len() > MAX_VALUE_BYTES {
            return Err(self.create_error(format_args!("a value is longer than {} MiB", MAX_VALUE_BYTES >> 20)));
        }
        let read_size = self.buffer.len().max(MIN_READ_BYTES);
        self.buffer.reserve(read_size);
        match self.input.by_ref().take(read_size as u64).read_to_end(&mut self.buffer) {
            Ok(byte_count) => self.at_eof = byte_count < read_size,
            Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => self.at_eof = true,
            Err(error) => return Err(self.create_error(error)),
        }
        Ok(())
    }

    /// Skips whitespace and returns the next byte, or `None` at the end of the input.
    pub(super) fn peek(&mut self) -> Result<Option<u8>, Cause> {
        loop {
            match self.buffer.get(self.position) {
                Some(byte) if byte.is_ascii_whitespace() => self.position += 1,
                None if !self.at_eof => self.refill()?,
                byte => return Ok(byte.copied()),
            }
        }
    }

    /// Consumes `byte` if it comes next. Returns whether it did.
    pub(super) fn consume_if(&mut self, byte: u8) -> Result<bool, Cause> {
        let found = self.peek()? == Some(byte);
        self.position += usize::from(found);
        Ok(found)
    }

    /// Consumes the input up to the next occurrence of `byte`, which stays. Returns `false` if there is none.
    pub(super) fn skip_to(&mut self, byte: u8) -> Result<bool, Cause> {
        loop {
            let rest = &self.buffer[self.position..];
            let offset = rest.iter().position(|&other| other == byte);
            self.position += offset.unwrap_or(rest.len());
            if offset.is_some() || self.at_eof {
                return Ok(offset.is_some());
            }
            self.refill()?;
        }
    }

    /// Returns whether the input continues with `text`.
    pub(super) fn starts_with(&mut self, text: &str) -> Result<bool, Cause> {
        if self.buffer.len() - self.position < text.len() && !self.at_eof {
            self.refill()?;
        }
        Ok(self.buffer[self.position..].starts_with(text.as_bytes()))
    }

    /// Returns whether the input, which has been read to its end, ends by closing an object or an array.
    pub(super) fn ends_with_bracket(&self) -> bool {
        matches!(self.buffer.trim_ascii_end(), [.., b'}' | b']'])
    }

    /// Parses the next value, and passes it and its text to `visit`. Invalid text is consumed up to its first error.
    pub(super) fn read_value<S: BorrowedType, T>(
        &mut self,
        visit: impl FnOnce(S::Of<'_>, &[u8]) -> T,
    ) -> Result<Parsed<T>, Cause> {
        loop {
            {
                let rest = &self.buffer[self.position..];
                let mut values = Deserializer::from_slice(rest).into_iter::<S::Of<'_>>();
                match values.next() {
                    // A number that reaches the buffer's end may continue.
                    Some(Ok(value)) if self.at_eof || values.byte_offset() < rest.len() => {
                        self.position += values.byte_offset();
                        return Ok(Parsed::Valid(visit(value, &rest[..values.byte_offset()])));
                    }
                    Some(Err(error)) if !error.is_eof() => {
                        let error_offset = find_error_offset(&error, rest);
                        // serde_json reports a number that ends in its point or sign as invalid, not as incomplete.
                        if self.at_eof || error_offset + 1 < rest.len() {
                            let cause = self.create_error(describe_error(&error, &rest[error_offset..]));
                            self.position += error_offset.max(1);
                            return Ok(Parsed::Invalid(cause));
                        }
                    }
                    _ if self.at_eof => return Ok(Parsed::Truncated),
                    _ => {}
                }
            }
            self.refill()?;
        }
    }
}

/// Returns the offset in `json` of the byte at which `error` was detected.
fn find_error_offset(error: &serde_json::Error, json: &[u8]) -> usize {
    let earlier_lines = json.split_inclusive(|&byte| byte == b'\n').take(error.line().saturating_sub(1));
    (earlier_lines.map(<[u8]>::len).sum::<usize>() + error.column()).saturating_sub(1).min(json.len())
}

/// Returns the message of `error` without its line and column, which are not relative to the file.
fn describe_error(error: &serde_json::Error, invalid_text: &[u8]) -> String {
    // Python's `json` module writes these by default.
    if invalid_text.starts_with(b"NaN") || invalid_text.starts_with(b"Infinity") {
        return "JSON has no NaN or Infinity; put null there".to_owned();
    }
    let message = error.to_string();
    message.rsplit_once(" at line ").map_or(&*message, |(description, _)| description).to_owned()
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    #[test]
    fn a_number_may_straddle_two_reads_at_any_byte() {
        let value = "[-1.5e+3]";
        for split_at in 1..value.len() {
            let text = " ".repeat(MIN_READ_BYTES - split_at) + value;
            let mut stream = JsonStream::new(text.as_bytes());
            stream.peek().unwrap();
            let parsed = stream.read_value::<&RawValue, _>(|raw, _| raw.get() == value).unwrap();
            assert!(matches!(parsed, Parsed::Valid(true)), "split at {split_at}");
        }
    }
}
