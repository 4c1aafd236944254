//! Assignment of slices to tracks. Perfetto drops a slice that partially overlaps another on its track.

use std::io;

use stepscope_model::{Interval, TrackAllocator, TrackLayout};

use super::event::{EventWriter, Track};

/// An interval to be drawn, and what it stands for.
pub(super) struct Slice<T> {
    pub(super) time: Interval,
    pub(super) item: T,
}

/// The tracks of one process, or of one device.
pub(super) struct TrackGroup {
    pid: u64,
    track_count: u64,
}

impl TrackGroup {
    /// Creates an empty group, and writes its `name`.
    pub(super) fn new(writer: &mut EventWriter<'_>, pid: u64, name: &str) -> io::Result<Self> {
        writer.write_name("process_name", Track::of_process(pid), name)?;
        Ok(Self { pid, track_count: 0 })
    }

    /// Adds tracks called `name` for the `slices` of one thread or stream, and returns each slice with its track.
    ///
    /// The result is in nesting order. Of two slices with equal intervals, the earlier in `slices` is the outer.
    pub(super) fn add_tracks<T>(
        &mut self,
        writer: &mut EventWriter<'_>,
        name: &str,
        mut slices: Vec<Slice<T>>,
        layout: TrackLayout,
    ) -> io::Result<Vec<(Track, Slice<T>)>> {
        slices.sort_by_key(|slice| slice.time.nesting_key());
        let get_track = |index: usize| Track { pid: self.pid, tid: self.track_count + 1 + index as u64 };
        let mut allocator = TrackAllocator::new(layout, usize::MAX);
        let assigned =
            slices.into_iter().filter_map(|slice| Some((get_track(allocator.allocate(slice.time)?), slice))).collect();
        for index in 0..allocator.track_count() {
            let name = if index == 0 { name.to_owned() } else { format!("{name} (overlap {index})") };
            writer.write_name("thread_name", get_track(index), &name)?;
        }
        self.track_count += allocator.track_count() as u64;
        Ok(assigned)
    }
}
