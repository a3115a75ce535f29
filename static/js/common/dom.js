// DOM helpers shared by all pages.

const TOAST_DURATION_MS = 8000;
const OBJECT_URL_LIFETIME_MS = 10000;

export const getElement = (id) => document.getElementById(id);

/** Creates an element. String children become text nodes, so they are never parsed as HTML. */
export function createElement(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

/** Returns the value that the template serialized into the JSON script element `id`. */
export const readPageData = (id) => JSON.parse(getElement(id).textContent);

/** Returns the value of the CSS custom property `name` in the current theme. */
export const getCssValue = (name) => getComputedStyle(document.documentElement).getPropertyValue(name).trim();

/** Calls `listener(files)` for each selection in a file input, including one made before the script loaded. */
export function addFileListener(input, listener) {
  const consumeSelection = () => {
    const files = [...input.files];
    input.value = "";
    if (files.length) listener(files);
  };
  input.addEventListener("change", consumeSelection);
  consumeSelection();
}

/** Shows a temporary notification. `level` is "error", "warning" or "success". */
export function showToast(message, level = "error") {
  const toast = createElement("div", { class: `notice ${level}` }, message);
  document.querySelector(".toasts").append(toast);
  setTimeout(() => toast.remove(), TOAST_DURATION_MS);
}

export function downloadBlob(blob, filename) {
  const href = URL.createObjectURL(blob);
  createElement("a", { href, download: filename }).click();
  setTimeout(() => URL.revokeObjectURL(href), OBJECT_URL_LIFETIME_MS);
}

/** Returns -1 for the left arrow key, 1 for the right one, and 0 for other keys and for browser history shortcuts. */
export function getArrowStep({ key, altKey, metaKey }) {
  if (altKey || metaKey) return 0;
  return { ArrowLeft: -1, ArrowRight: 1 }[key] ?? 0;
}
