//! The macros that make ranges and marks.

/// Opens a range. With a block it covers the block and returns its value; without, it returns a [`Range`](crate::Range)
/// guard.
///
/// ```
/// use stepscope::range;
///
/// let sum = range!("sum", color = 0xFF76B900, { (0..100).sum::<u32>() });
/// for shard in 0..4 {
///     let _range = range!(name = format_args!("shard {shard}"), payload = sum, sync);
/// }
/// ```
///
/// | Argument | Value | Default |
/// |---|---|---|
/// | first, or `name =` | a string literal, in which `{x}` is formatted, or anything that is `Display` | |
/// | `color =` | ARGB, as a `u32` | derived from the name |
/// | `color_id =` | an index into CuPy's ten colours; negative for none | |
/// | `level =` | `coarsest`, `second`, `finest`, or a [`Level`](crate::Level) | `finest` |
/// | `sync`, or `sync =` | whether to wait for the device regardless of the sync setting | `false` |
/// | `payload =` | a number | none |
///
/// The arguments are evaluated only under a profiler or the recorder. The block always runs, in place, so `?`, `return` and
/// `break` work as usual.
#[macro_export]
macro_rules! range {
    ($($arguments:tt)*) => { $crate::__private::annotate!($crate range $($arguments)*) };
}

/// [`range!`] for a range that may end on another thread, or be held across an `.await`. Its guard is a
/// [`FreeRange`](crate::FreeRange).
///
/// ```
/// let queued = stepscope::free_range!("queued");
/// std::thread::spawn(move || drop(queued)).join().unwrap();
/// ```
#[macro_export]
macro_rules! free_range {
    ($($arguments:tt)*) => { $crate::__private::annotate!($crate free_range $($arguments)*) };
}

/// Marks an instant. It takes the name, colour and payload arguments of [`range!`].
///
/// ```
/// stepscope::mark!("overflow", color_id = 3, payload = 65536.0);
/// ```
#[macro_export]
macro_rules! mark {
    ($($arguments:tt)*) => { $crate::__private::annotate!($crate mark $($arguments)*) };
}
