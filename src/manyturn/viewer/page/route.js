// All that chooses a view is in the address, as `#/episodes?run=run.db&outcome=failed`.

export function route() {
  const [, view, query] = /^#?\/?([^?]*)\??(.*)$/s.exec(location.hash);
  return { ...Object.fromEntries(new URLSearchParams(query)), view };
}

export function link({ view, ...rest }) {
  const given = Object.entries(rest).filter(([, value]) => (value ?? "") !== "");
  return `#/${view}${given.length ? `?${new URLSearchParams(given)}` : ""}`;
}

export function go(place, { replace = false } = {}) {
  if (replace) location.replace(link(place));
  else location.hash = link(place);
}
