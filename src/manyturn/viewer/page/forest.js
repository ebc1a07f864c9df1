// The tables of arms and of contrasts, with each interval drawn on a common scale.

import { extent, ticks } from "./axes.js";
import { h, icon } from "./dom.js";
import { count, counted, number, points, signed, span } from "./format.js";
import { link } from "./route.js";
import { card, color, swatch, tone } from "./widgets.js";

export function armsCard(arms, run) {
  const marks = [0, 0.25, 0.5, 0.75, 1];
  const rows = arms.map((arm, index) =>
    h(
      "tr",
      h(
        "th",
        h(
          "a",
          { href: link({ view: "episodes", run, arm: arm.id }) },
          swatch(color(index), arm.label),
        ),
      ),
      h("td.figure", h("b", points(arm.score)), h("small", span(arm.interval))),
      h("td.wide", range(marks, arm.score, arm.interval, color(index))),
      h("td.figure.minor", arm.episodes ? `${count(arm.passed)} of ${count(arm.episodes)}` : "–"),
    ),
  );
  const head = [
    h("th", "Arm"),
    h("th.figure", "Score"),
    ruler(marks),
    h("th.figure.minor", "Passed"),
  ];
  return card(
    "Arms",
    "Points from 0 to 100, with 95% intervals clustered by task",
    table(head, rows),
  );
}

export function contrastsCard(contrasts, arms) {
  if (!contrasts.length) return null;
  const sizes = contrasts.flatMap((each) => [each.delta, ...(each.interval ?? [])]).map(Math.abs);
  const reach = ticks(0, Math.max(0.01, extent(sizes)[1]), 2).at(-1);
  const marks = [-1, -0.5, 0, 0.5, 1].map((share) => share * reach);
  const plus = (value) => signed(value, points);
  const rows = contrasts.map((each) => {
    const shade = each.settled ? tone(each.delta) : "";
    const names = [
      swatch(color(each.a), arms[each.a].label),
      h("span", icon("arrow"), swatch(color(each.b), arms[each.b].label)),
    ];
    return h(
      "tr",
      h("th", h("span.from-to", names), h("small", verdict(each))),
      h("td.figure", h(`b.${shade}`, plus(each.delta)), h("small", span(each.interval, plus))),
      h("td.wide", range(marks, each.delta, each.interval, `var(--${shade || "muted"})`)),
      h("td.figure.minor", movers(each)),
    );
  });
  const head = [
    h("th", "Contrast"),
    h("th.figure", "Change"),
    ruler(marks),
    h("th.figure.minor", "Tasks"),
  ];
  return card(
    "Paired gap",
    "The same tasks and seeds in both arms. Grey may be chance.",
    table(head, rows),
  );
}

function table(head, rows) {
  return h("div.scrolls", h("table.forest", h("thead", h("tr", head)), h("tbody", rows)));
}

function verdict({ p, tasks_needed }) {
  if (p === null) return "too few tasks to test";
  const needed = tasks_needed ? ` · about ${counted(tasks_needed, "task")} would settle it` : "";
  return `p ${p < 0.001 ? "< 0.001" : `= ${p.toFixed(3)}`}${needed}`;
}

function movers({ tasks, worse, better }) {
  const share = (name, amount) => h(`i.${name}`, { "--share": amount / tasks });
  return [
    h(
      "span.split",
      share("bad", worse),
      share("same", tasks - worse - better),
      share("good", better),
    ),
    h("small", `${count(worse)} worse · ${count(better)} better`),
  ];
}

function position(marks, value) {
  return `${(100 * (value - marks[0])) / (marks.at(-1) - marks[0])}%`;
}

function ruler(marks) {
  const labels = marks.map((value) =>
    h("span", { "--at": position(marks, value) }, number(100 * value)),
  );
  return h("th.wide", { "aria-label": "Interval" }, h("div.ruler", labels));
}

function range(marks, value, interval, paint) {
  const at = (each) => position(marks, each);
  return h(
    "div.range",
    { "--paint": paint },
    marks.map((each) => h(`i.rule.${each ? "" : "zero"}`, { "--at": at(each) })),
    interval && h("i.interval", { "--at": at(interval[0]), "--to": at(interval[1]) }),
    value !== null && h("i.estimate", { "--at": at(value) }),
  );
}
