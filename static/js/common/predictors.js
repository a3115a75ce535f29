// The highlighted predictor, which all charts, tables and overlays of a page share.
import { createElement } from "./dom.js";
import { getPaletteColor } from "./palette.js";
import { getUrlIndex, setUrlParams } from "./url.js";

let highlightedPredictor = getUrlIndex("highlight");

export const formatPredictorName = (index) => `P${index}`;

/** Returns the index of the highlighted predictor, or null. */
export const getHighlightedPredictor = () => highlightedPredictor;

/** Returns whether a predictor other than `index` is highlighted. */
export const isDimmed = (index) => highlightedPredictor !== null && highlightedPredictor !== index;

/** Highlights a predictor, or clears the highlight if it is already on `index`. Dispatches `highlightchange`. */
export function toggleHighlight(index) {
  highlightedPredictor = index === highlightedPredictor ? null : index;
  setUrlParams({ highlight: highlightedPredictor });
  paintPredictors();
  document.dispatchEvent(new Event("highlightchange"));
}

/** Creates the button that toggles a predictor's highlight. Call `paintPredictors` after inserting it. */
export function createPredictorChip(index) {
  const attributes = { type: "button", class: "chip", "data-predictor": index };
  return createElement("button", attributes, createElement("span", { class: "swatch" }), formatPredictorName(index));
}

/** Sets `--color` on every `[data-predictor]` and `[data-color]` element, and adds the highlight to tab links. */
export function paintPredictors() {
  for (const node of document.querySelectorAll("[data-predictor], [data-color]")) {
    const index = Number(node.dataset.predictor ?? node.dataset.color);
    node.style.setProperty("--color", getPaletteColor(index));
    if (!("predictor" in node.dataset)) continue;
    node.classList.toggle("dimmed", isDimmed(index));
    if (node.matches("button")) node.setAttribute("aria-pressed", index === highlightedPredictor);
  }
  for (const link of document.querySelectorAll(".tabs a")) {
    const url = new URL(link.href);
    if (highlightedPredictor === null) url.searchParams.delete("highlight");
    else url.searchParams.set("highlight", highlightedPredictor);
    link.href = url;
  }
}

document.addEventListener("click", ({ target }) => {
  const node = target.closest("[data-predictor]");
  if (node && !target.closest("a")) toggleHighlight(Number(node.dataset.predictor));
});
