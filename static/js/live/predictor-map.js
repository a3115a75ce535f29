// The predictor map: each predictor's trajectory over the density of the dataset's box sizes.
// It uses plain SVG instead of Plotly, so that a replay runs at the display's frame rate.
import { createCsvBlob } from "../charts/csv.js";
import { describeSmoothing } from "../charts/image-export.js";
import { smoothValues } from "../charts/smoothing.js";
import { downloadBlob, getCssValue, getElement } from "../common/dom.js";
import { formatPredictorName, getHighlightedPredictor } from "../common/predictors.js";
import { getUrlParam, setUrlParams } from "../common/url.js";
import {
  computeFrame,
  createAxesLayer,
  createDensityLayer,
  createGuidesLayer,
  createKmeansLayer,
} from "./map-background.js";
import { PredictorMarker } from "./map-marker.js";
import { createSvgElement } from "./svg.js";
import { exportSvgFigure } from "./svg-export.js";

const MAX_LABELLED_PREDICTORS = 15; // With more predictors, only the highlighted one has a label.
const REPLAY_DURATION_MS = 7000;
const TRAJECTORY_SMOOTHING = 0.85;

const card = getElement("map");
const plot = card.querySelector(".plot");
const [playButton, stepSlider, stepOutput] = card.querySelector(".replay").children;
const kmeansCheckbox = card.querySelector("#kmeans input");

let curves; // {start, steps, shapes}
let trajectories; // For each predictor, {x, y, spread}: the smoothed log2 width, height and size spread at each step.
let frame;
let backgroundKey; // The inputs of the rendered background, which is rebuilt only when they change.
let markers;
let replayStartTime = null;

function renderBackground() {
  const { width, height, area } = frame;
  const { density, kmeans } = curves.start;
  markers = trajectories.map((_, predictor) => new PredictorMarker(predictor));
  const clip = { "clip-path": "url(#map-area)" };
  const style = { "font-family": getCssValue("--font"), "font-size": 11, fill: getCssValue("--muted") };
  const kmeansLayer = kmeansCheckbox.checked && kmeans ? createKmeansLayer(frame, kmeans) : [];
  plot.replaceChildren(
    createSvgElement(
      "svg",
      { width, height, viewBox: `0 0 ${width} ${height}`, role: "img", "aria-label": "Predictor map", ...style },
      createSvgElement("clipPath", { id: "map-area" }, createSvgElement("rect", area)),
      createSvgElement("rect", { width, height, fill: getCssValue("--surface") }),
      ...createAxesLayer(frame),
      createSvgElement("g", clip, ...createDensityLayer(frame, density), ...createGuidesLayer(frame), ...kmeansLayer),
      createSvgElement("g", clip, ...markers.map(({ polyline }) => polyline), ...markers.map(({ group }) => group)),
    ),
  );
}

function renderMarkers() {
  const pointIndex = stepSlider.valueAsNumber;
  for (const [predictor, marker] of markers.entries()) {
    const isLabelVisible = markers.length <= MAX_LABELLED_PREDICTORS || predictor === getHighlightedPredictor();
    marker.moveTo(frame, trajectories[predictor], pointIndex, isLabelVisible);
  }
  stepOutput.value = `step ${curves.steps[pointIndex].toLocaleString("en")}`;
  stepSlider.setAttribute("aria-valuetext", stepOutput.value);
}

function renderMap() {
  if (!curves || !plot.clientWidth) return;
  frame = computeFrame(curves.start.density, trajectories, plot.clientWidth, plot.clientHeight);
  const key = [
    frame.xRange,
    frame.yRange,
    frame.width,
    frame.height,
    kmeansCheckbox.checked,
    getCssValue("--surface"),
  ].join();
  if (key !== backgroundKey) {
    backgroundKey = key;
    renderBackground();
  }
  renderMarkers();
}

/** Returns the smoothed log2 of `sizes`. A missing or zero size is replaced by the previous valid one. */
function smoothLogSizes(sizes) {
  let lastValidSize = sizes.find((size) => size > 0) ?? 1;
  const logSizes = sizes.map((size) => {
    if (size > 0) lastValidSize = size;
    return Math.log2(lastValidSize);
  });
  return smoothValues(logSizes, TRAJECTORY_SMOOTHING);
}

