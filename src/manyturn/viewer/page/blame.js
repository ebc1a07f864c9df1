// What `manyturn blame` found: the chance of success along the turns, and a replay that succeeded.

import { h, svg } from "./dom.js";
import { counted, percent, points, span } from "./format.js";
import { messageBlock } from "./message.js";
import { plot } from "./plot.js";
import { badge, fold } from "./widgets.js";

// The chance of success once so many replies stand. After the last it is 0: the episode failed.
function chanceAfter({ blame, turns }, replies) {
  return replies === turns.length
    ? 0
    : blame.curve.find(({ turn }) => turn === replies + 1)?.chance;
}

export function blamePanel(episode) {
  const { blame, turns } = episode;
  if (!blame) return null;
  const where = blame.turn
    ? [
        h("b", `Reply ${blame.turn}`),
        ` lowered the chance of success by ${points(blame.lift)} points (95% interval ${span(blame.interval)}).`,
      ]
    : blame.why_no_turn;
  const words = [
    h("h3", blame.title),
    h("p", where),
    h(
      "p.muted",
      blame.evidence,
      blame.temperature !== null && ` Replays ran at temperature ${blame.temperature}.`,
    ),
    blame.fact && h("blockquote", { dir: "auto" }, blame.fact.text),
    h("p.muted", "Try ", h("span.remedy", blame.remedy)),
  ];
  return h(
    "section.blame",
    { "aria-label": "Blame" },
    h("div", words),
    blame.curve.length > 0 && curve(blame, turns.length),
  );
}

function curve(blame, replies) {
  const known = blame.curve.map(({ turn, chance, interval, tries }) => [
    turn - 1,
    chance,
    ...interval,
    tries,
  ]);
  const title = "Chance of success after each reply";
  const behind = (x, { top, bottom }) => {
    const left = x(blame.turn - 1);
    return (
      blame.turn &&
      svg("rect.culprit", { x: left, width: x(blame.turn) - left, y: top, height: bottom - top })
    );
  };
  const series = [
    { name: "chance", paint: "var(--accent)", points: [...known, [replies, 0]], whiskers: true },
  ];
  const chart = plot({
    title,
    series,
    behind,
    unit: "share",
    axis: "after reply",
    names: { 0: "start" },
    height: 128,
  });
  return h("figure", h("figcaption", title), chart);
}

export function chanceMeter(episode, reply) {
  if (!episode.blame?.curve.length) return null;
  const [before, after] = [chanceAfter(episode, reply - 1), chanceAfter(episode, reply)];
  if (before === undefined || after === undefined) return null;
  const bar = h("span.meter", h("i.was", { "--share": before }), h("i", { "--share": after }));
  const title = "The chance of success before this reply, and after it";
  return h("span.chance", { title }, bar, `${percent(before)} → ${percent(after)}`);
}

export function blamedPair(reply, { blame, messages }, id) {
  if (!blame.replay?.messages.length) return reply;
  const [first, ...later] = blame.replay.messages.map((at) => messages[at]);
  const rest = () =>
    h(
      "div.messages",
      later.map((message, at) => messageBlock(message, `${id}-replay-${at}`)),
    );
  const replay = messageBlock(first, `${id}-replay`, {
    name: "Replay",
    style: "replay",
    tags: badge("good.solid", `went on to score ${points(blame.replay.score).replace(".0", "")}`),
    below:
      later.length > 0 &&
      fold(`${id}-replay-rest`, `How it went on: ${counted(later.length, "message")}`, rest),
  });
  return h("div.beside", reply, replay);
}
