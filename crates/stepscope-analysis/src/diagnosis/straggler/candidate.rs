//! The ranks that are slower than the others in one part of a step, and faster in another.

use std::collections::BTreeMap;

use super::rank::{Part, PartTimes};

/// A rank that the others may be waiting for.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) rank_index: usize,
    /// The index of the other rank that has the median time in `wait_part`.
    pub(super) peer_index: usize,
    /// The part with the largest excess, other than communication.
    pub(super) slow_part: &'a Part<'a>,
    pub(super) slow_excess_ns: f64,
    /// Communication if that was traced, and otherwise the part with the most negative excess.
    pub(super) wait_part: &'a Part<'a>,
    /// How long the others wait for it: their extra waiting time or its extra work, whichever is less.
    pub(super) delay_ns: f64,
}

/// One rank's time in a part.
#[derive(Clone, Copy)]
struct RankTime {
    rank_index: usize,
    time_ns: f64,
}

/// One rank's time in a part, compared with the other ranks'.
#[derive(Clone, Copy)]
struct Excess<'a> {
    part: &'a Part<'a>,
    excess_ns: f64,
    peer_index: usize,
}

/// Returns the candidates among the `times` of two or more ranks, by descending delay.
pub(super) fn find_candidates<'a>(times: &[&'a PartTimes<'a>]) -> Vec<Candidate<'a>> {
    let mut sorted_times = BTreeMap::<&Part<'_>, Vec<RankTime>>::new();
    for part in times.iter().flat_map(|rank_times| rank_times.times_ns.keys()) {
        sorted_times.entry(part).or_insert_with(|| {
            let get_time = |rank_index: usize| RankTime { rank_index, time_ns: times[rank_index].get_ns(part) };
            let mut part_times: Vec<_> = (0..times.len()).map(get_time).collect();
            part_times.sort_by(|a, b| a.time_ns.total_cmp(&b.time_ns));
            part_times
        });
    }
    let compare_rank = |rank_index: usize| {
        let compare_part = |(&part, part_times): (&&'a Part<'a>, &Vec<RankTime>)| {
            let time_ns = times[rank_index].get_ns(part);
            let peer = get_median_without(part_times, time_ns);
            Excess { part, excess_ns: time_ns - peer.time_ns, peer_index: peer.rank_index }
        };
        create_candidate(rank_index, &Vec::from_iter(sorted_times.iter().map(compare_part)))
    };
    let mut candidates: Vec<_> = (0..times.len()).filter_map(compare_rank).collect();
    candidates.sort_by(|a, b| b.delay_ns.total_cmp(&a.delay_ns));
    candidates
}

/// Returns the candidate with these `excesses`, unless the others do not wait for it.
fn create_candidate<'a>(rank_index: usize, excesses: &[Excess<'a>]) -> Option<Candidate<'a>> {
    let compare = |a: &&Excess<'_>, b: &&Excess<'_>| a.excess_ns.total_cmp(&b.excess_ns);
    let communication = excesses.iter().find(|excess| *excess.part == Part::Communication);
    let ranges = excesses.iter().filter(|excess| *excess.part != Part::Communication);
    let slow = ranges.clone().max_by(compare)?;
    let wait = communication.or_else(|| ranges.clone().min_by(compare))?;
    let extra_work_ns: f64 = ranges.map(|excess| excess.excess_ns.max(0.0)).sum();
    let delay_ns = extra_work_ns.min(-wait.excess_ns);
    (delay_ns > 0.0).then_some(Candidate {
        rank_index,
        peer_index: wait.peer_index,
        slow_part: slow.part,
        slow_excess_ns: slow.excess_ns,
        wait_part: wait.part,
        delay_ns,
    })
}

/// Returns the lower median of two or more `sorted_times`, without one occurrence of the time `excluded_ns`.
fn get_median_without(sorted_times: &[RankTime], excluded_ns: f64) -> RankTime {
    let middle_index = (sorted_times.len() - 2) / 2;
    sorted_times[middle_index + usize::from(excluded_ns <= sorted_times[middle_index].time_ns)]
}
