//! The export's types against a file that the first release wrote, with `--steps 1`.

use stepscope_model::{CopyDirection, GpuOperationKind};
use stepscope_profile::{InputNote, Options, Profile};

const SAMPLE_PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/samples/export-version-1.json");

fn read_sample() -> Profile {
    stepscope_profile::read(&[SAMPLE_PATH.into()], Options::default()).unwrap()
}

#[test]
fn every_kind_of_operation_is_read_with_its_launch() {
    let profile = read_sample();
    let timeline = &profile.processes[0].timeline;
    let copy = |direction, pageable| GpuOperationKind::Copy { direction, pageable, bytes: 64 };
    let expected = [
        GpuOperationKind::Memset { bytes: 64 },
        copy(CopyDirection::HostToDevice, true),
        copy(CopyDirection::DeviceToHost, false),
        copy(CopyDirection::SameSide, false),
    ];
    assert_eq!(timeline.get_operation_name(timeline.operations[0].kind), "gemm");
    assert!(timeline.operations[1..].iter().map(|operation| operation.kind).eq(expected));
    let launch_nodes = timeline.operations.iter().map(|operation| timeline.get_launch_node(operation));
    assert_eq!(launch_nodes.collect::<Vec<_>>(), [profile.workers()[0].step; 5]);
}

#[test]
fn its_sentences_and_typed_notes_are_kept_by_another_export() {
    let profile = read_sample();
    let [InputNote::Verbatim(sentence)] = &profile.notes[..] else { panic!("{:?}", profile.notes) };
    assert!(sentence.contains("steps 1 to 1"));

    let file = tempfile::NamedTempFile::new().unwrap();
    profile.exports(Some(1..=1))[0].write(&file).unwrap();
    let reread = stepscope_profile::read(&[file.path().into()], Options::default()).unwrap();
    assert_eq!(reread.notes, [profile.notes[0].clone(), InputNote::PartialExport { first_step: 1, last_step: 1 }]);
    assert_eq!(reread.processes[0].summary, profile.processes[0].summary);
}
