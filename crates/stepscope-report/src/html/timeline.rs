//! One step's timeline, encoded for the page's script.
//!
//! Times are nanoseconds from the start of the drawn interval. Slices that have the same name and colors share a
//! *style*.

use std::collections::HashMap;

use serde::Serialize;
use serde_tuple::Serialize_tuple;
use stepscope_analysis::metrics::WorkerMetrics;
use stepscope_model::{Interval, Nanoseconds, NodeId, Timestamp};
use stepscope_profile::{Process, Step, Worker, shorten_kernel_name};

use super::color::ColorPair;
use super::escape::escape_name;
use super::layout::{Slice, assign_rows, merge_slices};
use super::steps::SelectedStep;
use super::tracks::{StepView, Track, TrackKind};
use crate::units::{format_duration, pluralize};

/// The limit on thread tracks, and on stream tracks.
const MAX_TRACKS_PER_KIND: usize = 6;
/// Merging starts at a resolution of the drawn interval divided by this.
const INITIAL_RESOLUTION_DIVISOR: u64 = 100_000;

#[derive(Serialize)]
pub(super) struct TimelineChart {
    title: &'static str,
    caption: String,
    /// The length of the drawn interval.
    duration: Nanoseconds,
    /// The step on the host.
    host: RelativeInterval,
    /// The step on the GPU.
    gpu: RelativeInterval,
    tracks: Vec<EncodedTrack>,
    styles: Vec<SliceStyle>,
}

#[derive(Serialize)]
struct RelativeInterval {
    start: i64,
    end: i64,
}

#[derive(Serialize)]
struct EncodedTrack {
    title: String,
    kind: TrackKind,
    rows: Vec<Vec<EncodedSlice>>,
}

/// A [`Slice`] that serializes as an array, because keys would be most of a large page.
#[derive(Serialize_tuple)]
struct EncodedSlice {
    start: i64,
    duration: Nanoseconds,
    style_index: usize,
    /// 1 for true, and 0 for false.
    in_step: u8,
    merged_count: u64,
    launched_at: Option<i64>,
}

#[derive(Serialize)]
struct SliceStyle {
    name: String,
    /// The name of the range that launched a GPU operation.
    launched_in: Option<String>,
    colors: Option<ColorPair>,
}

/// A track whose slices have been assigned to rows.
struct LaidOutTrack<'a> {
    title: String,
    kind: TrackKind,
    rows: Vec<Vec<Slice<'a>>>,
}

impl TimelineChart {
    /// Creates the timeline of the `selected` step. Short slices are merged until there are at most `max_slices`.
    pub(super) fn new<'a>(
        worker: &Worker<'a>,
        metrics: &WorkerMetrics,
        selected: SelectedStep<'a>,
        max_slices: usize,
    ) -> Self {
        let step = selected.step;
        let view = StepView::new(*worker, step);
        let groups = [
            view.build_thread_tracks(),
            vec![view.build_api_call_track(), view.build_gpu_span_track()],
            view.build_stream_tracks(),
            vec![view.build_gpu_idle_track(metrics)],
        ];
        let visible_count: usize = groups.iter().flatten().map(|track| track.slices.len()).sum();
        let mut tracks = Vec::new();
        for Track { title, kind, slices } in
            groups.into_iter().flat_map(|group| group.into_iter().take(MAX_TRACKS_PER_KIND))
        {
            if !slices.is_empty() {
                tracks.push(LaidOutTrack { title, kind, rows: assign_rows(slices) });
            }
        }
        let omitted_count = visible_count - count_slices(&tracks);
        let duration = view.interval.duration();
        let resolution = merge_until_within(&mut tracks, duration, max_slices);

        let mut encoder = Encoder {
            process: worker.process,
            origin: view.interval.start,
            styles: Vec::new(),
            style_indices: HashMap::new(),
        };
        Self {
            title: selected.title,
            caption: format_caption(metrics, step, resolution, omitted_count),
            duration,
            host: encoder.encode_interval(step.host),
            gpu: encoder.encode_interval(step.time),
            tracks: tracks.iter().map(|track| encoder.encode_track(track)).collect(),
            styles: encoder.styles,
        }
    }
}

