// Renders one run's result for one image in the error browser.
import { createElement } from "../common/dom.js";
import { VERDICT_COLORS } from "../viewer/draw-boxes.js";
import { ViewSettings } from "../viewer/viewer.js";
import { createSceneItems, groupSelectableItems } from "./findings.js";

const MAX_CHIPS = 60;
const PREVIEW_SIDE_PX = 1600;

/** Creates one chip for `items`, which have the same text. Each click zooms to the next of them. */
function createFindingChip(items, viewer) {
  const [{ marked, verdict, text, detail = "" }] = items;
  const chip = createElement(
    "button",
    { type: "button", class: marked ? "chip marked" : "chip", style: `--color: ${VERDICT_COLORS[verdict]}` },
    createElement("span", { class: "swatch" }),
    text,
    createElement("span", { class: "muted" }, items.length > 1 ? ` × ${items.length}` : detail),
  );
  let index = 0;
  let clickCount = 0;
  for (const type of ["pointerenter", "focus"]) chip.addEventListener(type, () => viewer.setHovered(items[index]));
  for (const type of ["pointerleave", "blur"]) chip.addEventListener(type, () => viewer.setHovered(null));
  chip.addEventListener("click", () => {
    index = clickCount++ % items.length;
    viewer.setHovered(items[index]);
    viewer.zoomTo(items[index].box);
  });
  return chip;
}

function formatOverflowNote(itemCount) {
  if (itemCount === 0) return "No boxes at these settings";
  return itemCount > MAX_CHIPS ? `and ${(itemCount - MAX_CHIPS).toLocaleString()} more` : "";
}

/** Renders `scene` into `pane`, a `.side` element. `errorTitles` maps each error kind to its display name. */
export function renderScene(pane, scene, filters, errorTitles) {
  const { src, width, height, file } = scene;
  const boxes = createSceneItems(scene, filters, errorTitles);
  const viewer = pane.querySelector("box-viewer");
  if (viewer.settings.colorBy !== "verdict") viewer.settings = new ViewSettings({ colorBy: "verdict" });
  viewer.showScene({ src: `${src}&size=${PREVIEW_SIDE_PX}`, full: src, width, height, alt: file, boxes });

  const groups = groupSelectableItems(boxes);
  const chips = groups.slice(0, MAX_CHIPS).map((items) => createFindingChip(items, viewer));
  const note = createElement("span", { class: "help" }, formatOverflowNote(groups.length));
  pane.querySelector(".findings").replaceChildren(...chips, note);
}
