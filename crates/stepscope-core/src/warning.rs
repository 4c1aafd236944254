//! Warnings on stderr, the only output that stepscope makes in a running program.

use std::fmt::Display;
use std::io::Write;

use parking_lot::Mutex;
use stepscope_model::escape_control_chars;

use crate::suppression::suppress_annotations;

/// Bounds the output of a failure whose message differs each time.
const MAX_WARNINGS: usize = 32;

static PRINTED: Mutex<Vec<String>> = Mutex::new(Vec::new());

/// Prints `message` as one line on stderr, unless the same line has been printed before.
#[cold]
pub fn warn_once(message: impl Display) {
    suppress_annotations(|| {
        let line = escape_control_chars(&message.to_string());
        let mut printed = PRINTED.lock();
        if printed.len() < MAX_WARNINGS && !printed.contains(&line) {
            printed.push(line.clone());
            drop(printed);
            // `eprint!` would panic on a closed stderr.
            let _ = std::io::stderr().write_all(format!("stepscope: {line}\n").as_bytes());
        }
    });
}

/// Returns every warning printed so far, for a recording to store.
pub fn get_warnings() -> Vec<String> {
    suppress_annotations(|| PRINTED.lock().clone())
}