fn count_slices(tracks: &[LaidOutTrack<'_>]) -> usize {
    tracks.iter().flat_map(|track| &track.rows).map(Vec::len).sum()
}

/// Merges slices at a doubling resolution until at most `max_slices` remain, or the resolution reaches `view_duration`.
///
/// Returns the final resolution, which is zero if nothing had to be merged.
fn merge_until_within(tracks: &mut [LaidOutTrack<'_>], view_duration: Nanoseconds, max_slices: usize) -> Nanoseconds {
    let mut resolution = Nanoseconds::ZERO;
    while count_slices(tracks) > max_slices && resolution < view_duration {
        resolution = (resolution * 2).max(view_duration / INITIAL_RESOLUTION_DIVISOR).max(Nanoseconds(1));
        for row in tracks.iter_mut().flat_map(|track| &mut track.rows) {
            merge_slices(row, resolution);
        }
    }
    resolution
}

#[derive(PartialEq, Eq, Hash)]
struct StyleKey<'a> {
    kind: TrackKind,
    name: &'a str,
    node: Option<NodeId>,
}

/// Makes timestamps relative, and interns styles.
struct Encoder<'a> {
    process: &'a Process,
    origin: Timestamp,
    styles: Vec<SliceStyle>,
    style_indices: HashMap<StyleKey<'a>, usize>,
}

impl<'a> Encoder<'a> {
    fn encode_timestamp(&self, timestamp: Timestamp) -> i64 {
        timestamp.0.wrapping_sub(self.origin.0).cast_signed()
    }

    fn encode_interval(&self, interval: Interval) -> RelativeInterval {
        RelativeInterval { start: self.encode_timestamp(interval.start), end: self.encode_timestamp(interval.end) }
    }

    fn encode_track(&mut self, track: &LaidOutTrack<'a>) -> EncodedTrack {
        let rows = track.rows.iter().map(|row| row.iter().map(|slice| self.encode_slice(track.kind, slice)).collect());
        EncodedTrack { title: escape_name(&track.title), kind: track.kind, rows: rows.collect() }
    }

    fn encode_slice(&mut self, kind: TrackKind, slice: &Slice<'a>) -> EncodedSlice {
        let key = StyleKey { kind, name: slice.name, node: slice.node };
        let style_index = *self.style_indices.entry(key).or_insert_with_key(|key| {
            self.styles.push(SliceStyle::new(self.process, key));
            self.styles.len() - 1
        });
        EncodedSlice {
            start: self.encode_timestamp(slice.time.start),
            duration: slice.time.duration(),
            style_index,
            in_step: u8::from(slice.in_step),
            merged_count: slice.merged_count,
            launched_at: slice.launched_at.map(|timestamp| self.encode_timestamp(timestamp)),
        }
    }
}

impl SliceStyle {
    fn new(process: &Process, key: &StyleKey<'_>) -> Self {
        let range = key.node.map(|node| process.node(node));
        let is_operation = key.kind == TrackKind::Stream;
        let is_kernel = is_operation && !key.name.starts_with("Memcpy ") && !key.name.starts_with("Memset ");
        Self {
            name: if is_kernel { escape_name(&shorten_kernel_name(key.name)) } else { escape_name(key.name) },
            launched_in: range.filter(|_| is_operation).map(|range| escape_name(&range.name)),
            colors: range.map(|range| ColorPair::new(range.argb, &range.name)),
        }
    }
}

/// Describes `step`, the `resolution` at which its slices were merged, and how many were omitted.
fn format_caption(metrics: &WorkerMetrics, step: &Step, resolution: Nanoseconds, omitted_count: usize) -> String {
    let mut caption = format!("Step {} took {}.", step.number, format_duration(step.time.duration()));
    if let Some(traced) = &metrics.traced {
        if !step.traced {
            caption += " Its kernels were not traced.";
        } else if !traced.all_steps_traced
            && let Some(median) = metrics.steps.median_ns
        {
            let median = format_duration(median);
            caption += &format!(" Its kernels were traced, which slows a step: the median of the others is {median}.");
        }
    }
    if resolution > Nanoseconds::ZERO {
        caption += &format!(" Adjacent slices within {} are merged.", format_duration(resolution));
    }
    if omitted_count > 0 {
        caption += &format!(" {} omitted; an export has them all.", pluralize(omitted_count as u64, "slice"));
    }
    caption
}
