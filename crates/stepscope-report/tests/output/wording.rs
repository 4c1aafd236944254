//! Snapshots of all wording. After a deliberate change, update them with `INSTA_UPDATE=always` and review the diff.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use insta::assert_snapshot;
use stepscope_analysis::diff::{Condition, ConditionChange, Defect, Design};
use stepscope_analysis::evidence::*;
use stepscope_analysis::metrics::{
    Abstention, Cycle, OpenRange, SimulationCheck, SyncLevel, TransferKind, WorkerMetrics,
};
use stepscope_analysis::notes::{CuptiMemory, GpuTiming, MemoryGrowth, PhaseShare};
use stepscope_analysis::{Diff, Finding, FindingKind, Location, Note, PredictionInterval, RangeRef};
use stepscope_model::{Nanoseconds, ThreadId};
use stepscope_profile::{
    Damage, DamageKind, Framework, GpuVendor, InputNote, Process, Profile, PythonFunction, Role, Source, SourceLocation,
};
use stepscope_report::{DiffReport, Report, describe_advice, describe_evidence, describe_note};

use crate::fixtures::{create_steps, read_events, read_recording, read_sample};

const ONE_MS: Nanoseconds = Nanoseconds::from_millis(1);
const THREE_MS: Nanoseconds = Nanoseconds::from_millis(3);

fn create_range(name: &str) -> RangeRef {
    RangeRef { path: vec!["iteration".into(), name.into()], source: Some("src/train.rs:34".into()) }
}

fn create_locations(names: &[&str]) -> Vec<Location> {
    names.iter().map(|name| Location::Range(create_range(name))).collect()
}

fn create_finding(evidence: Evidence) -> Finding {
    Finding {
        evidence,
        range: Some(create_range("load")),
        rank: 2,
        step_ns: THREE_MS,
        predicted_step_ns: Some(ONE_MS),
        predicted_interval: None,
        cumulative_step_ns: None,
        step_count: 16,
        source: Source::default(),
    }
}

/// Returns one paragraph for each of `all_evidence`, with its sentences and its advice.
fn describe_findings(all_evidence: impl IntoIterator<Item = Evidence>) -> String {
    let findings = all_evidence.into_iter().map(create_finding);
    findings.map(|finding| format!("{}\n{}\n\n", describe_evidence(&finding), describe_advice(&finding))).collect()
}

#[test]
fn blocking_call_findings() {
    let sync = SyncWait {
        locations: create_locations(&["log"]),
        functions: vec!["cuMemcpyDtoHAsync".into()],
        python_caller: None,
        call_count: 1.0,
        wait_ns: ONE_MS,
        may_order_streams: false,
    };
    assert_snapshot!(describe_findings([
        Evidence::Sync(sync.clone()),
        Evidence::Sync(SyncWait {
            locations: vec![Location::StepSelfTime, Location::BetweenSteps],
            functions: vec!["cuCtxSynchronize".into(), "cuStreamSynchronize".into()],
            may_order_streams: true,
            python_caller: Some(PythonFunction {
                name: "run_step".into(),
                source: SourceLocation { file: "train.py".into(), line: 95 }
            }),
            ..sync
        }),
        Evidence::Allocation(BlockingCalls {
            locations: create_locations(&["update", "forward", "backward"]),
            functions: vec!["cuMemFree".into()],
            call_count: 2.5,
            host_ns: ONE_MS,
        }),
        Evidence::Compilation(BlockingCalls {
            locations: create_locations(&["forward"]),
            functions: vec!["cuModuleLoadData".into()],
            call_count: 1.0,
            host_ns: ONE_MS
        }),
        Evidence::PageableCopy(PageableCopy {
            locations: create_locations(&["upload", "a", "b", "c"]),
            bytes: 12.5e6,
            host_ns: ONE_MS,
        }),
    ]));
}

