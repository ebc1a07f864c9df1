// What `manyturn blame` found: the chance of success along the turns, and a replay that succeeded.

import { h, svg } from "./dom.js";
import { counted, points, span } from "./format.js";
import { messageBlock } from "./message.js";
import { plot } from "./plot.js";
import { badge, fold } from "./widgets.js";

// The forks made once so many replies stand. After the last there are none: the episode failed.
function pointAfter({ blame, turns }, replies) {
  return replies === turns.length
    ? { chance: 0 }
    : blame.curve.find(({ turn }) => turn === replies + 1);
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
    h("p.muted", blame.evidence),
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
  const warmth = blame.temperature !== null && `, at temperature ${blame.temperature}`;
  return h("figure", h("figcaption", title, warmth), chart);
}

// Counts, since most points rest on two or three forks, and "50%" would claim too much.
export function chanceMeter(episode, reply) {
  if (!episode.blame?.curve.some(({ successes }) => successes)) return null;
  const [before, after] = [pointAfter(episode, reply - 1), pointAfter(episode, reply)];
  if (!before || !after) return null;
  const bar = h(
    "span.meter",
    h("i.was", { "--share": before.chance }),
    h("i", { "--share": after.chance }),
  );
  const won = ({ successes, tries }) => (tries ? `${successes}/${tries}` : "failed");
  const title = "The forks that succeeded from before this reply, and from after it";
  return h("span.chance", { title }, bar, `forks won ${won(before)} → ${won(after)}`);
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
