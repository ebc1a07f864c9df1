// Keyboard shortcuts. Each presses a control of the page, which Tab and Enter reach too.

import { h, icon } from "./dom.js";

const HELP = [
  [["1", "2", "…"], "Go to a view"],
  [["/"], "Search the episodes"],
  [["j", "k"], "Next and previous episode"],
  [["Enter"], "Open it"],
  [["[", "]"], "Previous and next page"],
  [["m"], "Transcript, or what the model saw"],
  [["Esc"], "Back to the list"],
  [["←", "→"], "Read a chart that has the focus"],
  [["t"], "Dark or light"],
  [["?"], "This list"],
];

const find = (selector) => document.querySelector(selector);
const press = (selector) => () => find(selector)?.click();

const ACTIONS = {
  "/": () => find("#search")?.focus(),
  j: () => step(1, "#next"),
  k: () => step(-1, "#previous"),
  "[": press("#page-left"),
  "]": press("#page-right"),
  m: press(".sides a:not([aria-current])"),
  Escape: press("#back"),
  t: press("#theme"),
  "?": showKeys,
};

function step(by, button) {
  const rows = [...document.querySelectorAll("a.opens")];
  if (!rows.length) return press(button)();
  rows[Math.max(0, Math.min(rows.length - 1, rows.indexOf(document.activeElement) + by))].focus();
}

export function onKey(event) {
  if (event.metaKey || (event.ctrlKey && !event.altKey) || event.isComposing || find("dialog"))
    return;
  if (event.target.matches("input[type=search], select")) {
    const leaves =
      event.key === "Escape" || (event.key === "Enter" && event.target.id === "search");
    if (leaves) (event.preventDefault(), find("#view").focus({ preventScroll: true }));
    return;
  }
  const tab = /^[1-9]$/.test(event.key) && !event.altKey && press(`#tab-${event.key}`);
  const action = tab || ACTIONS[event.key];
  if (action) (event.preventDefault(), action());
}

export function showKeys() {
  const close = () => dialog.close();
  const dialog = h(
    "dialog",
    { "aria-label": "Keyboard shortcuts", onclose: () => dialog.remove() },
    h(
      "header",
      h("h2", "Keyboard"),
      h("button.button.square.quiet", { onclick: close, "aria-label": "Close" }, icon("close")),
    ),
    h(
      "dl",
      HELP.map(([keys, text]) =>
        h(
          "div",
          h("dd", text),
          h(
            "dt",
            keys.map((key) => h("kbd", key)),
          ),
        ),
      ),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
}
