//! The encoded parts of trace windows, on their way to the write queue.
//!
//! The collector adds spans and API calls, and the tracer's threads add operations. Each is encoded at once, to a fifth
//! of its size, so a window's memory does not grow with its length. A part that exceeds a limit is dropped but still
//! counted, by which a reader knows that its window is incomplete.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use stepscope_core::kernel_tracing::{OperationBatch, OperationSink};
use stepscope_core::sampling::compute_sampling_level;
use stepscope_format::{EncodedChunk, Priority, WindowEnd, WindowPart};
use stepscope_model::{GpuOperationKind, StringId, StringTable, WindowId};

use crate::config::RecorderConfig;

/// Retention numbers its own classes from 0.
const WINDOW_CLASS: u32 = u32::MAX;
const OVERFLOW_NAME: &str = "(other kernels)";

#[derive(Clone, Copy, Default)]
struct WindowSize {
    part_count: u64,
    bytes: usize,
}

#[derive(Default)]
struct State {
    strings: StringTable,
    string_bytes: usize,
    /// The strings and the chunks that have not been taken.
    new_strings: Vec<String>,
    chunks: Vec<EncodedChunk>,
    chunk_bytes: usize,
    open_windows: BTreeMap<WindowId, WindowSize>,
}

pub(crate) struct WindowStream {
    state: Mutex<State>,
    max_string_bytes: usize,
    max_pending_bytes: usize,
    max_window_bytes: usize,
}

impl WindowStream {
    pub(crate) fn new(config: &RecorderConfig) -> Self {
        Self {
            state: Mutex::default(),
            max_string_bytes: config.max_string_bytes(),
            max_pending_bytes: config.max_queued_window_bytes(),
            max_window_bytes: config.max_window_bytes(),
        }
    }

    /// Returns the sink for the operations of window `id`.
    pub(crate) fn create_sink(self: &Arc<Self>, id: WindowId) -> Arc<dyn OperationSink> {
        Arc::new(WindowSink { stream: Arc::clone(self), id })
    }

    /// Returns the id of `name` in the string table. Once that is full, new names share one id.
    pub(crate) fn intern(&self, name: &str) -> StringId {
        let state = &mut *self.state.lock();
        state.strings.find(name).unwrap_or_else(|| {
            let name = if state.string_bytes + name.len() <= self.max_string_bytes { name } else { OVERFLOW_NAME };
            if state.strings.find(name).is_none() {
                state.string_bytes += name.len();
                state.new_strings.push(name.to_owned());
            }
            state.strings.intern(name)
        })
    }

    pub(crate) fn push_part(&self, id: WindowId, part: &WindowPart) {
        let chunk = encode_part(id, part);
        let state = &mut *self.state.lock();
        let window = state.open_windows.entry(id).or_default();
        window.part_count += 1;
        window.bytes += chunk.size();
        if window.bytes <= self.max_window_bytes && state.chunk_bytes + chunk.size() <= self.max_pending_bytes {
            state.chunk_bytes += chunk.size();
            state.chunks.push(chunk);
        }
    }

    /// Ends window `id`, with `end` as its last part unless it is discarded. This sets the part count of `end`.
    pub(crate) fn finish_window(&self, id: WindowId, end: Option<WindowEnd>) {
        let mut state = self.state.lock();
        let part_count = state.open_windows.remove(&id).unwrap_or_default().part_count;
        state.chunks.extend(end.map(|end| encode_part(id, &WindowPart::End(WindowEnd { part_count, ..end }))));
    }

    /// Returns the encoded size so far of the latest window that is open.
    pub(crate) fn get_open_window_bytes(&self) -> usize {
        self.state.lock().open_windows.values().last().map_or(0, |window| window.bytes)
    }

    /// Returns whether it holds enough to be written before the next batch is due.
    pub(crate) fn needs_write(&self) -> bool {
        self.state.lock().chunk_bytes > self.max_pending_bytes / 8
    }

    /// Returns the strings and the chunks since the previous call. The chunks refer to no later string.
    pub(crate) fn take(&self) -> (Vec<String>, Vec<EncodedChunk>) {
        let mut state = self.state.lock();
        state.chunk_bytes = 0;
        (std::mem::take(&mut state.new_strings), std::mem::take(&mut state.chunks))
    }
}

fn encode_part(id: WindowId, part: &WindowPart) -> EncodedChunk {
    let sampling_level = compute_sampling_level(id.0.into());
    EncodedChunk::from_window_part(Priority { class: WINDOW_CLASS, sampling_level, duration_us: 0 }, id, part)
}

struct WindowSink {
    stream: Arc<WindowStream>,
    id: WindowId,
}

impl OperationSink for WindowSink {
    fn add_operations(&self, OperationBatch { names, mut operations, lost }: OperationBatch) {
        let shared_ids: Vec<_> = names.iter().map(|name| self.stream.intern(name)).collect();
        for operation in &mut operations {
            if let GpuOperationKind::Kernel(name) = &mut operation.kind {
                *name = shared_ids[name.index()];
            }
        }
        self.stream.push_part(self.id, &WindowPart::Operations { timed: operations, lost });
    }
}
