// Score against cost: a dot for each arm, and a line through those that no other beats on both.

import { UNITS, canvas, extent, scale, ticks, xAxis, yAxis } from "./axes.js";
import { h, svg } from "./dom.js";
import { count, dollars, number, points, span } from "./format.js";
import { legend } from "./plot.js";
import { card, color, swatch } from "./widgets.js";

const MAX_NAMED = 12;

export function costCard(arms) {
  const all = arms.map((arm, index) => ({ ...arm, name: arm.label, paint: color(index) }));
  const counted = all.filter((arm) => arm.score !== null && arm.prompt_tokens);
  if (!counted.length) return null;
  const priced = counted.every((arm) => arm.cost_usd);
  const dots = counted.map((arm) => ({
    ...arm,
    cost: (priced ? arm.cost_usd : arm.prompt_tokens + arm.completion_tokens) / arm.ran,
  }));
  dots.sort((a, b) => a.cost - b.cost || b.score - a.score);
  const title = "Score against cost";
  const chart = canvas(title, 180, (area, tip) => draw(dots, priced, area, tip));
  const note = "For one episode. Up and to the left is better.";
  return card(
    title,
    note,
    chart,
    counted.length <= MAX_NAMED && legend(counted, priced ? "dollars" : "tokens"),
  );
}

function draw(dots, priced, area, tip) {
  const dearest = extent(dots.map((dot) => dot.cost))[1];
  const marks = ticks(0, dearest * 1.05, (area.right - area.left) / 80);
  const x = scale([0, marks.at(-1)], [area.left, area.right]);
  const [y, grid] = yAxis(area, [0, 0.25, 0.5, 0.75, 1], UNITS.points.tick);
  const best = dots.filter((dot, at) => dots.slice(0, at).every((each) => each.score < dot.score));
  const frontier = best.map((dot) => `${x(dot.cost)},${y(dot.score)}`).join(" ");
  const shapes = dots.map(({ cost, score, interval, name, paint }) => {
    const spent = priced ? dollars(cost) : `${count(cost)} tokens`;
    const show = () =>
      tip(
        x(cost),
        h(
          "div",
          swatch(paint, name),
          h("b", points(score)),
          h("small", `${span(interval)} · ${spent}`),
        ),
      );
    const hide = () => tip(0);
    const events = { onpointerenter: show, onfocus: show, onpointerleave: hide, onblur: hide };
    return svg(
      "g.series",
      {
        "--paint": paint,
        tabindex: 0,
        role: "img",
        "aria-label": `${name}: ${points(score)}, ${spent}`,
        ...events,
      },
      interval &&
        svg("line.range", { x1: x(cost), x2: x(cost), y1: y(interval[0]), y2: y(interval[1]) }),
      svg("circle.dot", { cx: x(cost), cy: y(score), r: 7 }),
    );
  });
  const below = xAxis(area, marks, x, priced ? dollars : number);
  return [grid, below, svg("polyline.frontier", { points: frontier }), shapes];
}
