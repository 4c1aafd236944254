//! Steps: numbered ranges, each of which stands for one iteration of a loop.

mod guard;
pub mod implicit;
mod iterator;
mod open_step;
mod resumable;
mod training_slot;

pub use guard::{Step, step, step_named, step_unless_nested};
pub use iterator::{Steps, steps};
pub use resumable::ResumableStep;