#[test]
fn host_work_findings() {
    let work = HostWork {
        location: Location::Range(create_range("data.load")),
        role: Some(Role::Loading),
        work_ns: THREE_MS,
        effect: HostWorkEffect::GpuIdle(0.79),
        has_gpu_launches: false,
        required_threads: RequiredThreads { count: 6, is_practical: true },
        overlappable_ns: Some(Nanoseconds::from_micros(387)),
    };
    let wait = LoaderWait {
        wait_location: Location::Range(create_range("data.load")),
        wait_fraction: 0.6,
        loader_location: Location::Range(create_range("decode")),
        thread_count: 1,
        busy_fraction: 0.99,
        is_prefetching: true,
        required_threads: work.required_threads,
    };
    let impractical = RequiredThreads { count: 90, is_practical: false };
    assert_snapshot!(describe_findings([
        Evidence::HostWork(work.clone()),
        Evidence::HostWork(HostWork {
            effect: HostWorkEffect::LaunchDelay(0.2),
            role: Some(Role::Backward),
            has_gpu_launches: true,
            overlappable_ns: None,
            ..work.clone()
        }),
        Evidence::HostWork(HostWork { role: None, ..work.clone() }),
        Evidence::HostWork(HostWork { required_threads: impractical, ..work }),
        Evidence::LoaderWait(wait.clone()),
        Evidence::LoaderWait(LoaderWait { is_prefetching: false, ..wait.clone() }),
        Evidence::LoaderWait(LoaderWait { thread_count: 4, required_threads: impractical, ..wait }),
    ]));
}

#[test]
fn slow_step_findings() {
    let causes = [
        SlowStepCause::Unknown,
        SlowStepCause::Unattributed,
        SlowStepCause::ExtraCalls(Location::Range(create_range("model.forward"))),
        SlowStepCause::GpuWork(Location::Range(create_range("validate"))),
        SlowStepCause::HostTime(Location::Range(create_range("checkpoint"))),
        SlowStepCause::Loading(Location::Range(create_range("data.load"))),
        SlowStepCause::ModelHostTime(Location::Range(create_range("model.backward"))),
    ];
    assert_snapshot!(describe_findings(causes.map(|cause| {
        Evidence::SlowSteps(SlowSteps {
            slow_step_count: 6,
            step_count: 60,
            slow_step_ns: THREE_MS,
            normal_step_ns: ONE_MS,
            growth_ns: THREE_MS - ONE_MS,
            may_be_gpu_wait: cause == SlowStepCause::Unattributed,
            cause,
        })
    })));
}

#[test]
fn slowdown_and_contention_findings() {
    let slowdown = Slowdown {
        first_step: 120,
        earlier_step_ns: ONE_MS,
        later_step_ns: THREE_MS,
        locations: create_locations(&["data.load"]),
        is_on_host: true,
    };
    let create_contention =
        |kind, slow_step_count| Evidence::CpuContention(CpuContention { kind, delay_ns: ONE_MS, slow_step_count });
    assert_snapshot!(describe_findings([
        Evidence::Slowdown(slowdown.clone()),
        Evidence::Slowdown(Slowdown { locations: Vec::new(), is_on_host: false, ..slowdown }),
        create_contention(CpuDelayKind::RunQueue, 0),
        create_contention(CpuDelayKind::Throttled, 12),
        create_contention(CpuDelayKind::Stopped, 1),
    ]));
}

#[test]
fn collective_findings() {
    use Collective::*;
    assert_snapshot!(describe_findings([AllGather, ReduceScatter, SendReceive, Other].map(|collective| {
        Evidence::Communication(Communication { location: Location::StepSelfTime, exposed_ns: ONE_MS, collective })
    })));
}

#[test]
fn breakdown_notes() {
    let notes = [
        Note::Unattributed { fraction: 0.65, is_inside_graph: true },
        Note::Unattributed { fraction: 0.3, is_inside_graph: false },
        Note::Cycle(Cycle { range: "model.update".into(), steps: 4, cycle_ns: THREE_MS }),
    ];
    assert_snapshot!(notes.map(|note| describe_note(&note)).join("\n"));
}

