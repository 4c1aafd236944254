//! Integration tests of the public API. They share one binary, so that they link once.

mod attribute;
mod bench;
mod cuda;
mod gpu;
mod hooks;
mod layer;
mod markers;
mod names;
mod reading;
mod recording;
mod steps;
mod sync;

#[global_allocator]
static ALLOCATOR: stepscope_tests::CountingAllocator = stepscope_tests::CountingAllocator;
