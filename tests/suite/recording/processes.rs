//! Ranks, runs, children and workers.

use std::assert_matches;
use std::convert::identity;

use stepscope::{range, steps};
use stepscope_profile::InputNote;
use stepscope_tests::{Child, Recorded, fake_cuda, record};

fn run_three_steps() {
    steps(0..3).for_each(drop);
}

#[test]
fn rank_and_job_come_from_the_innermost_launcher() {
    let slurm = [
        ("SLURM_PROCID", "1"),
        ("SLURM_NTASKS", "2"),
        ("SLURM_JOB_ID", "77"),
        ("SLURM_STEP_ID", "3"),
        ("SLURM_RESTART_COUNT", "1"),
    ];
    let cases: [(&[(&str, &str)], _, _); 4] = [
        (&[], (1, 2), "77.3#1"),
        (&[("RANK", "5"), ("WORLD_SIZE", "8"), ("TORCHELASTIC_RUN_ID", "abc")], (5, 8), "abc"),
        (&[("OMPI_COMM_WORLD_RANK", "2"), ("OMPI_COMM_WORLD_SIZE", "4"), ("PMIX_NAMESPACE", "ns")], (2, 4), "ns"),
        (&[("PMI_RANK", "3"), ("PMI_SIZE", "6")], (3, 6), "77#1"),
    ];
    for (variables, (rank, world_size), job_id) in cases {
        let configure =
            |child| slurm.iter().chain(variables).fold(child, |child: Child, (name, value)| child.env(name, value));
        let process = record(configure, run_three_steps).run.processes.remove(0);
        assert_eq!((process.rank(), process.summary.status.world_size), (rank, Some(world_size)));
        assert_eq!(process.info.job_id.as_deref(), Some(job_id));
    }
}

#[test]
fn rank_can_be_set_in_code() {
    let scenario = || {
        run_three_steps();
        stepscope::set_rank(6, 7);
    };
    assert_eq!(record(|child| child.env("RANK", "0"), scenario).worker().rank, 6);
}

#[test]
fn runs_into_one_directory_are_neither_overwritten_nor_mixed() {
    let directory = tempfile::tempdir().unwrap();
    let launch = |variables: &[(&str, &str)]| {
        variables
            .iter()
            .fold(Child::recording(&directory), |child, (name, value)| child.env(name, value))
            .run(run_three_steps);
        Recorded::read(&directory).unwrap()
    };
    let list_ranks =
        |recorded: &Recorded| recorded.analysis.workers.iter().map(|worker| worker.rank).collect::<Vec<_>>();
    launch(&[]);
    let recorded = launch(&[]);
    assert_eq!(list_ranks(&recorded), [0]);
    assert_matches!(recorded.run.notes[..], [InputNote::LatestOfRuns { run_count: 2, .. }]);

    let launch_rank = |rank, restart_count| {
        list_ranks(&launch(&[("SLURM_PROCID", rank), ("SLURM_JOB_ID", "9"), ("SLURM_RESTART_COUNT", restart_count)]))
    };
    assert_eq!(launch_rank("1", "0"), [1]);
    assert_eq!(launch_rank("0", "0"), [0, 1]);
    assert_eq!(launch_rank("2", "1"), [2]);
    assert_eq!(launch_rank("2", "1"), [2]);
    assert_eq!(directory.path().read_dir().unwrap().count(), 6);
}

#[test]
fn children_that_inherit_a_rank_are_workers_of_their_own() {
    let recorded = record(
        |child| child.env("RANK", "4"),
        || {
            run_three_steps();
            if std::env::var_os("GRANDCHILD").is_none() {
                let mut grandchild = std::process::Command::new(std::env::current_exe().unwrap());
                assert!(grandchild.args(std::env::args().skip(1)).env("GRANDCHILD", "1").status().unwrap().success());
            }
        },
    );
    assert!(recorded.analysis.workers.iter().map(|worker| (worker.rank, worker.steps.count)).eq([(4, 3), (4, 3)]));
}

#[test]
fn threads_that_step_on_different_devices_are_a_worker_each() {
    let recorded = record(identity, || {
        range!("set-up", {});
        for gpu in 1..3 {
            let thread = std::thread::Builder::new().name(format!("gpu{gpu}"));
            let train = move || {
                fake_cuda::attach(100 * gpu);
                range!("train", { steps(0..gpu * 10).for_each(drop) });
            };
            thread.spawn(train).unwrap().join().unwrap();
        }
    });
    let workers = recorded.analysis.workers.iter().map(|worker| (worker.thread.as_deref(), worker.steps.count));
    assert!(workers.eq([(Some("gpu1"), 10), (Some("gpu2"), 20)]), "{}", recorded.report);
    assert!(!recorded.range("set-up").on_stepping_thread);
}

#[test]
#[expect(unsafe_code, reason = "`std` does not fork")]
fn a_forked_child_records_nothing_calls_no_cuda_and_does_not_hang() {
    let directory = tempfile::tempdir().unwrap();
    let observed = Child::alone().env("STEPSCOPE_RECORD", directory.path()).env("STEPSCOPE_SYNC", "finest").run(|| {
        fake_cuda::attach(100);
        let open_range = range!("around the fork");
        // SAFETY: the child makes only annotations and exits, which is what is being tested.
        let child_pid = unsafe { libc::fork() };
        if child_pid == 0 {
            drop(open_range);
            run_three_steps();
            return;
        }
        let mut status = -1;
        // SAFETY: the out-pointer is a live local.
        unsafe { libc::waitpid(child_pid, &mut status, 0) };
        stepscope::counter("child", child_pid);
        assert_eq!(status, 0);
    });
    let recorded = Recorded::read(&directory).unwrap();
    let child_pid = recorded.worker().counters.iter().find(|counter| counter.name == "child").unwrap().last as i32;
    assert!(!observed.lines.is_empty() && observed.lines.iter().all(|line| line.thread != child_pid));
    assert_eq!((recorded.worker().steps.count, recorded.range("around the fork").calls), (0, 1));
}

#[test]
fn a_thread_for_each_epoch_is_one_worker_whose_steps_add_up() {
    let run_epochs = || (0..4).for_each(|_| std::thread::spawn(run_three_steps).join().unwrap());
    assert_eq!(record(|child| child.env("STEPSCOPE_STEPS", "10"), run_epochs).worker().steps.count, 10);
}
