// What all charts share: formatting, axis ticks, the tooltip, and a canvas that follows its width and the color scheme.

const clamp = (value, min, max) => Math.min(Math.max(value, min), max);
const getMax = (values) => values.reduce((a, b) => Math.max(a, b), 0);

/** Formats `value` in the largest of `units` that it reaches. Each unit is 1000 times the previous one. */
function formatInUnits(value, units, digits) {
  const power = clamp(Math.floor(Math.log10(Math.abs(value) || 1) / 3), 0, units.length - 1);
  return value ? `${Number((value / 1000 ** power).toPrecision(digits))} ${units[power]}` : "0";
}
const formatDuration = (ns, digits = 3) => formatInUnits(ns, ["ns", "µs", "ms", "s"], digits);
const formatBytes = (bytes, digits = 3) => formatInUnits(bytes, ["B", "kB", "MB", "GB", "TB"], digits);
const formatNumberRange = (noun, first, last) => (first === last ? `${noun} ${first}` : `${noun}s ${first}–${last}`);

/** Returns about `count` integers from `min` to `max`, spaced by 1, 2 or 5 times a power of ten. */
function computeTicks(min, max, count) {
  const minSpacing = Math.max((max - min) / Math.max(count, 1), 1);
  const power = 10 ** Math.floor(Math.log10(minSpacing));
  const spacing = power * [1, 2, 5, 10].find((factor) => factor * power >= minSpacing);
  const first = Math.ceil(min / spacing);
  return Array.from({ length: Math.floor(max / spacing) - first + 1 }, (_, index) => (first + index) * spacing);
}

/** Shows `text` beside the pointer of `event`, or hides the tooltip if `text` is null. */
function setTooltip(event, text) {
  const tooltip = document.getElementById("tooltip");
  tooltip.hidden = !text;
  tooltip.textContent = text ?? "";
  // Measure it at the left edge, where the window does not make it wrap.
  tooltip.style.left = "0";
  tooltip.style.top = `${clamp(event.clientY + 16, 0, innerHeight - tooltip.offsetHeight - 4)}px`;
  tooltip.style.left = `${clamp(event.clientX + 12, 0, innerWidth - tooltip.offsetWidth - 20)}px`;
}

/**
 * Calls `draw(context, width, theme)` whenever `canvas` is resized or the color scheme changes, and shows
 * `getTooltip(x, y)` under the pointer. `theme.name` is the CSS variable `--name`. Returns a function that redraws.
 */
function setUpCanvas(canvas, height, draw, getTooltip) {
  const context = canvas.getContext("2d");
  const redraw = () => {
    const style = getComputedStyle(canvas);
    const theme = new Proxy({}, { get: (_, name) => style.getPropertyValue(`--${name}`) });
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    context.scale(devicePixelRatio, devicePixelRatio);
    context.font = `11.5px ${style.fontFamily}`;
    context.textBaseline = "middle";
    draw(context, canvas.clientWidth, theme);
  };
  canvas.style.height = `${height}px`;
  new ResizeObserver(redraw).observe(canvas);
  matchMedia("(prefers-color-scheme: dark)").addEventListener("change", redraw);
  canvas.addEventListener("pointermove", (event) => setTooltip(event, getTooltip(event.offsetX, event.offsetY)));
  canvas.addEventListener("pointerleave", (event) => setTooltip(event, getTooltip(-1, -1)));
  return redraw;
}

function drawRect(context, color, x, y, width, height) {
  context.fillStyle = color;
  context.fillRect(x, y, width, height);
}

/** Draws `text`, truncated with an ellipsis to `maxWidth`. It draws nothing if under three characters would remain. */
function drawText(context, color, text, x, y, align = "left", maxWidth = Infinity) {
  // No character is narrower than 3 pixels.
  const characters = [...text].slice(0, maxWidth / 3);
  const getLabel = () => (characters.join("") === text ? text : `${characters.join("")}…`);
  while (characters.length && context.measureText(getLabel()).width > maxWidth) characters.pop();
  context.fillStyle = color;
  context.textAlign = align;
  if (characters.length > 2 || getLabel() === text) context.fillText(getLabel(), x, y);
}
