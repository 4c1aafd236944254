//! Files that format version 1 wrote, through its decoder.

use stepscope_format::{FrameReader, NodeKind, ReadLimits, Recording, WriteFailure, encode_header};
use stepscope_model::{CopyDirection, GpuOperationKind, StepKind, StringId};

const MLP: &[u8] = include_bytes!("../../../tests/samples/version-1.stepscope");
const CANDLE_GPT: &[u8] = include_bytes!("../../../tests/samples/candle_gpt_oom.stepscope");

#[test]
fn a_file_opens_whole_and_equals_its_conversion_to_the_current_version() {
    for sample in [MLP, CANDLE_GPT] {
        let recording = Recording::read(sample, ReadLimits::ALL).unwrap();
        assert!(recording.damage.is_empty() && recording.end.is_some() && !recording.segments.is_empty());
        assert!(recording.windows.iter().any(|window| !window.operations.is_empty() && !window.calls.is_empty()));

        let mut reader = FrameReader::new(sample).unwrap();
        let mut converted = encode_header(WriteFailure::default());
        while let Some(frame) = reader.next_frame().unwrap() {
            converted.extend(frame.encode());
        }
        assert!(Recording::read(&converted[..], ReadLimits::ALL).unwrap() == recording);
    }
}

#[test]
fn every_operation_kind_has_its_version_1_encoding() {
    let copy = |direction| GpuOperationKind::Copy { direction, pageable: true, bytes: 9 };
    let cases: [(_, &[u8]); 6] = [
        (GpuOperationKind::Kernel(StringId(7)), &[0, 7]),
        (copy(CopyDirection::HostToDevice), &[1, 0, 1, 9]),
        (copy(CopyDirection::DeviceToHost), &[1, 1, 1, 9]),
        (copy(CopyDirection::SameSide), &[1, 2, 1, 9]),
        (GpuOperationKind::Memset { bytes: 9 }, &[2, 9]),
        (GpuOperationKind::Graph, &[3]),
    ];
    for (kind, expected) in cases {
        assert_eq!(postcard::from_bytes::<GpuOperationKind>(expected).unwrap(), kind);
    }
}

#[test]
fn a_steps_kind_is_derived_from_its_name() {
    let summary = Recording::read(MLP, ReadLimits::NONE).unwrap().summary;
    let step = summary.nodes.iter().find(|node| node.name == "iteration").unwrap();
    assert_eq!(step.kind, NodeKind::Step(StepKind::Training));
}
