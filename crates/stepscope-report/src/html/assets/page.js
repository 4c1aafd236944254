// Creates the charts, and attaches the event handlers of tables and bars.

/** Sorts a table by the column of `header`. Text starts ascending, numbers descending, and a repeat reverses. */
function sortTable(header) {
  const body = header.closest("table").tBodies[0];
  const isText = header.classList.contains("text");
  const previousOrder = header.getAttribute("aria-sort");
  const isAscending = previousOrder ? previousOrder === "descending" : isText;
  const collator = new Intl.Collator(undefined, { numeric: true });
  const compareCells = (a, b) =>
    isText ? collator.compare(a.textContent, b.textContent) : (a.dataset.value ?? -1) - (b.dataset.value ?? -1);
  const getCell = (row) => row.cells[header.cellIndex];
  body.append(...[...body.rows].sort((a, b) => compareCells(getCell(a), getCell(b)) * (isAscending ? 1 : -1)));
  for (const other of header.parentElement.cells) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
}

const queryAll = (selector) => [...document.querySelectorAll(selector)];
const charts = JSON.parse(document.getElementById("charts").textContent);
const seriesCharts = [charts.steps, ...charts.memory].filter(Boolean);

for (const [index, figure] of queryAll("#run figure").entries()) {
  createSeriesChart(figure, seriesCharts[index], seriesCharts[index] === charts.steps);
}
queryAll("#timelines figure").forEach((figure, index) => createTimeline(figure, charts.timelines[index]));
queryAll("#heatmap").forEach((figure) => createHeatmap(figure, charts.heatmap));
queryAll(".sortable th").forEach((header) => header.addEventListener("click", () => sortTable(header)));
for (const segment of queryAll("[data-tooltip]")) {
  segment.addEventListener("pointermove", (event) => setTooltip(event, segment.dataset.tooltip));
  segment.addEventListener("pointerleave", (event) => setTooltip(event, null));
}
