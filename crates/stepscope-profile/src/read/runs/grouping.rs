//! Grouping recordings into runs.
//!
//! A *group* is a set of recordings that are of one run. Groups are merged in passes, from the strongest id down:
//!
//! 1. A process joins its outermost recorded ancestor.
//! 2. Groups with one run id merge.
//! 3. Ranks with one launcher process merge, if their [`JobKey`]s are equal.
//! 4. Ranks with one [`JobKey`] merge. If that key holds no id, only concurrent ranks do, and the result is *uncertain*.
//!
//! Ids get reused, by a restart, by the default port, or by a shell that launches one job after another. So a rank that
//! appears again starts a new *attempt*, which is a run of its own. Groups whose lifetimes overlap form a *cohort*, and
//! attempts are separated between cohorts. If a rank repeats within a cohort, the ids cannot tell the jobs apart: the
//! ranks are then paired in order of start time, which is also uncertain.
//!
//! A recording that has lost its ids or its rank is assigned last, to the nearest run that nothing contradicts.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use stepscope_format::{IdHash, ProcessInfo};

use super::member::{MAX_START_SKEW_NS, Member};

/// Recordings of one run.
#[derive(Default)]
pub(super) struct Group {
    /// Never empty, except in the default value. The first started earliest.
    pub(super) members: Vec<Member>,
    /// Whether some members were joined by their times, for lack of an id.
    pub(super) is_uncertain: bool,
}

/// The ids that are equal for all ranks of one job.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct JobKey {
    /// The run id, unless `stepscope run` generated it, since each node may have its own invocation of that.
    user_run_id: Option<String>,
    job_id: Option<String>,
    rendezvous: Option<IdHash>,
    world_size: Option<u32>,
}

/// Identifies a process, for finding a recording's ancestors.
#[derive(PartialEq, Eq, Hash)]
enum ProcessKey<'a> {
    Exact(IdHash),
    /// For a recording with no process ids, as in format version 1. Another process may have the same key.
    Pid {
        host: &'a str,
        pid: u32,
    },
}

impl Group {
    fn new(member: Member) -> Self {
        Self { members: vec![member], is_uncertain: false }
    }

    /// Merges `groups`, which are in order of start time.
    fn merge_all(groups: Vec<Self>) -> Self {
        let is_uncertain = groups.iter().any(|group| group.is_uncertain);
        Self { members: groups.into_iter().flat_map(|group| group.members).collect(), is_uncertain }
    }

    /// Merges `groups`, which no id links.
    fn merge_by_time(groups: Vec<Self>) -> Self {
        let has_several = groups.len() > 1;
        let mut merged = Self::merge_all(groups);
        merged.is_uncertain |= has_several;
        merged
    }

    fn start_unix_ns(&self) -> u64 {
        self.members[0].info.start_unix_ns
    }

    fn ranks(&self) -> impl Iterator<Item = u32> {
        self.members.iter().filter_map(|member| member.rank)
    }

    /// Returns the first member that has a rank, whose ids stand for the group's.
    fn find_ranked_member(&self) -> Option<&Member> {
        self.members.iter().find(|member| member.rank.is_some())
    }
}

impl JobKey {
    fn new(member: &Member) -> Self {
        let ProcessInfo { run_id, invocation_id, job_id, rendezvous, .. } = &member.info;
        Self {
            user_run_id: run_id.clone().filter(|_| run_id != invocation_id),
            job_id: job_id.clone(),
            rendezvous: *rendezvous,
            world_size: member.world_size,
        }
    }

    fn has_id(&self) -> bool {
        self.user_run_id.is_some() || self.job_id.is_some() || self.rendezvous.is_some()
    }

    /// Returns whether it has the ids of `other`, whatever their world sizes.
    fn has_same_ids(&self, other: &Self) -> bool {
        self.user_run_id == other.user_run_id && self.job_id == other.job_id && self.rendezvous == other.rendezvous
    }
}

