//! A `tracing` layer that turns spans into stepscope ranges, and events into marks.
//!
//! Each entry into a span is one range, on the thread that entered. The layer reads these fields:
//!
//! | Field | Value |
//! |---|---|
//! | `color` | an ARGB number such as `0xFF76B900_u32`, `"#rrggbb"`, or a CSS color name |
//! | `color_id` | an index into CuPy's palette |
//! | `payload` | a number |
//! | `stepscope.level` | `"coarsest"`, `"second"` or `"finest"` |
//! | `stepscope.sync` | `true` to wait for the device regardless of the sync setting |

#![forbid(unsafe_code)]

mod callsite;
mod entered;
mod fields;
mod last_span_cache;
mod layer;
mod rules;
mod span_step;

pub use layer::{RangeLayer, layer};
