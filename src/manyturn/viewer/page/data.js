// Where the figures come from: the server, or what a saved file holds.

const held = document.getElementById("saved").textContent;
export const saved = held ? JSON.parse(held) : null;

const remembered = new Map();

async function ask(what, query = []) {
  let response;
  try {
    response = await fetch(`api/${what}?${new URLSearchParams(query)}`);
  } catch {
    throw new Error("The server does not answer. Start it again with: manyturn view");
  }
  const body = await response.json().catch(() => ({}));
  if (!response.ok) throw new Error(body.error ?? `The server failed (${response.status}).`);
  return body;
}

// Keeps the latest answer of each kind for each run, until `forget`.
function once(what, run, detail, load) {
  const name = `${what} ${run}`;
  if (remembered.get(name)?.detail !== detail) {
    const answer = Promise.resolve().then(load);
    answer.catch(() => remembered.delete(name));
    remembered.set(name, { detail, answer });
  }
  return remembered.get(name).answer;
}

export function forget() {
  remembered.clear();
}

export async function sources() {
  return (saved ?? (await ask("state"))).sources;
}

export function overview(run) {
  return once("overview", run, "", () => saved?.runs[run].overview ?? ask("overview", { run }));
}

// The first figures of the overview, which a large run gives sooner than the rest.
export function glance(run) {
  return saved ? overview(run) : ask("glance", { run });
}

export function training(run) {
  return once("training", run, "", () => saved?.training ?? ask("training", { run }));
}

export function listing(run) {
  return once("listing", run, "", async () => {
    const found = saved?.runs[run].listing ?? (await ask("listing", { run }));
    return { ...found, rows: found.rows.map(namedRow) };
  });
}

function namedRow([key, task, arm, repeat, outcome, score, turns, tokens, ending, kind, blamed]) {
  const branch = key.includes(":") ? key.slice(key.indexOf(":") + 1) : "";
  return { key, task, arm, repeat, branch, outcome, score, turns, tokens, ending, kind, blamed };
}

function byKey(what, run, keys, fromSaved) {
  return once(what, run, keys.join(" "), () =>
    saved
      ? keys.map((key) => fromSaved(saved.runs[run].episodes[key]))
      : ask(what, [["run", run], ...keys.map((key) => ["key", key])]),
  );
}

export function episodes(run, keys) {
  return byKey("episodes", run, keys, (episode) => episode);
}

export function previews(run, keys) {
  return byKey("previews", run, keys, (episode) => episode.preview);
}

// The keys of the episodes whose transcript holds the words.
export function search(run, q) {
  return once("search", run, q, async () => {
    if (!saved) return new Set(await ask("search", { run, q }));
    const words = q.toLowerCase();
    const says = (message) => textsOf(message).some((text) => text?.toLowerCase().includes(words));
    const all = Object.entries(saved.runs[run].episodes);
    const found = all.filter(([, { messages, said }]) => messages.slice(0, said).some(says));
    return new Set(found.map(([key]) => key));
  });
}

function textsOf({ parts, reasoning, calls = [] }) {
  const called = calls.flatMap((call) => [call.name, call.arguments]);
  return [...parts.map((part) => part.text), reasoning, ...called];
}
