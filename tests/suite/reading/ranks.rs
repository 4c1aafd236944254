//! The analysis of a run with several ranks.

use std::assert_matches;
use std::io::Write;
use std::path::Path;

use stepscope::{range, steps};
use stepscope_analysis::evidence::{Collective, Straggler};
use stepscope_analysis::{Evidence, FindingKind};
use stepscope_model::Nanoseconds;
use stepscope_profile::InputNote;
use stepscope_tests::{Child, Recorded, SyntheticTrace, assert_near, scenarios, sleep_ms};

use super::support::{compress_gzip, list_findings};

/// Analyses a directory that holds the trace that `create_trace` returns for each of `rank_count` ranks.
fn analyze_ranks(rank_count: u64, create_trace: impl Fn(u64) -> SyntheticTrace) -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    for rank in 0..rank_count {
        let header = format!(r#"{{"distributedInfo": {{"rank": {rank}, "world_size": {rank_count}}},"#);
        let json = create_trace(rank).to_json().replacen('{', &header, 1);
        std::fs::write(directory.path().join(format!("rank-{rank}.json")), json).unwrap();
    }
    Recorded::read(&directory).unwrap()
}

/// Analyses ranks that end each step with a barrier, and whose clocks disagree. `slow_ranks` take longer to load.
fn analyze_job(rank_count: u64, slow_ranks: &[u64]) -> Recorded {
    analyze_ranks(rank_count, |rank| {
        let load_us = if slow_ranks.contains(&rank) { 5000 } else { 1000 };
        let mut trace = SyntheticTrace::with_steps(20, |trace, _| {
            trace.add_host_work("load", load_us);
            trace.add_host_work("compute", 4000);
            trace.add_host_work("barrier", if slow_ranks.is_empty() { 100 } else { 5100 - load_us });
        });
        for event in &mut trace.events {
            event["ts"] = (event["ts"].as_u64().unwrap() + rank * 7_777_777).into();
        }
        trace
    })
}

#[test]
fn the_slow_rank_is_named_and_not_those_that_wait() {
    for (rank_count, slow_ranks) in [(2, &[0][..]), (2, &[1]), (12, &[11]), (8, &[3, 4])] {
        let recorded = analyze_job(rank_count, slow_ranks);
        assert_eq!(list_findings(&recorded), [(FindingKind::Straggler, "load")]);
        let finding = &recorded.analysis.findings[0];
        assert!(slow_ranks.contains(&finding.rank.into()), "{}", recorded.report);
        let Evidence::Straggler(straggler) = &finding.evidence else { panic!("{}", recorded.report) };
        assert_eq!(straggler.wait_range.as_deref(), Some("barrier"));
        assert_eq!(straggler.alternative_rank.is_some(), rank_count == 2);
        assert_eq!(straggler.similar_rank_count, slow_ranks.len() as u64 - 1);
        assert_near(finding.predicted_step_ns, analyze_job(rank_count, &[]).analysis.workers[0].steps.mean_ns, 0.01);
        let spread = recorded.analysis.spreads.iter().find(|spread| spread.name == "load").unwrap();
        assert!(spread.max_ns - spread.min_ns > Nanoseconds::from_micros(3990));
        assert!(slow_ranks.contains(&spread.slowest_rank.into()));
    }
    assert_eq!(analyze_job(4, &[]).analysis.findings, []);
}

#[test]
fn a_rank_that_is_slow_in_two_ranges_gains_the_other_ranks_whole_wait() {
    let recorded = analyze_ranks(4, |rank| {
        let slowdown = if rank == 2 { 2 } else { 1 };
        SyntheticTrace::with_steps(20, |trace, _| {
            trace.add_host_work("forward", 1000 * slowdown);
            trace.add_host_work("backward", 2000 * slowdown);
            trace.add_host_work("barrier", 6100 - 3000 * slowdown);
        })
    });
    let top = &recorded.analysis.findings[0];
    assert_eq!((top.kind(), top.rank, top.range_name()), (FindingKind::Straggler, 2, Some("backward")));
    assert_near(top.predicted_step_ns, 3_100_000, 0.01);
}

