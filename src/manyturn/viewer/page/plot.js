// Lines or bars over whole numbers, with intervals. A point is [x, y, low, high, episodes].

import { UNITS, canvas, extent, scale, ticks, xAxis, yAxis } from "./axes.js";
import { h, svg } from "./dom.js";
import { count, span } from "./format.js";
import { swatch } from "./widgets.js";

const MAX_DOTS = 30;
const MAX_BAR_PX = 34;

export function legend(series, axis) {
  return h(
    "div.legend",
    series.map(({ paint, name }) => swatch(paint, name)),
    axis && h("span.axis", axis),
  );
}

// Each series has a `name`, a `paint` and `points`, and may have `smooth` points to draw over
// them, or `whiskers` in place of a band.
export function plot(chart) {
  const { title, series, axis, bars, names = {}, height = 180 } = chart;
  const unit = UNITS[chart.unit ?? "number"];
  const all = series.flatMap((each) => each.points);
  const places = [...new Set(all.map(([x]) => x))].sort((a, b) => a - b);
  if (names[places[0]] === "never") places.push(places.shift());
  const marks = unit.ends ? [0, 0.25, 0.5, 0.75, 1] : ticks(...reach(all, chart.fromZero), 4);
  const nameOf = (x) => names[x] ?? count(x);

  let moveTo;
  let current = -1;
  const box = canvas(title, height, (area, tip) => {
    const [y, grid] = yAxis(
      area,
      height < 140 ? marks.filter((_, at) => at % 2 === 0) : marks,
      unit.tick,
    );
    const { x, shown, slot } = bars ? barScale(area, places) : lineScale(area, places);
    const cursor = svg("line.cursor", { y1: area.top, y2: area.bottom, x1: -9, x2: -9 });
    moveTo = (index) => {
      const place = places[(current = index)];
      for (const end of ["x1", "x2"]) cursor.setAttribute(end, index < 0 ? -99 : x(place));
      if (index < 0) return tip(0);
      const heading = names[place] ?? `${axis} ${count(place)}`;
      tip(
        x(place),
        h("b", heading),
        series.map((each) => reading(each, place, unit)),
      );
    };
    box.onpointermove = ({ clientX }) => {
      const distances = places.map((at) =>
        Math.abs(x(at) - clientX + box.getBoundingClientRect().x),
      );
      moveTo(distances.indexOf(extent(distances)[0]));
    };
    const shapes = series.map((each, index) =>
      svg(
        "g.series",
        { "--paint": each.paint },
        bars ? barsOf(each, x, y, slot, index, series.length) : lineOf(each, x, y),
      ),
    );
    return [grid, chart.behind?.(x, area), xAxis(area, shown, x, nameOf), cursor, shapes];
  });

  box.tabIndex = 0;
  box.classList.toggle("pickable", Boolean(chart.onPick));
  box.onpointerleave = box.onblur = () => moveTo?.(-1);
  box.onclick = () => current >= 0 && chart.onPick?.(places[current]);
  box.onkeydown = (event) => {
    const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
    if (step) moveTo(Math.max(0, Math.min(places.length - 1, current + step)));
    if (step) event.preventDefault();
    if (event.key === "Enter") box.onclick();
  };
  return box;
}

// The values and their intervals, but one wild interval may not flatten the whole curve.
function reach(all, fromZero) {
  const [low, high] = extent([...all.map((point) => point[1]), fromZero ? 0 : null]);
  const [lowest, highest] = extent(all.flatMap((point) => point.slice(1, 4)));
  const spare = (high - low) / 3;
  return [
    low ? Math.max(Math.min(low, lowest), low - spare) : 0,
    Math.min(Math.max(high, highest), high + spare),
  ];
}

function lineScale(area, places) {
  const [first, last] = [places[0], places.at(-1)];
  const round = ticks(first, last, (area.right - area.left) / 56, 1);
  return {
    x: scale([first, last], [area.left + 10, area.right - 6]),
    shown: first === last ? [first] : round.filter((at) => first <= at && at <= last),
  };
}

function barScale(area, places) {
  const slot = (area.right - area.left) / places.length;
  return {
    slot,
    x: (place) => area.left + slot * (places.indexOf(place) + 0.5),
    shown: places.filter((_, at) => at % Math.ceil(32 / slot) === 0),
  };
}

function lineOf({ points, smooth, whiskers }, x, y) {
  const path = (list, at = 1) => list.map((point) => `${x(point[0])},${y(point[at])}`).join(" ");
  const sure = points.filter((point) => Number.isFinite(point[2]));
  const band = `${path(sure, 2)} ${path([...sure].reverse(), 3)}`;
  const dotted = !smooth && points.length <= MAX_DOTS;
  return [
    whiskers || sure.length < 2
      ? sure.map((point) => whisker(x(point[0]), y, point))
      : svg("polygon.band", { points: band }),
    svg(`polyline.${smooth ? "raw" : "line"}`, { points: path(points) }),
    smooth && svg("polyline.line", { points: path(smooth) }),
    dotted && points.map(([at, value]) => svg("circle.dot", { cx: x(at), cy: y(value), r: 3.5 })),
  ];
}

function barsOf({ points }, x, y, slot, index, of) {
  const width = Math.min(MAX_BAR_PX, (slot * 0.76) / of);
  return points.map((point) => {
    const middle = x(point[0]) + width * (index - (of - 1) / 2);
    const height = Math.max(2, y(0) - y(point[1]));
    const box = { x: middle - width * 0.45, width: width * 0.9, y: y(0) - height, height, rx: 2 };
    return [svg("rect.bar", box), Number.isFinite(point[2]) && whisker(middle, y, point)];
  });
}

function whisker(at, y, [, , low, high]) {
  return svg("path.whisker", { d: `M${at - 3} ${y(low)}h6m-3 0V${y(high)}m-3 0h6` });
}

function reading({ name, paint, points }, place, unit) {
  const [, value, low, high, episodes] = points.find(([at]) => at === place) ?? [];
  if (value === undefined) return null;
  const notes = [
    Number.isFinite(low) && span([low, high], unit.exact),
    episodes && `n = ${count(episodes)}`,
  ];
  return h(
    "div",
    swatch(paint, name),
    h("b", unit.exact(value)),
    h("small", notes.filter(Boolean).join(" · ")),
  );
}