/** Shows new curves. The slider advances only if it was at its maximum; otherwise it stays on its step. */
export function updatePredictorMap(latestCurves) {
  const wasAtEnd = stepSlider.value === stepSlider.max && replayStartTime === null;
  const selectedStep = curves?.steps[stepSlider.value];
  curves = latestCurves;
  const { width, height, spread } = curves.shapes;
  trajectories = width.map((_, predictor) => ({
    x: smoothLogSizes(width[predictor]),
    y: smoothLogSizes(height[predictor]),
    spread: spread && smoothValues(spread[predictor], TRAJECTORY_SMOOTHING).map((value) => value / Math.LN2),
  }));
  getElement("spread-help").hidden = !spread;
  kmeansCheckbox.parentElement.hidden = !curves.start.kmeans;
  stepSlider.max = curves.steps.length - 1;
  stepSlider.value = wasAtEnd ? stepSlider.max : curves.steps.findLastIndex((step) => step <= selectedStep);
  stepSlider.disabled = false;
  playButton.disabled = false;
  renderMap();
  document.dispatchEvent(new Event("mapupdate"));
}

/** Moves the slider to the last point at or before `step`, without a `mapstepchange` event. */
export function showMapStep(step) {
  if (!markers) return;
  setReplayStartTime(null);
  stepSlider.value = curves.steps.findLastIndex((pointStep) => pointStep <= step);
  renderMarkers();
}

/** Renders the slider's step, and dispatches it as `mapstepchange`. The slider's maximum is reported as Infinity. */
function handleSliderMove() {
  renderMarkers();
  const step = stepSlider.value === stepSlider.max ? Infinity : curves.steps[stepSlider.value];
  document.dispatchEvent(new CustomEvent("mapstepchange", { detail: { step } }));
}

function setReplayStartTime(startTime) {
  replayStartTime = startTime;
  playButton.setAttribute("aria-pressed", startTime !== null);
}

function advanceReplay() {
  if (replayStartTime === null) return;
  const progress = Math.min((performance.now() - replayStartTime) / REPLAY_DURATION_MS, 1);
  // Quadratic easing slows down the first steps, in which the predictors diverge.
  stepSlider.value = Math.round(progress ** 2 * stepSlider.max);
  handleSliderMove();
  if (progress < 1) requestAnimationFrame(advanceReplay);
  else setReplayStartTime(null);
}

function exportCsv() {
  const { width, height, spread } = curves.shapes;
  const rows = width.flatMap((_, predictor) =>
    curves.steps.map((step, index) => [
      formatPredictorName(predictor),
      step,
      width[predictor][index],
      height[predictor][index],
      spread?.[predictor][index],
    ]),
  );
  return createCsvBlob([["predictor", "step", "width", "height", "size_spread"], ...rows]);
}

function exportImage(format) {
  return exportSvgFigure(plot.firstChild, {
    format,
    title: "Predictor map",
    details: [stepOutput.value, describeSmoothing(TRAJECTORY_SMOOTHING)],
    predictorCount: markers.length,
    note: "Shading: the training boxes. Line: a predictor's path. Rectangle: its mean box. Ring: its size spread.",
  });
}

playButton.addEventListener("click", () => {
  const progress = stepSlider.value === stepSlider.max ? 0 : Math.sqrt(stepSlider.value / stepSlider.max);
  setReplayStartTime(replayStartTime === null ? performance.now() - progress * REPLAY_DURATION_MS : null);
  advanceReplay();
});
stepSlider.addEventListener("input", () => {
  setReplayStartTime(null);
  handleSliderMove();
});
kmeansCheckbox.checked = getUrlParam("kmeans") !== null;
kmeansCheckbox.addEventListener("change", () => {
  setUrlParams({ kmeans: kmeansCheckbox.checked ? 1 : null });
  renderMap();
});
card.addEventListener("click", async ({ target }) => {
  const format = target.closest("[data-download]")?.dataset.download;
  if (!format || !curves) return;
  downloadBlob(format === "csv" ? exportCsv() : await exportImage(format), `predictor-map.${format}`);
});
document.addEventListener("themechange", renderMap);
document.addEventListener("highlightchange", renderMap);
new ResizeObserver(renderMap).observe(plot);
