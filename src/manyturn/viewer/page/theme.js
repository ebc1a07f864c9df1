// Dark or light: as the system has it, until the reader chooses.

const KEY = "manyturn-theme";
const { dataset } = document.documentElement;

export function restoreTheme() {
  try {
    dataset.theme = localStorage.getItem(KEY) ?? "";
  } catch {
    // A browser may refuse storage to a saved file.
  }
}

export function switchTheme() {
  const dark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.setItem(KEY, dataset.theme);
  } catch {
    // Then the choice lasts until the page closes.
  }
}
