//! Truncated, damaged and foreign files: intact data is read, and a note or an error names the rest.

use std::assert_matches;
use std::fs;
use std::path::Path;

use stepscope_format::{Frame, FrameReader, HEADER_LEN, ReadLimits, Recording, encode_header};
use stepscope_profile::{InputNote, Profile};
use stepscope_tests::{Recorded, SyntheticTrace};

const SAMPLE: &[u8] = include_bytes!("../../samples/version-1.stepscope");
const FRAME_PREFIX_LEN: usize = 12;

fn decode_frames(bytes: &[u8]) -> Result<Vec<Frame>, stepscope_format::Error> {
    let mut reader = FrameReader::new(bytes)?;
    std::iter::from_fn(|| reader.next_frame().transpose()).collect()
}

fn encode_frames(frames: &[Frame]) -> Vec<u8> {
    frames.iter().fold(encode_header(Default::default()), |bytes, frame| [bytes, frame.encode()].concat())
}

/// Returns the file offset of the frame at `index`.
fn get_frame_offset(frames: &[Frame], index: usize) -> usize {
    encode_frames(&frames[..index]).len()
}

/// Returns the sample's frames as those of rank `rank` of a job.
fn create_rank_frames(rank: u32) -> Vec<Frame> {
    let mut frames = decode_frames(SAMPLE).unwrap();
    for frame in &mut frames {
        match frame {
            Frame::Process(process) => {
                process.job_id = Some("job".into());
                process.ancestor_pids = vec![100 + rank];
                process.start_unix_ns = 1_700_000_000_000_000_000 + u64::from(rank);
            }
            Frame::Summary(summary) => summary.status.rank = Some(rank),
            _ => {}
        }
    }
    frames
}

fn read_profile(path: impl AsRef<Path>) -> Profile {
    stepscope_profile::read(&[path.as_ref().to_owned()], Default::default()).unwrap()
}

/// Returns the path and the error message in the only note of `profile`, which must be on a damaged or unreadable file.
fn get_only_file_note(profile: &Profile) -> (&Path, String) {
    // A file whose process frame is damaged has no ids, so its run is uncertain too.
    match profile.notes.strip_prefix(&[InputNote::UncertainRun]).unwrap_or(&profile.notes) {
        [InputNote::Damaged { path, first, .. }] => (Path::new(path), first.to_string()),
        [InputNote::Unreadable { path, cause }] => (Path::new(path), cause.clone()),
        notes => panic!("expected one note on a file: {notes:?}"),
    }
}

fn list_ranks(profile: &Profile) -> Vec<u32> {
    profile.processes.iter().map(|process| process.rank()).collect()
}

#[test]
fn a_file_truncated_at_any_byte_is_read_and_marked_truncated() {
    let mut step_count = 0;
    for length in (0..SAMPLE.len()).filter(|length| *length < 300 || length % 997 == 0 || SAMPLE.len() - length < 30) {
        let recorded = Recorded::from_bytes(&SAMPLE[..length]).unwrap();
        assert!(recorded.worker().truncated && recorded.worker().steps.count >= step_count, "truncated at {length}");
        assert!(recorded.run.notes.is_empty(), "{:?}", recorded.run.notes);
        step_count = recorded.worker().steps.count;
    }
    assert_eq!(step_count, Recorded::from_bytes(SAMPLE).unwrap().worker().steps.count);
}

#[test]
fn a_flipped_bit_is_located_and_loses_only_the_frames_that_depend_on_it() {
    let frames = decode_frames(SAMPLE).unwrap();
    let intact = encode_frames(&frames);
    let frame_offsets: Vec<_> = (0..frames.len()).map(|index| get_frame_offset(&frames, index)).collect();
    let mut random = fastrand::Rng::with_seed(4);
    let mut positions: Vec<_> = (0..150).map(|_| random.usize(..intact.len())).chain(0..HEADER_LEN).collect();
    positions.extend(frame_offsets.iter().flat_map(|&offset| [0, 3, 5, 9, 12].map(|delta| offset + delta)));
    for position in positions {
        let mut bytes = intact.clone();
        bytes[position] ^= 1 << random.u8(..8);
        let index = frame_offsets.iter().rposition(|&offset| offset <= position);
        let damage_offset = index.map_or(0, |index| frame_offsets[index]);

        // The reader recovers from damage to the header or a frame's length, but not to its body or body checksum.
        let mut usable = frames.clone();
        if let Some(index) = index.filter(|_| position >= damage_offset + 8) {
            let tag = bytes[damage_offset + FRAME_PREFIX_LEN];
            match usable.remove(index) {
                Frame::Process(_) => {}
                Frame::Chunks(_) if tag == intact[damage_offset + FRAME_PREFIX_LEN] => {}
                _ => usable.truncate(index),
            }
        }
        let expected = Recording::read(&encode_frames(&usable)[..], ReadLimits::ALL).unwrap();
        let actual = Recording::read(&bytes[..], ReadLimits::ALL).unwrap();
        assert!(actual.damage.iter().map(|damage| damage.offset).eq([damage_offset as u64]), "flip at {position}");
        assert!(Recording { damage: Vec::new(), unread_from: None, ..actual } == expected, "flip at {position}");
        assert!(decode_frames(&bytes).is_err(), "the strict reader accepted a flip at {position}");
    }
}