/// Returns the runs that `members` form, in order of start time.
pub(super) fn group_into_runs(mut members: Vec<Member>) -> Vec<Group> {
    members.sort_by_key(|member| member.info.start_unix_ns);
    let (complete, incomplete): (Vec<_>, Vec<_>) = members.into_iter().partition(Member::is_complete);

    let get_run_id = |group: &Group| group.members[0].info.run_id.clone();
    let get_job_key = |group: &Group| group.find_ranked_member().map(JobKey::new);
    let get_launcher_key = |group: &Group| Some((group.find_ranked_member()?.info.launcher?, get_job_key(group)?));

    let mut groups = group_by_ancestry(complete);
    groups = merge_by_key(groups, get_run_id, |_, groups| merge_run(groups));
    groups = merge_by_key(groups, get_launcher_key, |_, groups| merge_ranks(groups));
    groups = merge_by_key(groups, get_job_key, |key, groups| {
        if key.has_id() { merge_ranks(groups) } else { merge_concurrent_ranks(groups) }
    });
    for member in incomplete {
        assign_incomplete(member, &mut groups);
    }
    groups.sort_by_key(Group::start_unix_ns);
    groups
}

/// Groups each of `members` with its outermost recorded ancestor that has the same run id and job id.
fn group_by_ancestry(members: Vec<Member>) -> Vec<Group> {
    // An exact key is valid whichever process began to record first. A pid is valid only from its recording's start.
    let mut root_by_key: HashMap<ProcessKey<'_>, usize> = (0..)
        .zip(&members)
        .filter_map(|(index, member)| Some((ProcessKey::Exact(*member.info.ancestor_ids.first()?), index)))
        .collect();
    let mut root_indices = Vec::new();
    for (index, Member { info, .. }) in members.iter().enumerate() {
        let mut keys = list_process_keys(info).into_iter();
        let own_key = keys.next();
        let has_same_ids = |other: &ProcessInfo| other.run_id == info.run_id && other.job_id == info.job_id;
        let mut roots = keys.rev().filter_map(|key| root_by_key.get(&key).copied());
        let root_index = roots.find(|&root| has_same_ids(&members[root].info)).unwrap_or(index);
        if let Some(key @ ProcessKey::Pid { .. }) = own_key {
            root_by_key.insert(key, root_index);
        }
        root_indices.push(root_index);
    }
    let mut groups = BTreeMap::<usize, Group>::new();
    for (root_index, member) in root_indices.into_iter().zip(members) {
        groups.entry(root_index).or_default().members.push(member);
    }
    groups.into_values().collect()
}

/// Returns the key of the process, then its parent's, and so on.
fn list_process_keys(info: &ProcessInfo) -> Vec<ProcessKey<'_>> {
    if info.ancestor_ids.is_empty() {
        info.ancestor_pids.iter().map(|&pid| ProcessKey::Pid { host: &info.host, pid }).collect()
    } else {
        info.ancestor_ids.iter().copied().map(ProcessKey::Exact).collect()
    }
}

/// Applies `merge` to each set of `groups` that share a key, in order of start time. Those with no key stay as they are.
fn merge_by_key<Key: Ord>(
    mut groups: Vec<Group>,
    get_key: impl Fn(&Group) -> Option<Key>,
    merge: impl Fn(&Key, Vec<Group>) -> Vec<Group>,
) -> Vec<Group> {
    groups.sort_by_key(Group::start_unix_ns);
    let mut merged = Vec::new();
    let mut groups_by_key = BTreeMap::<Key, Vec<Group>>::new();
    for group in groups {
        match get_key(&group) {
            Some(key) => groups_by_key.entry(key).or_default().push(group),
            None => merged.push(group),
        }
    }
    merged.extend(groups_by_key.into_iter().flat_map(|(key, groups)| merge(&key, groups)));
    merged
}

/// Merges `groups`, which share a run id, into one. If a launcher started them, each of its attempts stays apart.
fn merge_run(groups: Vec<Group>) -> Vec<Group> {
    let mut members = groups.iter().flat_map(|group| &group.members);
    if members.any(|member| member.info.job_id.is_some() || member.info.rendezvous.is_some()) {
        split_into_attempts(groups).into_iter().map(Group::merge_all).collect()
    } else {
        vec![Group::merge_all(groups)]
    }
}

