//! Batch prefetching on loader threads.

use std::sync::mpsc::sync_channel;
use std::thread::Builder;

use anyhow::Result;

use crate::batch::Batch;

/// The number of prepared batches that each loader thread may buffer.
const CHANNEL_CAPACITY: usize = 2;

/// Returns `batches` in their original order, each passed through `prepare` on one of `thread_count` loader threads.
///
/// Batches are assigned to threads round-robin. If `thread_count` is 0, `prepare` runs inside the iterator's `next`.
pub fn prefetch_batches(
    batches: impl Iterator<Item = Batch> + Clone + Send + 'static,
    thread_count: usize,
    prepare: impl Fn(Batch) -> Batch + Copy + Send + 'static,
) -> Result<Box<dyn Iterator<Item = Batch>>> {
    if thread_count == 0 {
        return Ok(Box::new(batches.map(prepare)));
    }
    let mut receivers = Vec::new();
    for index in 0..thread_count {
        let (sender, receiver) = sync_channel(CHANNEL_CAPACITY);
        let assigned = batches.clone().skip(index).step_by(thread_count);
        let mut prepared = assigned.map(move |batch| stepscope::range!("data.prepare", { prepare(batch) }));
        Builder::new()
            .name(format!("loader-{index}"))
            .spawn(move || prepared.try_for_each(|batch| sender.send(batch)))?;
        receivers.push(receiver);
    }
    Ok(Box::new((0..thread_count).cycle().map_while(move |index| receivers[index].recv().ok())))
}
