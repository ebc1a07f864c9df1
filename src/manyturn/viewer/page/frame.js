// The bar at the top: which run, which view, and whether it is being written.

import { saved } from "./data.js";
import { h, icon, put } from "./dom.js";
import { showKeys } from "./keys.js";
import { go, link } from "./route.js";
import { switchTheme } from "./theme.js";

const FOLDER_TABS = {
  "held-out.db": [
    ["overview", "Before and after"],
    ["episodes", "Held-out episodes"],
  ],
  "rollouts.db": [["episodes", "Rollouts"]],
  "teacher.db": [["episodes", "Teacher's episodes"]],
  "held-out-steps.db": [["episodes", "Checks along the way"]],
};

// The first is where a source opens.
export function tabsOf({ name, training, runs }) {
  if (!training) {
    return [
      { view: "overview", run: name, text: "Overview" },
      { view: "episodes", run: name, text: "Episodes" },
    ];
  }
  const inner = runs.flatMap((run) =>
    FOLDER_TABS[run.split("/").at(-1)].map(([view, text]) => ({ view, run, text })),
  );
  return [{ view: "training", run: name, text: "Training" }, ...inner];
}

export function isAt(tab, { view, run }) {
  return tab.run === run && tab.view === (view === "task" ? "episodes" : view);
}

export function drawFrame(sources, source, place) {
  const tabs = tabsOf(source).map(({ text, ...to }, at) => {
    const current = isAt(to, place);
    return h("a", { id: `tab-${at + 1}`, href: link(to), "aria-current": current && "page" }, text);
  });
  const tool = (id, name, onclick) =>
    h("button.button.square.quiet", { id, onclick, "aria-label": name, title: name }, icon(id));
  put(
    document.getElementById("top"),
    h("span.brand", icon("logo"), h("b", "manyturn")),
    chooser(sources, source),
    h("nav.tabs", { "aria-label": "Views" }, tabs),
    h(
      "div.tools",
      saved ? h("span.badge", "saved copy") : source.live && h("span.badge.good.live", "live"),
      tool("keys", "Keyboard shortcuts", showKeys),
      tool("theme", "Switch between dark and light", switchTheme),
    ),
  );
}

function chooser(sources, source) {
  if (sources.length === 1) return h("span.source", source.name);
  const onchange = ({ target }) => {
    const { view, run } = tabsOf(sources[target.selectedIndex])[0];
    go({ view, run });
  };
  const options = sources.map((each) => h("option", { selected: each === source }, each.name));
  return h("select.source", { id: "source", "aria-label": "Run", onchange }, options);
}

export function notify(text) {
  const element = document.getElementById("notice");
  if (element.textContent !== text) put(element, text);
}
