// One task, with its episodes side by side.

import { column } from "./column.js";
import { episodes, saved } from "./data.js";
import { h, icon } from "./dom.js";
import { PAGE } from "./episodes.js";
import { count, points } from "./format.js";
import { code } from "./message.js";
import { chosen, filtersOf, stepOf, variant } from "./query.js";
import { link } from "./route.js";
import { color, empty, fold, shadeOf, swatch } from "./widgets.js";

export const taskView = { load, draw };

const MAX_COLUMNS = 4;
const MAX_OFFERED = 200;
const MAX_EXPECTED_CHARS = 300;

// The address names an `episode` and may name those `beside` it; or a `task` and its `arms`.
async function load(place) {
  const { all, rows } = await chosen(place);
  const arms = (place.arms ?? "")
    .split(",")
    .map((id) => all.arms.findIndex((arm) => arm.id === id));
  const inArm = (arm) => (row) =>
    row.task === place.task && row.arm === arm && `${row.repeat}` === place.repeat && !row.branch;
  const main = place.episode
    ? all.rows.find((row) => row.key === place.episode)
    : (all.rows.find(inArm(arms[0])) ?? all.rows.find((row) => row.task === place.task));
  if (!main) return null;
  const kin = all.rows.filter((row) => row.task === main.task);
  const asked = place.beside
    ?.split(",")
    .map((key) => kin.find((row) => row.key === key && row !== main));
  const beside = asked?.filter(Boolean) ?? companions(main, kin, all.arms, arms[1]);
  const shown = [main, ...new Set(beside)].slice(0, MAX_COLUMNS);
  const at = rows.indexOf(main);
  const offered = kin.length > MAX_OFFERED ? kin.filter((row) => row.arm === main.arm) : kin;
  const found = {
    arms: all.arms,
    kin: offered.slice(0, MAX_OFFERED),
    shown,
    order: { at, of: rows.length, previous: rows[at - 1], next: at < 0 ? undefined : rows[at + 1] },
    episodes: await episodes(
      place.run,
      shown.map((row) => row.key),
    ),
  };
  // While this stays the same, a run that grows leaves the reader in peace.
  return { ...found, same: JSON.stringify([found.kin, found.episodes, found.order.next]) };
}

// A pair's other side; else the same repeat in other arms; else, or in training, the tries of its
// own arm that are least and most like it.
function companions(main, kin, arms, twinArm) {
  const unlike = (row) => Math.abs(row.score - main.score);
  const others = kin.filter((row) => row !== main).sort((a, b) => unlike(b) - unlike(a));
  const pair = /^pair-.*\//.exec(main.branch)?.[0];
  if (pair) return others.filter((row) => row.branch.startsWith(pair));
  const twins = others.filter(
    (row) => row.repeat === main.repeat && !row.branch && row.arm !== main.arm,
  );
  const tries = others.filter((row) => row.arm === main.arm);
  const room = main.blamed ? 1 : 2;
  if (twins.length && !(tries.length && stepOf(arms[main.arm]))) {
    return twins.sort((a, b) => (b.arm === twinArm) - (a.arm === twinArm)).slice(0, room);
  }
  return [...new Set([tries[0], tries.at(-1)])].filter(Boolean).slice(0, room);
}

function draw(found, place) {
  const filters = filtersOf(place);
  if (!found) {
    const why = saved?.left_out
      ? "It may be one that this file leaves out. "
      : "The run may have changed. ";
    return empty(
      "No such episode",
      why,
      h("a", { href: link({ view: "episodes", run: place.run }) }, "See the list"),
    );
  }
  const { shown, arms, order } = found;
  const here = { ...filters, view: "task", side: place.side };
  const showing = ([first, ...rest]) =>
    link({ ...here, episode: first.key, beside: rest.map((row) => row.key).join(",") || "none" });
  const columns = shown.map((row, at) =>
    column({
      row,
      episode: found.episodes[at],
      label: arms[row.arm].label,
      asSent: place.side === "model",
      without: shown.length > 1 && showing(shown.filter((each) => each !== row)),
    }),
  );
  const page = order.at >= PAGE ? Math.floor(order.at / PAGE) + 1 : null;
  const back = h(
    "a.back",
    { id: "back", href: link({ ...filters, view: "episodes", page }) },
    icon("left"),
    "Episodes",
  );
  return h(
    "div.page.full",
    h(
      "div.toolbar",
      back,
      h("h1.task-name", h("span.muted", "Task "), shown[0].task),
      sides(place),
      stepper(order, here),
    ),
    h("div.about", picker(found, showing), about(found.episodes[0]?.task)),
    h("div.columns", columns),
  );
}

function sides(place) {
  const side = (value, text) => {
    const current = (place.side === "model") === Boolean(value);
    const href = link({ ...place, side: value });
    return h("a", { id: `side-${value ?? "user"}`, href, "aria-current": current && "true" }, text);
  };
  return h(
    "nav.segments.sides.last",
    { "aria-label": "Side" },
    side(null, "Transcript"),
    side("model", "What the model saw"),
  );
}

function stepper({ at, of, previous, next }, here) {
  const step = (row, id, side, name) => {
    const href = row && link({ ...here, episode: row.key });
    return h("a.button.square", { id, href, "aria-label": name, title: name }, icon(side));
  };
  return h(
    "nav.pager",
    { "aria-label": "Episodes" },
    at >= 0 && h("span", `${count(at + 1)} of ${count(of)}`),
    step(previous, "previous", "left", "Previous episode"),
    step(next, "next", "right", "Next episode"),
  );
}

// A square for each episode of the task, which opens or closes its column.
function picker({ kin, shown, arms }, showing) {
  if (kin.length < 2) return null;
  const square = (row) => {
    const open = shown.includes(row);
    const after = open
      ? shown.filter((each) => each !== row)
      : [...shown.slice(0, MAX_COLUMNS - 1), row];
    const title = [
      arms[row.arm].label,
      variant(row),
      row.score === null ? row.outcome : `score ${points(row.score)}`,
    ];
    const name = title.filter(Boolean).join(", ");
    const state = { "aria-current": open && "true", "aria-label": name, title: name };
    return h(
      `a.badge.pick.${shadeOf(row)}`,
      { id: `pick-${row.key}`, href: showing(after.length ? after : shown), ...state },
      row.score === null ? icon(row.outcome) : count(100 * row.score),
    );
  };
  const groups = [...new Set(kin.map((row) => row.arm))].map((arm) =>
    h("div", swatch(color(arm), arms[arm].label), kin.filter((row) => row.arm === arm).map(square)),
  );
  return h("nav.picker", { "aria-label": "Episodes of this task" }, groups);
}

function about(task) {
  if (!task) return null;
  const expected = task.answers.join("; ");
  const long = expected.length > MAX_EXPECTED_CHARS;
  return [
    expected && !long && h("p.expected", h("span", "Expected"), h("code", expected)),
    long && fold("expected", "Expected", () => code(expected)),
    task.meta && fold("meta", "Metadata", () => code(task.meta)),
  ];
}
