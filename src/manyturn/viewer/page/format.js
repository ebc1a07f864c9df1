// Numbers as the reports write them. Scores are in points, from 0 to 100.

export const MISSING = "–";

const LOCALE = "en-US";
const whole = new Intl.NumberFormat(LOCALE, { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat(LOCALE, { notation: "compact", maximumSignificantDigits: 3 });

function known(format) {
  return (value) => (value === null || value === undefined ? MISSING : format(value));
}

function minus(text) {
  return text.replace(/^-(?=[0.]*$)/, "").replace(/^-/, "−");
}

export const count = known((value) => whole.format(value));
export const points = known((value) => minus((100 * value).toFixed(1)));
export const percent = known((value) => `${Math.round(100 * value)}%`);
export const dollars = known(
  (value) => `$${value >= 1 ? value.toFixed(2) : +value.toPrecision(2)}`,
);
export const seconds = known((value) => `${value.toFixed(value < 10 ? 2 : 0)} s`);

export const number = known((value) => {
  const tiny = value && Math.abs(value) < 1e-3;
  return minus(tiny ? value.toExponential(1).replace(".0e", "e") : short.format(value));
});

export function signed(value, format = number) {
  return (value > 0 ? "+" : "") + format(value);
}

export function span(interval, format = points) {
  return interval ? interval.map((end) => format(end)).join(" to ") : MISSING;
}

export function counted(amount, noun, plural = `${noun}s`) {
  return `${count(amount)} ${amount === 1 ? noun : plural}`;
}

// So that a command can be pasted, whatever a file is called.
export function shellWord(text) {
  return /^[\w.,+=:@-]+$/.test(text) ? text : `'${text.replaceAll("'", `'"'"'`)}'`;
}

export function sum(values) {
  return values.reduce((total, value) => total + value, 0);
}

// Indents long JSON token by token, since parsing it would round numbers. Other text is kept.
export function indented(text) {
  if (text.length < 72 || !/^\s*[[{]/.test(text)) return text;
  try {
    JSON.parse(text);
  } catch {
    return text;
  }
  let depth = 0;
  const line = () => `\n${"  ".repeat(Math.min(depth, 20))}`;
  return text.replace(/"[^"\\]*(?:\\.[^"\\]*)*"|\{\s*\}|\[\s*\]|[[\]{},:]|\s+/g, (token) => {
    if (token === "{" || token === "[") return ((depth += 1), token + line());
    if (token === "}" || token === "]") return ((depth -= 1), line() + token);
    return { ",": `,${line()}`, ":": ": " }[token] ?? token.trim();
  });
}
