// Lanes on one time axis, with the controls that zoom it. Each zoom is a step that Back undoes.

import { buildLinkWith } from "./address.js";
import { renderToolbar, renderButton, formatCount, formatDuration, formatTime, renderMuted } from "./components.js";
import { h } from "./vendor/preact.js";

/** @typedef {import("./types").Lane} Lane */

const ROW_HEIGHT = 28;
const AXIS_HEIGHT = 22;
/** The minimum width of a span, in pixels. */
const MIN_WIDTH = 3;
const MAX_LANES = 40;
/** In milliseconds. */
const MIN_RANGE = 20;
const TICKS = [0.001, 0.005, 0.02, 0.1, 0.5, 1, 5, 15, 30, 60, 120, 300, 900, 1800, 3600, 10800, 21600, 86400, 604800, 2592000].map((seconds) => seconds * 1000);
const LABEL = "Timeline. Drag to zoom, or use plus, minus, zero and the arrow keys. The same follows as a table.";

/** The width inside a card, and how much of it the lanes' names take. It follows the paddings in style.css. */
function getChartSize() {
  const screen = document.documentElement.clientWidth;
  return screen <= 700 ? { width: screen - 42, gutter: 92 } : { width: Math.min(screen, 1280) - 82, gutter: 170 };
}

/** @param {number} time @param {number} step */
function formatTick(time, step) {
  const timestamp = new Date(time).toISOString();
  if (step >= 21_600_000 || time % 86_400_000 === 0) return `${timestamp.slice(5, 10)} ${timestamp.slice(11, 16)}`;
  return timestamp.slice(11, step < 1000 ? 23 : step < 60_000 ? 19 : 16);
}

/** @param {string} text @param {number} width */
const truncateToWidth = (text, width) => (text.length * 7 <= width ? text : width < 50 ? "" : `${text.slice(0, Math.floor(width / 7) - 1)}…`);

/** @param {Lane} lane @param {number} top @param {(time: number) => number} x */
function drawLane({ name, detail, href, spans }, top, x) {
  const { width: right, gutter } = getChartSize();
  const visible = spans.filter((span) => x(span.to) >= gutter && x(span.from) <= right && span.level !== 0);
  const boxes = visible.map((span) => ({ span, left: Math.max(x(span.from), gutter), width: Math.min(x(span.to), right) - Math.max(x(span.from), gutter) }));
  // Brief spans go on top of their neighbours, failures above all, and only one of a kind per pixel.
  const narrowBoxes = new Map(boxes.filter((box) => box.width < MIN_WIDTH && !box.span.style).map((box) => [`${Math.round(box.left)} ${box.span.tone}`, box]));
  const ordered = [...boxes.filter((box) => box.width >= MIN_WIDTH || (box.span.style && box.width > 0.2)), ...[...narrowBoxes.values()].sort((a, b) => Number(a.span.tone === "failed") - Number(b.span.tone === "failed"))];
  const shapes = ordered.map(({ span, left, width }) => {
    const [height, style] = [Math.max((ROW_HEIGHT - 6) * (span.level ?? 1), 2), span.style ?? (width < MIN_WIDTH ? "solid" : "span")];
    const when = `${new Date(span.from).toISOString().slice(0, 23).replace("T", " ")} UTC, for ${(span.to - span.from) / 1000}s`;
    const box = { class: `${style} ${span.tone}`, x: Math.min(left, right - MIN_WIDTH), y: top + ROW_HEIGHT - 3 - height, width: span.style ? width + 0.5 : Math.max(width, MIN_WIDTH), height, rx: style === "span" ? 3 : 0 };
    const label = !span.style && truncateToWidth(span.text, width - 10);
    const shape = [h("rect", box, h("title", null, `${span.text}\n${when}`)), label && h("text", { class: "inside", x: left + 7, y: top + 18 }, label)];
    return span.href ? h("a", { href: span.href, tabindex: -1 }, shape) : shape;
  });
  const small = detail && h("tspan", { x: 0, dy: 11 }, truncateToWidth(detail, gutter * 1.2));
  const title = h("text", { x: 0, y: top + (detail ? 12 : 18) }, truncateToWidth(name, gutter - 6), small, h("title", null, name));
  return h("g", { "data-lane": name, key: href ?? name }, href ? h("a", { href }, title) : title, shapes);
}

