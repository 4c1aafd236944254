//! The notes on a run's settings and trends.

use std::assert_matches;

use serde_json::json;
use stepscope::{range, steps};
use stepscope_analysis::metrics::SyncLevel;
use stepscope_analysis::{Evidence, Finding, Note};
use stepscope_tests::{Driver, SyntheticTrace, fake_cuda, record};

#[test]
fn timing_events_show_a_backlog_and_synchronous_settings_are_noted() {
    let analyze = |sync_level: &str| {
        let scenario = || {
            fake_cuda::attach(100);
            steps(0..30).for_each(|_| range!("compute", { fake_cuda::launch(100, 20_000) }));
            fake_cuda::wait(100);
        };
        let recorded = record(
            |child| child.driver(Driver::Fake).env("STEPSCOPE_SYNC", sync_level).env("CUDA_LAUNCH_BLOCKING", "1"),
            scenario,
        );
        recorded.analysis
    };
    assert_matches!(analyze("off").findings[..], [Finding { evidence: Evidence::GpuBacklog(_), .. }]);
    let notes = analyze("coarsest").notes;
    assert!(
        notes.contains(&Note::SyncEnabled(SyncLevel::Coarsest)) && notes.contains(&Note::LaunchBlocking),
        "{notes:?}"
    );
}

#[test]
fn growing_memory_and_growing_step_time_are_noted() {
    let get_notes = |growth: u64| {
        let mut trace =
            SyntheticTrace::with_steps(300, |trace, number| trace.add_host_work("step", 10_000 + growth * number));
        trace.events.extend((1..30).map(|index| {
            json!({
                "ph": "C", "name": "memory in use on device 0", "pid": 9, "tid": 0,
                "ts": index * 100_000, "args": {"value": 1000 + growth * index},
            })
        }));
        trace.analyze().analysis.notes
    };
    assert_matches!(get_notes(20)[..], [Note::LargestPhase(_), Note::MemoryGrowth(_), Note::Slowdown { .. }]);
    assert_matches!(get_notes(0)[..], [Note::LargestPhase(_)]);
}
