//! The scoreboard: stepscope's results on inputs whose truth is known. Run it with `scripts/scoreboard [FILTER]`.
//!
//! `SHARED` names the directory that holds `cases/` and `traces/`. To add rows, write a module with a `list_rows`
//! function, and add that function to [`ROW_SOURCES`].

mod breakdown;
mod jobs;
mod planted;
mod reading;
mod row;
mod verdicts;

use std::process::ExitCode;

use crate::row::Row;

/// The functions that list the rows.
const ROW_SOURCES: &[fn() -> Vec<Row>] = &[
    // One line for each module.
    jobs::list_rows,
    reading::list_rows,
    breakdown::list_rows,
    planted::list_rows,
    verdicts::list_rows,
];

/// Prints the rows whose input contains the first argument. Fails if any of them fails, or if there are none.
fn main() -> ExitCode {
    let filter = std::env::args().nth(1).unwrap_or_default();
    let mut rows: Vec<Row> = ROW_SOURCES.iter().flat_map(|list_rows| list_rows()).collect();
    rows.retain(|row| row.input.contains(&filter));
    rows.sort_by_key(|row| row.table);
    let mut pass_count = 0;
    for table_rows in rows.chunk_by(|row, next| row.table == next.table) {
        println!("{:?}", table_rows[0].table);
        for row in table_rows {
            let outcome = row.evaluate();
            pass_count += usize::from(outcome.has_passed);
            println!("  {}  {}", if outcome.has_passed { "pass" } else { "FAIL" }, row.input);
            println!("        expected  {}", row.expected);
            println!("        got       {}", outcome.actual);
        }
    }
    println!("{pass_count} of {} rows pass", rows.len());
    if pass_count == rows.len() && !rows.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
