//! Long runs on a simulated clock, through the collector and the recording file.

use std::fs::{self, File};
use std::io::BufReader;

use stepscope_core::event_buffer::{Event, EventVisitor, Probe, RangeToken, Resumption, SamplingLevels, StepInfo};
use stepscope_core::{Callsite, CallsiteId, Color, Tick};
use stepscope_format::{COMPACTION_EXTENSION, Frame, FrameReader, ProcessInfo, ReadLimits, Recording};
use stepscope_model::{DurationSum, Nanoseconds, NodeId, StepKind, ThreadId, WorkerId};
use tempfile::TempDir;

use super::{Collector, HostCosts};
use crate::batch::{Batch, BatchReason};
use crate::clock::RecordingClock;
use crate::config::RecorderConfig;
use crate::window_stream::WindowStream;
use crate::write::RecordingFile;

const MILLISECOND: u64 = 1_000_000;
const DAY: u64 = 86_400_000 * MILLISECOND;

static ITERATION: Callsite = Callsite::new("iteration", "", 0);
static LOAD: Callsite = Callsite::new("load", "", 0);
static COMPUTE: Callsite = Callsite::new("compute", "", 0);
static DECODE: Callsite = Callsite::new("decode", "", 0);

/// Returns the begin and end events of a range, which is a training step if it has a `step_number`.
fn create_range(callsite: &'static Callsite, start: u64, end: u64, step_number: Option<u64>) -> [Event<'static>; 2] {
    let token = RangeToken::new(CallsiteId::get_or_register(callsite, Color::None), Tick(start));
    let (at, probe) = (Tick(start), Probe::None);
    let begin = step_number.map_or(Event::Begin { token, at, probe, payload: None }, |number| {
        let step = StepInfo {
            kind: StepKind::Training,
            number,
            worker: WorkerId(0),
            levels: SamplingLevels::default(),
            resumption: Resumption::Never,
            has_moved: false,
            has_timers: false,
        };
        Event::BeginStep { token, at, probe, step }
    });
    [begin, Event::End { token, at: Tick(end), probe }]
}

struct Simulation {
    collector: Collector,
    file: RecordingFile,
    config: RecorderConfig,
    now_ns: u64,
    step_count: u64,
    _directory: TempDir,
}

impl Simulation {
    fn new(max_file_bytes: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let config = RecorderConfig { max_file_bytes, ..RecorderConfig::new(directory.path().into()) };
        Self {
            collector: Collector::new(
                &config,
                RecordingClock::IDENTITY,
                HostCosts::default(),
                WindowStream::new(&config).into(),
            ),
            file: RecordingFile::create(&config, &ProcessInfo::default()).unwrap(),
            config,
            now_ns: 0,
            step_count: 0,
            _directory: directory,
        }
    }

    /// Simulates one step that loads and then computes, while another thread decodes.
    fn run_step(&mut self, load_ns: u64, compute_ns: u64) {
        let start = self.now_ns + 100;
        let load_end = start + 100 + load_ns;
        let end = load_end + 200 + compute_ns;
        let [step_begin, step_end] = create_range(&ITERATION, start, end, Some(self.step_count));
        self.feed_events(0, [step_begin]);
        self.feed_events(0, create_range(&LOAD, start + 100, load_end, None));
        self.feed_events(0, create_range(&COMPUTE, load_end + 100, end - 100, None));
        self.feed_events(0, [step_end]);
        self.feed_events(1, create_range(&DECODE, start, load_end, None));
        self.now_ns = end;
        self.step_count += 1;
    }

    fn feed_events(&mut self, thread: u32, events: impl IntoIterator<Item = Event<'static>>) {
        let mut visitor = self.collector.get_visitor(ThreadId(thread));
        events.into_iter().for_each(|event| visitor.visit(event));
    }

    fn take_batch(&mut self) -> Batch {
        self.collector.take_batch(Tick(self.now_ns), BatchReason::Flush)
    }

    fn write_batch(&mut self) {
        let batch = self.take_batch();
        self.file.write_batch(&batch).unwrap();
    }

    fn open_file(&self) -> BufReader<File> {
        BufReader::new(File::open(self.file.path()).unwrap())
    }

    fn read_recording(&self) -> Recording {
        Recording::read(self.open_file(), ReadLimits::ALL).unwrap()
    }
}

fn find_node(recording: &Recording, name: &str) -> NodeId {
    NodeId(recording.summary.nodes.iter().position(|node| node.name == name).unwrap() as u32)
}

