//! Which recordings in a directory form a run, and the ranks that a run lacks.

use std::path::Path;

use serde_json::json;
use stepscope::{range, steps};
use stepscope_analysis::metrics::Exit;
use stepscope_format::{Frame, FrameReader, ProcessInfo, encode_header};
use stepscope_profile::{InputNote, find_recordings};
use stepscope_record::{Recorder, RecorderConfig};
use stepscope_tests::{Child, Recorded, Running, sleep_ms, wait_until};
use tempfile::TempDir;

type Variables<'a> = &'a [(&'a str, &'a str)];

/// A launcher process of its own for one child, as if that were on another node. It does not `exec` the child.
const OWN_LAUNCHER: [&str; 4] = ["sh", "-c", "env $RANK_VARIABLES \"$@\"; exit $?", "sh"];

/// The scenario of every child. `LATE_RANK` is `RANK/WORLD_SIZE` for `set_rank`. If `EXIT_CODE` is set, it exits with
/// that code, and otherwise it waits in a range until it is killed.
fn run_rank() {
    steps(0..3).for_each(drop);
    if let Ok(late_rank) = std::env::var("LATE_RANK") {
        // The rank must be absent from the first summary.
        flush_recording();
        let (rank, world_size) = late_rank.split_once('/').unwrap();
        stepscope::set_rank(rank.parse().unwrap(), world_size.parse().unwrap());
    }
    if let Ok(code) = std::env::var("EXIT_CODE") {
        std::process::exit(code.parse().unwrap());
    }
    let _range = range!("all-reduce");
    wait_until(|| {
        flush_recording();
        sleep_ms(50);
        None::<()>
    });
}

fn flush_recording() {
    // With `STEPSCOPE_RECORD` set, this returns the running recorder and ignores the configuration.
    Recorder::start(RecorderConfig::new(std::env::temp_dir())).unwrap().flush().unwrap();
}

/// A directory that several jobs record into.
struct SharedDirectory(TempDir);

impl SharedDirectory {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self) -> &Path {
        self.0.path()
    }

    /// Creates a child whose launcher is the test's process.
    fn create_child(&self, variables: Variables<'_>) -> Child {
        variables.iter().fold(Child::recording(self.path()), |child, (name, value)| child.env(name, value))
    }

    /// Creates a child that shares its launcher with no other. `rank_variables` is `NAME=VALUE ...`.
    fn create_remote_child(&self, rank_variables: &str, variables: Variables<'_>) -> Child {
        self.create_child(variables).env("RANK_VARIABLES", rank_variables).through(OWN_LAUNCHER)
    }

    /// Starts `child`, and returns once its recording shows it waiting.
    fn start_child(&self, child: Child) -> Running {
        let earlier_paths = find_recordings(self.path()).unwrap();
        let running = child.spawn(run_rank);
        wait_until(|| {
            let path = find_recordings(self.path()).unwrap().into_iter().find(|path| !earlier_paths.contains(path))?;
            Recorded::read(path).ok().filter(|recorded| !recorded.worker().open_ranges.is_empty())
        });
        running
    }

    fn read_latest_run(&self) -> Recorded {
        Recorded::read(self.path()).unwrap()
    }

    /// Asserts the ranks of the latest run, the number of runs, and whether the report doubts the grouping.
    #[track_caller]
    fn assert_latest_run(&self, ranks: &[u32], run_count: usize, certainty: Certainty) {
        let profile = self.read_latest_run().run;
        let actual_ranks: Vec<_> = profile.processes.iter().map(|process| process.rank()).collect();
        let get_run_count = |note: &InputNote| match note {
            InputNote::LatestOfRuns { run_count, .. } => Some(*run_count),
            _ => None,
        };
        let actual_count = profile.notes.iter().find_map(get_run_count).unwrap_or(1);
        let actual_certainty = if profile.notes.contains(&InputNote::UncertainRun) { Uncertain } else { Certain };
        assert_eq!((&actual_ranks[..], actual_count, actual_certainty), (ranks, run_count, certainty));
    }

    /// Rewrites each recording with only the ids that format version 1 has.
    fn remove_version_2_ids(&self) {
        for path in find_recordings(self.path()).unwrap() {
            let bytes = std::fs::read(&path).unwrap();
            let mut reader = FrameReader::new(&bytes[..]).unwrap();
            let mut rewritten = encode_header(Default::default());
            while let Some(mut frame) = reader.next_frame().unwrap() {
                if let Frame::Process(info) = &mut frame {
                    *info = ProcessInfo { ancestor_ids: Vec::new(), launcher: None, rendezvous: None, ..info.clone() };
                }
                rewritten.extend(frame.encode());
            }
            std::fs::write(path, rewritten).unwrap();
        }
    }
}

#[derive(Debug, PartialEq)]
enum Certainty {
    Certain,
    Uncertain,
}
use Certainty::{Certain, Uncertain};