#[test]
fn multi_rank_findings() {
    let straggler = Straggler {
        wait_range: None,
        alternative_rank: None,
        straggler_ns: THREE_MS,
        other_ranks_ns: ONE_MS,
        matched_steps: None,
        similar_rank_count: 0,
        host: None,
    };
    assert_snapshot!(describe_findings([
        Evidence::Straggler(Straggler {
            wait_range: Some("log".into()),
            alternative_rank: Some(3),
            ..straggler.clone()
        }),
        Evidence::RotatingStraggler(RotatingStraggler {
            location: Location::Range(create_range("backward")),
            delay_ns: ONE_MS,
            late_rank_count: 4
        }),
        Evidence::Straggler(straggler.clone()),
        Evidence::Straggler(Straggler { similar_rank_count: 1, ..straggler.clone() }),
        Evidence::Straggler(Straggler {
            wait_range: Some("all-reduce".into()),
            matched_steps: Some(MatchedSteps { step_count: 20, slowest_count: 19 }),
            similar_rank_count: 3,
            host: Some("node-7".into()),
            ..straggler
        }),
        Evidence::Communication(Communication {
            collective: Collective::AllReduce,
            location: Location::Range(create_range("backward")),
            exposed_ns: ONE_MS
        }),
    ]));
}

fn create_launch_evidence(remedy: LaunchRemedy) -> Evidence {
    Evidence::LaunchBound(LaunchBound {
        operation_count: 120,
        median_operation_ns: Nanoseconds(900),
        cpu_ns_per_launch: Nanoseconds(5300),
        top_location: Location::Range(create_range("model.update")),
        top_operation_count: 80,
        remedy,
    })
}

#[test]
fn advice_by_framework_and_vendor() {
    let locations = create_locations(&["step"]);
    let calls = BlockingCalls { locations: locations.clone(), functions: Vec::new(), call_count: 1.0, host_ns: ONE_MS };
    let all_evidence = [
        Evidence::Sync(SyncWait {
            locations: locations.clone(),
            functions: Vec::new(),
            python_caller: None,
            call_count: 1.0,
            wait_ns: ONE_MS,
            may_order_streams: true,
        }),
        Evidence::HostWork(HostWork {
            location: locations[0].clone(),
            role: Some(Role::Loading),
            work_ns: THREE_MS,
            effect: HostWorkEffect::GpuIdle(0.7),
            has_gpu_launches: false,
            required_threads: RequiredThreads { count: 4, is_practical: true },
            overlappable_ns: None,
        }),
        create_launch_evidence(LaunchRemedy::CudaGraph),
        create_launch_evidence(LaunchRemedy::FusedOptimizer { graph_step_ns: ONE_MS }),
        Evidence::Allocation(calls.clone()),
        Evidence::Compilation(calls),
        Evidence::PageableCopy(PageableCopy { locations, bytes: 1e6, host_ns: ONE_MS }),
        Evidence::GpuBusy(GpuBusy { busy_fraction: 0.97, is_saturated: true, top_kernels: Vec::new() }),
    ];
    let frameworks = [
        Framework::Cudarc,
        Framework::Candle,
        Framework::Burn,
        Framework::PyTorch,
        Framework::Jax,
        Framework::TensorFlow,
    ];
    let nvidia_sources =
        frameworks.map(|framework| Source { framework, vendor: GpuVendor::Nvidia, ..Source::default() });
    let amd_source = Source { framework: Framework::PyTorch, vendor: GpuVendor::Amd, ..Source::default() };
    let mut lines = Vec::new();
    for source in nvidia_sources.into_iter().chain([amd_source]) {
        lines.push(format!("# {:?} on {:?}", source.framework, source.vendor));
        lines.extend(
            all_evidence.clone().map(|evidence| describe_advice(&Finding { source, ..create_finding(evidence) })),
        );
    }
    assert_snapshot!(lines.join("\n"));
}

