// One episode, as a column of a task's page.

import { blamePanel } from "./blame.js";
import { h, icon } from "./dom.js";
import { counted, number } from "./format.js";
import { code } from "./message.js";
import { variant } from "./query.js";
import { seen } from "./seen.js";
import { transcript } from "./transcript.js";
import { badge, color, facts, fold, scoreBadge, swatch } from "./widgets.js";

const READ_CHARS = 300;
const SIDES = { chosen: "good.solid", rejected: "bad.solid" };

export function column({ row, episode, label, asSent, without }) {
  const id = `e${row.key}`;
  const size = [
    !SIDES[variant(row)] && variant(row),
    counted(row.turns, "reply", "replies"),
    row.tokens && counted(row.tokens, "token"),
  ];
  const head = h(
    "header",
    h("div", h("h2", swatch(color(row.arm), label)), h("small", size.filter(Boolean).join(" · "))),
    SIDES[variant(row)] && badge(SIDES[variant(row)], variant(row)),
    scoreBadge(row),
    without &&
      h("a.button.square.quiet", { href: without, "aria-label": `Close ${label}` }, icon("close")),
  );
  const body = episode
    ? [
        asSent ? seen(episode, id) : [blamePanel(episode), transcript(episode, id)],
        result(episode, id),
      ]
    : h("div.messages", h("p.absent", "This episode has left the run."));
  const wide = !asSent && episode?.blame?.replay ? "broad" : "";
  return h(
    `section.card.flush.column.${wide}`,
    { "--paint": color(row.arm), "aria-label": label },
    head,
    body,
  );
}

function result({ read, metrics, ending, state }, id) {
  const pairs = [
    read !== null && [
      "Answer read",
      read.length > READ_CHARS ? `${read.slice(0, READ_CHARS)}…` : read,
    ],
    [ending.kind === "error" ? "Error" : "Ending", ending.reason],
    ...Object.entries(metrics).map(([name, value]) => [name, number(value)]),
  ];
  return h(
    "footer",
    facts(pairs.filter(Boolean)),
    state && fold(`${id}-state`, "Final state", () => code(state)),
  );
}
