//! The event buffer under loom, which explores the interleavings of the writers' and the reader's accesses.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use stepscope_model::ThreadId;

use super::event::{EncodedEvent, Event, RangeToken, SlotTag};
use super::pool::{Pool, SLOTS_PER_BLOCK, Slot};
use super::reader::{EventVisitor, Reader};
use super::writer::Writer;
use crate::callsite::CallsiteId;
use crate::clock::Tick;

/// Collects the ticks of one thread's events, in the order in which they are read.
#[derive(Default)]
struct TickCollector(Vec<u64>);

impl EventVisitor for TickCollector {
    fn visit(&mut self, event: Event<'_>) {
        match event {
            Event::Begin { at, payload, .. } => {
                assert_eq!(payload, Some(at.0.into()), "a multi-slot event was torn");
                self.0.push(at.0);
            }
            Event::End { at, .. } => self.0.push(at.0),
            _ => {}
        }
    }
}

/// Writes `range_count` ranges, and returns the ticks of the events that were not dropped.
fn write_ranges(pool: &'static OnceLock<Pool>, range_count: u64) -> Vec<u64> {
    let writer = Writer::new(pool);
    let mut written = Vec::new();
    for start in (1..=range_count).map(|index| 10 * index) {
        let token = RangeToken::new(CallsiteId(1), Tick(start));
        let mut event = EncodedEvent::default();
        event.push_payload(Some(start.into()));
        event.push_slot(SlotTag::Begin, token.0, start);
        if writer.append_or_count_drop(&event.slots) {
            writer.write_end(SlotTag::End, token, Tick(start + 1));
            written.extend([start, start + 1]);
        }
    }
    written
}

/// Checks that the reader sees each writer's events complete and in order, and that all others are counted as dropped.
fn check_interleavings(writer_count: u64, range_count: u64, block_count: usize, max_preemptions: usize) {
    let scenario = move || {
        let pool = Pool::try_new(block_count * size_of::<[Slot; SLOTS_PER_BLOCK]>()).unwrap();
        let pool: &OnceLock<_> = Box::leak(Box::new(pool.into()));
        let writers: Vec<_> =
            (0..writer_count).map(|_| loom::thread::spawn(move || write_ranges(pool, range_count))).collect();
        let mut reader = Reader::new(pool.get().unwrap());
        let mut read = BTreeMap::<ThreadId, TickCollector>::new();
        let mut drain = || reader.drain(|thread, block| block.read_events(read.entry(thread).or_default()));
        drain();
        drain();
        let mut written: Vec<_> = writers.into_iter().map(|writer| writer.join().unwrap()).collect();
        drain();

        assert_eq!(written.concat().len() as u64 / 2 + reader.dropped_event_count(), writer_count * range_count);
        let mut read: Vec<_> = read.into_values().map(|ticks| ticks.0).collect();
        written.retain(|ticks| !ticks.is_empty());
        read.sort();
        written.sort();
        assert_eq!(read, written);
    };
    let mut model = loom::model::Builder::new();
    model.preemption_bound = Some(max_preemptions);
    // A thread's name is written to its first block, and the test thread's would not fit.
    std::thread::spawn(move || model.check(scenario)).join().unwrap();
}

#[test]
fn the_reader_follows_a_writer_through_recycled_blocks() {
    check_interleavings(1, 5, 2, 2);
}

#[test]
fn writers_that_compete_for_too_few_blocks_count_every_dropped_event() {
    check_interleavings(2, 3, 3, 1);
}