#[test]
fn predictions() {
    let mut report = Report::new(&read_recording());
    report.analysis.findings = vec![Finding {
        predicted_interval: Some(PredictionInterval { low_ns: Nanoseconds::from_micros(900), high_ns: ONE_MS }),
        cumulative_step_ns: Some(Nanoseconds::from_micros(800)),
        ..create_finding(create_launch_evidence(LaunchRemedy::FusedOptimizer { graph_step_ns: ONE_MS / 2 }))
    }];
    assert_snapshot!(report.to_string().split_once("\n\n").unwrap().0);
}

#[test]
fn unfolded_text_has_every_range_and_kernel() {
    let names: Vec<_> = (0..40).map(|index| format!("layer_{}", "x".repeat(index))).collect();
    let report = Report::new(&read_events(create_steps(1, 5, &names, 3)));
    let count_rows = |text: &str| text.lines().filter(|line| line.trim_start().starts_with("layer_")).count();
    assert!(count_rows(&report.to_string()) < names.len());
    assert_eq!(count_rows(&report.to_unfolded_text()), 2 * names.len());
}

#[test]
fn launch_bound_and_gpu_bound_findings() {
    let top_kernels =
        vec![KernelShare { name: "gemm".into(), fraction: 0.7 }, KernelShare { name: "sgd".into(), fraction: 0.1 }];
    assert_snapshot!(describe_findings([
        create_launch_evidence(LaunchRemedy::CudaGraph),
        Evidence::CopyBound(CopyBound {
            direction: TransferKind::ToDevice,
            step_fraction: 0.97,
            bytes: 25e7,
            bytes_per_second: 25.8e9
        }),
        Evidence::GpuBusy(GpuBusy { busy_fraction: 0.97, is_saturated: true, top_kernels }),
        Evidence::GpuBusy(GpuBusy { busy_fraction: 0.75, is_saturated: false, top_kernels: Vec::new() }),
        Evidence::GpuBacklog(GpuBacklog { queue_lag_ns: THREE_MS }),
    ]));
}

#[test]
fn notes() {
    let phase = PhaseShare { range_name: Some("data.load".into()), share: 0.7 };
    let growth = MemoryGrowth {
        counter_name: "memory in use on device 0".into(),
        initial_bytes: 1e9,
        final_bytes: 1.2e9,
        cupti: None,
    };
    let create_abstention = |abstention| {
        Note::Abstained(SimulationCheck {
            steps: 2,
            replay_error: Some(0.2),
            abstention: Some(abstention),
            unpadded_graph_gain: None,
        })
    };
    let notes = [
        Note::NoSignificantCause,
        create_abstention(Abstention::NoWholeStep),
        create_abstention(Abstention::TooFewSteps { required_count: 3 }),
        create_abstention(Abstention::LaunchesDeferred),
        create_abstention(Abstention::NotReproduced),
        Note::TracerCost { kind: FindingKind::LaunchBound, gain_fraction: 0.1, has_untraced_steps: false },
        Note::TracerCost { kind: FindingKind::Sync, gain_fraction: 0.04, has_untraced_steps: true },
        Note::VaryingShapes(0.2),
        Note::TruncatedSteps(2),
        Note::LargestPhase(phase.clone()),
        Note::LargestPhase(PhaseShare { range_name: None, share: 0.4 }),
        Note::KernelsNotTraced { gpu_timing: GpuTiming::Absent, largest_phase: Some(phase) },
        Note::KernelsNotTraced { gpu_timing: GpuTiming::SmallQueueLag, largest_phase: None },
        Note::KernelsNotTraced { gpu_timing: GpuTiming::LargeQueueLag, largest_phase: None },
        Note::DebugBuild,
        Note::SyncEnabled(SyncLevel::Coarsest),
        Note::LaunchBlocking,
        Note::MemoryGrowth(growth.clone()),
        Note::MemoryGrowth(MemoryGrowth { cupti: Some(CuptiMemory { window_count: 50, bytes: 30e6 }), ..growth }),
        Note::Slowdown { initial_step_ns: ONE_MS, final_step_ns: THREE_MS },
    ];
    assert_snapshot!(notes.map(|note| describe_note(&note)).join("\n"));
}

