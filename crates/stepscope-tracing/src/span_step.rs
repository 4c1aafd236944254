//! The training step that a span stands for, from its first entry until it closes.

use stepscope_core::{ResumableStep, Step, warn_once};
use tracing_subscriber::registry::{LookupSpan, SpanRef};

/// A span that is entered this often is more likely a loop's than a future's, and the user is told.
const SUSPICIOUS_ENTRY_COUNT: u32 = 100;

/// A span's extension. The registry drops it when the span closes.
struct SpanStep {
    step: ResumableStep,
    entry_count: u32,
}

impl Drop for SpanStep {
    fn drop(&mut self) {
        self.step.close();
    }
}

/// Begins the step of `span`, or resumes it if the span has been entered before.
///
/// The span's extensions are not locked meanwhile, because a step may sync through a user's device, which may use spans.
pub(crate) fn enter<'a, R: LookupSpan<'a>>(span: &SpanRef<'a, R>) -> Step {
    let existing = span.extensions_mut().get_mut().map(|SpanStep { step, entry_count }| {
        *entry_count = entry_count.saturating_add(1);
        (*step, *entry_count)
    });
    let Some((step, entry_count)) = existing else {
        let Some((step, guard)) = ResumableStep::begin() else { return Step::default() };
        let _other_layers_step = span.extensions_mut().replace(SpanStep { step, entry_count: 1 });
        return guard;
    };
    if entry_count == SUSPICIOUS_ENTRY_COUNT && step.is_first() {
        warn_once(format_args!(
            "the first `{}` span has been entered {entry_count} times, and is one step; \
             if each entry is a step, use `layer().step_per_entry`",
            span.name()
        ));
    }
    step.resume()
}
