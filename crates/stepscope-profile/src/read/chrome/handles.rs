//! The streams and events of API calls, from Kineto's `cuda_sync` events.
//!
//! Kineto writes those only if its option `enable_cuda_sync_events` is set. Each describes the sync or the stream wait
//! that has its correlation id, and names the event record that it waits for by that call's correlation id.

use rustc_hash::FxHashMap;
use stepscope_model::{CallHandles, CorrelationId, EventId, StreamId};

use super::event::{Arguments, Scalar};

/// Adds to `handles` those of the calls that a `cuda_sync` event with these `arguments` describes.
pub(super) fn add_sync_handles(handles: &mut FxHashMap<CorrelationId, CallHandles>, arguments: Arguments<'_>) {
    // An absent id is written as -1, signed or unsigned.
    let parse_id = |id: Option<Scalar<'_>>| id.and_then(Scalar::parse::<u32>).filter(|&id| id != u32::MAX);
    let record_id = parse_id(arguments.wait_on_cuda_event_record_corr_id);
    // The record's correlation id serves as the event's id, because unlike that it is never reused.
    let event = record_id.map(EventId);
    if let Some(record_id) = record_id {
        let stream = parse_id(arguments.wait_on_stream).map(StreamId);
        handles.insert(CorrelationId(record_id.into()), CallHandles { stream, event });
    }
    if let Some(correlation_id) = arguments.correlation.and_then(Scalar::parse).map(CorrelationId) {
        handles.insert(correlation_id, CallHandles { stream: parse_id(arguments.stream).map(StreamId), event });
    }
}