fn run_to_completion(child: Child) {
    child.env("EXIT_CODE", "0").run(run_rank);
}

#[test]
fn a_rank_that_is_set_after_the_first_summary_joins_its_job() {
    let directory = SharedDirectory::new();
    // An inherited rank, as in a batch script, is overridden.
    for (run_count, inherited_rank) in [(1, ""), (2, "0")] {
        for late_rank in ["1/2", "0/2"] {
            run_to_completion(directory.create_child(&[("LATE_RANK", late_rank), ("RANK", inherited_rank)]));
        }
        directory.assert_latest_run(&[0, 1], run_count, Certain);
    }
}

#[test]
fn a_job_of_one_rank_and_then_one_of_four_are_two_runs() {
    let directory = SharedDirectory::new();
    run_to_completion(directory.create_child(&[("RANK", "0"), ("WORLD_SIZE", "1")]));
    for rank in ["3", "1", "0", "2"] {
        run_to_completion(directory.create_child(&[("RANK", rank), ("WORLD_SIZE", "4")]));
    }
    directory.assert_latest_run(&[0, 1, 2, 3], 2, Certain);
}

/// Starts ranks 0 of jobs A and B, and then ranks 1 of B and A, so that pairing them by start time would be wrong.
/// Asserts that the latest run is B. `create_child` takes the job's index and the rank.
#[track_caller]
fn assert_concurrent_jobs_are_separated(create_child: impl Fn(&SharedDirectory, usize, &str) -> Child) {
    let directory = SharedDirectory::new();
    let _running = [(0, "0"), (1, "0"), (1, "1"), (0, "1")]
        .map(|(job_index, rank)| directory.start_child(create_child(&directory, job_index, rank)));
    directory.assert_latest_run(&[0, 1], 2, Certain);
    let get_start = |path| Recorded::read(path).unwrap().run.processes[0].info.start_unix_ns;
    let mut starts: Vec<_> = find_recordings(directory.path()).unwrap().into_iter().map(get_start).collect();
    starts.sort();
    let latest = directory.read_latest_run().run.processes;
    assert!(latest.iter().map(|process| process.info.start_unix_ns).eq(starts[1..3].iter().copied()));
}

#[test]
fn concurrent_jobs_are_separated_by_their_rendezvous_ports() {
    assert_concurrent_jobs_are_separated(|directory, job_index, rank| {
        let variables = [("MASTER_ADDR", "localhost"), ("MASTER_PORT", ["29500", "29501"][job_index])];
        directory.create_remote_child(&format!("RANK={rank} WORLD_SIZE=2"), &variables)
    });
}

#[test]
fn concurrent_steps_of_one_slurm_job_are_separated() {
    assert_concurrent_jobs_are_separated(|directory, job_index, rank| {
        let variables = [("SLURM_JOB_ID", "9"), ("SLURM_STEP_ID", ["0", "1"][job_index])];
        directory.create_remote_child(&format!("SLURM_PROCID={rank} SLURM_NTASKS=2"), &variables)
    });
}

#[test]
fn concurrent_hydra_jobs_are_separated_by_their_proxies_control_ports() {
    assert_concurrent_jobs_are_separated(|directory, job_index, rank| {
        let script = format!("shift; PMI_RANK={rank} PMI_SIZE=2 \"$@\"; exit $?");
        let proxy = ["sh", "-c", &script, "--control-port", ["head:4000", "head:4001"][job_index]];
        directory.create_child(&[]).through(proxy)
    });
}

#[test]
fn concurrent_jobs_with_no_ids_are_separated_by_their_launcher_processes() {
    let directory = SharedDirectory::new();
    // Each rank has a wrapper of its own between it and the launcher.
    let script = "for rank in 0 1; do RANK=$rank WORLD_SIZE=2 sh -c '\"$@\"; exit $?' sh \"$@\" & done; wait";
    let _running = [(); 2].map(|()| directory.create_child(&[]).through(["sh", "-c", script, "sh"]).spawn(run_rank));
    wait_until(|| {
        let has_steps = |path: &_| Recorded::read(path).is_ok_and(|recorded| recorded.worker().steps.count > 0);
        (find_recordings(directory.path()).unwrap().into_iter().filter(|path| has_steps(path)).count() == 4)
            .then_some(())
    });
    directory.assert_latest_run(&[0, 1], 2, Certain);
}

#[test]
fn concurrent_jobs_with_the_same_ids_are_reported_as_uncertain() {
    let directory = SharedDirectory::new();
    let _running = ["0", "0", "1", "1"]
        .map(|rank| directory.start_child(directory.create_child(&[("RANK", rank), ("WORLD_SIZE", "2")])));
    directory.assert_latest_run(&[0, 1], 2, Uncertain);
}

