//! The files of an export, and the worker and steps that each covers.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use stepscope_model::Nanoseconds;

use crate::{Profile, Step, Worker};

/// One worker's file.
pub struct Export<'a> {
    pub(super) profile: &'a Profile,
    pub(super) worker: Worker<'a>,
    /// The index of the worker's process in the profile.
    pub(super) process_index: usize,
    /// The rank that the file declares: the process's, or the worker's index if several workers share a rank.
    pub(super) file_rank: usize,
    /// The numbers of the steps to include, or `None` for the whole timeline.
    pub(super) step_range: Option<RangeInclusive<u64>>,
}

impl Profile {
    /// Returns a file for each worker, with its whole timeline or only the steps whose numbers are in `step_range`.
    pub fn exports(&self, step_range: Option<RangeInclusive<u64>>) -> Vec<Export<'_>> {
        let mut exports = Vec::new();
        for (process_index, process) in self.processes.iter().enumerate() {
            for worker in process.workers() {
                let file_rank = process.rank() as usize;
                exports.push(Export {
                    profile: self,
                    worker,
                    process_index,
                    file_rank,
                    step_range: step_range.clone(),
                });
            }
        }
        let distinct_ranks: BTreeSet<_> = exports.iter().map(|export| export.file_rank).collect();
        if distinct_ranks.len() < exports.len() {
            for (index, export) in exports.iter_mut().enumerate() {
                export.file_rank = index;
            }
        }
        exports
    }
}

impl<'a> Export<'a> {
    /// Returns `rank-N.json`. N is the worker's rank, or its index in the profile if some workers share a rank.
    pub fn file_name(&self) -> String {
        format!("rank-{}.json", self.file_rank)
    }

    /// Returns the steps that the file includes.
    pub fn steps(&self) -> Vec<&'a Step> {
        let mut steps = self.worker.collect_steps();
        steps.retain(|step| self.step_range.as_ref().is_none_or(|range| range.contains(&step.number)));
        steps
    }

    /// Returns how long after the profile's first recording this one began, by the hosts' wall clocks.
    pub(super) fn get_time_offset(&self) -> Nanoseconds {
        let starts = self.profile.processes.iter().map(|process| process.info.start_unix_ns);
        let first_start = starts.filter(|&start| start > 0).min().unwrap_or(0);
        Nanoseconds(self.worker.process.info.start_unix_ns.saturating_sub(first_start))
    }
}
