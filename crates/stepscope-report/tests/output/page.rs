//! The structure and the embedded chart data of the HTML page.

use serde_json::Value;
use stepscope_profile::Profile;
use stepscope_report::Report;

use crate::fixtures::{create_steps, read_events, read_recording};

/// The indices of a slice's fields in its JSON array.
const SLICE_DURATION: usize = 1;
const SLICE_STYLE_INDEX: usize = 2;
const SLICE_MERGED_COUNT: usize = 4;
const MAX_PAGE_BYTES: usize = 5_000_000;

fn render_page(profile: &Profile) -> String {
    Report::new(profile).to_html(profile)
}

fn parse_charts(page: &str) -> Value {
    let json = page.split_once("type=\"application/json\">").unwrap().1;
    serde_json::from_str(json.split_once("</script>").unwrap().0).unwrap()
}

/// Returns the slices in the first timeline's tracks of `kind`.
fn list_slices<'a>(charts: &'a Value, kind: &str) -> Vec<&'a Value> {
    let iterate = |value: &'a Value| value.as_array().unwrap().iter();
    let tracks = iterate(&charts["timelines"][0]["tracks"]).filter(|track| track["kind"] == kind);
    tracks.flat_map(|track| iterate(&track["rows"])).flat_map(iterate).collect()
}

#[test]
fn a_recordings_page_has_its_sections_in_order_and_its_ranges_colors() {
    let page = render_page(&read_recording());
    let section_ids = ["verdict", "breakdown", "run", "timelines", "ranges", "kernels"];
    assert!(section_ids.map(|id| page.find(&format!("id=\"{id}\"")).unwrap()).is_sorted());
    let charts = parse_charts(&page);
    let styles = charts["timelines"][0]["styles"].as_array().unwrap();
    assert!(styles.iter().any(|style| style["name"] == "model.forward" && style["colors"]["background"] == "#76b900"));
    assert!(!list_slices(&charts, "stream").is_empty() && charts["memory"][0].is_object());
    assert_eq!(charts.get("heatmap"), Some(&Value::Null));
}

#[test]
fn a_gpu_idle_slice_is_named_for_the_range_that_the_host_was_in() {
    let charts = parse_charts(&render_page(&read_events(create_steps(1, 5, &["a"], 3))));
    let longest =
        list_slices(&charts, "gpu_idle").into_iter().max_by_key(|slice| slice[SLICE_DURATION].as_u64()).unwrap();
    let style_index = longest[SLICE_STYLE_INDEX].as_u64().unwrap() as usize;
    assert_eq!(charts["timelines"][0]["styles"][style_index]["name"], "iteration");
}

#[test]
fn names_are_escaped() {
    let page =
        render_page(&read_events(create_steps(1, 3, &["</script><blink>", "\" onclick=\"x", "<!--", "\u{202E}\0"], 3)));
    assert!(page.contains("&lt;blink&gt;") && page.matches("</script>").count() == 2);
    assert!(!["<blink>", " onclick=\"", "<!--", "\u{202E}", "\0"].iter().any(|raw| page.contains(raw)));
}

#[test]
fn a_backtick_in_a_name_does_not_end_its_code_span() {
    let page = render_page(&read_events(create_steps(1, 5, &["a`b"], 500)));
    assert!(page.contains("<code>a&#x27;b</code>") && page.contains(">a`b<") && !page.contains("<code>a</code>"));
}

#[test]
fn an_unpaired_backtick_in_a_counter_or_a_notice_starts_no_code_span() {
    let profile = read_recording();
    let mut report = Report::new(&profile);
    let worker = &mut report.analysis.workers[0];
    worker.counters[0].name = "lo`ss".into();
    worker.notices = vec!["no`te".into(), "in `paired`".into()];
    let page = report.to_html(&profile);
    assert!(page.contains("lo&#x27;ss") && page.contains("no`te") && page.contains("in <code>paired</code>"));
}

#[test]
fn many_long_names_fit_in_5_mb_and_the_omitted_rows_are_counted() {
    const RANGE_COUNT: usize = 1500;
    let names: Vec<_> = (0..RANGE_COUNT).map(|index| format!("{index}{}", "\"'".repeat(300))).collect();
    let page = render_page(&read_events(create_steps(1, 2, &names, 3)));
    assert!(page.len() < MAX_PAGE_BYTES);
    let (table, after_table) = page.split_once("id=\"ranges\"").unwrap().1.split_once("</table>").unwrap();
    // The header is one more row, and the step is one more range.
    let omitted_count = (RANGE_COUNT + 1) - (table.matches("<tr>").count() - 1);
    assert!(omitted_count > 0 && after_table.contains(&format!("<p class=\"muted\">{omitted_count} ")));
}

#[test]
fn merging_a_dense_step_loses_no_kernel() {
    let charts = parse_charts(&render_page(&read_events(create_steps(1, 1, &["a"; 6000], 3))));
    let kernels = list_slices(&charts, "stream");
    assert!(kernels.len() < 6000);
    assert_eq!(kernels.iter().map(|kernel| kernel[SLICE_MERGED_COUNT].as_u64().unwrap()).sum::<u64>(), 6000);
}

#[test]
fn the_heatmap_shows_one_slow_rank_among_1024() {
    let create_process = |names: &[&str]| read_events(create_steps(1, 4, names, 3)).processes.remove(0);
    let mut profile = Profile { processes: vec![create_process(&["a"]); 1024], ..Profile::default() };
    profile.processes[700] = create_process(&["a"; 5]);
    for (rank, process) in (0..).zip(&mut profile.processes) {
        process.summary.status.rank = Some(rank);
    }
    let page = render_page(&profile);
    let layers = &parse_charts(&page)["heatmap"]["layers"];
    assert_eq!([699, 700].map(|rank| layers[0]["cells"][rank][2].as_u64()), [Some(110_000), Some(150_000)]);
    assert_eq!([699, 700].map(|rank| layers[1]["cells"][rank][2].as_u64()), [Some(10_000), Some(50_000)]);
    assert!(page.len() < MAX_PAGE_BYTES);
}

#[test]
fn a_run_without_steps_or_without_processes_has_a_page() {
    let mut events = create_steps(1, 2, &["a"], 3);
    events.retain(|event| event["name"] != "iteration");
    let page = render_page(&read_events(events));
    assert!(page.contains("id=\"ranges\"") && !page.contains("id=\"breakdown\""));
    assert!(render_page(&Profile::default()).contains("</html>"));
}
