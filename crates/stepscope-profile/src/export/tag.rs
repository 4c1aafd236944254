//! Tags: the member of each exported event that lets it be read back into the timeline. Viewers ignore it.
//!
//! The structs serialize as arrays, which keeps the files small. Ids and indices are those of the exported timeline.

use serde::{Deserialize, Serialize};
use serde_tuple::Serialize_tuple;
use stepscope_format::Number;
use stepscope_model::{DeviceId, GpuOperationKind, NodeId, StreamId, StringId, ThreadId};

use crate::{CallIndex, SpanIndex};

/// What an event was in the timeline, apart from its time.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Tag {
    Span(SpanTag),
    /// The GPU span of the span with this index.
    GpuSpan(SpanIndex),
    Call(CallTag),
    Operation(OperationTag),
}

#[derive(Serialize_tuple, Deserialize)]
pub(crate) struct SpanTag {
    pub(crate) index: SpanIndex,
    pub(crate) thread: ThreadId,
    pub(crate) node: NodeId,
    pub(crate) number: Option<Number>,
    pub(crate) text: Option<String>,
}

#[derive(Serialize_tuple, Deserialize)]
pub(crate) struct CallTag {
    pub(crate) index: CallIndex,
    pub(crate) thread: ThreadId,
    pub(crate) name: StringId,
}

#[derive(Serialize_tuple, Deserialize)]
pub(crate) struct OperationTag {
    pub(crate) kind: GpuOperationKind,
    pub(crate) device: DeviceId,
    pub(crate) stream: StreamId,
    pub(crate) call: Option<CallIndex>,
}
