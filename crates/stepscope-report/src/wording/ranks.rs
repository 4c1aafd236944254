//! The sentences of findings that involve several ranks.

use stepscope_analysis::Finding;
use stepscope_analysis::evidence::{Collective, RotatingStraggler, Straggler};

use super::labels::{BETWEEN_STEPS, format_location, quote};
use crate::units::{format_duration, pluralize};

pub(super) fn describe_straggler(finding: &Finding, straggler: &Straggler) -> String {
    let format_name = |range_name: Option<&str>| range_name.map_or(BETWEEN_STEPS.into(), quote);
    let rank = finding.rank;
    let wait_range = format_name(straggler.wait_range.as_deref());
    let slow_range = format_name(finding.range_name());
    let straggler_time = format_duration(straggler.straggler_ns);
    let other_time = format_duration(straggler.other_ranks_ns);
    if let Some(other_rank) = straggler.alternative_rank {
        return format!(
            "One of ranks {rank} and {other_rank} waits for the other. Rank {rank} takes {straggler_time} a step in \
             {slow_range}, against {other_time}, and rank {other_rank} takes as much longer in {wait_range}. Whichever \
             of those ranges does not wait for the other ranks is the slow one."
        );
    }
    let mut text = format!(
        "The other ranks wait in {wait_range} for rank {rank}, which takes {straggler_time} a step in {slow_range} \
         where they take {other_time}."
    );
    if let Some(matched) = straggler.matched_steps {
        let steps = pluralize(matched.step_count, "step");
        text += &format!(" It is the slowest there in {} of {steps} matched by number.", matched.slowest_count);
    }
    match straggler.similar_rank_count {
        0 => {}
        1 => text += " 1 more rank is slow there too.",
        count => text += &format!(" {count} more ranks are slow there too."),
    }
    text
}

pub(super) fn format_straggler_advice(straggler: &Straggler) -> String {
    let host = straggler.host.as_ref().filter(|_| straggler.alternative_rank.is_none());
    let host = host.map_or_default(|host| format!(" on {host}"));
    format!("Balance that rank's share of the work, or check its disk, CPU and GPU{host}")
}

pub(super) fn describe_rotating_straggler(straggler: &RotatingStraggler) -> String {
    format!(
        "The ranks wait {} a step for a straggler that changes from step to step, among {}. It is late mostly in {}.",
        format_duration(straggler.delay_ns),
        pluralize(straggler.late_rank_count, "rank"),
        format_location(&straggler.location)
    )
}

pub(super) fn get_communication_advice(collective: Collective) -> &'static str {
    match collective {
        Collective::AllReduce => {
            "Start each bucket's all-reduce on a second stream as soon as its gradients are ready, or send less (bf16, \
             more accumulation)"
        }
        Collective::AllGather => {
            "Prefetch the next layer's all-gather during this layer's compute, or gather less often by keeping the \
             parameters until the backward pass"
        }
        Collective::ReduceScatter => {
            "Run each layer's reduce-scatter during the next layer's backward pass, or reduce in bf16"
        }
        Collective::SendReceive => {
            "Split the batch so that one part's all-to-all or send runs during another part's compute, or send less"
        }
        Collective::Other => "Run the collective on a second stream during compute that does not need it, or send less",
    }
}
