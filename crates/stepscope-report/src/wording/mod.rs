//! The sentences and labels that the output formats share. In a sentence, backticks enclose code and user-supplied
//! names.

mod advice;
mod findings;
mod footnotes;
mod labels;
mod notes;
mod ranks;
mod remedies;
mod variation;

pub use self::advice::describe_advice;
pub(crate) use self::advice::describe_advice_with_prediction;
pub use self::findings::describe_evidence;
pub(crate) use self::findings::get_finding_title;
pub(crate) use self::footnotes::collect_footnotes;
pub(crate) use self::labels::{
    format_path, format_worker_label, get_row_label, get_sync_level_name, get_transfer_label,
};
pub use self::notes::describe_note;