/** Follows a drag, and gives its two ends in pixels. @param {PointerEvent} down @param {(left: number, right: number) => void} onSelect */
function trackDrag(down, onSelect) {
  const [svg, { width, gutter }, stop] = [/** @type {Element} */ (down.currentTarget), getChartSize(), new AbortController()];
  const getX = (/** @type {PointerEvent} */ event) => Math.min(Math.max(event.clientX - svg.getBoundingClientRect().left, gutter), width);
  const onPointerEvent = (/** @type {PointerEvent} */ event) => {
    const [left, right, hasEnded] = [Math.min(getX(down), getX(event)), Math.max(getX(down), getX(event)), event.type !== "pointermove"];
    svg.querySelector(".brush")?.setAttribute("x", String(left));
    svg.querySelector(".brush")?.setAttribute("width", String(hasEnded ? 0 : right - left));
    if (hasEnded) stop.abort();
    if (event.type === "pointerup" && right - left > 4) onSelect(left, right);
  };
  // A second pointer starts a pinch gesture, which is left to the browser.
  for (const type of /** @type {const} */ (["pointermove", "pointerup", "pointercancel", "pointerdown"])) addEventListener(type, onPointerEvent, { signal: stop.signal, capture: true });
}

/** @param {Lane[]} allLanes @param {[number, number]} range @param {Record<string, string | null>} resetParameters The URL parameters that reset the zoom.
 * @param {import("./components.js").Children} [options] */
export function renderChart(allLanes, [from, end], resetParameters, options) {
  const [lanes, to, { width, gutter }] = [allLanes.slice(-MAX_LANES), Math.max(end, from + MIN_RANGE), getChartSize()];
  const [height, perPixel] = [AXIS_HEIGHT + lanes.length * ROW_HEIGHT, (to - from) / (width - gutter)];
  const x = (/** @type {number} */ time) => gutter + (time - from) / perPixel;
  const zoom = (/** @type {number} */ from, /** @type {number} */ to) => location.assign(buildLinkWith({ from, to: Math.max(to, from + MIN_RANGE) }));
  /** Moves each edge by a share of what is shown. @param {number} left @param {number} right */
  const move = (left, right) => () => zoom(from + (to - from) * left, to + (to - from) * right);
  /** @type {[key: string, text: string, name: string, action: () => void][]} */
  const controls = [
    ["ArrowLeft", "←", "Earlier", move(-0.25, -0.25)],
    ["ArrowRight", "→", "Later", move(0.25, 0.25)],
    ["-", "−", "Zoom out", move(-0.5, 0.5)],
    ["+", "+", "Zoom in", move(0.25, -0.25)],
    ["0", "All", "Show everything", () => location.assign(buildLinkWith(resetParameters))],
  ];
  const step = TICKS.find((step) => step / perPixel >= 90) ?? to - from;
  const ticks = Array.from({ length: Math.floor(to / step) - Math.ceil(from / step) + 1 }, (_, index) => (Math.ceil(from / step) + index) * step);
  const svg = h(
    "svg",
    {
      class: "lanes",
      width,
      height,
      tabindex: 0,
      role: "group",
      "aria-label": LABEL,
      onKeyDown: (event) => event.ctrlKey || event.metaKey || event.altKey || controls.find(([key]) => key === event.key.replace("=", "+"))?.[3](),
      onPointerDown: (down) => down.isPrimary && trackDrag(down, (left, right) => zoom(from + (left - gutter) * perPixel, from + (right - gutter) * perPixel)),
    },
    ticks.map((time) => [
      h("line", { class: "grid", x1: x(time), x2: x(time), y1: AXIS_HEIGHT - 4, y2: height }),
      x(time) < width - 35 && h("text", { x: x(time), y: 12, "text-anchor": "middle" }, formatTick(time, step)),
    ]),
    lanes.map((lane, index) => drawLane(lane, AXIS_HEIGHT + index * ROW_HEIGHT, x)),
    h("rect", { class: "brush", y: AXIS_HEIGHT, height: height - AXIS_HEIGHT }),
  );
  return h(
    "section",
    { class: "card" },
    renderToolbar(h("h2", null, "Timeline"), renderMuted(`${formatDuration(to - from)} from ${formatTime(from)}`), h("span", { class: "bar end" }, options), renderToolbar(controls.map(([, text, name, action]) => renderButton(text, action, name)))),
    svg,
    allLanes.length > MAX_LANES && renderMuted(`${formatCount(allLanes.length - MAX_LANES, "earlier lane")} not drawn; zoom in or search.`),
  );
}
