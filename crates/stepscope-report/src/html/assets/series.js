// A value over the run: its mean as a line, its minimum and maximum as a band, and slow steps as dots.

function createSeriesChart(figure, chart, isStepChart) {
  const HEIGHT = 170;
  const PLOT = { left: 56, rightMargin: 14, top: 10, bottom: 148 };
  // A series of up to this many points has a dot on each.
  const MAX_DOTTED_POINTS = 12;
  const { points } = chart;
  const formatValue = isStepChart ? formatDuration : formatBytes;
  const isWarmUp = (point) => point.first < chart.first_steady_step;
  const isSlow = (point) => !isWarmUp(point) && point.max > (chart.slow_step_threshold ?? Infinity);
  // Traced steps are not in the series.
  const followsGap = (index) =>
    isStepChart && index > 0 && points[index].first > points[index - 1].first + points[index - 1].count;
  // Warm-up can be a thousand times slower, so it does not determine the y axis.
  const steadyPoints = points.filter((point) => !isWarmUp(point));
  const yMax = 1.12 * getMax((steadyPoints.length ? steadyPoints : points).map((point) => point.max)) || 1;
  const xMin = chart.x_min;
  const xMax = Math.max(chart.x_max, xMin + 1);
  const canvas = figure.querySelector("canvas");
  const getPlotWidth = () => canvas.clientWidth - PLOT.left - PLOT.rightMargin;
  const toX = (position) => PLOT.left + ((position - xMin) / (xMax - xMin)) * getPlotWidth();
  const toY = (value) => PLOT.bottom - Math.min(value / yMax, 1) * (PLOT.bottom - PLOT.top);

  const legendItems = [
    points.some(isSlow) && `slow: over ${formatDuration(chart.slow_step_threshold)}`,
    points.some(isWarmUp) && "shaded: warm-up",
    points.some((_, index) => followsGap(index)) && "gaps: traced steps",
    !isStepChart && `peak ${formatBytes(getMax(points.map((point) => point.max)))}`,
  ];
  const legend = figure.querySelector("span");
  legend.classList.toggle("slow", points.some(isSlow));
  legend.textContent = legendItems.filter(Boolean).join(" · ");

  function drawAxes(context, width, theme) {
    if (points.some(isWarmUp)) {
      const warmUpWidth = toX(Math.min(chart.first_steady_step, xMax)) - PLOT.left;
      drawRect(context, theme.border, PLOT.left, PLOT.top, warmUpWidth, PLOT.bottom - PLOT.top);
    }
    for (const tick of computeTicks(0, yMax, 5)) {
      drawRect(context, theme.border, PLOT.left, Math.round(toY(tick)), getPlotWidth(), 1);
      drawText(context, theme.muted, formatValue(tick), PLOT.left - 6, toY(tick), "right");
    }
    for (const tick of computeTicks(xMin, xMax, width / 90)) {
      const label = isStepChart ? `step ${tick}` : formatDuration(tick * 1e6, 6);
      drawText(context, theme.muted, label, toX(tick), PLOT.bottom + 13, toX(tick) > width - 40 ? "right" : "center");
    }
  }

  function draw(context, width, theme) {
    drawAxes(context, width, theme);
    Object.assign(context, { fillStyle: theme.accent, strokeStyle: theme.accent, lineWidth: 1.4, lineJoin: "round" });
    context.globalAlpha = 0.22;
    context.beginPath();
    for (const point of points) context.lineTo(toX(point.first), toY(point.max));
    for (const point of points.toReversed()) context.lineTo(toX(point.first), toY(point.min));
    context.fill();
    context.globalAlpha = 1;
    context.beginPath();
    for (const [index, point] of points.entries()) {
      if (followsGap(index)) context.moveTo(toX(point.first), toY(point.mean));
      else context.lineTo(toX(point.first), toY(point.mean));
    }
    context.stroke();
    for (const point of points.filter((point) => isSlow(point) || points.length <= MAX_DOTTED_POINTS)) {
      context.fillStyle = isSlow(point) ? theme.fault : theme.accent;
      context.beginPath();
      context.arc(toX(point.first), toY(point.max), 3, 0, 2 * Math.PI);
      context.fill();
    }
  }

  /** Describes the point that is horizontally nearest to `x`. */
  function getTooltip(x) {
    if (x < PLOT.left - 8) return null;
    const getDistance = (point) => Math.abs(toX(point.first) - x);
    const point = points.reduce((a, b) => (getDistance(a) <= getDistance(b) ? a : b));
    let title = isStepChart
      ? formatNumberRange("Step", point.first, point.first + point.count - 1)
      : `At ${formatDuration(point.first * 1e6)}`;
    if (isWarmUp(point)) title += " (warm-up)";
    if (isSlow(point)) title += " (slow)";
    const range = ` on average, from ${formatValue(point.min)} to ${formatValue(point.max)}`;
    return `${title}\n${formatValue(point.mean)}${point.min < point.max ? range : ""}`;
  }

  setUpCanvas(canvas, HEIGHT, draw, getTooltip);
}
