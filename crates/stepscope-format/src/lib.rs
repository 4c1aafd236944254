//! Encoding and decoding of the `.stepscope` format. `docs/format.md` specifies it.
//!
//! A file is a header and a sequence of checksummed [`Frame`]s. Each [`Summary`] frame adds to the whole run's metrics,
//! so a file can be read while it grows, and truncated anywhere. [`Chunk`]s hold the timeline of a sample of the run.
//! To *compact* a file is to merge its summaries into one, and retain the chunks that [`select_chunks`] picks.
//!
//! Timestamps count from the start of the recording. A type that derives `Serialize` is stored in field order. A
//! file of format version 1 is converted to these types as it is read.

#![forbid(unsafe_code)]

mod call_tree;
mod chunk;
mod decoder;
mod error;
mod frame;
mod header;
mod process;
mod reader;
mod recording;
mod segment;
mod series;
mod step_stats;
mod summary;
mod tables;
mod validation;
mod version_1;
mod window;

pub use call_tree::{ASYNC_TRACK_NAME, CallTreeNode, DEVICE_MEMORY_COUNTER_PREFIX, NodeKind, SourceLocation};
pub use chunk::{Chunk, ChunkInfo, EncodedChunk, Priority, get_duration_class, select_chunks};
pub use error::{Damage, DamageKind, Error};
pub use frame::{Frame, RecordingEnd, is_recording};
pub use header::{
    COMPACTION_EXTENSION, EXTENSION, HEADER_LEN, MAGIC, REQUEST_EXTENSION, VERSION, WriteFailure, encode_header,
};
pub use process::{INVOCATION_ID_VARIABLE, IdHash, OpenRange, ProcessInfo, RecorderOverhead, Status};
pub use reader::FrameReader;
pub use recording::{ReadLimits, Recording};
pub use segment::{GpuSpan, Number, Segment, Span, SpanAttribute, StepEnd};
pub use series::{Bucket, Series, SeriesValue};
pub use step_stats::{INITIAL_STEP_COUNT, StepStats, WorkSum};
pub use summary::{Counter, InitialStepTotals, NodeTotals, Summary};
pub use tables::{ClockPair, DeviceInfo, Tables, ThreadInfo};
pub use validation::TIME_LIMIT_NS;
pub use window::{TraceWindow, WindowEnd, WindowPart};
