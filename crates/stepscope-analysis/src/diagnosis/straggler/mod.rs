//! The rank that the other ranks wait for.
//!
//! Ranks that synchronize in each step all have the same step time, so their buckets are compared *part* by part. A part
//! is a range, or all exposed communication. A rank's *excess* in a part is its time less the median of the other
//! ranks'. A straggler has a positive excess in its *slow part*, and an equal negative one in the *wait part*, where the
//! others wait for it.
//!
//! Traced communication kernels are the wait part by definition. Without them, two ranks mirror each other: each looks
//! slow where the other waits. A wait ends on all ranks at once, so ranks that share a clock show which part it is.
//! Otherwise the finding names both.

mod candidate;
mod rank;

use std::collections::{BTreeMap, BTreeSet};

use self::candidate::{Candidate, find_candidates};
use self::rank::{Part, PartTimes, Rank, collect_ranks};
use super::bucket_context::{BucketContext, Gain};
use crate::evidence::{Evidence, MatchedSteps, RotatingStraggler, Straggler};
use crate::finding::Finding;
use crate::numeric::round_ns;
use crate::statistics::{Moments, Sample};

/// Returns the finding for the rank that delays the others most, or for a delay that moves from rank to rank.
pub(super) fn find_straggler(contexts: Vec<&BucketContext<'_>>) -> Option<Finding> {
    let ranks = collect_ranks(contexts);
    if ranks.len() < 2 {
        return None;
    }
    let config = ranks[0].context.config;
    let is_significant = |finding: &Finding| finding.gain_fraction() >= config.min_gain_fraction;
    let matched_steps = match_steps(&ranks);
    let fixed = find_fixed_straggler(&ranks, &matched_steps).filter(is_significant);
    let rotating = find_rotating_straggler(&ranks, &matched_steps).filter(is_significant);
    rotating.or(fixed)
}

/// Returns each rank's part times in each step whose number all `ranks` have.
fn match_steps<'a>(ranks: &'a [Rank<'a>]) -> Vec<Vec<&'a PartTimes<'a>>> {
    let get_all = |number| ranks.iter().map(|rank| rank.steps.get(number)).collect::<Option<Vec<_>>>();
    ranks[0].steps.keys().filter_map(get_all).collect()
}

/// Returns the finding for the rank whose mean step delays the others most.
fn find_fixed_straggler(ranks: &[Rank<'_>], matched_steps: &[Vec<&PartTimes<'_>>]) -> Option<Finding> {
    let candidates = find_candidates(&Vec::from_iter(ranks.iter().map(|rank| &rank.mean)));
    let Selection { straggler, alternative } = select_straggler(ranks, &candidates)?;
    let rank = &ranks[straggler.rank_index];
    let context = rank.context;
    let is_similar = |other: &&Candidate<'_>| {
        other.rank_index != straggler.rank_index
            && other.slow_part == straggler.slow_part
            && other.delay_ns >= straggler.delay_ns / 2.0
    };
    let is_slowest = |times: &&Vec<&PartTimes<'_>>| {
        let own_ns = times[straggler.rank_index].get_ns(straggler.slow_part);
        times.iter().filter(|other| other.get_ns(straggler.slow_part) >= own_ns).count() == 1
    };
    let straggler_ns = rank.mean.get_ns(straggler.slow_part);
    let evidence = Evidence::Straggler(Straggler {
        wait_range: ranks[straggler.peer_index].get_range_name(straggler.wait_part),
        straggler_ns: round_ns(straggler_ns),
        other_ranks_ns: round_ns(straggler_ns - straggler.slow_excess_ns),
        matched_steps: (!matched_steps.is_empty()).then(|| MatchedSteps {
            step_count: matched_steps.len() as u64,
            slowest_count: matched_steps.iter().filter(is_slowest).count() as u64,
        }),
        similar_rank_count: candidates.iter().filter(is_similar).count() as u64,
        host: Some(context.metrics.host.clone()).filter(|host| !host.is_empty()),
        alternative_rank: alternative.map(|other| ranks[other.rank_index].context.metrics.rank),
    });

    // Once it is fixed, the ranks wait for the next candidate that is slow in an unrelated part.
    let is_unrelated = |other: &&Candidate<'_>| ![straggler.slow_part, straggler.wait_part].contains(&other.slow_part);
    let next_delay_ns = candidates.iter().find(is_unrelated).map_or(0.0, |next| next.delay_ns);
    let slow_times = rank.steps.values().map(|times| Sample { value: times.get_ns(straggler.slow_part), weight: 1.0 });
    let gain = Gain {
        mean_ns: (straggler.delay_ns - next_delay_ns) * context.step_time.as_f64() / rank.mean.total_ns.max(1.0),
        margin_ns: Moments::new(slow_times).compute_margin(context.config.confidence_level),
        step_count: rank.steps.len(),
    };
    Some(context.create_finding(evidence, rank.get_node(straggler.slow_part), gain))
}