#[test]
fn input_notes() {
    let path = || "run/rank-1.stepscope".to_owned();
    let first = Damage { offset: 4096, kind: DamageKind::FrameChecksum };
    let notes = [
        InputNote::Damaged { path: path(), first, other_count: 0, unread_from: None },
        InputNote::Damaged { path: path(), first, other_count: 2, unread_from: Some(8192) },
        InputNote::Unreadable { path: path(), cause: "permission denied".into() },
        InputNote::InvalidEvents { path: "run/trace.json".into(), count: 2, first_cause: "invalid escape".into() },
        InputNote::StepsInferred,
        InputNote::NotATrace { path: "run/config.json".into() },
        InputNote::OtherToolsSkipped { directory: "run".into() },
        InputNote::LatestOfRuns { run_count: 3, previous_path: path() },
        InputNote::UncertainRun,
        InputNote::LatestOfTraces,
        InputNote::PartialExport { first_step: 10, last_step: 19 },
        InputNote::Verbatim("A sentence that an export holds.".into()),
    ];
    assert_snapshot!(notes.map(|note| describe_note(&Note::Input(note))).join("\n"));
}

#[test]
fn text_of_a_recording() {
    assert_snapshot!(Report::new(&read_recording()));
}

#[test]
fn text_of_a_failed_run() {
    let profile = Profile { exit: Some(ExitStatus::from_raw(1 << 8)), ..read_sample("candle_gpt_oom.stepscope") };
    let report = Report::new(&profile);
    let text = report.to_string();
    assert_snapshot!(text);
    let verdict_section = report.to_html(&profile).split_once("<dl>").unwrap().0.to_owned();
    assert!(verdict_section.contains(text.lines().next().unwrap()));
}

#[test]
fn text_of_several_workers() {
    let profile = read_events([create_steps(1, 5, &["a"], 500), create_steps(2, 7, &["a", "a"], 3)].concat());
    let mut report = Report::new(&profile);
    report.analysis.findings = vec![report.analysis.findings[0].clone(); 5];
    assert_snapshot!(report);
}

/// Returns the text report on `profile` after `modify` has changed the metrics of its first worker.
fn format_modified(profile: &Profile, modify: impl FnOnce(&mut WorkerMetrics)) -> String {
    let mut report = Report::new(profile);
    modify(&mut report.analysis.workers[0]);
    report.to_string()
}

#[test]
fn endings() {
    let open_range = OpenRange {
        path: create_range("all-reduce").path,
        thread: "main".into(),
        thread_id: ThreadId(0),
        age_ns: THREE_MS,
    };
    let format_ending = |exit: Option<ExitStatus>, is_live: bool, open_ranges: &[OpenRange]| {
        let text = format_modified(&Profile { exit, ..read_recording() }, |worker| {
            worker.truncated = true;
            worker.live = is_live;
            worker.open_ranges = open_ranges.to_vec();
        });
        text.split_once("\n\n").unwrap().0.to_owned()
    };
    let killed = Some(ExitStatus::from_raw(9));
    let open_ranges = [open_range];
    let endings = [
        format_ending(None, true, &open_ranges),
        format_ending(None, false, &open_ranges),
        format_ending(killed, false, &open_ranges),
        format_ending(killed, false, &[]),
    ];
    assert_snapshot!(endings.join("\n\n"));
}