#[test]
fn thirty_days_in_one_mebibyte_lose_no_count_and_keep_a_late_stall() {
    const STALL_NS: u64 = 47_000 * MILLISECOND;
    let mut run = Simulation::new(1 << 20);
    let mut random = fastrand::Rng::with_seed(3);
    let mut load_times = Vec::new();
    let mut stalled_step = None;
    let mut file_size = 0;
    let mut compaction_count = 0;
    while run.now_ns < 30 * DAY {
        let earlier_step_count = run.step_count;
        for _ in 0..100 {
            let stalls = stalled_step.is_none() && run.now_ns > 27 * DAY;
            stalled_step = stalled_step.or(stalls.then_some(run.step_count));
            // A checkpoint that is longer than the stall recurs throughout the run.
            let checkpoint_ns = if run.step_count.is_multiple_of(5000) { 3 * STALL_NS } else { 0 };
            let load_ns = if stalls { STALL_NS } else { random.u64(..400 * MILLISECOND) + checkpoint_ns };
            load_times.push(load_ns);
            run.run_step(load_ns, random.u64(2000 * MILLISECOND..2200 * MILLISECOND));
        }
        let earlier_reader = run.open_file();
        run.write_batch();
        let new_size = fs::metadata(run.file.path()).unwrap().len();
        assert!(new_size <= 1 << 20);
        if new_size < std::mem::replace(&mut file_size, new_size) {
            compaction_count += 1;
            // A reader that has the file open while it is replaced sees the old one, intact.
            let old = Recording::read(earlier_reader, ReadLimits::NONE).unwrap();
            assert_eq!(old.summary.totals[&find_node(&old, "iteration")].host.count, earlier_step_count);
            // A leftover temporary file must not disturb the next compaction.
            let partial_copy = &fs::read(run.file.path()).unwrap()[..1000];
            fs::write(run.file.path().with_extension(COMPACTION_EXTENSION), partial_copy).unwrap();
        }
    }
    assert!(compaction_count > 10, "{compaction_count}");

    let recording = run.read_recording();
    let load = &recording.summary.totals[&find_node(&recording, "load")];
    let steps = &recording.summary.steps[&find_node(&recording, "iteration")];
    assert_eq!(load.host, DurationSum { count: run.step_count, total: Nanoseconds(load_times.iter().sum()) });
    assert_eq!(steps.times, DurationSum { count: run.step_count, total: Nanoseconds(run.now_ns - 100) });
    load_times.sort_unstable();
    for fraction in [0.5, 0.99] {
        let exact = load_times[(fraction * load_times.len() as f64) as usize];
        assert!(load.histogram.quantile(fraction).unwrap().0.abs_diff(exact) < exact / 100);
    }
    let buckets = steps.series.buckets();
    assert_eq!(
        (buckets.iter().map(|bucket| bucket.count).sum::<u64>(), buckets[0].first_position),
        (run.step_count, 0)
    );
    let stalled_bucket = buckets.iter().rfind(|bucket| Some(bucket.first_position) <= stalled_step).unwrap();
    assert!(buckets.len() >= 256 && stalled_bucket.max.0 > STALL_NS);

    let has_stalled_span = |name| {
        let mut spans = recording.segments.iter().flat_map(|segment| &segment.spans);
        spans.any(|span| {
            span.node == find_node(&recording, name) && span.time.duration().0.abs_diff(STALL_NS) < MILLISECOND
        })
    };
    assert!(has_stalled_span("load") && has_stalled_span("decode"), "the stall's timeline was not retained");
    let mut retained_per_tenth = [0; 10];
    for step in recording.segments.iter().filter_map(|segment| segment.step) {
        retained_per_tenth[(step.number * 10 / run.step_count) as usize] += 1;
    }
    assert!(retained_per_tenth.iter().all(|&count| count > 20), "{retained_per_tenth:?}");
}

#[test]
fn a_retained_span_takes_at_most_seven_bytes_and_a_step_32_more() {
    let mut run = Simulation::new(256 << 20);
    let mut random = fastrand::Rng::with_seed(5);
    for _ in 0..200 {
        for _ in 0..12 {
            let start = run.now_ns + random.u64(..5000);
            run.now_ns += 5000 + random.u64(..2 * MILLISECOND);
            run.feed_events(0, create_range(&LOAD, start, run.now_ns, None));
        }
        run.run_step(random.u64(..MILLISECOND), random.u64(..MILLISECOND));
    }
    run.write_batch();
    let mut reader = FrameReader::new(run.open_file()).unwrap();
    let frames = std::iter::from_fn(|| reader.next_frame().unwrap());
    let bytes: usize = frames.filter(|frame| matches!(frame, Frame::Chunks(_))).map(|frame| frame.encode().len()).sum();
    let span_count: usize = run.read_recording().segments.iter().map(|segment| segment.spans.len()).sum();
    assert!(span_count >= 200 * 15 && bytes <= 7 * span_count + 32 * 200, "{bytes} bytes for {span_count} spans");
}

#[test]
fn a_stalled_disk_loses_timelines_but_no_counts_and_memory_stays_bounded() {
    let mut run = Simulation::new(1 << 20);
    let mut random = fastrand::Rng::with_seed(6);
    let mut queued = Batch::default();
    for _ in 0..300 {
        (0..200).for_each(|_| run.run_step(1 << random.u32(10..34), 1000));
        queued.merge(run.take_batch(), &run.config);
        assert!(queued.segments.iter().map(|chunk| chunk.size()).sum::<usize>() <= run.config.max_queued_chunk_bytes());
    }
    run.file.write_batch(&queued).unwrap();
    let recording = run.read_recording();
    assert!(queued.lost_chunk_count > 0);
    assert_eq!(recording.summary.totals[&find_node(&recording, "compute")].host.count, run.step_count);
}

#[test]
fn the_last_step_is_retained_however_sparse_the_sample_has_become() {
    let mut run = Simulation::new(1 << 20);
    (0..20_003).for_each(|_| run.run_step(1000, 1000));
    let last_batch = run.collector.take_batch(Tick(run.now_ns), BatchReason::End);
    run.file.write_batch(&last_batch).unwrap();
    let recording = run.read_recording();
    let retained: Vec<_> = recording.segments.iter().filter_map(|segment| Some(segment.step?.number)).collect();
    assert!(retained.len() < 3000 && retained.contains(&20_002) && !retained.contains(&20_001), "{retained:?}");
}
