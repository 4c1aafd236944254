//! Chunks, and the choice of which to retain within a size limit.
//!
//! A *chunk* is a piece of timeline. It is retained or discarded whole, and so are all the chunks of one trace window
//! together. Chunks of one *class* are interchangeable, such as steps of one kind and similar duration. Selection is
//! round-robin over the classes, so that one stall is retained however many ordinary steps there are. A class offers
//! its longest chunk first, and then the others by descending *sampling level*: each level holds about half as many
//! chunks as the one below, evenly spread in time.

use std::cmp::Reverse;
use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use stepscope_model::{Nanoseconds, WindowId};

use crate::{Segment, WindowPart};

/// An upper bound on the bytes that a chunk's priority, window, type and length take, with a frame of its own.
const MAX_CHUNK_OVERHEAD_BYTES: usize = 40;
const SEGMENT_TYPE: u8 = 0;
const WINDOW_PART_TYPE: u8 = 1;

/// Returns the class of steps that take `duration`: the floor of twice its base-2 logarithm.
#[inline]
pub fn get_duration_class(duration: Nanoseconds) -> u8 {
    u128::from(duration.0 | 1).pow(2).ilog2() as u8
}

/// A chunk's claim to be retained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Priority {
    /// Chunks of one class are interchangeable: steps of one kind and similar duration, for example.
    pub class: u32,
    /// Retaining a class's chunks from the highest level down samples the run evenly.
    pub sampling_level: u8,
    /// The duration of the chunk's step, or else of its longest span, in microseconds.
    pub duration_us: u64,
}

/// A decoded chunk.
#[derive(Clone, Debug, PartialEq)]
pub enum Chunk {
    /// One thread's spans.
    Segment(Segment),
    /// A part of a trace window.
    WindowPart(WindowId, WindowPart),
    /// A chunk of a type that a later release has added.
    Unknown,
}

/// A serialized [`Chunk`]. Compaction selects and copies these without decoding them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EncodedChunk {
    /// Its claim to be retained. That of a window is its first chunk's.
    pub priority: Priority,
    /// The window that it is a part of.
    pub window: Option<WindowId>,
    chunk_type: u8,
    #[serde(with = "serde_bytes")]
    payload: Vec<u8>,
}

/// What [`select_chunks`] needs to know about a chunk.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChunkInfo {
    /// Its claim to be retained.
    pub priority: Priority,
    /// The window that it is a part of.
    pub window: Option<WindowId>,
    /// The bytes that it is charged.
    pub size: usize,
}

impl EncodedChunk {
    /// Encodes `segment`.
    pub fn from_segment(priority: Priority, segment: &Segment) -> Self {
        Self::new(priority, None, SEGMENT_TYPE, segment)
    }

    /// Encodes `part` of `window`.
    pub fn from_window_part(priority: Priority, window: WindowId, part: &WindowPart) -> Self {
        Self::new(priority, Some(window), WINDOW_PART_TYPE, part)
    }

    fn new(priority: Priority, window: Option<WindowId>, chunk_type: u8, content: &impl Serialize) -> Self {
        let mut payload = postcard::to_vec(content).expect("serializing into a Vec cannot fail");
        payload.shrink_to_fit();
        Self { priority, window, chunk_type, payload }
    }

    /// Returns a chunk that does not decode, in place of one of an earlier format version that did not.
    pub(crate) fn malformed(priority: Priority) -> Self {
        Self::new(priority, None, SEGMENT_TYPE, &())
    }

    /// Decodes the chunk, without validating its ids. Returns `None` if the bytes are malformed.
    pub fn decode(&self) -> Option<Chunk> {
        match self.chunk_type {
            SEGMENT_TYPE => postcard::from_bytes(&self.payload).ok().map(Chunk::Segment),
            WINDOW_PART_TYPE => Some(Chunk::WindowPart(self.window?, postcard::from_bytes(&self.payload).ok()?)),
            _ => Some(Chunk::Unknown),
        }
    }

    /// Returns an upper bound on its size in a file, in bytes.
    pub fn size(&self) -> usize {
        self.payload.len() + MAX_CHUNK_OVERHEAD_BYTES
    }

