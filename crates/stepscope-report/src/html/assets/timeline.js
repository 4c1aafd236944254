// One step's tracks, with zooming and panning. Times are nanoseconds from the start of the timeline.

function createTimeline(figure, timeline) {
  const LABEL_WIDTH = 140;
  const AXIS_HEIGHT = 22;
  const ROW_HEIGHT = 21;
  const SLICE_HEIGHT = ROW_HEIGHT - 2;
  const TRACK_SPACING = 9;
  const MIN_VIEW_NS = 200;
  const canvas = figure.querySelector("canvas");
  const totalDuration = Math.max(timeline.duration, 1);
  const view = { start: 0, end: totalDuration };
  // The row and the slice under the pointer.
  let hovered = null;

  const decodeSlice = ([start, duration, styleIndex, inStep, mergedCount, launchedAt]) =>
    ({ start, duration, inStep, mergedCount, launchedAt, ...timeline.styles[styleIndex] });
  const rows = [];
  let height = AXIS_HEIGHT;
  for (const track of timeline.tracks) {
    for (const [index, slices] of track.rows.entries()) {
      const top = height + TRACK_SPACING / 2 + index * ROW_HEIGHT;
      rows.push({ track, index, top, slices: slices.map(decodeSlice) });
    }
    height += track.rows.length * ROW_HEIGHT + TRACK_SPACING;
  }

  const getPixelsPerNs = () => (canvas.clientWidth - LABEL_WIDTH) / (view.end - view.start);
  const toX = (time) => LABEL_WIDTH + (time - view.start) * getPixelsPerNs();
  const toTime = (x) => view.start + (x - LABEL_WIDTH) / getPixelsPerNs();
  const getTitle = (slice) => (slice.mergedCount > 1 ? `${slice.name} and ${slice.mergedCount - 1} more` : slice.name);
  const getTextY = (row) => row.top + SLICE_HEIGHT / 2;

  function drawSlice(context, theme, row, slice, canvasWidth) {
    const left = Math.max(toX(slice.start), LABEL_WIDTH);
    const right = Math.min(toX(slice.start + slice.duration), canvasWidth);
    if (right < left) return;
    const width = Math.max(right - left - (right - left > 3 ? 1 : 0), 0.6);
    const isIdle = row.track.kind === "gpu_idle";
    const { background, foreground } = slice.colors ?? { background: theme.bg, foreground: theme.fg };
    context.globalAlpha = (slice.inStep ? 1 : 0.25) * (isIdle ? 0.25 : 1);
    drawRect(context, background, left, row.top, width, SLICE_HEIGHT);
    context.globalAlpha = slice.inStep ? 1 : 0.55;
    if (isIdle) drawRect(context, theme.fault, left, row.top + SLICE_HEIGHT - 2, width, 2);
    if (width > 26) {
      const label = width > 150 ? `${getTitle(slice)} · ${formatDuration(slice.duration)}` : getTitle(slice);
      const color = isIdle || !slice.inStep ? theme.text : foreground;
      drawText(context, color, label, left + 4, getTextY(row), "left", width - 7);
    }
    context.globalAlpha = 1;
  }

  /** Outlines the hovered slice, and connects a GPU operation to its launch. */
  function drawHighlight(context, theme, { row, slice }, canvasWidth) {
    context.rect(LABEL_WIDTH, AXIS_HEIGHT, canvasWidth, height);
    context.clip();
    context.strokeStyle = theme.text;
    context.strokeRect(toX(slice.start), row.top, slice.duration * getPixelsPerNs(), SLICE_HEIGHT);
    const callRow = rows.find((other) => other.track.kind === "api_calls");
    if (slice.launchedAt === null || !callRow) return;
    context.beginPath();
    context.moveTo(toX(slice.launchedAt), callRow.top + SLICE_HEIGHT);
    context.lineTo(toX(slice.start), row.top);
    context.stroke();
  }

  function draw(context, width, theme) {
    for (const tick of computeTicks(view.start, view.end, width / 110)) {
      drawRect(context, theme.border, Math.round(toX(tick)), 4, 1, height);
      if (toX(tick) < width - 56) drawText(context, theme.muted, formatDuration(tick, 12), toX(tick) + 4, 10);
    }
    for (const row of rows) {
      if (row.index === 0) {
        drawRect(context, theme.border, 0, Math.round(row.top - TRACK_SPACING / 2 - 1), width, 1);
        drawText(context, theme.muted, row.track.title, 0, getTextY(row), "left", LABEL_WIDTH - 8);
      }
      for (const slice of row.slices) drawSlice(context, theme, row, slice, width);
    }
    if (hovered) drawHighlight(context, theme, hovered, width);
  }

  /** Highlights the slice at a point, and returns its tooltip. */
  function hoverAt(x, y) {
    const row = rows.find((row) => x >= LABEL_WIDTH && y >= row.top && y < row.top + ROW_HEIGHT);
    const findSlice = (tolerance) =>
      row?.slices.find(({ start, duration }) => toX(start) - tolerance <= x && x <= toX(start + duration) + tolerance);
    const slice = findSlice(0) ?? findSlice(2);
    if (slice !== hovered?.slice) {
      hovered = slice && { row, slice };
      redraw();
    }
    if (!slice) return null;
    const lines = [
      row.track.kind === "gpu_idle" ? `The GPU was idle while the host was in ${getTitle(slice)}` : getTitle(slice),
      `${formatDuration(slice.duration)} · ${row.track.title}${slice.inStep ? "" : " · of another step"}`,
    ];
    if (slice.launchedAt !== null) {
      const range = slice.launched_in ? `, in ${slice.launched_in}` : "";
      lines.push(`Launched ${formatDuration(slice.start - slice.launchedAt)} before${range}`);
    }
    return lines.join("\n");
  }

  const redraw = setUpCanvas(canvas, height, draw, hoverAt);

  /** Shows an interval, clamped to the timeline and to `MIN_VIEW_NS`. */
  function setView({ start, end }) {
    const duration = clamp(end - start, Math.min(MIN_VIEW_NS, totalDuration), totalDuration);
    view.start = clamp(start, 0, totalDuration - duration);
    view.end = view.start + duration;
    redraw();
  }

  function panBy(pixels) {
    const offset = pixels / getPixelsPerNs();
    setView({ start: view.start + offset, end: view.end + offset });
  }

  /** Multiplies the view's duration by `factor`, and keeps the time `anchor` at the same position. */
  function zoomBy(factor, anchor = (view.start + view.end) / 2) {
    const scale = Math.max(factor, MIN_VIEW_NS / (view.end - view.start));
    setView({ start: anchor - (anchor - view.start) * scale, end: anchor + (view.end - anchor) * scale });
  }

  const buttonActions = {
    all: () => setView({ start: 0, end: totalDuration }),
    host: () => setView(timeline.host),
    gpu: () => setView(timeline.gpu),
    in: () => zoomBy(0.5),
    out: () => zoomBy(2),
  };
  for (const button of figure.querySelectorAll("button")) {
    // The host and GPU buttons are hidden if their interval is nearly the whole timeline.
    const interval = timeline[button.dataset.view];
    button.hidden = Boolean(interval) && interval.end - interval.start > 0.8 * totalDuration;
    button.addEventListener("click", buttonActions[button.dataset.view]);
  }
  const keyActions = {
    "+": buttonActions.in,
    "=": buttonActions.in,
    "-": buttonActions.out,
    0: buttonActions.all,
    ArrowLeft: () => panBy(-80),
    ArrowRight: () => panBy(80),
  };
  canvas.addEventListener("keydown", (event) => {
    if (!event.ctrlKey && !event.metaKey) keyActions[event.key]?.();
  });
  canvas.addEventListener("dblclick", (event) => zoomBy(event.shiftKey ? 3 : 1 / 3, toTime(event.offsetX)));
  canvas.addEventListener("pointerdown", (event) => canvas.setPointerCapture(event.pointerId));
  canvas.addEventListener("pointermove", (event) => {
    if (event.buttons) panBy(-event.movementX);
  });
  // A vertical wheel without Ctrl scrolls the page. A pinch arrives as the wheel with Ctrl.
  const onWheel = (event) => {
    if (event.ctrlKey || event.metaKey) zoomBy(2 ** (clamp(event.deltaY, -100, 100) / 150), toTime(event.offsetX));
    else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) panBy(event.deltaX);
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", onWheel, { passive: false });
}
