// Shows the view that the address names, and follows the runs as they change.

import { forget, saved, sources } from "./data.js";
import { h, put } from "./dom.js";
import { episodesView } from "./episodes.js";
import { drawFrame, isAt, notify, tabsOf } from "./frame.js";
import { onKey } from "./keys.js";
import { overviewView } from "./overview.js";
import { isBusy, keepingPlace } from "./redraw.js";
import { route } from "./route.js";
import { taskView } from "./task.js";
import { restoreTheme } from "./theme.js";
import { trainingView } from "./training.js";
import { empty } from "./widgets.js";

const VIEWS = {
  overview: overviewView,
  episodes: episodesView,
  task: taskView,
  training: trainingView,
};
const POLL_MS = 1500;
const main = document.getElementById("view");

let known = [];
let latest = 0;
let last = {};

// The address with its gaps filled, and the source that it is about.
function locate() {
  const asked = route();
  const owns = ({ name, runs }) => name === asked.run || runs.includes(asked.run);
  const source = known.find(owns) ?? known[0];
  const home = tabsOf(source)[0];
  const place = { ...asked, view: asked.view || home.view, run: asked.run ?? home.run };
  const view = tabsOf(source).some((tab) => isAt(tab, place)) && VIEWS[place.view];
  return { source, place, view };
}

async function show({ following = false } = {}) {
  const turn = (latest += 1);
  const { source, place, view } = locate();
  keepingPlace(() => drawFrame(known, source, place));
  document.title = `${source.name} · ${place.view} · manyturn`;
  if (!following) main.setAttribute("aria-busy", "true");
  let content, same;
  try {
    if (!view)
      throw new Error("This address names a run or a view that is not here. Choose one above.");
    const data = await view.load(place, following);
    const again = () => turn === latest && show({ following: true });
    data?.pending?.then(again, again);
    same = data?.same && location.hash + data.same;
    if (turn !== latest) return;
    content = following && same && same === last.same ? null : view.draw(data, place, source);
  } catch (error) {
    if (turn !== latest) return;
    content = empty("This cannot be shown", error.message);
  }
  if (content) keepingPlace(() => put(main, content));
  main.removeAttribute("aria-busy");
  arrive(place, same);
}

// A new page starts at its top, and the list returns to the episode that was open.
function arrive(place, same) {
  const spot = [place.view, place.run, place.page, place.episode].join();
  if (spot !== last.spot) {
    scrollTo(0, 0);
    if (place.view === "episodes" && place.run === last.run)
      document.getElementById(`row-${last.episode}`)?.focus();
  }
  last = { spot, same, run: place.run, episode: place.episode };
}

async function follow() {
  const started = performance.now();
  try {
    const now = document.hidden && known.length ? known : await sources();
    notify(saved?.left_out ?? "");
    if (JSON.stringify(now) !== JSON.stringify(known) && !isBusy()) {
      const following = known.length > 0;
      const stamp = following && locate().source.stamp;
      const others = now.some((each, at) => each.stamp !== known[at]?.stamp);
      known = now;
      if (others) forget();
      if (stamp === locate().source.stamp)
        keepingPlace(() => drawFrame(known, locate().source, locate().place));
      else await show({ following });
    }
  } catch (error) {
    notify(error.message);
  }
  // A large run is read less often, so that watching it does not slow it down.
  if (!saved) setTimeout(follow, Math.max(POLL_MS, 4 * (performance.now() - started)));
}

restoreTheme();
put(main, h("div.page.skeleton", { "aria-label": "Loading" }, h("i"), h("i"), h("i")));
addEventListener("hashchange", () => known.length && show());
addEventListener("keydown", onKey);
follow();