#[test]
fn a_checkpoint_on_one_rank_is_its_slow_steps_and_not_a_straggler() {
    let recorded = analyze_ranks(4, |rank| {
        SyntheticTrace::with_steps(40, |trace, number| {
            let stall_us = if number % 10 == 5 { 30_000 } else { 0 };
            trace.add_host_work("compute", 4000);
            if rank == 2 && stall_us > 0 {
                trace.add_host_work("checkpoint", stall_us);
            }
            trace.add_host_work("barrier", if rank == 2 { 100 } else { 100 + stall_us });
        })
    });
    assert_eq!(list_findings(&recorded), [(FindingKind::SlowSteps, "checkpoint")]);
    assert_eq!(recorded.analysis.findings[0].rank, 2);
}

/// Returns the evidence of the top finding, which must be a fixed straggler.
#[track_caller]
fn get_straggler(recorded: &Recorded) -> &Straggler {
    match recorded.analysis.findings.first().map(|finding| &finding.evidence) {
        Some(Evidence::Straggler(straggler)) => straggler,
        _ => panic!("{}", recorded.report),
    }
}

/// Analyses four ranks that compute for 10 ms and then all-reduce. In each step, one of them takes 20 ms more.
fn analyze_traced_job(get_late_rank: fn(u64) -> u64) -> Recorded {
    analyze_ranks(4, |rank| {
        SyntheticTrace::with_steps(20, |trace, number| {
            let delay_us = if get_late_rank(number) == rank { 20_000 } else { 0 };
            trace.add_range("backward", |trace| {
                trace.add_kernels("layers", 1, "gemm", 10_000 + delay_us);
                trace.add_kernels("reduce", 1, "ncclDevKernel_AllReduce", 20_100 - delay_us);
                trace.add_readback("log");
            });
        })
    })
}

#[test]
fn a_rank_that_is_late_for_a_traced_collective_is_the_straggler() {
    let recorded = analyze_traced_job(|_| 1);
    assert_eq!(list_findings(&recorded), [(FindingKind::Straggler, "layers")]);
    assert_eq!(recorded.analysis.findings[0].rank, 1);
    assert_eq!(get_straggler(&recorded).wait_range.as_deref(), Some("reduce"));
    assert_near(recorded.analysis.findings[0].predicted_step_ns, 10_100_000, 0.01);
}

#[test]
fn a_straggler_that_changes_each_step_gains_what_balanced_work_would() {
    let recorded = analyze_traced_job(|number| number % 4);
    assert_eq!(list_findings(&recorded), [(FindingKind::Straggler, "layers")]);
    let finding = &recorded.analysis.findings[0];
    assert_matches!(&finding.evidence, Evidence::RotatingStraggler(straggler) if straggler.late_rank_count == 4);
    assert_near(finding.predicted_step_ns, 15_100_000, 0.01);
}

#[test]
fn without_a_common_clock_a_late_logger_is_one_of_two_ranks() {
    let recorded = analyze_ranks(2, |rank| {
        SyntheticTrace::with_steps(20, |trace, _| {
            trace.add_host_work("compute", 4000);
            trace.add_host_work("all_reduce", if rank == 1 { 100 } else { 5100 });
            trace.add_host_work("log", if rank == 1 { 5010 } else { 10 });
        })
    });
    let named_ranks = [Some(recorded.analysis.findings[0].rank), get_straggler(&recorded).alternative_rank];
    assert!(named_ranks.contains(&Some(0)) && named_ranks.contains(&Some(1)), "{}", recorded.report);
}

#[test]
fn on_one_host_a_rank_that_logs_slowly_after_the_all_reduce_is_named() {
    let recorded = scenarios::record_late_logger();
    assert_eq!(get_straggler(&recorded).alternative_rank, None);
    let top = &recorded.analysis.findings[0];
    assert_eq!((top.rank, top.range_name()), (1, Some("log")), "{}", recorded.report);
}

