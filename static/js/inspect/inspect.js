// The Inspect page: a dataset image's layers, and how one of its ground-truth boxes is matched.
import { drawChart } from "../charts/charts.js";
import { createElement, getArrowStep, getElement, readPageData } from "../common/dom.js";
import { fetchJson } from "../common/http.js";
import { getPaletteColor } from "../common/palette.js";
import { createPredictorChip, formatPredictorName, isDimmed, paintPredictors } from "../common/predictors.js";
import { getUrlParam, setUrlParams } from "../common/url.js";
import { ViewerControls } from "../viewer/controls.js";
import { ViewSettings } from "../viewer/viewer.js";

const PREVIEW_SIDE_PX = 1600;

const { image, urls, layers: layerTitles, tiled: isTiled } = readPageData("inspect-data");
const form = getElement("matching"); // null if the image has no ground-truth boxes
const errorNotice = getElement("error");
const settings = new ViewSettings({ colorBy: "predictor", layers: form ? ["match"] : [] });
const viewer = Object.assign(getElement("viewer"), { settings });
const truthItems = image.truths.map((truth) => ({ ...truth, dashed: true, hideCaption: true, color: "#ffffff" }));

let modelLayers = [];
let match = null;
let isLoadingMatch = false;

const formatPercent = (fraction) => `${(100 * fraction).toFixed(1)}%`;

function showError(error) {
  errorNotice.textContent = error.message;
  errorNotice.hidden = false;
  viewer.ariaBusy = false;
  if (!match) getElement("candidates-table")?.replaceChildren();
}

function renderViewer() {
  const candidates = match && settings.layers.includes("match") ? match.predictors : [];
  const maxShare = Math.max(...candidates.map(({ share }) => share));
  // The candidates are modified in place, because the table's rows refer to them for hovering.
  for (const candidate of candidates) {
    candidate.text = `${formatPredictorName(candidate.predictor)} ${candidate.iou.toFixed(2)}`;
    candidate.inert = true;
    candidate.weight = 1.5 + (2.5 * candidate.share) / maxShare;
  }
  const cellLayers = match ? [{ kind: "spotlight", name: "match", boxes: match.cells }] : [];
  viewer.selected = truthItems[form?.box.value];
  for (const item of truthItems) item.weight = item === viewer.selected ? 3 : 1;
  const boxes = [...truthItems, ...candidates.toSorted((a, b) => b.share - a.share)];
  viewer.updateScene({ boxes, layers: [...cellLayers, ...modelLayers] });
  getElement("layers-help").hidden = settings.layers.every((name) => name === "match");
  viewer.ariaBusy = !modelLayers.length && errorNotice.hidden;
}

function createCandidateRow(candidate) {
  const barStyle = `--color: ${getPaletteColor(candidate.predictor)}; width: ${formatPercent(candidate.share)}`;
  const row = createElement(
    "tr",
    {},
    createElement("th", { scope: "row" }, createPredictorChip(candidate.predictor)),
    createElement("td", { class: "num muted" }, `${candidate.stride} px`),
    createElement("td", { class: "num" }, candidate.iou.toFixed(2)),
    createElement("td", { class: "share" }, createElement("span", { style: barStyle })),
    createElement("td", { class: "num" }, formatPercent(candidate.share)),
  );
  row.addEventListener("pointerenter", () => viewer.setHovered(candidate));
  row.addEventListener("pointerleave", () => viewer.setHovered(null));
  return row;
}

function renderInflationChart() {
  if (!match?.sampled) return;
  const traces = match.predictors.map(({ predictor }) => ({
    type: "bar",
    name: formatPredictorName(predictor),
    x: match.by_inflation.map((_, inflation) => `I = ${inflation}`),
    y: match.by_inflation.map((shares) => shares[predictor]),
    marker: { color: getPaletteColor(predictor), opacity: isDimmed(predictor) ? 0.15 : 1 },
    meta: { predictor },
    showlegend: false,
  }));
  const figure = { traces, y: { title: "Probability", format: ".1%" }, layout: { bargap: 0.25 } };
  drawChart(getElement("inflation-chart"), figure);
}