struct Selection<'a> {
    straggler: Candidate<'a>,
    /// The rank that mirrors it, if the measurements do not show which of the two waits.
    alternative: Option<Candidate<'a>>,
}

/// Selects the straggler among `candidates`, which are sorted by descending delay.
fn select_straggler<'a>(ranks: &[Rank<'a>], candidates: &[Candidate<'a>]) -> Option<Selection<'a>> {
    let top = *candidates.first()?;
    let select = |straggler| Selection { straggler, alternative: None };
    if *top.wait_part == Part::Communication {
        return Some(select(top));
    }
    let mirror = candidates.iter().copied().find(|other| {
        other.slow_part == top.wait_part && other.wait_part == top.slow_part && other.delay_ns >= top.delay_ns / 2.0
    });
    let rank = &ranks[top.rank_index];
    let ends_together =
        |part| rank.measure_end_skew_ns(&ranks[top.peer_index], part).is_some_and(|ns| ns < top.delay_ns / 2.0);
    match (ends_together(top.wait_part), ends_together(top.slow_part), mirror) {
        (false, true, mirror) => mirror.map(select),
        (true, false, _) | (_, _, None) => Some(select(top)),
        // Work more often precedes the wait for it than follows it, so that rank is named first.
        (_, _, Some(mirror)) if rank.get_node(top.slow_part) < rank.get_node(top.wait_part) => {
            Some(Selection { straggler: top, alternative: Some(mirror) })
        }
        (_, _, Some(mirror)) => Some(Selection { straggler: mirror, alternative: Some(top) }),
    }
}

/// Returns a finding if the ranks wait in traced communication, and no one rank causes most of that wait.
///
/// With balanced work, each rank would take the mean of all ranks' work and no rank would wait.
fn find_rotating_straggler(ranks: &[Rank<'_>], matched_steps: &[Vec<&PartTimes<'_>>]) -> Option<Finding> {
    let mut gains = Vec::new();
    let mut delays_by_rank = BTreeMap::<usize, f64>::new();
    let mut delays_by_part = BTreeMap::<&Part<'_>, f64>::new();
    for times in matched_steps {
        let candidates = find_candidates(times);
        let late = candidates.first().filter(|late| *late.wait_part == Part::Communication);
        let waits = times.iter().map(|times| Sample { value: times.get_ns(&Part::Communication), weight: 1.0 });
        let gain_ns = late.map_or(0.0, |late| Moments::new(waits).mean - times[late.rank_index].get_ns(late.wait_part));
        gains.push(Sample { value: gain_ns, weight: 1.0 });
        if let Some(late) = late {
            *delays_by_rank.entry(late.rank_index).or_default() += late.delay_ns;
            *delays_by_part.entry(late.slow_part).or_default() += late.delay_ns;
        }
    }
    let total_delay_ns: f64 = delays_by_rank.values().sum();
    let fixed = find_candidates(&Vec::from_iter(ranks.iter().map(|rank| &rank.mean)));
    let delay_ns = total_delay_ns / matched_steps.len() as f64;
    if delays_by_rank.len() < 2 || fixed.first().is_some_and(|fixed| fixed.delay_ns >= delay_ns / 2.0) {
        return None;
    }
    let (slow_part, _) = delays_by_part.into_iter().max_by(|a, b| a.1.total_cmp(&b.1))?;
    let late_ranks: BTreeSet<_> = delays_by_rank.into_keys().collect();
    let rank = &ranks[*late_ranks.first()?];
    let node = rank.get_node(slow_part);
    let evidence = Evidence::RotatingStraggler(RotatingStraggler {
        location: rank.context.locate(node),
        delay_ns: round_ns(delay_ns),
        late_rank_count: late_ranks.len() as u64,
    });
    let gains = Moments::new(gains);
    let scale = rank.context.step_time.as_f64() / rank.mean.total_ns.max(1.0);
    let margin_ns = scale * gains.compute_margin(rank.context.config.confidence_level);
    let gain = Gain { mean_ns: scale * gains.mean, margin_ns, step_count: gains.count };
    (gain.mean_ns > margin_ns).then(|| rank.context.create_finding(evidence, node, gain))
}