#[test]
fn ranks_that_share_no_id_are_one_uncertain_run_only_if_they_are_concurrent() {
    let directory = SharedDirectory::new();
    let create_rank = |rank| directory.create_remote_child(&format!("RANK={rank} WORLD_SIZE=3"), &[]);
    run_to_completion(create_rank(2));
    let _running = directory.start_child(create_rank(0));
    directory.assert_latest_run(&[0], 2, Certain);
    run_to_completion(create_rank(1));
    directory.assert_latest_run(&[0, 1], 2, Uncertain);
}

#[test]
fn a_run_id_overrides_every_other_id() {
    let directory = SharedDirectory::new();
    for rank in ["0", "1"] {
        let variables = [("STEPSCOPE_RUN", "a"), ("SLURM_JOB_ID", rank), ("MASTER_ADDR", rank), ("MASTER_PORT", "1")];
        run_to_completion(directory.create_remote_child(&format!("RANK={rank} WORLD_SIZE=2"), &variables));
    }
    directory.assert_latest_run(&[0, 1], 1, Certain);
}

#[test]
fn a_restart_is_a_new_run_although_the_nodes_restart_counts_differ() {
    for run_id in ["", "a"] {
        let directory = SharedDirectory::new();
        let create_rank = |rank, restart_count| {
            let variables = [
                ("STEPSCOPE_RUN", run_id),
                ("TORCHELASTIC_RUN_ID", "job"),
                ("TORCHELASTIC_RESTART_COUNT", restart_count),
            ];
            directory.create_remote_child(&format!("RANK={rank} WORLD_SIZE=3"), &variables)
        };
        // Rank 2 fails before it records anything, and is the first to record after the restart.
        for rank in [0, 1] {
            run_to_completion(create_rank(rank, "0"));
        }
        let _running =
            [create_rank(2, "1"), create_rank(0, "0"), create_rank(1, "0")].map(|rank| directory.start_child(rank));
        directory.assert_latest_run(&[0, 1, 2], 2, Certain);
    }
}

#[test]
#[ignore = "needs user and pid namespaces"]
fn a_process_is_not_the_child_of_another_containers_pid_1() {
    let directory = SharedDirectory::new();
    let container = ["unshare", "--user", "--map-root-user", "--pid", "--fork", "--kill-child", "--mount-proc"];
    let _running = directory.start_child(directory.create_child(&[]).through(container));
    assert_eq!(directory.read_latest_run().worker().pid, Some(1));
    run_to_completion(directory.create_child(&[]).through(container.into_iter().chain(OWN_LAUNCHER)));
    directory.assert_latest_run(&[0], 2, Certain);

    for rank in ["0", "1"] {
        let variables = [("RANK", rank), ("WORLD_SIZE", "2"), ("MASTER_ADDR", "master"), ("MASTER_PORT", "1")];
        run_to_completion(directory.create_child(&variables).through(container));
    }
    directory.assert_latest_run(&[0, 1], 3, Certain);
}

#[test]
fn recordings_with_only_version_1_ids_are_grouped_by_job_id_or_else_by_concurrency() {
    for (job_id, certainty) in [("job", Certain), ("", Uncertain)] {
        let directory = SharedDirectory::new();
        for _ in 0..2 {
            let create_rank = |rank| directory.create_child(&[("RANK", rank), ("TORCHELASTIC_RUN_ID", job_id)]);
            let _running = ["0", "1"].map(|rank| directory.start_child(create_rank(rank)));
            // A killed recording ends at its last flush, which for rank 0 must follow the start of rank 1.
            wait_until(|| {
                let processes = directory.read_latest_run().run.processes;
                let [first, second] = &processes[..] else { return None };
                (first.info.start_unix_ns + first.summary.status.timestamp.0 > second.info.start_unix_ns).then_some(())
            });
        }
        directory.remove_version_2_ids();
        directory.assert_latest_run(&[0, 1], 2, certainty);
    }
}

#[test]
fn missing_and_dead_ranks_are_named() {
    let directory = SharedDirectory::new();
    let create_rank = |rank| directory.create_child(&[("RANK", rank), ("WORLD_SIZE", "5")]);
    let waiting = directory.start_child(create_rank("0"));
    let killed = directory.start_child(create_rank("1"));
    run_to_completion(create_rank("3"));
    assert!(directory.read_latest_run().analysis.ranks.dead.is_empty());

    drop(killed);
    create_rank("4").env("EXIT_CODE", "7").spawn(run_rank).wait();
    let recorded = directory.read_latest_run();
    let json = serde_json::to_value(&recorded.report).unwrap();
    assert_eq!((&json["missing_ranks"], &json["dead_ranks"]), (&json!([2]), &json!([1, 4])));
    let exits = recorded.analysis.workers.iter().map(|worker| worker.exit);
    assert!(exits.eq([None, None, Some(0), Some(7)].map(|code| code.map(Exit::from_code))));

    drop(waiting);
    assert!(directory.read_latest_run().analysis.ranks.dead.is_empty());
}