    /// Returns its priority, window and size.
    pub fn info(&self) -> ChunkInfo {
        ChunkInfo { priority: self.priority, window: self.window, size: self.size() }
    }

    /// Retains the `chunks` that [`select_chunks`] picks for `max_bytes`. Returns how many it removed.
    pub fn compact(chunks: &mut Vec<Self>, max_bytes: usize) -> usize {
        retain_selected(chunks, Self::info, max_bytes)
    }
}

/// Retains the `items` whose chunks [`select_chunks`] picks for `max_bytes`. Returns how many it removed.
pub(crate) fn retain_selected<T>(items: &mut Vec<T>, get_info: impl Fn(&T) -> ChunkInfo, max_bytes: usize) -> usize {
    let candidates: Vec<_> = items.iter().map(get_info).collect();
    let mut is_selected = select_chunks(&candidates, max_bytes).into_iter();
    items.retain(|_| is_selected.next() == Some(true));
    candidates.len() - items.len()
}

/// Returns, for each of `chunks`, whether to retain it so that the retained ones fit in `max_bytes`.
pub fn select_chunks(chunks: &[ChunkInfo], max_bytes: usize) -> Vec<bool> {
    // A unit is a window, or a chunk outside one.
    let mut units: Vec<ChunkInfo> = Vec::new();
    let mut units_by_window = HashMap::new();
    let mut unit_indices = Vec::with_capacity(chunks.len());
    for chunk in chunks {
        let index = chunk.window.map_or(units.len(), |window| *units_by_window.entry(window).or_insert(units.len()));
        match units.get_mut(index) {
            Some(window) => window.size += chunk.size,
            None => units.push(*chunk),
        }
        unit_indices.push(index);
    }
    let is_selected = select_units(&units, max_bytes);
    unit_indices.into_iter().map(|index| is_selected[index]).collect()
}

/// A unit's position in the selection order. The fields are compared in this order.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct SelectionRank {
    /// Its position within its class.
    round: usize,
    duration_us: Reverse<u64>,
    index: usize,
}

/// Selects in rounds, each of which takes one unit from each class, longest first. One that does not fit is passed over.
fn select_units(units: &[ChunkInfo], max_bytes: usize) -> Vec<bool> {
    let priority = |&index: &usize| units[index].priority;
    let mut indices: Vec<usize> = (0..units.len()).collect();
    indices.sort_unstable_by_key(|index| (priority(index).class, Reverse(priority(index).duration_us), *index));
    let mut ranks = Vec::with_capacity(indices.len());
    for class in indices.chunk_by_mut(|a, b| priority(a).class == priority(b).class) {
        class[1..].sort_unstable_by_key(|index| (Reverse(priority(index).sampling_level), Reverse(*index)));
        for (round, index) in class.iter().enumerate() {
            ranks.push(SelectionRank { round, duration_us: Reverse(priority(index).duration_us), index: *index });
        }
    }
    ranks.sort_unstable();

    let mut is_selected = vec![false; units.len()];
    let mut free_bytes = max_bytes;
    for SelectionRank { index, .. } in ranks {
        if units[index].size <= free_bytes {
            free_bytes -= units[index].size;
            is_selected[index] = true;
        }
    }
    is_selected
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_window_is_selected_whole_or_not_at_all() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let create_chunk = |_| ChunkInfo {
                priority: Priority { class: random.u32(..3), sampling_level: random.u8(..4), duration_us: 0 },
                window: random.bool().then(|| WindowId(random.u32(..5))),
                size: random.usize(1..100),
            };
            let chunks: Vec<_> = (0..40).map(create_chunk).collect();
            let is_selected = select_chunks(&chunks, 1000);
            let select = |expected| chunks.iter().zip(&is_selected).filter(move |(_, actual)| **actual == expected);
            assert!((500..=1000).contains(&select(true).map(|(chunk, _)| chunk.size).sum::<usize>()));
            for window in select(true).filter_map(|(chunk, _)| chunk.window) {
                assert!(select(false).all(|(chunk, _)| chunk.window != Some(window)));
            }
        }
    }
}
