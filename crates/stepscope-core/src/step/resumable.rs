//! Training steps that run in several pieces, as the polls of a future do.

use stepscope_model::StepKind;

use super::guard::Step;
use super::implicit;
use super::open_step::{OpenStep, TRAINING_STEP_CALLSITE, is_inside_step};
use super::training_slot::StepOrigin;
use crate::clock::Tick;
use crate::event_buffer::{EncodedEvent, Resumption, SlotTag, writer};
use crate::sinks::is_recording;
use crate::worker::Worker;

/// Identifies a training step that can be resumed, on any thread, after its guard has been dropped.
///
/// The step lasts from the beginning of its first piece to the end of its last.
#[derive(Clone, Copy, Debug)]
pub struct ResumableStep {
    worker: &'static Worker,
    number: u64,
}

impl ResumableStep {
    /// Opens the first piece of a step, unless the thread is inside a step that the program opened.
    pub fn begin() -> Option<(Self, Step)> {
        implicit::cancel();
        if is_inside_step() {
            return None;
        }
        let mut step = OpenStep::new(&TRAINING_STEP_CALLSITE, StepKind::Training);
        step.resumption = Resumption::Possible;
        Some((Self { worker: step.worker, number: step.number }, Step::begin(step, StepOrigin::Guard)))
    }

    /// Returns whether it is its worker's first training step.
    pub fn is_first(self) -> bool {
        self.number == 0
    }

    /// Opens another piece. It opens nothing if a piece is open, a later step has begun, or the thread is in a step.
    pub fn resume(self) -> Step {
        implicit::cancel();
        OpenStep::try_resume(self.worker, self.number).map_or_default(|step| Step::begin(step, StepOrigin::Guard))
    }

    /// Declares that no further piece follows, so that the recorder need not wait for the next step to count this one.
    pub fn close(self) {
        if is_recording() && self.worker.is_latest_training_step(self.number) {
            writer::try_append(&EncodedEvent::from_id(SlotTag::StepClosed, self.worker.id.0, Tick::now()));
        }
    }
}
