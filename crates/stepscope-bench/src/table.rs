//! Formats a sweep as a text table. Every time is in microseconds, so that the rows are directly comparable.

use std::fmt;

use comfy_table::{CellAlignment, Table, presets};

use crate::sweep::{Point, Sweep};

/// A numeric column. It is omitted if no point has a value.
struct Column {
    heading: &'static str,
    get_value: fn(&Point) -> Option<f64>,
}

const COLUMNS: [Column; 8] = [
    Column { heading: "median", get_value: |point| Some(point.median_ns() / 1e3) },
    Column { heading: "mean", get_value: |point| Some(point.timing.iteration().mean_ns / 1e3) },
    Column {
        heading: "std dev",
        get_value: |point| (point.timing.samples > 1).then(|| point.timing.iteration().deviation_ns / 1e3),
    },
    Column { heading: "min", get_value: |point| Some(point.timing.iteration().min_ns / 1e3) },
    Column { heading: "max", get_value: |point| Some(point.timing.iteration().max_ns / 1e3) },
    Column { heading: "launch", get_value: |point| point.timing.gpu.map(|_| point.timing.host.median_ns / 1e3) },
    Column { heading: "GB/s", get_value: |point| Some(point.bytes_per_second? / 1e9) },
    Column { heading: "GFLOP/s", get_value: |point| Some(point.flops_per_second? / 1e9) },
];

/// Formats `value` with four significant digits, but no more than four decimals.
fn format_number(value: f64) -> String {
    let decimals = (3.0 - value.log10().floor()).clamp(0.0, 4.0) as usize;
    format!("{value:.decimals$}")
}

impl Sweep {
    /// Builds the table, with one row per point.
    fn build_table(&self) -> Table {
        let columns =
            COLUMNS.iter().filter(|column| self.points.iter().any(|point| (column.get_value)(point).is_some()));
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        table.set_header(
            [self.input_heading(), "variant"].into_iter().chain(columns.clone().map(|column| column.heading)),
        );
        for point in &self.points {
            let cells = columns.clone().map(|column| (column.get_value)(point).map_or_default(format_number));
            table
                .add_row([point.input.to_string(), point.variant.clone()].into_iter().chain(cells).collect::<Vec<_>>());
        }
        table.column_iter_mut().for_each(|column| column.set_cell_alignment(CellAlignment::Right));
        table
    }

    /// Formats the fastest variant and launch configuration, or the fastest variant in each interval of sizes.
    fn format_fastest_summary(&self) -> String {
        if let Some(best) = self.best_shape() {
            return format!("{} at {}", best.variant, best.input);
        }
        let format_run = |points: &[&Point]| match points {
            [first, .., last] => format!("{} from {} to {}", first.variant, first.input, last.input),
            _ => format!("{} at {}", points[0].variant, points[0].input),
        };
        let fastest: Vec<&Point> = self.fastest().collect();
        fastest.chunk_by(|a, b| a.variant == b.variant).map(format_run).collect::<Vec<_>>().join("; ")
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.points.is_empty() {
            return write!(f, "{}: nothing was timed", self.name);
        }
        write!(
            f,
            "{}, µs an iteration\n{}\nFastest: {}",
            self.name,
            self.build_table().trim_fmt(),
            self.format_fastest_summary()
        )
    }
}
