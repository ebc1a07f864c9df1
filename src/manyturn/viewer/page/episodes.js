// The list of a run's episodes.

import { previews } from "./data.js";
import { h, icon } from "./dom.js";
import { filterBar } from "./filters.js";
import { MISSING, count, number, signed } from "./format.js";
import { chosen, filtersOf, variant } from "./query.js";
import { link } from "./route.js";
import { badge, color, empty, scoreBadge, swatch, tone } from "./widgets.js";

export const PAGE = 50;
export const episodesView = { load, draw };

const ORDINARY_ENDINGS = ["finished", "live", "logged"];

async function load(place) {
  const found = await chosen(place);
  const pages = Math.max(1, Math.ceil(found.rows.length / PAGE));
  const page = Math.min(pages, Math.max(1, parseInt(place.page) || 1));
  const shown = found.rows.slice((page - 1) * PAGE, page * PAGE);
  const glimpses = await previews(
    place.run,
    shown.map((row) => row.key),
  );
  return { ...found, page, pages, shown: shown.map((row, at) => ({ ...row, ...glimpses[at] })) };
}

function draw(found, place) {
  const reset = h("a", { href: link({ view: "episodes", run: place.run }) }, "Clear the filters");
  const nothing = found.all.rows.length
    ? empty("No episode matches", reset)
    : empty("No episodes yet", "They appear here as they end.");
  return h(
    "div.page.full",
    h("h1.unseen", "Episodes"),
    filterBar(found, place),
    h("div.card.flush", found.shown.length ? [table(found, place), pager(found, place)] : nothing),
  );
}

function table({ shown, all }, place) {
  const trained = shown.some((row) => Number.isFinite(row.advantage));
  const sortable = (style, column, text) => {
    const order = { [column]: "ascending", [`-${column}`]: "descending" }[place.sort];
    const sort = order === "ascending" ? `-${column}` : order ? null : column;
    const href = link({ ...place, sort, page: null });
    return h(`th.${style}`, { "aria-sort": order }, h("a", { id: `sort-${column}`, href }, text));
  };
  const head = [
    sortable("outcome", "score", "Score"),
    sortable("task", "task", "Task"),
    sortable("arm", "arm", "Arm"),
    h("th.reply", "Last reply"),
    trained && [
      h("th.figure.amount", { title: "The environment's own" }, "Reward"),
      h("th.figure.amount", "Advantage"),
    ],
    sortable("figure.amount", "turns", "Replies"),
    sortable("figure.amount", "tokens", "Tokens"),
  ];
  const line = (row, at) => {
    const href = link({ ...filtersOf(place), view: "task", episode: row.key });
    return h(
      row.task === shown[at - 1]?.task ? "tr.again" : "tr",
      h("td.outcome", scoreBadge(row)),
      h(
        "td.task",
        h("a.opens", { id: `row-${row.key}`, href }, row.task),
        h("small", { dir: "auto" }, row.asked),
      ),
      h("td.arm", swatch(color(row.arm), all.arms[row.arm].label), h("small", variant(row))),
      h("td.reply", h("span", { dir: "auto" }, row.reply), remarks(row, all.kinds)),
      trained && [
        h("td.figure.amount", number(row.reward)),
        h(
          `td.figure.amount.${tone(row.advantage)}`,
          row.advantage === null ? MISSING : signed(row.advantage),
        ),
      ],
      h("td.figure.amount", count(row.turns)),
      h("td.figure.amount", count(row.tokens)),
    );
  };
  return h("table.episodes", h("thead", h("tr", head)), h("tbody", shown.map(line)));
}

function remarks({ kind, blamed, ending }, kinds) {
  return h(
    "small",
    kind && badge("bad", [kinds[kind] ?? kind, blamed && ` · reply ${blamed}`]),
    !ORDINARY_ENDINGS.includes(ending) && badge("", ending),
  );
}

function pager({ rows, page, pages }, place) {
  const turn = (to, side, name) => {
    const href = to >= 1 && to <= pages && link({ ...place, page: to });
    return h(
      "a.button.square",
      { id: `page-${side}`, href, "aria-label": name, title: name },
      icon(side),
    );
  };
  const range = `${count((page - 1) * PAGE + 1)}–${count(Math.min(rows.length, page * PAGE))}`;
  return h(
    "nav.pager",
    { "aria-label": "Pages" },
    h("span", `${range} of ${count(rows.length)}`),
    turn(page - 1, "left", "Previous page"),
    turn(page + 1, "right", "Next page"),
  );
}
