// The heatmap of ranks against steps. A cell's color shows how far its value is from the layer's median.

function createHeatmap(figure, heatmap) {
  const LABEL_WIDTH = 70;
  const FOOTER_HEIGHT = 46;
  const LEGEND_WIDTH = 200;
  const canvas = figure.querySelector("canvas");
  const buttons = [...figure.querySelectorAll("button")];
  // A row is at least one pixel high, so that one slow rank in a thousand stays visible.
  const rowHeight = clamp(Math.floor(400 / heatmap.rows.length), 1, 26);
  const gridHeight = rowHeight * heatmap.rows.length;
  const columnCount = heatmap.layers[0].cells[0].length;
  const getColumnWidth = () => (canvas.clientWidth - LABEL_WIDTH) / columnCount;
  const getColumnX = (column) => Math.round(LABEL_WIDTH + column * getColumnWidth());
  let layer;

  function draw(context, width, theme) {
    const values = layer.cells.flat().filter((value) => value !== null).sort((a, b) => a - b);
    const median = values[(values.length - 1) >> 1] ?? 0;
    // The distance from the median at which a cell's color is fully opaque.
    const colorRange = Math.max(median / 2, values[Math.floor(values.length * 0.98)] - median || 0, 1);
    const drawCell = (value, ...rect) => {
      drawRect(context, theme.border, ...rect);
      context.globalAlpha = Math.min(Math.abs(value - median) / colorRange, 1);
      drawRect(context, value > median ? theme.fault : theme.accent, ...rect);
      context.globalAlpha = 1;
    };
    const cellHeight = rowHeight > 5 ? rowHeight - 1 : rowHeight;
    for (const [row, cells] of layer.cells.entries()) {
      for (const [column, value] of cells.entries()) {
        const x = getColumnX(column);
        if (value !== null) drawCell(value, x, row * rowHeight, getColumnX(column + 1) - x, cellHeight);
      }
    }

    for (const row of computeTicks(0, heatmap.rows.length - 1, gridHeight / 24)) {
      const y = Math.max((row + 0.5) * rowHeight, 7);
      drawText(context, theme.muted, `rank ${heatmap.rows[row].first}`, LABEL_WIDTH - 6, y, "right");
    }
    const lastStep = heatmap.first_step + columnCount * heatmap.steps_per_column - 1;
    for (const step of computeTicks(heatmap.first_step, lastStep, width / 110)) {
      const x = getColumnX((step - heatmap.first_step) / heatmap.steps_per_column);
      if (x < width - 56) drawText(context, theme.muted, `step ${step}`, x, gridHeight + 12);
    }

    const min = Math.max(median - colorRange, 0);
    const max = median + colorRange;
    const legendX = Math.max(width - 300, 56);
    for (let offset = 0; offset < LEGEND_WIDTH; offset += 2) {
      drawCell(min + ((max - min) * offset) / LEGEND_WIDTH, legendX + offset, gridHeight + 31, 2, 10);
    }
    const medianLabel = legendX > 200 ? `Median ${formatDuration(median)}  ·  ` : "";
    drawText(context, theme.muted, `${medianLabel}${formatDuration(min)}`, legendX - 6, gridHeight + 36, "right");
    drawText(context, theme.muted, `${formatDuration(max)} or more`, legendX + LEGEND_WIDTH + 6, gridHeight + 36);
  }

  function getTooltip(x, y) {
    const row = Math.floor(y / rowHeight);
    const column = Math.floor((x - LABEL_WIDTH) / getColumnWidth());
    const value = layer.cells[row]?.[column];
    if (value === undefined) return null;
    const firstStep = heatmap.first_step + column * heatmap.steps_per_column;
    const ranks = formatNumberRange("Rank", heatmap.rows[row].first, heatmap.rows[row].last);
    const steps = formatNumberRange("step", firstStep, firstStep + heatmap.steps_per_column - 1);
    return `${ranks}, ${steps}\n${layer.title}: ${value === null ? "unknown" : formatDuration(value)}`;
  }

  const redraw = setUpCanvas(canvas, gridHeight + FOOTER_HEIGHT, draw, getTooltip);

  function selectLayer(layerIndex) {
    layer = heatmap.layers[layerIndex];
    buttons.forEach((button, index) => button.setAttribute("aria-pressed", index === layerIndex));
    redraw();
  }
  buttons.forEach((button, index) => button.addEventListener("click", () => selectLayer(index)));
  selectLayer(heatmap.initial_layer);
}
