//! Plots a sweep as an SVG line chart.

use std::time::Duration;

use plotters::prelude::*;

use crate::error::Failure;
use crate::sweep::{Input, Point, Sweep};

/// Okabe and Ito's colours, which colour-blind readers can tell apart.
const COLORS: [RGBColor; 6] = [
    RGBColor(0x00, 0x72, 0xB2),
    RGBColor(0xD5, 0x5E, 0x00),
    RGBColor(0x00, 0x9E, 0x73),
    RGBColor(0xCC, 0x79, 0xA7),
    RGBColor(0xE6, 0x9F, 0x00),
    RGBColor(0x56, 0xB4, 0xE9),
];
const FONT: &str = "sans-serif";
const MAX_X_LABELS: i64 = 12;
/// Shorter times are clamped to this, because a logarithmic axis has no zero.
const MIN_PLOTTED_NS: f64 = 0.1;

impl Sweep {
    /// Returns an SVG image of median time against input with a line per variant, or `None` if there are no points.
    pub fn plot(&self) -> Option<String> {
        let mut svg = String::new();
        self.draw_chart(&mut svg).ok().map(|()| svg)
    }

    /// Writes the chart to `svg`. Fails if there are no points.
    fn draw_chart(&self, svg: &mut String) -> Result<(), Failure> {
        let inputs: Vec<&Input> = self.fastest().map(|point| &point.input).collect();
        // Sizes are on a logarithmic scale, and shapes are evenly spaced. Positions are scaled to integers, because
        // plotters supports explicit label positions only on an integer axis.
        let get_x = |input: &Input| match input.size() {
            Some(size) => ((size as f64).max(0.5).log10() * 1e6) as i64,
            None => inputs.iter().take_while(|&&other| other != input).count() as i64 * 1000,
        };
        let get_y = |point: &Point| point.median_ns().max(MIN_PLOTTED_NS);
        let mut label_positions: Vec<i64> = inputs.iter().map(|input| get_x(input)).collect();
        label_positions.sort_unstable();
        let min_x = *label_positions.first().ok_or("no points")?;
        let max_x = label_positions[label_positions.len() - 1];
        label_positions.dedup_by(|position, previous| *position - *previous < (max_x - min_x) / MAX_X_LABELS);
        let margin = if min_x < max_x { (max_x - min_x) / 25 } else { 1 };
        let min_y = self.points.iter().map(get_y).fold(f64::MAX, f64::min);
        let max_y = self.points.iter().map(get_y).fold(MIN_PLOTTED_NS, f64::max);

        let canvas = SVGBackend::with_string(svg, (900, 520)).into_drawing_area();
        canvas.fill(&WHITE)?;
        let mut chart = ChartBuilder::on(&canvas)
            .caption(&self.name, (FONT, 24))
            .margin(20)
            .x_label_area_size(45)
            .y_label_area_size(75)
            .build_cartesian_2d(
                (min_x - margin..max_x + margin).with_key_points(label_positions),
                (round_to_power_of_ten(min_y, f64::floor)..round_to_power_of_ten(max_y * 1.1, f64::ceil)).log_scale(),
            )?;
        let format_input_label =
            |position: &i64| inputs.iter().find(|input| get_x(input) == *position).map_or_default(ToString::to_string);
        chart
            .configure_mesh()
            .x_desc(self.input_heading())
            .y_desc("median time an iteration")
            .x_label_formatter(&format_input_label)
            .y_label_formatter(&format_time_label)
            .label_style((FONT, 15))
            .bold_line_style(BLACK.mix(0.12))
            .light_line_style(TRANSPARENT)
            .draw()?;

        let variants = self.points.iter().take_while(|point| &point.input == inputs[0]).map(|point| &point.variant);
        for (variant, color) in variants.zip(COLORS.iter().cycle()) {
            let mut line: Vec<_> = self.points.iter().filter(|point| &point.variant == variant).collect();
            line.sort_by_key(|point| get_x(&point.input));
            let style = color.filled().stroke_width(2);
            chart
                .draw_series(
                    LineSeries::new(line.into_iter().map(|point| (get_x(&point.input), get_y(point))), style)
                        .point_size(3),
                )?
                .label(variant)
                .legend(move |(x, y)| PathElement::new([(x, y), (x + 20, y)], style));
        }
        let mut legend = chart.configure_series_labels();
        legend.position(SeriesLabelPosition::UpperMiddle).label_font((FONT, 17)).background_style(WHITE).draw()?;
        Ok(canvas.present()?)
    }
}

fn round_to_power_of_ten(value: f64, round: fn(f64) -> f64) -> f64 {
    10_f64.powf(round(value.log10()))
}

fn format_time_label(ns: &f64) -> String {
    if *ns < 0.95 { format!("{ns:.1}ns") } else { format!("{:?}", Duration::from_nanos(ns.round() as u64)) }
}
