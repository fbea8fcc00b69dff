// Time charts, drawn by uPlot.

import { fill, h } from "./dom.js";
import { clock, moment } from "./format.js";
import { card } from "./widgets.js";

const HEIGHT = 136;
const FONT = "11px Inter, system-ui, sans-serif";
const WHOLE_STEPS = [0, 1, 2, 3, 4, 5, 6, 7].flatMap((power) => [1, 2, 5].map((step) => step * 10 ** power));
const TIME_STEPS = [1, 5, 10, 15, 30, 60, 180, 360, 720].map((minutes) => minutes * 60_000);

/** A canvas cannot read a CSS variable, so an element resolves it for the theme in use. */
function colour(name, alpha = 1) {
  const probe = document.body.appendChild(h("i", { style: { color: `var(--${name})` } }));
  const resolved = getComputedStyle(probe).color;
  probe.remove();
  return resolved.replace("rgb(", "rgba(").replace(")", `, ${alpha})`);
}

/** Hooks that show each line's value under the cursor, on the side that has room. */
function tooltip(lines, format) {
  const box = h("div.tooltip", { hidden: "" });
  function follow({ cursor: { idx: place, left }, data: [times, ...values], over }) {
    box.hidden = place == null;
    if (box.hidden) return;
    fill(box, h("div.muted", moment(times[place])), lines.map(([label, name], line) =>
      h("div", h("span", { style: { color: `var(--${name})` } }, label), format(values[line][place]))));
    box.style.left = `${left > over.clientWidth / 2 ? left - box.offsetWidth - 10 : left + 10}px`;
  }
  return { init: [(plot) => plot.over.append(box)], setCursor: [follow] };
}

function options(lines, format, { whole, stepped }) {
  const axis = { stroke: colour("muted"), font: FONT, ticks: { show: false }, grid: { stroke: colour("line"), width: 1 } };
  const series = lines.map(([label, name]) => ({
    label,
    stroke: colour(name),
    fill: lines.length > 3 ? undefined : colour(name, 0.09),
    width: 1.6,
    points: { show: false },
    paths: stepped ? uPlot.paths.stepped({ align: 1 }) : undefined,
  }));
  return {
    width: 300,
    height: HEIGHT,
    ms: 1,
    cursor: { y: false, drag: { x: false } },
    padding: [8, 14, 0, 0],
    legend: { live: false, markers: { width: 0, fill: (_, place) => series[place - 1]?.stroke } },
    hooks: tooltip(lines, format),
    scales: { y: { range: (_plot, _least, most) => [0, Math.max(most * 1.15, 1)] } },
    axes: [
      { ...axis, size: 24, space: 55, incrs: TIME_STEPS, grid: { show: false }, values: (_, times) => times.map(clock) },
      { ...axis, size: 52, space: 28, ...(whole && { incrs: WHOLE_STEPS }), values: (_, values) => values.map(format) },
    ],
    series: [{}, ...series],
  };
}

/** Each line is [label, colour]. `update` takes the times, then each line's values. */
export function chart(title, note, lines, format, style = {}) {
  const holder = h("div.plot");
  const plot = new uPlot(options(lines, format, style), [[], ...lines.map(() => [])], holder);
  const observer = new ResizeObserver(() => requestAnimationFrame(() => plot.setSize({ width: holder.clientWidth, height: HEIGHT })));
  observer.observe(holder);
  addEventListener("leave-page", () => (observer.disconnect(), plot.destroy()), { once: true });
  return { element: card(title, note, holder), update: (times, values) => plot.setData([times, ...values]) };
}