#[test]
fn two_programs_that_ran_in_sequence_have_no_straggler() {
    let recorded = scenarios::record_programs_in_sequence();
    assert_eq!(recorded.analysis.workers.len(), 2);
    assert!(list_findings(&recorded).iter().all(|&(kind, _)| kind != FindingKind::Straggler), "{}", recorded.report);
}

#[test]
fn the_advice_on_communication_follows_the_collective_that_is_exposed() {
    let recorded = SyntheticTrace::with_steps(10, |trace, _| {
        trace.stream = 1;
        trace.add_kernels("gather", 1, "ncclDevKernel_AllGather", 8000);
        trace.stream = 0;
        trace.add_kernels("compute", 1, "gemm", 9000);
        trace.add_kernels("dispatch", 1, "ncclDevKernel_SendRecv", 6000);
        trace.add_readback("log");
    })
    .analyze();
    let evidence = &recorded.analysis.findings[0].evidence;
    assert_matches!(evidence, Evidence::Communication(exposed) if exposed.collective == Collective::SendReceive);
}

#[test]
fn a_directorys_other_files_and_earlier_traces_of_one_process_are_no_ranks() {
    let directory = tempfile::tempdir().unwrap();
    let write_file = |name: &str, bytes: &[u8]| std::fs::write(directory.path().join(name), bytes).unwrap();
    let create_json =
        |compute_us| SyntheticTrace::with_steps(5, |trace, _| trace.add_host_work("compute", compute_us)).to_json();
    let later = create_json(2000).replace("ProfilerStep#", "ProfilerStep#1");
    write_file("a.json", later.as_bytes());
    write_file("a.json.gz", &compress_gzip(&later));
    write_file("b.json", create_json(1000).as_bytes());
    for (name, text) in [("config.toml", "[package]"), ("losses.json", "[0.5]"), ("train.log", "{'loss': 1}")] {
        write_file(name, text.as_bytes());
    }
    let recorded = Recorded::read(&directory).unwrap();
    assert_near(recorded.worker().steps.mean_ns, 2_000_000, 0.01);
    let notes = &recorded.run.notes;
    assert!(notes.contains(&InputNote::LatestOfTraces), "{notes:?}");
    assert!(
        notes.iter().any(|note| matches!(note, InputNote::NotATrace { path } if path.ends_with("train.log"))),
        "{notes:?}"
    );
}

#[test]
#[ignore = "needs Open MPI's mpirun"]
fn under_mpirun_the_slowed_rank_and_its_range_are_named() {
    let directory = tempfile::tempdir().unwrap();
    let launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-n", "4"];
    Child::recording(&directory).through(launcher).run(|| {
        // Each rank appends one byte per step, and then waits until all four have.
        let barrier_path = Path::new(&std::env::var("STEPSCOPE_RECORD").unwrap()).join("barrier");
        let mut barrier_file = std::fs::File::options().append(true).create(true).open(barrier_path).unwrap();
        let is_slow = std::env::var("OMPI_COMM_WORLD_RANK").unwrap() == "2";
        for step in steps(1..=40) {
            range!("augment", { sleep_ms(if is_slow { 40 } else { 10 }) });
            range!("compute", { sleep_ms(10) });
            let _range = range!("all-reduce");
            barrier_file.write_all(b".").unwrap();
            while barrier_file.metadata().unwrap().len() < 4 * step {
                sleep_ms(1);
            }
        }
    });
    let Recorded { analysis, report, .. } = Recorded::read(&directory).unwrap();
    let top = &analysis.findings[0];
    assert_eq!(
        (analysis.workers.len(), top.kind(), top.rank, top.range_name()),
        (4, FindingKind::Straggler, 2, Some("augment")),
        "{report}"
    );
    let Evidence::Straggler(straggler) = &top.evidence else { panic!("{report}") };
    assert_eq!(straggler.wait_range.as_deref(), Some("all-reduce"));
    assert!(straggler.matched_steps.is_some());
}
