// Which episodes an address asks for, and in what order.

import { listing, search } from "./data.js";

const SORTS = {
  task: (row) => row.task,
  arm: (row) => row.arm,
  score: (row) => row.score,
  turns: (row) => row.turns,
  tokens: (row) => row.tokens,
};
const byName = new Intl.Collator("en", { numeric: true }).compare;

// The part of an address that a task's page carries along, to find its way back.
export function filtersOf({ run, q, arm, step, outcome, kind, sort }) {
  return { run, q, arm, step, outcome, kind, sort };
}

// `matching` heeds every filter but the outcome, so that each outcome can show its count.
export async function chosen({ run, q, arm, step, outcome, kind, sort = "" }) {
  const [all, saying] = await Promise.all([listing(run), q ? search(run, q) : null]);
  const words = q?.toLowerCase();
  const wanted = all.arms.map(
    (each) => (!arm || each.id === arm) && (!step || stepOf(each) === step),
  );
  const matching = all.rows.filter(
    (row) =>
      wanted[row.arm] &&
      (!kind || row.kind === kind) &&
      (!q || saying.has(row.key) || row.task.toLowerCase().includes(words)),
  );
  const rows = matching.filter((row) => !outcome || row.outcome === outcome);
  const column = sort.replace(/^-/, "");
  if (Object.hasOwn(SORTS, column)) rows.sort(ordering(SORTS[column], column === sort ? 1 : -1));
  return { all, matching, rows };
}

// What is unknown comes last, either way.
function ordering(valueOf, direction) {
  return (one, other) => {
    const [a, b] = [valueOf(one), valueOf(other)];
    if (a === null || b === null) return (a === null) - (b === null);
    return direction * (typeof a === "string" ? byName(a, b) : a - b);
  };
}

// The step of training that an arm is of, if it is of one.
export function stepOf({ model }) {
  return /^step (\d+)$/.exec(model)?.[1];
}

// What sets an episode apart from the others of its task and arm.
export function variant({ repeat, branch }) {
  const side = /^pair-.*\/(chosen|rejected)$/.exec(branch)?.[1];
  return (
    side ??
    [repeat ? `repeat ${repeat}` : "", branch && `fork ${branch}`].filter(Boolean).join(", ")
  );
}
