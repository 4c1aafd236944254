//! Causes: the costs that a change to the program could remove from a step.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stepscope_model::{Nanoseconds, NodeId};
use stepscope_profile::CallIndex;

/// A kind of removable cost. Of two kinds that would gain the same, the earlier is the easier to remove.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum CauseKind {
    Sync,
    Allocation,
    PageableCopy,
    Compilation,
    HostWork,
    /// Launch calls, and the short host code between them. Its range is a phase of the step.
    Launches,
    Communication,
    /// Time that a sync lasts after all the traced work that it can have waited for has ended.
    Unexplained,
}

impl CauseKind {
    /// Returns whether a change to the host's code could remove it.
    pub(crate) fn is_on_host(self) -> bool {
        !matches!(self, Self::Communication | Self::Unexplained)
    }
}

/// A removable cost, identified by its kind and the range that contains it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Cause {
    pub(crate) kind: CauseKind,
    pub(crate) node: Option<NodeId>,
}

impl Cause {
    /// The cause that tags every communication task, whichever range launched it.
    pub(crate) const ALL_COMMUNICATION: Self = Self { kind: CauseKind::Communication, node: None };
    /// The cause that tags all unexplained time in syncs.
    pub(super) const UNEXPLAINED: Self = Self { kind: CauseKind::Unexplained, node: None };
}

/// The totals of one cause over all steps of a graph.
#[derive(Clone, Copy, Default)]
pub(crate) struct CauseTotals {
    /// The number of calls or long intervals. For launches, it is the number of operations.
    pub(crate) occurrence_count: u64,
    /// The number of steps in which it occurs.
    pub(crate) step_count: usize,
    /// Its host time or, for communication, its GPU time.
    pub(crate) duration: Nanoseconds,
    pub(crate) bytes: u64,
    /// The API call of its latest occurrence.
    pub(crate) call: Option<CallIndex>,
    /// For host work between the launches of the forward pass, the backward pass or the optimizer, that phase.
    /// Replacing the phase's launches replaces such code too.
    pub(crate) dispatching_phase: Option<NodeId>,
    /// Whether it is all of the time of a range that makes no API call.
    pub(super) is_whole_range: bool,
    /// The index of the latest step in which it occurs.
    last_step: Option<usize>,
}

/// An index into a [`CauseTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct CauseId(pub(super) u32);

impl CauseId {
    /// The id of every cost that no scenario changes.
    pub(super) const FIXED: Self = Self(0);
}

/// The causes of a graph. The id of each is its index plus one.
#[derive(Default)]
pub(crate) struct CauseTable {
    ids: FxHashMap<Cause, CauseId>,
    totals: Vec<CauseTotals>,
}

impl CauseTable {
    /// Returns the id of `cause`, and adds the cause if it is new.
    pub(super) fn intern(&mut self, cause: Cause) -> CauseId {
        *self.ids.entry(cause).or_insert_with(|| {
            self.totals.push(CauseTotals::default());
            CauseId(self.totals.len() as u32)
        })
    }

    pub(super) fn find_id(&self, cause: Cause) -> Option<CauseId> {
        self.ids.get(&cause).copied()
    }

    /// Returns the number of ids, including [`CauseId::FIXED`].
    pub(super) fn count_ids(&self) -> usize {
        self.totals.len() + 1
    }

    /// Returns the totals of `cause`, which are zero if it does not occur.
    pub(crate) fn get_totals(&self, cause: Cause) -> CauseTotals {
        self.find_id(cause).map_or_default(|id| self.totals[id.0 as usize - 1])
    }

    /// Returns the totals of `id`, which must not be [`CauseId::FIXED`].
    pub(super) fn get_totals_mut(&mut self, id: CauseId) -> &mut CauseTotals {
        &mut self.totals[id.0 as usize - 1]
    }

    /// Adds one occurrence of `id` in the step `step_index`, and returns the updated totals.
    pub(super) fn add_occurrence(&mut self, id: CauseId, step_index: usize, duration: Nanoseconds) -> &mut CauseTotals {
        let totals = self.get_totals_mut(id);
        totals.occurrence_count += 1;
        totals.duration = totals.duration.saturating_add(duration);
        if totals.last_step.replace(step_index) != Some(step_index) {
            totals.step_count += 1;
        }
        totals
    }

    /// Returns all causes by descending duration.
    pub(crate) fn list(&self) -> Vec<Cause> {
        let mut causes: Vec<_> = self.ids.keys().copied().collect();
        causes.sort_by_cached_key(|&cause| (Reverse(self.get_totals(cause).duration), cause));
        causes
    }
}
