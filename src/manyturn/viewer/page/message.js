// One message: its words, media, reasoning and tool calls.

import { h, icon, put } from "./dom.js";
import { count, indented } from "./format.js";
import { route } from "./route.js";
import { fold } from "./widgets.js";

const ROLES = ["system", "user", "assistant", "tool"];
const ROOMY = { chars: 2400, lines: 40 };
const TIGHT = { chars: 420, lines: 9 };
const LONG_SYSTEM_CHARS = 300;
const MAX_MARKS = 200;

// `id` is unique in the page. `tags` go beside the speaker's name, and `below` under the words.
export function messageBlock(message, id, { name, tags, below, style = "" } = {}) {
  const role = ROLES.includes(message.role) ? message.role : "system";
  const draw = () =>
    message.parts.filter((part) => part.text !== "").map((part) => partOf(part, role));
  const words = message.parts.map((part) => part.text ?? "").join(" ");
  if (role === "system" && words.length > LONG_SYSTEM_CHARS && !style && !isSought(words)) {
    const summary = [
      h("span.who", message.role),
      h("span.gist", words.slice(0, LONG_SYSTEM_CHARS)),
    ];
    return h("article.message.system", { id }, fold(`${id}-all`, summary, draw));
  }
  const parts = draw();
  const calls = (message.calls ?? []).map(callOf);
  const thought =
    message.reasoning && fold(`${id}-reasoning`, "Reasoning", () => prose(message.reasoning));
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
  return role === "tool" ? code(text, TIGHT) : prose(text);
}

function callOf(call) {
  return h("div.call", h("b", icon("tool"), marked(call.name)), code(call.arguments));
}

export function code(text, size = ROOMY) {
  return shortened(h("div.code"), indented(text), size, marked);
}

// Fenced code gets its own type. Nothing else of Markdown is interpreted.
export function prose(text) {
  const pieces = (shown) =>
    shown
      .split(/^(```.*\n[^]*?^```)$\n?/m)
      .map((piece, at) => (at % 2 ? h("div.code", marked(piece)) : marked(piece)));
  return shortened(h("div.prose", { dir: "auto" }), text, ROOMY, pieces);
}

function shortened(element, text, size, draw) {
  const start = text.slice(0, size.chars).split("\n", size.lines).join("\n");
  if (text.length < start.length + 80 || isSought(text)) return put(element, draw(text));
  const more = h(
    "button.more",
    { onclick: () => put(element, draw(text)) },
    `Show all ${count(text.length)} characters`,
  );
  return put(element, draw(`${start}… `), more);
}

function isSought(text) {
  const { q } = route();
  return Boolean(q) && text.toLowerCase().includes(q.toLowerCase());
}

function marked(text) {
  const { q } = route();
  if (!q) return text;
  const pieces = text.split(new RegExp(`(${q.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&")})`, "i"));
  const early = pieces
    .slice(0, 2 * MAX_MARKS)
    .map((piece, at) => (at % 2 ? h("mark", piece) : piece));
  return [early, pieces.slice(2 * MAX_MARKS).join("")];
}
