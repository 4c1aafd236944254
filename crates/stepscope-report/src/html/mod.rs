//! The report as one self-contained web page.
//!
//! Text and tables are rendered by a template that escapes every value. Charts are drawn by the page's script from
//! embedded JSON, whose user-supplied names it only ever draws on a canvas or assigns to `textContent`.

mod breakdown;
mod color;
mod escape;
mod heatmap;
mod layout;
mod series;
mod steps;
mod summary;
mod tables;
mod timeline;
mod tracks;

use minijinja::Environment;
use minijinja::value::Serde;
use serde::Serialize;
use stepscope_analysis::Analysis;
use stepscope_profile::Profile;

use self::breakdown::BreakdownView;
use self::heatmap::Heatmap;
use self::series::SeriesChart;
use self::summary::Summary;
use self::tables::Table;
use self::timeline::TimelineChart;
use crate::report::Report;

const MAX_PAGE_BYTES: usize = 5_000_000;
/// The limits on a table's rows and a timeline's slices. Both are halved until the page fits.
const MAX_TABLE_ROWS: usize = 1024;
const MAX_TIMELINE_SLICES: usize = 16_000;

const TEMPLATE: &str = include_str!("assets/page.html");
const STYLE: &str = include_str!("assets/page.css");
const SCRIPT: &str = concat!(
    include_str!("assets/canvas.js"),
    include_str!("assets/series.js"),
    include_str!("assets/timeline.js"),
    include_str!("assets/heatmap.js"),
    include_str!("assets/page.js"),
);

/// The template's context.
#[derive(Default, Serialize)]
struct Page {
    style: &'static str,
    script: &'static str,
    summary: Summary,
    breakdown: Option<BreakdownView>,
    worker_tables: Vec<Table>,
    rank_tables: Vec<Table>,
    charts: Charts,
}

/// The data that the page's script draws.
#[derive(Default, Serialize)]
struct Charts {
    steps: Option<SeriesChart>,
    memory: Vec<SeriesChart>,
    timelines: Vec<TimelineChart>,
    heatmap: Option<Heatmap>,
}

impl Report {
    /// Returns the page, which is under 5 MB. `profile` must be the one that the report was created from.
    pub fn to_html(&self, profile: &Profile) -> String {
        // A row's size depends on its names and on how they are escaped, so the rendered page is measured.
        let mut pages =
            (0..MAX_TABLE_ROWS.ilog2()).map(|halvings| Page::new(&self.analysis, profile, halvings).render());
        pages
            .find(|page| page.len() < MAX_PAGE_BYTES)
            .expect("all but tables and timelines is bounded below MAX_PAGE_BYTES")
    }
}

impl Page {
    /// Creates the page for the primary worker, with the row and slice limits halved `halvings` times.
    fn new(analysis: &Analysis, profile: &Profile, halvings: u32) -> Self {
        let page = Self { style: STYLE, script: SCRIPT, summary: Summary::new(analysis), ..Self::default() };
        let Some(index) = analysis.primary_worker_index() else { return page };
        let workers = profile.workers();
        let worker = &workers[index];
        let metrics = &analysis.workers[index];
        let max_rows = MAX_TABLE_ROWS >> halvings;
        let worker_tables = [
            tables::build_range_table(metrics, max_rows),
            tables::build_kernel_table(metrics, max_rows),
            tables::build_transfer_table(metrics, max_rows),
            tables::build_blocking_call_table(metrics, max_rows),
        ];
        let rank_tables =
            [tables::build_spread_table(analysis, max_rows), tables::build_worker_table(analysis, max_rows)];
        let timelines = steps::select_steps(worker, metrics)
            .into_iter()
            .map(|step| TimelineChart::new(worker, metrics, step, MAX_TIMELINE_SLICES >> halvings));
        Self {
            breakdown: BreakdownView::new(metrics),
            worker_tables: worker_tables.into_iter().flatten().collect(),
            rank_tables: rank_tables.into_iter().flatten().collect(),
            charts: Charts {
                steps: series::build_step_chart(worker, metrics),
                memory: series::build_memory_charts(metrics),
                timelines: timelines.collect(),
                heatmap: Heatmap::new(&workers, analysis),
            },
            ..page
        }
    }

    fn render(&self) -> String {
        // The name's extension enables auto-escaping.
        Environment::new()
            .render_named_str("page.html", TEMPLATE, Serde(self))
            .expect("the template matches Page's fields")
    }
}