#[test]
fn missing_dead_and_failed_ranks() {
    let format_opening = |exit: Option<ExitStatus>, modify: fn(u32, &mut Process)| {
        let create_rank = |rank| {
            let mut process = read_recording().processes.remove(0);
            process.summary.status.rank = Some(rank);
            modify(rank, &mut process);
            process
        };
        let profile = Profile { processes: [0, 1, 3].map(create_rank).into(), exit, ..Profile::default() };
        Report::new(&profile).to_string().split_once("\n\n").unwrap().0.to_owned()
    };
    let openings = [
        format_opening(None, |_, process| process.summary.status.world_size = Some(4)),
        format_opening(None, |_, process| process.summary.status.world_size = Some(128)),
        format_opening(None, |rank, process| {
            process.truncated = true;
            process.live = rank != 1;
        }),
        format_opening(None, |rank, process| process.exit_code = Some(if rank == 3 { 101 } else { 0 })),
        format_opening(Some(ExitStatus::from_raw(3 << 8)), |_, process| {
            process.summary.status.reached_step_limit = true
        }),
    ];
    assert_snapshot!(openings.join("\n\n"));
}

#[test]
fn footnotes() {
    let filter_events = |keep: fn(&serde_json::Value) -> bool| {
        read_events(create_steps(1, 3, &["a"], 3).into_iter().filter(keep).collect())
    };
    let host_only = filter_events(|event| event["cat"] == "user_annotation");
    let texts = [
        format_modified(&host_only, |worker| worker.discarded = 5),
        format_modified(&host_only, |worker| worker.truncated = true),
        format_modified(&filter_events(|event| event["cat"] == "kernel"), |_| ()),
        format_modified(&read_recording(), |worker| {
            worker.dropped = 12;
            worker.discarded = 1;
            worker.notices = vec!["a warning".into()];
            worker.ranges.clear();
            worker.steps.warm_up.count = 3;
            worker.overhead.as_mut().unwrap().most_called_source = Some("src/train.rs:34".into());
            worker.overhead.as_mut().unwrap().lost_timelines = 2;
            let traced = worker.traced.as_mut().unwrap();
            traced.exposed_communication_ns = Some(ONE_MS);
            traced.launches_deferred = true;
            traced.opaque_graphs = true;
        }),
    ];
    assert_snapshot!(texts.map(|text| text.rsplit_once("\n\n").unwrap().1.to_owned()).join("\n\n"));
}

#[test]
fn diffs() {
    let create_profile = |names: &[&str]| read_events(create_steps(1, 40, names, 3));
    let baseline = create_profile(&["gemm"]);
    let mut slower = DiffReport::new(&baseline, &create_profile(&["gemm", "gemm", "sgd"]));
    let mut noisy = DiffReport { diff: Diff { step: slower.diff.step, ..Diff::default() } };
    noisy.diff.step.as_mut().unwrap().changed = false;
    noisy.diff.step.as_mut().unwrap().design = Design::PerItem;
    let conditions = [
        (Condition::Device(None), Condition::Device(Some("H100".into()))),
        (Condition::Sync(None), Condition::Sync(Some(SyncLevel::Finest))),
        (Condition::LaunchBlocking(false), Condition::LaunchBlocking(true)),
        (Condition::DebugBuild(true), Condition::DebugBuild(false)),
        (Condition::AllStepsTraced(false), Condition::AllStepsTraced(true)),
    ];
    slower.diff.before_defects = vec![Defect::MissingRanks { first_rank: 3, count: 1 }, Defect::Truncated(0)];
    slower.diff.after_defects = vec![
        Defect::MissingRanks { first_rank: 1, count: 2 },
        Defect::Failed { rank: 2, exit_code: 101 },
        Defect::TooFewSteps(3),
    ];
    slower.diff.conditions = conditions.map(|(before, after)| ConditionChange { before, after }).into();
    let unchanged = DiffReport::new(&baseline, &baseline);
    let without_steps = DiffReport::new(&baseline, &Profile::default());
    assert_snapshot!(format!("{slower}\n\n{noisy}\n\n{unchanged}\n\n{without_steps}"));
}
