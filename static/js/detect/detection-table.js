// The table of the visible detections on the Detect page.
import { createElement, getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";
import { getClassColor } from "../common/palette.js";
import { createPredictorChip, paintPredictors } from "../common/predictors.js";

const MAX_ROWS = 200;

const createNoteRow = (text) => createElement("tr", {}, createElement("td", { colspan: 3, class: "muted" }, text));

function createDetectionRow(item, viewer) {
  const style = `--color: ${getClassColor(item.label, viewer.settings.classes)}`;
  const row = createElement(
    "tr",
    { class: item === viewer.selected ? "picked" : "" },
    createElement("th", { scope: "row" }, createElement("span", { class: "swatch", style }), item.label),
    createElement("td", { class: "num" }, item.score.toFixed(2)),
    createElement("td", { class: "num" }, createPredictorChip(item.predictor)),
  );
  row.addEventListener("pointerenter", () => viewer.setHovered(item));
  row.addEventListener("pointerleave", () => viewer.setHovered(null));
  return row;
}

export function renderDetectionTable(viewer, { isTilingSuggested }) {
  const detections = viewer.visibleBoxes;
  const rows = detections.slice(0, MAX_ROWS).map((item) => createDetectionRow(item, viewer));
  if (detections.length > MAX_ROWS) {
    const omittedCount = (detections.length - MAX_ROWS).toLocaleString();
    rows.push(createNoteRow(`And ${omittedCount} more, all on the image and in the JSON.`));
  }
  if (!detections.length && viewer.scene.boxes.length) {
    const advice = isTilingSuggested
      ? "Tile this image to find small objects."
      : "Lower the score to see less certain ones.";
    rows.push(createNoteRow(`None pass the filters. ${advice}`));
  }
  getElement("found-count").textContent = formatCount(detections.length, "detection");
  getElement("found").replaceChildren(...rows);
  paintPredictors();
}
