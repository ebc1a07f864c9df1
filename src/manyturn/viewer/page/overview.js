// A run's first page: the finding, then the evidence for it.

import { glance, overview } from "./data.js";
import { h, icon } from "./dom.js";
import { armsCard, contrastsCard } from "./forest.js";
import { MISSING, count, dollars, number, percent, shellWord, sum } from "./format.js";
import { legend, plot } from "./plot.js";
import { link } from "./route.js";
import { costCard } from "./scatter.js";
import { card, color, fold, headline, stat, tiles } from "./widgets.js";

export const overviewView = { load, draw };

const SHOWN_NOTES = 2;
const PATIENCE_MS = 200;
const NOTHING_YET = { caveats: [], kinds: [], charts: [], tables: [] };

async function load({ run }, following) {
  const pending = overview(run);
  const slow = new Promise((resolve) => setTimeout(resolve, PATIENCE_MS));
  const early = async () => ({ ...NOTHING_YET, ...(await glance(run)), pending });
  const whole = await (following ? pending : Promise.race([pending, slow]));
  return whole ?? Promise.race([pending, early()]);
}

function draw(found, { run }) {
  const { arms, example } = found;
  const scored = arms.some((arm) => arm.episodes);
  const twin = example && { view: "task", run, ...example, arms: example.arms.join(",") };
  const actions = [
    twin && h("a.button.primary", { href: link(twin) }, "Read a failure", icon("arrow")),
    h(
      twin || found.pending ? "a.button" : "a.button.primary",
      { href: link({ view: "episodes", run }) },
      "Browse episodes",
    ),
  ];
  return h(
    "div.page",
    h(
      "section.hero",
      h("div", headline(found.headline), h("div.actions", actions)),
      arms.length > 0 && totals(found),
    ),
    found.caveats.length > 0 && notes(found.caveats),
    scored &&
      h(
        "div.duo",
        h("div.stack", armsCard(arms, run), contrastsCard(found.contrasts, arms)),
        costCard(arms),
      ),
    found.pending ? h("div.skeleton", h("i")) : kindsCard(found, run),
    found.charts.length > 0 && [
      h("h2.section", "Along the conversation"),
      found.charted_arms < arms.length &&
        h("p.remark", `These are the first ${found.charted_arms} arms.`),
      found.remarks.map((text) => h("p.remark", text)),
      tiles(found.charts.map((chart) => chartCard(chart, arms))),
    ],
    found.tables.length > 0 &&
      card(
        "Further figures",
        "As the report prints them",
        h("div.tables", found.tables.map(plainTable)),
      ),
  );
}

function notes(caveats) {
  const note = (text) => h("p", icon("note"), h("span", text));
  const room = caveats.length > SHOWN_NOTES + 1 ? SHOWN_NOTES : caveats.length;
  const rest = caveats.slice(room);
  const more = rest.length > 0 && fold("notes", `${rest.length} more notes`, () => rest.map(note));
  return h("aside.notes", caveats.slice(0, room).map(note), more);
}

function totals({ arms, tasks }) {
  const total = (name) =>
    arms.some((arm) => arm.ran && arm[name] === null) ? null : sum(arms.map((arm) => arm[name]));
  const [ran, waiting, errors, cost] = ["ran", "not_run", "errors", "cost_usd"].map(total);
  const [read, written] = [total("prompt_tokens"), total("completion_tokens")];
  const progress =
    waiting > 0 &&
    h("progress", { value: ran, max: ran + waiting, "aria-label": "Episodes played" });
  return h(
    "dl.stats",
    stat("Tasks", count(tasks)),
    stat("Episodes", count(ran), waiting > 0 && `of ${count(ran + waiting)}`, progress),
    stat("Tokens", read === null ? MISSING : number(read + written), cost ? dollars(cost) : ""),
    stat("Errors", count(errors)),
  );
}

function kindsCard({ kinds, arms }, run) {
  const title = "Kinds of failure";
  const failures = sum(arms.map((arm) => arm.episodes - arm.passed));
  if (!kinds.length) {
    const hint = [
      "To find the turn where each failure began, and its kind: ",
      h("code", `manyturn blame ${shellWord(run)}`),
    ];
    return failures > 0 && !run.includes("/") && h("p.hint", hint);
  }
  const rows = kinds.map((each) => {
    const parts = arms.map(({ id, label }, index) => {
      const episodes = each.by_arm[id] ?? 0;
      const look = { "--paint": color(index), "--share": episodes / kinds[0].episodes };
      return episodes > 0 && h("i", { ...look, title: `${label}: ${count(episodes)}` });
    });
    return h(
      "tr",
      h("th", h("a", { href: link({ view: "episodes", run, kind: each.kind }) }, each.title)),
      h("td.figure", h("b", count(each.episodes)), h("small", percent(each.share))),
      h("td.wide", h("span.stacked", parts)),
      h("td.remedy", each.remedy),
    );
  });
  const head = h(
    "tr",
    h("th", "Kind"),
    h("th.figure", "Episodes"),
    h("th.wide", "By arm"),
    h("th.remedy", "Try"),
  );
  const table = h("table.forest.kinds", h("thead", head), h("tbody", rows));
  const blamed = arms
    .map(({ id, label }, index) => id in kinds[0].by_arm && { name: label, paint: color(index) })
    .filter(Boolean);
  return card(
    title,
    `Found by replaying ${count(sum(kinds.map((each) => each.episodes)))} of the ${count(failures)} failures`,
    h("div.scrolls", table),
    legend(blamed),
  );
}

function chartCard(chart, arms) {
  const series = chart.series.map(({ arm, points }) => ({
    points,
    name: arms[arm].label,
    paint: color(arm),
  }));
  return card(
    chart.title,
    chart.note,
    plot({ ...chart, series, fromZero: true }),
    legend(series, chart.axis),
  );
}

function plainTable({ header, rows }) {
  const line = (cells, tag) =>
    h(
      "tr",
      cells.map((cell, at) => h(at ? `${tag}.figure` : "th", cell)),
    );
  return h(
    "div.scrolls",
    h(
      "table.plain",
      h("thead", line(header, "th")),
      h(
        "tbody",
        rows.map((row) => line(row, "td")),
      ),
    ),
  );
}
