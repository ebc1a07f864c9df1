// One message: its words, media, reasoning and tool calls.

import { h, icon, put } from "./dom.js";
import { count, indented } from "./format.js";
import { route } from "./route.js";
import { fold } from "./widgets.js";

const ROLES = ["system", "user", "assistant", "tool"];
const SHOWN = { assistant: 2400, user: 2400, other: 420 };
const SHOWN_LINES = { assistant: 40, user: 40, other: 9 };
const MAX_MARKS = 200;

// `id` is unique in the page. `tags` go beside the speaker's name, and `below` under the words.
export function messageBlock(message, id, { name, tags, below, style = "" } = {}) {
  const role = ROLES.includes(message.role) ? message.role : "system";
  const parts = message.parts.filter((part) => part.text !== "").map((part) => partOf(part, role));
  const calls = (message.calls ?? []).map(callOf);
  const thought = message.reasoning && fold(`${id}-reasoning`, "Reasoning", () => prose(message.reasoning));
  return h(
    `article.message.${role}.${style}`,
    { id },
    h("header", h("span.who", name ?? message.role), tags),
    thought,
    parts.length || calls.length ? [parts, calls] : h("p.absent", "No text"),
    below,
  );
}

function partOf({ text, image, audio, note }, role) {
  if (image) {
    const toggle = (event) => event.currentTarget.classList.toggle("large");
    const picture = h("img", { src: image, alt: "An image in the message" });
    return h("button.picture", { onclick: toggle, title: "Change the size" }, picture);
  }
  if (audio) return h("audio", { src: audio, controls: true, preload: "metadata" });
  if (note) return h("p.absent", note);
  return role === "tool" ? code(text) : prose(text, role in SHOWN ? role : "other");
}

function callOf(call) {
  return h("div.call", h("b", icon("tool"), marked(call.name)), code(call.arguments, "assistant"));
}

export function code(text, size = "other") {
  return shortened(h("div.code"), indented(text), size, marked);
}

// Fenced code gets its own type. Nothing else of Markdown is interpreted.
export function prose(text, size = "assistant") {
  const pieces = (shown) =>
    shown
      .split(/^(```.*\n[^]*?^```)$\n?/m)
      .map((piece, at) => (at % 2 ? h("div.code", marked(piece)) : marked(piece)));
  return shortened(h("div.prose", { dir: "auto" }), text, size, pieces);
}

function shortened(element, text, size, draw) {
  const start = text.slice(0, SHOWN[size]).split("\n", SHOWN_LINES[size]).join("\n");
  const words = route().q?.toLowerCase();
  const hidesMatch = words && text.toLowerCase().includes(words);
  if (text.length < start.length + 80 || hidesMatch) return put(element, draw(text));
  const more = h("button.more", { onclick: () => put(element, draw(text)) }, `Show all ${count(text.length)} characters`);
  return put(element, draw(`${start}… `), more);
}

function marked(text) {
  const { q } = route();
  if (!q) return text;
  const pieces = text.split(new RegExp(`(${q.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const early = pieces.slice(0, 2 * MAX_MARKS).map((piece, at) => (at % 2 ? h("mark", piece) : piece));
  return [early, pieces.slice(2 * MAX_MARKS).join("")];
}
