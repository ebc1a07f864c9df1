// Saving the listed episodes as a table, in which no text becomes a formula.

import { h } from "./dom.js";

const COLUMNS = [
  "task",
  "arm",
  "repeat",
  "branch",
  "outcome",
  "score",
  "turns",
  "tokens",
  "ending",
  "kind",
];

function cell(value) {
  if (typeof value !== "string") return value ?? "";
  const text = /^\s*[=+\-@]/.test(value) ? `'${value}` : value;
  return `"${text.replaceAll('"', '""')}"`;
}

export function saveCsv(rows, arms) {
  const values = (row) =>
    COLUMNS.map((name) => cell(name === "arm" ? arms[row.arm].label : row[name]));
  const lines = [COLUMNS, ...rows.map(values)].map((cells) => `${cells.join(",")}\r\n`);
  const href = URL.createObjectURL(new Blob(["\ufeff", ...lines], { type: "text/csv" }));
  h("a", { href, download: "episodes.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
