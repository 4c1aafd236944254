//! The order in which a worker's GPU operations entered their streams.
//!
//! An operation's *anchor* is the host time by which it had been submitted. That is the start of its launch call. An
//! operation with no launch record was submitted before it started, and before the next operation of its stream was
//! launched. If it precedes every launched operation of its stream, it was submitted before the trace window opened.

use rustc_hash::FxHashMap;
use stepscope_model::{Nanoseconds, ThreadId, Timestamp};
use stepscope_profile::{CallIndex, LinkedOperation, Timeline, Worker};

pub(super) struct Submission<'a> {
    pub(super) operation: &'a LinkedOperation,
    pub(super) anchor: Timestamp,
    /// Its launch call, if the stepping thread owns that.
    pub(super) own_call: Option<CallIndex>,
}

/// Returns the operations of `worker`, whose stepping thread is `thread`, by anchor.
pub(super) fn list_submissions<'a>(worker: &Worker<'a>, thread: ThreadId) -> Vec<Submission<'a>> {
    let timeline = &worker.process.timeline;
    let mut submissions = Vec::<Submission<'a>>::new();
    let mut streams = FxHashMap::<_, UnlinkedRun>::default();
    for operation in worker.collect_operations() {
        let run = streams.entry((operation.device, operation.stream)).or_default();
        let Some(call) = timeline.get_launch_call(operation) else {
            run.indices.push(submissions.len());
            submissions.push(Submission { operation, anchor: operation.time.start, own_call: None });
            continue;
        };
        if !run.indices.is_empty() {
            let window_start = find_window_start(timeline, call.time.start);
            let is_first_launch = run.previous_launch.is_none_or(|previous| previous < window_start);
            let latest = if is_first_launch { window_start.saturating_sub(Nanoseconds(1)) } else { call.time.start };
            for index in run.indices.drain(..) {
                submissions[index].anchor = submissions[index].anchor.min(latest);
            }
        }
        run.previous_launch = Some(call.time.start);
        let is_own = call.owner.is_some_and(|owner| owner.thread == thread);
        submissions.push(Submission {
            operation,
            anchor: call.time.start,
            own_call: operation.call.filter(|_| is_own),
        });
    }
    // The sort is stable, so the operations of one call stay in the order in which they started.
    submissions.sort_by_key(|submission| (submission.anchor, submission.own_call));
    submissions
}

/// The operations with no launch record at the tail of a stream.
#[derive(Default)]
struct UnlinkedRun {
    indices: Vec<usize>,
    /// When the operation before them was launched.
    previous_launch: Option<Timestamp>,
}

/// Returns the start of the last trace window that opens by `time`.
fn find_window_start(timeline: &Timeline, time: Timestamp) -> Timestamp {
    let windows = &timeline.windows[..timeline.windows.partition_point(|window| window.start <= time)];
    windows.last().map_or(Timestamp::ORIGIN, |window| window.start)
}
