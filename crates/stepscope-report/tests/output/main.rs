//! The wording, the page, the export and the CSV tables. `.ci/viewing` opens the page and the export in real viewers.

mod export;
mod fixtures;
mod page;
mod wording;
