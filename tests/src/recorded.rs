//! Recording of a scenario, and access to its analysis.

use std::path::Path;
use std::time::{Duration, Instant};

use stepscope_analysis::Analysis;
use stepscope_analysis::metrics::{RangeMetrics, WorkerMetrics};
use stepscope_model::Nanoseconds;
use stepscope_profile::Profile;
use stepscope_report::Report;

use crate::Child;

/// The time after which [`wait_until`] panics.
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// A profile, with its analysis and its report.
#[derive(Debug)]
pub struct Recorded {
    /// The profile that was read.
    pub run: Profile,
    /// Its metrics, findings and notes. Assert on these.
    pub analysis: Analysis,
    /// The same analysis as text, JSON, HTML and CSV.
    pub report: Report,
}

/// Records `scenario` in a child process that `configure` has adjusted, and reads the recording.
pub fn record(configure: impl FnOnce(Child) -> Child, scenario: impl FnOnce()) -> Recorded {
    let directory = tempfile::tempdir().unwrap();
    configure(Child::recording(&directory)).run(scenario);
    Recorded::read(&directory).unwrap()
}

impl Recorded {
    /// Analyses `profile`.
    pub fn new(profile: Profile) -> Self {
        let report = Report::new(&profile);
        Self { run: profile, analysis: report.analysis.clone(), report }
    }

    /// Reads and analyses the file or directory at `path`.
    pub fn read(path: impl AsRef<Path>) -> Result<Self, stepscope_profile::Error> {
        stepscope_profile::read(&[path.as_ref().to_owned()], Default::default()).map(Self::new)
    }

    /// Reads and analyses a temporary file that contains `bytes`.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, String> {
        let file = tempfile::Builder::new().suffix(".stepscope").tempfile().unwrap();
        std::fs::write(&file, bytes).unwrap();
        Self::read(&file).map_err(|error| error.to_string())
    }

    /// Returns the only worker. It panics unless there is exactly one.
    #[track_caller]
    pub fn worker(&self) -> &WorkerMetrics {
        let [worker] = &self.analysis.workers[..] else { panic!("expected one worker:\n{}", self.report) };
        worker
    }

    /// Returns the range whose names, joined by `/`, equal `path`. It panics unless there is exactly one.
    #[track_caller]
    pub fn range(&self, path: &str) -> &RangeMetrics {
        let ranges = self.analysis.workers.iter().flat_map(|worker| &worker.ranges);
        match ranges.filter(|range| range.path.join("/") == path).collect::<Vec<_>>()[..] {
            [range] => range,
            ref ranges => panic!("expected one range at {path}, found {}:\n{}", ranges.len(), self.report),
        }
    }
}

/// Sleeps for `milliseconds`.
pub fn sleep_ms(milliseconds: u64) {
    std::thread::sleep(Duration::from_millis(milliseconds));
}

/// Calls `poll` repeatedly, and returns its first `Some` value. It panics after a minute.
#[track_caller]
pub fn wait_until<T>(mut poll: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(Instant::now() < deadline, "the condition was still false after {WAIT_TIMEOUT:?}");
        sleep_ms(10);
    }
}

/// A count or a duration that may not have been measured.
pub trait Measurement {
    /// Returns the count, or the duration in nanoseconds.
    fn to_u64(self) -> Option<u64>;
}

impl Measurement for u64 {
    fn to_u64(self) -> Option<u64> {
        Some(self)
    }
}

impl Measurement for Nanoseconds {
    fn to_u64(self) -> Option<u64> {
        Some(self.0)
    }
}

impl<T: Measurement> Measurement for Option<T> {
    fn to_u64(self) -> Option<u64> {
        self?.to_u64()
    }
}

/// Asserts that both values were measured, and that `actual` is within the fraction `tolerance` of `expected`.
#[track_caller]
pub fn assert_near(actual: impl Measurement, expected: impl Measurement, tolerance: f64) {
    let actual = actual.to_u64().expect("`actual` was not measured");
    let expected = expected.to_u64().expect("`expected` was not measured");
    let is_near = actual.abs_diff(expected) as f64 <= tolerance * expected as f64;
    assert!(is_near, "{actual} differs from {expected} by more than the fraction {tolerance}");
}