#[test]
fn a_zero_filled_tail_is_read_up_to_the_damage() {
    let bytes = include_bytes!("../../samples/zero-tail.stepscope");
    let damaged = Recorded::from_bytes(bytes).unwrap();
    let intact = Recorded::from_bytes(&bytes[..32625]).unwrap();
    assert!(damaged.worker().steps.count > 0);
    assert_eq!(damaged.run.processes[0].summary, intact.run.processes[0].summary);
    assert_matches!(&damaged.run.notes[..], [InputNote::Damaged { first, .. }] if first.offset == 32625);
}

#[test]
fn zeros_between_frames_are_an_error_for_the_strict_reader() {
    let frames = decode_frames(SAMPLE).unwrap();
    let mut bytes = encode_frames(&frames);
    let offset = get_frame_offset(&frames, 2);
    bytes[offset..offset + FRAME_PREFIX_LEN].fill(0);
    assert!(decode_frames(&bytes).unwrap_err().to_string().contains(&format!("damaged at byte {offset}")));
}

#[test]
fn a_damaged_rank_stays_in_its_run_and_never_hides_the_others() {
    let frames = create_rank_frames(2);
    let corrupt = |position: usize| {
        let mut bytes = encode_frames(&frames);
        bytes[position] ^= 2;
        bytes
    };
    let get_body_offset = |index| get_frame_offset(&frames, index) + FRAME_PREFIX_LEN + 3;
    let mut newer = encode_frames(&frames);
    newer[12] = 5;
    let cases = [
        (corrupt(3), &[0, 1, 2][..], "at byte 0"),
        (corrupt(12), &[0, 1, 2], "at byte 0"),
        (corrupt(get_body_offset(0)), &[0, 1, 2], "at byte 32"),
        (corrupt(get_body_offset(frames.len() - 2)), &[0, 1, 2], "at byte"),
        (corrupt(get_body_offset(1)), &[0, 1], "at byte"),
        (encode_frames(&frames[..1]), &[0, 1], "before its first summary"),
        (Vec::new(), &[0, 1], "before its first summary"),
        (vec![0; 4096], &[0, 1], "not a stepscope recording"),
        (newer, &[0, 1], "format version 5"),
    ];
    for (bytes, expected_ranks, expected_cause) in cases {
        let directory = tempfile::tempdir().unwrap();
        let paths = [0, 1, 2].map(|rank| directory.path().join(format!("1700000000-host-{rank}.stepscope")));
        fs::write(&paths[0], encode_frames(&create_rank_frames(0))).unwrap();
        fs::write(&paths[1], encode_frames(&create_rank_frames(1))).unwrap();
        fs::write(&paths[2], bytes).unwrap();
        for profile in [read_profile(&directory), stepscope_profile::read(&paths, Default::default()).unwrap()] {
            let (path, cause) = get_only_file_note(&profile);
            assert_eq!(list_ranks(&profile), expected_ranks, "{cause}");
            assert!(path == paths[2] && cause.contains(expected_cause), "{}: {cause}", path.display());
        }
    }
}

#[test]
fn a_bad_trace_among_good_ones_is_skipped_and_named() {
    let trace = SyntheticTrace::with_steps(4, |trace, _| trace.add_host_work("load", 10)).to_json();
    let cases: [(&str, &[u8]); 6] = [
        ("bad.json", b"{\"traceEvents\"? []}"),
        ("bad.json", b""),
        ("bad.json", b"{\"stepscopeExport\": 2, "),
        ("bad.json.gz", b"\x1F\x8Bnot deflate data"),
        ("bad.sqlite", b"SQLite format 3\0and no more"),
        ("bad.stepscope", b"text"),
    ];
    for (name, bytes) in cases {
        let directory = tempfile::tempdir().unwrap();
        let paths = [name, "good.json"].map(|name| directory.path().join(name));
        fs::write(&paths[0], bytes).unwrap();
        fs::write(&paths[1], &trace).unwrap();
        for profile in [read_profile(&directory), stepscope_profile::read(&paths, Default::default()).unwrap()] {
            let (path, cause) = get_only_file_note(&profile);
            assert!(profile.processes.len() == 1 && path == paths[0], "{}: {cause}", path.display());
        }
    }
}

#[test]
fn reading_fails_only_if_no_file_is_readable() {
    let mut newer = SAMPLE.to_vec();
    newer[12] = 99;
    assert!(Recorded::from_bytes(&newer).unwrap_err().contains("format version 99"));
    let mut zeroed = SAMPLE.to_vec();
    zeroed[HEADER_LEN..].fill(0);
    assert!(Recorded::from_bytes(&zeroed).unwrap_err().contains(".stepscope: it is damaged at byte 32"));
}
