// The controls above the list of episodes.

import { saveCsv } from "./csv.js";
import { h, icon } from "./dom.js";
import { count } from "./format.js";
import { stepOf } from "./query.js";
import { go, link } from "./route.js";

const OUTCOMES = { passed: "Passed", failed: "Failed", error: "Errors", unscored: "Unscored" };
const TYPING_MS = 200;

export function filterBar({ all, matching, rows }, place) {
  const change = (values) => ({ ...place, page: null, ...values });
  const menu = (name, anything, options) =>
    h(
      "select",
      {
        id: name,
        "aria-label": anything,
        onchange: (event) => go(change({ [name]: event.target.value })),
      },
      [["", anything], ...options].map(([value, text]) =>
        h("option", { value, selected: value === place[name] }, text),
      ),
    );
  const kinds = new Set(all.rows.map((row) => row.kind));
  const found = Object.entries(all.kinds).filter(([kind]) => kinds.has(kind));
  const steps = [...new Set(all.arms.map(stepOf))].filter(Boolean);
  return h(
    "div.toolbar",
    searchBox(place.q, (q) => go(change({ q }), { replace: true })),
    outcomes(matching, place.outcome, change),
    steps.length > 0 &&
      menu(
        "step",
        "All steps",
        steps.map((step) => [step, `Step ${step}`]),
      ),
    all.arms.length > Math.max(1, steps.length) &&
      menu(
        "arm",
        "All arms",
        all.arms.map(({ id, label }) => [id, label]),
      ),
    found.length > 0 && menu("kind", "All kinds of failure", found),
    h(
      "button.button.last",
      { id: "csv", onclick: () => saveCsv(rows, all.arms) },
      icon("download"),
      "CSV",
    ),
  );
}

function searchBox(value, onSearch) {
  let timer;
  const typed = (event) => {
    clearTimeout(timer);
    const send = () => document.getElementById("search") && onSearch(event.target.value.trim());
    if (!event.isComposing) timer = setTimeout(send, TYPING_MS);
  };
  const name = "Search messages and task ids";
  const field = {
    id: "search",
    type: "search",
    value,
    placeholder: name,
    "aria-label": name,
    maxlength: 200,
  };
  const input = h("input", {
    ...field,
    autocomplete: "off",
    oninput: typed,
    oncompositionend: typed,
  });
  return h("label.search", icon("search"), input, h("kbd", "/"));
}

function outcomes(rows, current = "", change) {
  const counts = { "": rows.length };
  for (const { outcome } of rows) counts[outcome] = (counts[outcome] ?? 0) + 1;
  const present = Object.entries(OUTCOMES).filter(([name]) => counts[name] || name === current);
  return h(
    "nav.segments",
    { "aria-label": "Outcome" },
    [["", "All"], ...present].map(([outcome, text]) =>
      h(
        "a",
        {
          id: `outcome-${outcome}`,
          href: link(change({ outcome })),
          "aria-current": outcome === current && "true",
        },
        text,
        h("small", count(counts[outcome] ?? 0)),
      ),
    ),
  );
}
