// A training job: what it did to held-out tasks, and a curve for each figure.

import { training } from "./data.js";
import { h, icon } from "./dom.js";
import { count, number, points, signed } from "./format.js";
import { legend, plot } from "./plot.js";
import { go, link } from "./route.js";
import { card, color, empty, facts, fold, headline, stat, tiles } from "./widgets.js";

export const trainingView = { load: ({ run }) => training(run), draw };

const DEFAULT_SMOOTHING = 0.6;
const MIN_SMOOTHED = 8;
const LEADING = [
  ["Held-out score", /^held_out\//, "On what training never saw", "points"],
  ["Reward", /^reward$/, "An episode's total, after weights"],
  ["Score in training", /^score$/, "The tasks' own score, as sampled", "points"],
  ["Entropy", /^entropy$/, "Nats a sampled token"],
  ["KL", /^kl$/, "From the starting model"],
  ["Length", /^reply_tokens$/, "Sampled tokens a call"],
  ["Loss", /^loss$/, "The policy's, with any further terms"],
  ["Gradient norm", /^grad_norm$/, "Before clipping"],
  ["Preference accuracy", /^accuracy$/, "Pairs ranked the right way", "share"],
];

function draw(job, place, source) {
  const names = Object.keys(job.series);
  const smoothing = Math.min(0.99, Math.max(0, Number(place.smooth ?? DEFAULT_SMOOTHING) || 0));
  const rollouts = source.runs.find((run) => run.endsWith("/rollouts.db"));
  const onPick = rollouts && ((step) => step > 0 && go({ view: "episodes", run: rollouts, step }));
  const chart = (title, own, note, unit) => {
    const series = own.map((name, at) => seriesOf(name, job.series[name], at, smoothing));
    const heldOut = own[0].startsWith("held_out/");
    const look = heldOut ? endsOnly(series) : { onPick };
    return card(
      title,
      note,
      plot({ title, series, unit, axis: "step", ...look }),
      heldOut && legend(series),
    );
  };
  const leading = LEADING.map(([title, pattern, note, unit]) => {
    const own = names.filter((name) => pattern.test(name));
    if (own.length) return chart(title, own, note, unit);
    const unmeasured = title === "KL" && job.series.reward;
    return unmeasured && card(title, note, h("p.vacant", "Measured only if the recipe sets kl"));
  });
  const others = names.filter((name) => LEADING.every(([, pattern]) => !pattern.test(name)));
  const gist = ["model", "tasks", "data", "loss"]
    .map((name) => job.recipe[name])
    .filter(Boolean)
    .join(" · ");
  const more = () => tiles(others.map((name) => chart(name, [name])));
  return h(
    "div.page",
    hero(job, source, rollouts),
    names.length
      ? [
          h(
            "div.toolbar",
            h("h2.section", "By step"),
            onPick && h("small", "Pick a step to read its episodes."),
            slider(smoothing, place),
          ),
          tiles(leading.filter(Boolean)),
          others.length > 0 && fold("more", h("h2.section", `${others.length} more figures`), more),
        ]
      : empty("No step has ended yet", "Curves appear here after the first."),
    fold("recipe", [h("h2.section", "Recipe"), h("span.gist", gist)], () =>
      h("div.card.recipe", facts(Object.entries(job.recipe))),
    ),
  );
}

function hero(job, source, rollouts) {
  const planned = Number(job.recipe.steps);
  const result = source.runs.find((run) => run.endsWith("/held-out.db"));
  const steps = `${count(job.steps)}${planned ? ` of ${count(planned)}` : ""}`;
  const standing = job.finished
    ? `Trained for ${count(job.steps)} steps.`
    : `Training has done ${steps} steps.`;
  const actions = [
    job.headline &&
      h(
        "a.button.primary",
        { href: link({ view: "overview", run: result }) },
        "Before and after",
        icon("arrow"),
      ),
    rollouts &&
      h("a.button", { href: link({ view: "episodes", run: rollouts }) }, "Browse rollouts"),
  ];
  const progress =
    planned > job.steps &&
    h("progress", { value: job.steps, max: planned, "aria-label": "Steps done" });
  const heldOut = Object.keys(job.series).filter((name) => name.startsWith("held_out/"));
  const shown = [...heldOut.slice(0, 2), "reward", "loss", "entropy"].filter(
    (name) => job.series[name],
  );
  const latest = shown.slice(0, 3).map((name) => {
    const format = heldOut.includes(name) ? points : number;
    const [first, last] = [job.series[name][0], job.series[name].at(-1)];
    const moved = last[1] === first[1] ? "unchanged" : signed(last[1] - first[1], format);
    const change = first !== last && `${moved} since step ${first[0]}`;
    return stat(name.replace("held_out/", "held-out "), format(last[1]), change);
  });
  const stats = h(
    "dl.stats",
    stat("Steps", count(job.steps), planned > 0 && `of ${count(planned)}`, progress),
    latest,
  );
  return h(
    "section.hero",
    h("div", headline(job.headline ?? standing), h("div.actions", actions)),
    stats,
  );
}

// A line between two measurements would suggest a curve that nobody has seen.
function endsOnly(series) {
  const steps = [...new Set(series.flatMap(({ points }) => points.map(([step]) => step)))];
  const [first, last] = steps.sort((a, b) => a - b);
  return steps.length === 2 && first === 0
    ? { bars: true, names: { 0: "before", [last]: "after" } }
    : {};
}

function seriesOf(name, own, at, smoothing) {
  const heldOut = name.startsWith("held_out/");
  const smooth =
    smoothing > 0 && !heldOut && own.length >= MIN_SMOOTHED && smoothed(own, smoothing);
  return {
    name: name.replace("held_out/", ""),
    paint: color(at),
    points: own,
    smooth,
    whiskers: true,
  };
}

// An exponential moving average, corrected so that it does not start from zero.
function smoothed(own, keep) {
  let [total, weight] = [0, 0];
  return own.map(([step, value]) => {
    [total, weight] = [keep * total + value, keep * weight + 1];
    return [step, total / weight];
  });
}

function slider(value, place) {
  const onchange = (event) => go({ ...place, smooth: event.target.value }, { replace: true });
  const input = h("input", {
    id: "smooth",
    type: "range",
    min: 0,
    max: 0.95,
    step: 0.05,
    value,
    onchange,
  });
  return h("label.slider.last", "Smoothing", input);
}
