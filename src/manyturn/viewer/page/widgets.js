// The small parts that every view is made of.

import { h, icon } from "./dom.js";
import { points } from "./format.js";

const COLORS = 8;
const LONG_HEADLINE_CHARS = 220;
const KEPT_CHARS = 9;

export function color(index) {
  return `var(--series-${index % COLORS})`;
}

// A long label is cut in the middle, since arms often differ only at the end.
export function swatch(paint, label) {
  const letters = [...label];
  const end = letters.length > 3 * KEPT_CHARS ? letters.splice(-KEPT_CHARS).join("") : "";
  const name = h("span", h("span", letters.join("")), end);
  return h("span.swatch", { "--paint": paint, title: label }, name);
}

export function card(title, note, ...body) {
  const head = h("header", h("h2", title), note && h("p", note));
  return h("section.card", { "aria-label": title }, head, body);
}

// As many to a row as leaves the fewest gaps.
export function tiles(cards) {
  const gaps = (across) => (across - (cards.length % across)) % across;
  const across = cards.length < 3 ? cards.length : gaps(4) < gaps(3) ? 4 : 3;
  return h("div.tiles", { "--across": across }, cards);
}

export function stat(name, value, ...note) {
  return h("div.stat", h("dt", name), h("dd", h("b", value), h("small", note)));
}

export function empty(title, ...hint) {
  return h("div.empty", h("h2", title), h("p", hint));
}

export function badge(tone, text, title) {
  return h(`span.badge.${tone}`, { title }, text);
}

export function tone(value) {
  return value > 0 ? "good" : value < 0 ? "bad" : "";
}

export function shadeOf({ outcome, score }) {
  return { passed: "good", failed: score > 0 ? "warn" : "bad", error: "warn" }[outcome] ?? "";
}

export function scoreBadge({ outcome, score }) {
  const partial = outcome === "failed" && score > 0;
  const text = score === null ? outcome : points(score).replace(".0", "");
  return badge(`score.${shadeOf({ outcome, score })}`, [!partial && icon(outcome), text], outcome);
}

// The report's sentence, with the finding in it picked out.
export function headline(text) {
  return h(
    text.length > LONG_HEADLINE_CHARS ? "h1.headline.long" : "h1.headline",
    text.split("\n").map((line) =>
      h(
        "span.line",
        line
          .split(/((?:lost|gained) [\d.]+ points|\([^()]*95% interval[^()]*\))/)
          .map((piece, at) => {
            if (at % 2 === 0) return piece;
            if (piece.startsWith("(")) return h("span.aside", piece);
            return h(`b.${piece.startsWith("lost") ? "bad" : "good"}`, piece);
          }),
      ),
    ),
  );
}

// A disclosure whose body is built when it first opens. `id` keeps it open across redraws.
export function fold(id, summary, body, open = false) {
  const element = h("details.fold", { id, open }, h("summary", icon("right"), summary));
  const build = () => element.children.length === 1 && element.append(h("div.folded", body()));
  element.addEventListener("toggle", build);
  if (open) build();
  return element;
}

export function facts(pairs) {
  return h(
    "dl.facts",
    pairs.map(([name, value]) => h("div", h("dt", name), h("dd", value))),
  );
}
