//! The text report's tables of traced copies and blocking calls.

use std::cmp::Reverse;

use stepscope_analysis::metrics::{BlockingCallMetrics, TransferKind, TransferMetrics};

use super::writer::{TextWriter, format_table_title};
use crate::units::{fit_to_width, format_count, format_duration, format_quantity};
use crate::wording::get_transfer_label;

const MAX_COPY_ROWS: usize = 2;
const MAX_BLOCKING_CALL_ROWS: usize = 3;
/// The width of the first column, which aligns the second with that of the kernels.
pub(super) const NAME_WIDTH: usize = 44;

/// Writes the copies by descending total time.
pub(super) fn write_copies(writer: &mut TextWriter, transfers: &[TransferMetrics]) {
    let mut copies: Vec<_> = transfers.iter().filter(|transfer| transfer.kind != TransferKind::Memset).collect();
    if copies.is_empty() {
        return;
    }
    copies.sort_by_key(|copy| Reverse(copy.total_ns));
    let max_rows = writer.limit_rows(MAX_COPY_ROWS);
    writer.write_row(&format_table_title("Copies", max_rows, copies.len()), ["calls", "size", "total"]);
    for copy in copies.into_iter().take(max_rows) {
        let cells = [format_count(copy.calls), format_quantity(copy.bytes as f64, "B"), format_duration(copy.total_ns)];
        writer.write_row(&get_transfer_label(copy), cells);
    }
    writer.write_blank_line();
}

pub(super) fn write_blocking_calls(writer: &mut TextWriter, calls: &[BlockingCallMetrics]) {
    if calls.is_empty() {
        return;
    }
    let max_rows = writer.limit_rows(MAX_BLOCKING_CALL_ROWS);
    let title = format_table_title("Blocking calls", max_rows, calls.len());
    writer.write_row(&format!("{} called in", fit_to_width(&title, NAME_WIDTH)), ["calls", "wait"]);
    for call in calls.iter().take(max_rows) {
        let range = call.path.last().map_or("-", String::as_str);
        let label = format!("{} {range}", fit_to_width(&call.function, NAME_WIDTH));
        writer.write_row(&label, [format_count(call.calls), format_duration(call.wait_ns)]);
    }
    writer.write_blank_line();
}
