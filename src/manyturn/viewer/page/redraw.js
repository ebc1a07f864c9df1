// Drawing the page anew without taking the reader's place from them.

// Whether a redraw would spoil a click, a selection, a recording that plays, or an open menu.
export function isBusy() {
  const menu = CSS.supports("selector(:open)") && document.querySelector("select:open");
  const playing = [...document.querySelectorAll("audio")].some((audio) => !audio.paused);
  return (
    Boolean(menu || document.querySelector("main:active")) || playing || !getSelection().isCollapsed
  );
}

// Runs `draw`, and then restores by id the focus, what was being typed, and what was unfolded.
export function keepingPlace(draw) {
  const focused = document.activeElement;
  const folds = [...document.querySelectorAll("details[id]")].map(({ id, open }) => [id, open]);
  const { value, selectionStart, selectionEnd } = focused;
  draw();
  for (const [id, open] of folds) {
    const fold = document.getElementById(id);
    if (fold) fold.open = open;
    if (fold?.open) fold.dispatchEvent(new Event("toggle"));
  }
  const again = !focused.isConnected && document.getElementById(focused.id);
  if (!again) return;
  again.focus({ preventScroll: true });
  if (again.type === "search") {
    again.value = value;
    again.setSelectionRange(selectionStart, selectionEnd);
  }
}
