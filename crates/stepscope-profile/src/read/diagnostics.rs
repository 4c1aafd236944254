//! The notes and errors that accumulate while a run's files are read.

use std::path::Path;

use stepscope_format::Damage;

use crate::{Error, InputNote, Process, Profile};

/// Collects notes on the input. A file that cannot be read becomes a note too, unless no file can be read.
#[derive(Default)]
pub(super) struct Diagnostics {
    notes: Vec<InputNote>,
    first_error: Option<Error>,
}

impl Diagnostics {
    /// Adds `note`, unless it is a duplicate.
    pub(super) fn add_note(&mut self, note: InputNote) {
        if !self.notes.contains(&note) {
            self.notes.push(note);
        }
    }

    /// Notes that the file in `error` was skipped.
    pub(super) fn skip(&mut self, error: Error) {
        self.add_note(InputNote::Unreadable { path: error.path.display().to_string(), cause: error.cause.to_string() });
        self.first_error.get_or_insert(error);
    }

    /// Returns the value in `result`, or notes that the file in its error was skipped.
    pub(super) fn skip_on_error<T>(&mut self, result: Result<T, Error>) -> Option<T> {
        result.map_err(|error| self.skip(error)).ok()
    }

    /// Notes the `damage` of the recording at `path`, if it has any.
    pub(super) fn note_damage(&mut self, path: &Path, damage: &[Damage], unread_from: Option<u64>) {
        if let Some((&first, others)) = damage.split_first() {
            let path = path.display().to_string();
            self.add_note(InputNote::Damaged { path, first, other_count: others.len(), unread_from });
        }
    }

    /// Returns the profile of `processes` with these notes, or the first error if there are no processes.
    pub(super) fn into_profile(mut self, processes: Vec<Process>) -> Result<Profile, Error> {
        if processes.iter().any(|process| process.steps_were_inferred) {
            self.add_note(InputNote::StepsInferred);
        }
        match self.first_error {
            Some(error) if processes.is_empty() => Err(error),
            _ => Ok(Profile { processes, notes: self.notes, exit: None }),
        }
    }
}
