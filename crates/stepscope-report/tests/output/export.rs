//! The Chrome trace export, and the CSV tables.

use std::assert_matches;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::BufWriter;
use std::ops::RangeInclusive;

use serde_json::Value;
use stepscope_analysis::{Analysis, Note};
use stepscope_profile::{InputNote, Profile};
use stepscope_report::Report;
use tempfile::TempDir;

use crate::fixtures::{create_steps, read_events, read_profile, read_recording};

fn write_export(profile: &Profile, steps: Option<RangeInclusive<u64>>) -> TempDir {
    let directory = tempfile::tempdir().unwrap();
    for export in profile.exports(steps) {
        export.write(BufWriter::new(File::create(directory.path().join(export.file_name())).unwrap())).unwrap();
    }
    directory
}

fn read_rank_file(directory: &TempDir, rank: u32) -> String {
    fs::read_to_string(directory.path().join(format!("rank-{rank}.json"))).unwrap()
}

fn list_events(directory: &TempDir, rank: u32, category: &str) -> Vec<Value> {
    let trace: Value = serde_json::from_str(&read_rank_file(directory, rank)).unwrap();
    trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["cat"] == category).cloned().collect()
}

fn to_report_json(profile: &Profile) -> Value {
    serde_json::to_value(Report::new(profile)).unwrap()
}

#[test]
fn a_recordings_export_gives_the_same_report_and_page() {
    let profile = read_recording();
    let reimported = read_profile(write_export(&profile, None).path());
    assert_eq!(to_report_json(&reimported), to_report_json(&profile));
    assert!(Report::new(&reimported).to_html(&reimported) == Report::new(&profile).to_html(&profile));
}

#[test]
fn each_stepping_thread_gets_a_file_and_the_files_give_one_process_again() {
    let profile = read_events([create_steps(1, 5, &["a"], 3), create_steps(2, 7, &["b", "c"], 4)].concat());
    let directory = write_export(&profile, None);
    assert_eq!([0, 1].map(|rank| list_events(&directory, rank, "kernel").len()), [5, 14]);
    assert!(read_rank_file(&directory, 1).contains("\"rank\": 1"));
    assert_eq!(to_report_json(&read_profile(directory.path())), to_report_json(&profile));
}

#[test]
fn kernels_that_overlap_on_one_stream_get_tracks_of_their_own_and_keep_their_flow_events() {
    let directory = write_export(&read_events(create_steps(1, 3, &["a", "b", "c", "d"], 25)), None);
    let mut track_ends = BTreeMap::new();
    for kernel in list_events(&directory, 0, "kernel") {
        let [start, duration] = ["ts", "dur"].map(|key| kernel[key].as_f64().unwrap());
        assert!(track_ends.insert(kernel["tid"].as_u64(), start + duration).is_none_or(|end| end <= start));
        assert_eq!(kernel["args"]["stream"], 1);
    }
    assert_eq!((track_ends.len(), list_events(&directory, 0, "ac2g").len()), (3, 2 * 12));
    assert!(list_events(&directory, 0, "cuda_runtime").iter().all(|call| call["name"] == "cudaLaunchKernel"));
}

#[test]
fn selected_steps_include_the_kernels_that_they_launched_and_no_others() {
    let directory = write_export(&read_events(create_steps(1, 9, &["a"], 300)), Some(3..=4));
    let ranges = list_events(&directory, 0, "user_annotation");
    let names: Vec<_> = ranges.iter().map(|range| range["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["ProfilerStep#3", "a", "ProfilerStep#4", "a"]);
    let reimported = Analysis::new(&read_profile(directory.path()));
    assert_eq!((reimported.workers[0].steps.count, reimported.workers[0].kernels.as_ref().unwrap()[0].calls), (9, 2));
    assert_matches!(
        reimported.notes.last(),
        Some(Note::Input(InputNote::PartialExport { first_step: 3, last_step: 4 }))
    );
}

#[test]
fn counters_are_exported_and_names_from_the_environment_are_not() {
    let mut profile = read_recording();
    let info = &mut profile.processes[0].info;
    info.job_id = Some("job".into());
    info.run_id = Some("run".into());
    let directory = write_export(&profile, None);
    assert!(list_events(&directory, 0, "counter").iter().any(|counter| counter["name"] == "memory in use on device 0"));
    let info = read_profile(directory.path()).processes.remove(0).info;
    assert_eq!((info.job_id, info.run_id, info.ancestor_pids.len()), (None, None, 1));
}

#[test]
fn a_damaged_or_newer_export_is_an_error_with_its_cause() {
    let directory = write_export(&read_events(create_steps(1, 3, &["a"], 3)), None);
    let intact = read_rank_file(&directory, 0);
    for (damaged, cause) in [
        (intact[..intact.len() / 2].to_owned(), "EOF"),
        (intact.replace("\"stepscopeExport\": 1", "\"stepscopeExport\": 2"), "export version 2"),
        (intact.replace("\"figures\":\"", "\"figures\":\"AAAA"), "figures are damaged"),
        (intact.replace("{\"Kernel\":", "{\"Kernel\":9"), "do not fit"),
    ] {
        fs::write(directory.path().join("rank-0.json"), damaged).unwrap();
        let error =
            stepscope_profile::read(&[directory.path().to_owned()], Default::default()).unwrap_err().to_string();
        assert!(error.contains("rank-0.json") && error.contains(cause), "{error}");
    }
}

#[test]
fn names_stay_text_in_the_csv_tables() {
    let names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "1e5", "a,\"b\";=c\n=d"];
    let tables = BTreeMap::from_iter(
        Report::new(&read_events(create_steps(1, 3, &names, 3)))
            .to_csv()
            .into_iter()
            .map(|file| (file.name, file.contents)),
    );
    for table in tables.values() {
        // The reader also checks that each row is as long as the header.
        for row in csv::Reader::from_reader(table.as_bytes()).records().map(Result::unwrap) {
            assert!(!row.iter().any(|cell| cell.starts_with(['=', '+', '-', '@']) || cell.contains(['\t', '\n'])));
        }
    }
    let mut kernels = csv::Reader::from_reader(tables["kernels.csv"].as_bytes());
    let rows: Vec<_> = kernels.records().map(Result::unwrap).collect();
    assert!(rows.iter().any(|row| row.iter().take(5).eq(["0", "0", "'1e5", "3", "9000"])));
    assert!(rows.iter().any(|row| &row[2] == "a,\"b\";=c\\n=d"));
}