/// Merges `groups`, which share a launcher or a job, into one for each attempt.
fn merge_ranks(groups: Vec<Group>) -> Vec<Group> {
    let merge_attempt = |attempt| match split_repeated_ranks(attempt) {
        jobs if jobs.len() == 1 => jobs.into_iter().map(Group::merge_all).collect::<Vec<_>>(),
        jobs => jobs.into_iter().map(Group::merge_by_time).collect(),
    };
    split_into_attempts(groups).into_iter().flat_map(merge_attempt).collect()
}

/// Merges those of `groups`, which share no id, that are different ranks and ran at the same time.
fn merge_concurrent_ranks(groups: Vec<Group>) -> Vec<Group> {
    split_into_cohorts(groups).into_iter().flat_map(split_repeated_ranks).map(Group::merge_by_time).collect()
}

/// Splits `groups`, which are in order of start time, wherever all earlier ones ended before the next started.
fn split_into_cohorts(groups: Vec<Group>) -> Vec<Vec<Group>> {
    let mut cohorts: Vec<Vec<Group>> = Vec::new();
    let mut end_unix_ns = 0;
    for group in groups {
        let is_concurrent = group.start_unix_ns() <= end_unix_ns;
        end_unix_ns = group.members.iter().map(|member| member.end_unix_ns).fold(end_unix_ns, u64::max);
        match cohorts.last_mut() {
            Some(cohort) if is_concurrent => cohort.push(group),
            _ => cohorts.push(vec![group]),
        }
    }
    cohorts
}

/// Splits `groups`, which are in order of start time, before each cohort that repeats a rank of the current attempt.
fn split_into_attempts(groups: Vec<Group>) -> Vec<Vec<Group>> {
    let mut attempts: Vec<Vec<Group>> = Vec::new();
    let mut attempt_ranks = BTreeSet::new();
    for cohort in split_into_cohorts(groups) {
        let ranks: BTreeSet<_> = cohort.iter().flat_map(Group::ranks).collect();
        match attempts.last_mut() {
            Some(attempt) if attempt_ranks.is_disjoint(&ranks) => attempt.extend(cohort),
            _ => {
                attempts.push(cohort);
                attempt_ranks.clear();
            }
        }
        attempt_ranks.extend(ranks);
    }
    attempts
}

/// Splits `groups` into jobs in which no two share a rank. The Nth group with a given rank goes to the Nth job.
fn split_repeated_ranks(groups: Vec<Group>) -> Vec<Vec<Group>> {
    let mut jobs: Vec<Vec<Group>> = Vec::new();
    let mut next_job_by_rank = HashMap::<u32, usize>::new();
    for group in groups {
        let job_index = group.ranks().filter_map(|rank| next_job_by_rank.get(&rank).copied()).max().unwrap_or(0);
        next_job_by_rank.extend(group.ranks().map(|rank| (rank, job_index + 1)));
        match jobs.get_mut(job_index) {
            Some(job) => job.push(group),
            None => jobs.push(vec![group]),
        }
    }
    jobs
}

/// Adds `member`, which lacks its ids or its rank, to the run that it can belong to and that started nearest to it.
fn assign_incomplete(member: Member, runs: &mut Vec<Group>) {
    let get_skew_ns = |run: &Group| run.start_unix_ns().abs_diff(member.info.start_unix_ns);
    let key = JobKey::new(&member);
    let can_join = |run: &Group| {
        let has_matching_ids = if member.has_info {
            run.members.iter().any(|other| key.has_same_ids(&JobKey::new(other)))
        } else {
            let is_same_size = run.find_ranked_member().is_some_and(|other| other.world_size == member.world_size);
            is_same_size && member.rank.is_some_and(|rank| run.ranks().all(|other| other != rank))
        };
        has_matching_ids && (key.has_id() || get_skew_ns(run) < MAX_START_SKEW_NS)
    };
    match runs.iter_mut().filter(|run| can_join(run)).min_by_key(|run| get_skew_ns(run)) {
        Some(run) => {
            // A recording with no summary adds nothing to a report, so it does not matter where it goes.
            run.is_uncertain |= member.has_summary;
            run.members.push(member);
        }
        None => runs.push(Group::new(member)),
    }
}