function formatMatchNote({ candidates: candidateCount, predictors, sampled: isSampled }) {
  const iouNote = "IoU is the overlap with the ground-truth box divided by their union.";
  if (candidateCount <= predictors.length) return iouNote;
  const subject = `${candidateCount.toLocaleString()} ${isSampled ? "proposals" : "anchors"}`;
  const summed = isSampled ? "probabilities" : "matches";
  return `Of ${subject}, each row shows one predictor’s best, and sums its ${summed} over the cells. ${iouNote}`;
}

function renderMatch() {
  renderViewer();
  renderInflationChart();
  getElement("candidates-table").replaceChildren(...match.predictors.map(createCandidateRow));
  getElement("matching-note").textContent = formatMatchNote(match);
  paintPredictors();
}

/** Loads the match for the form's values. Only one request is in flight; the next one uses the latest values. */
async function loadMatch() {
  const serializeForm = () => new URLSearchParams(new FormData(form)).toString();
  for (const output of form.querySelectorAll("output")) output.value = getElement(output.htmlFor).value;
  if (isLoadingMatch) return;
  isLoadingMatch = true;
  try {
    let loadedQuery;
    while (loadedQuery !== serializeForm()) {
      loadedQuery = serializeForm();
      match = await fetchJson(`${urls.matching}?${loadedQuery}`);
      errorNotice.hidden = true;
      renderMatch();
    }
  } catch (error) {
    showError(error);
  }
  isLoadingMatch = false;
}

/** Loads the model's layers. For a tiled model, they cover only the tile that contains the selected box. */
async function loadLayers() {
  const boxIndex = form?.box.value;
  try {
    const { layers } = await fetchJson(
      isTiled && form ? `${urls.dataset_layers}?box=${boxIndex}` : urls.dataset_layers,
    );
    if (!isTiled || boxIndex === form?.box.value) modelLayers = layers;
    renderViewer();
  } catch (error) {
    showError(error);
  }
}

function focusSelectedBox() {
  viewer.zoomTo(truthItems[form.box.value].box);
  if (isTiled) loadLayers();
}

function selectBox(index) {
  form.box.value = index;
  setUrlParams({ box: index });
  loadMatch();
  focusSelectedBox();
}

function initializeForm() {
  for (const field of form.querySelectorAll("[name]")) {
    const defaultValue = field.value;
    field.value = getUrlParam(field.name) ?? defaultValue;
    field.value ||= defaultValue; // A <select> is empty if the parameter matches no option.
  }
  form.addEventListener("input", loadMatch);
  form.addEventListener("change", ({ target }) => setUrlParams({ [target.name]: target.value }));
  form.box.addEventListener("change", focusSelectedBox);
  if (getUrlParam("box") !== null || isTiled) viewer.zoomTo(truthItems[form.box.value].box);
  viewer.addEventListener("boxselect", ({ detail }) =>
    detail ? selectBox(truthItems.indexOf(detail)) : renderViewer(),
  );
  loadMatch();
}

new ViewerControls(getElement("controls"), settings, {
  hasScoreSlider: false,
  colorModes: [],
  layerTitles: { ...(form && { match: "Matching" }), ...layerTitles },
});
viewer.showScene({
  src: `${urls.picture}?size=${PREVIEW_SIDE_PX}`,
  full: `${urls.picture}?size=${Math.max(image.width, image.height)}`,
  width: image.width,
  height: image.height,
  alt: image.file,
});
settings.addEventListener("change", renderViewer);
document.addEventListener("highlightchange", renderInflationChart);
if (form) initializeForm();
loadLayers();
renderViewer();

// The links to the adjacent images carry over the layers and settings.
for (const link of document.querySelectorAll("a[rel=prev], a[rel=next]")) {
  link.addEventListener("click", () => {
    const query = new URLSearchParams(location.search);
    query.set("image", new URL(link.href).searchParams.get("image"));
    query.delete("box");
    link.search = query;
  });
}
document.addEventListener("keydown", (event) => {
  const step = getArrowStep(event);
  if (!step || event.target.closest("input, select")) return;
  document.querySelector(step < 0 ? "a[rel=prev]" : "a[rel=next]").click();
});
