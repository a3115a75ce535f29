// Maps key presses to the editor's actions.

const ACTION_BY_KEY = {
  enter: "done",
  n: "skip",
  p: "previous",
  delete: "remove",
  backspace: "remove",
  escape: "deselect",
  b: "add",
  d: "difficult",
  x: "exclude",
  u: "unlabel",
  a: "accept",
  k: "keep",
  s: "suggest",
  t: "train",
  h: "captions",
  r: "rename",
  "/": "find",
  "?": "help",
};
const DIRECTION_BY_KEY = { arrowleft: [-1, 0], arrowright: [1, 0], arrowup: [0, -1], arrowdown: [0, 1] };

/** Returns {action, argument} for a keydown event, or null if the key is left to the browser or the viewer. */
export function resolveShortcut(event, { hasSelection, isZoomed }) {
  const key = event.key.toLowerCase();
  if (event.altKey) return null;
  if (event.ctrlKey || event.metaKey) {
    if (key === "z") return { action: event.shiftKey ? "redo" : "undo" };
    return key === "y" ? { action: "redo" } : null;
  }
  // A held Enter key must not confirm one image after another, and on a link or button Enter activates it.
  if (key === "enter" && (event.repeat || event.target.closest("a, button"))) return null;
  if (/^[1-9]$/.test(key)) return { action: "selectClass", argument: Number(key) - 1 };
  const direction = DIRECTION_BY_KEY[key];
  if (direction && hasSelection) {
    return { action: "nudge", argument: { direction, resize: event.shiftKey, coalesce: event.repeat } };
  }
  if (direction?.[0] && !isZoomed) return { action: direction[0] < 0 ? "previous" : "skip" };
  return key in ACTION_BY_KEY ? { action: ACTION_BY_KEY[key] } : null;
}
