// What all charts share: a drawing that fits its box, axes, and the tooltip.

import { h, put, svg } from "./dom.js";
import { number, percent, points } from "./format.js";

export const UNITS = {
  points: { tick: (value) => number(100 * value), exact: points, ends: [0, 1] },
  share: { tick: percent, exact: percent, ends: [0, 1] },
  number: { tick: number, exact: number },
};

const MIN_WIDTH = 100;
const MARGIN = { top: 10, right: 14, bottom: 24, left: 44 };

// Round values that cover `low` to `high`.
export function ticks(low, high, wanted, smallest = 0) {
  if (high - low <= Math.abs(high) * 1e-9) {
    const pad = Math.abs(low) / 2 || 1;
    [low, high] = [low ? low - pad : 0, high + pad];
  }
  const rough = Math.max((high - low) / wanted, smallest);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((each) => each * power >= rough * 0.999);
  const [first, last] = [Math.floor(low / step + 1e-9), Math.ceil(high / step - 1e-9)];
  return Array.from(
    { length: last - first + 1 },
    (_, at) => +((first + at) * step).toPrecision(12),
  );
}

export function extent(values) {
  const known = values.filter(Number.isFinite);
  return [known.reduce((a, b) => Math.min(a, b)), known.reduce((a, b) => Math.max(a, b))];
}

export function scale([low, high], [from, to]) {
  return (value) => from + (high === low ? 0.5 : (value - low) / (high - low)) * (to - from);
}

// `draw` gets the area inside the margins, anew whenever its size changes.
export function canvas(label, least, draw) {
  const box = h("div.chart", { "--height": `${least}px`, role: "group", "aria-label": label });
  const observer = new ResizeObserver(([{ contentRect }]) => {
    const { width, height } = contentRect;
    if (!box.isConnected) return observer.disconnect();
    if (width < MIN_WIDTH) return;
    const { top, right, bottom, left } = MARGIN;
    const area = { left, top, right: width - right, bottom: height - bottom };
    const tip = h("div.tip", { role: "status" });
    put(box, svg("svg", { width, height }, draw(area, tooltip(tip, width))), tip);
  });
  observer.observe(box);
  return box;
}

function tooltip(element, width) {
  return (x, ...content) => {
    put(element, content);
    const left = x > width / 2 ? x - 12 - element.offsetWidth : x + 12;
    element.style.left = `${Math.max(0, Math.min(left, width - element.offsetWidth))}px`;
  };
}

export function yAxis(area, marks, format) {
  const free = scale([marks[0], marks.at(-1)], [area.bottom, area.top]);
  const y = (value) => Math.max(area.top, Math.min(area.bottom, free(value)));
  const lines = marks.map((value, at) => [
    svg(`line.${at ? "grid" : "base"}`, {
      x1: area.left,
      x2: area.right,
      y1: y(value),
      y2: y(value),
    }),
    svg("text.tick.y", { x: area.left - 8, y: y(value) }, format(value)),
  ]);
  return [y, lines];
}

export function xAxis(area, marks, x, format) {
  return marks.map((value) =>
    svg("text.tick", { x: x(value), y: area.bottom + 17 }, format(value)),
  );
}
