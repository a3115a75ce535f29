// The replay of label assignment. Its slider and the predictor map's slider move each other.
import { createCsvBlob } from "../charts/csv.js";
import { downloadBlob, getElement } from "../common/dom.js";
import { fetchJson, sleep } from "../common/http.js";
import { formatPredictorName } from "../common/predictors.js";
import { createAssignmentFigure, formatStep } from "./assignment-figure.js";
import { showMapStep } from "./predictor-map.js";
import { exportSvgFigure } from "./svg-export.js";

const FRAME_INTERVAL_MS = 400;
const MIN_REQUEST_INTERVAL_MS = 2000;
const EXPORT_WIDTH = 1200;

const card = getElement("assignment");
const plot = card.querySelector(".assignment-plot");
const [playButton, frameSlider, stepOutput] = card.querySelector(".replay").children;

let recording = { seq: 0, probes: [], frames: [] };
let replayTimer = null;
let isLoading = false;
let isStale = false;

const getSelectedFrame = () => recording.frames[frameSlider.value];

function renderFigure() {
  card.hidden = !recording.frames.length;
  if (card.hidden || !plot.clientWidth) return;
  const figure = createAssignmentFigure(recording, frameSlider.valueAsNumber, plot.clientWidth, "assignment-clip");
  // Out of the flow, the figure cannot keep its card from shrinking with the window.
  figure.style.position = "absolute";
  plot.style.height = `${figure.getAttribute("height")}px`;
  plot.replaceChildren(figure);
  stepOutput.value = formatStep(getSelectedFrame().step);
  frameSlider.setAttribute("aria-valuetext", stepOutput.value);
}

/** Shows a frame, and moves the map to its step. */
function selectFrame(frameIndex) {
  frameSlider.value = frameIndex;
  renderFigure();
  showMapStep(frameSlider.value === frameSlider.max ? Infinity : getSelectedFrame().step);
}

function setReplayTimer(timer) {
  clearInterval(replayTimer);
  replayTimer = timer;
  playButton.setAttribute("aria-pressed", timer !== null);
}

function advanceReplay() {
  selectFrame(frameSlider.valueAsNumber + 1);
  if (frameSlider.value === frameSlider.max) setReplayTimer(null);
}

/** Loads new frames. Calls during a request or its minimum interval result in one more request. */
async function loadRecording() {
  isStale = true;
  if (isLoading) return;
  isLoading = true;
  while (isStale) {
    isStale = false;
    // The live page reports a lost connection, and its next update calls this again.
    const response = await fetchJson(`${card.dataset.url}?seq=${recording.seq}`).catch(() => null);
    if (response?.frames) {
      const wasAtEnd = frameSlider.value === frameSlider.max;
      recording = response;
      frameSlider.max = Math.max(recording.frames.length - 1, 0);
      if (wasAtEnd) frameSlider.value = frameSlider.max;
      renderFigure();
    }
    await sleep(MIN_REQUEST_INTERVAL_MS);
  }
  isLoading = false;
}

function exportCsv() {
  const header = "step,box,class,predictor,x1,y1,x2,y2,iou,probability,inflated_probability,draws".split(",");
  const rows = recording.frames.flatMap(({ step, boxes }) =>
    boxes.flatMap((assignment, probeIndex) =>
      assignment.ious.map((iou, predictor) => [
        step,
        probeIndex,
        recording.probes[probeIndex].label,
        formatPredictorName(predictor),
        ...assignment.proposals[predictor],
        iou,
        assignment.probabilities[predictor],
        assignment.inflated_probabilities[predictor],
        assignment.drawn.filter((index) => index === predictor).length,
      ]),
    ),
  );
  return createCsvBlob([header, ...rows]);
}

function exportImage(format) {
  const { step, boxes } = getSelectedFrame();
  return exportSvgFigure(createAssignmentFigure(recording, frameSlider.valueAsNumber, EXPORT_WIDTH, "clip"), {
    format,
    title: "Why predictors specialise: label assignment by Inflated Multinomial Matching",
    details: [formatStep(step), `inflation ${card.dataset.inflation}, power ${card.dataset.power}`],
    predictorCount: boxes[0].ious.length,
    note: "Dashed: ground truth. Solid: each predictor's best proposal, thicker if it is likelier to be drawn.",
  });
}

playButton.addEventListener("click", () => {
  if (replayTimer !== null) return setReplayTimer(null);
  if (frameSlider.value === frameSlider.max) selectFrame(0);
  setReplayTimer(setInterval(advanceReplay, FRAME_INTERVAL_MS));
});
frameSlider.addEventListener("input", () => {
  setReplayTimer(null);
  selectFrame(frameSlider.valueAsNumber);
});
document.addEventListener("mapstepchange", ({ detail: { step } }) => {
  setReplayTimer(null);
  const frameIndex = recording.frames.findLastIndex((frame) => frame.step <= step);
  if (frameIndex === frameSlider.valueAsNumber) return;
  frameSlider.value = frameIndex;
  renderFigure();
});
card.addEventListener("click", async ({ target }) => {
  const format = target.closest("[data-download]")?.dataset.download;
  if (format) downloadBlob(format === "csv" ? exportCsv() : await exportImage(format), `label-assignment.${format}`);
});
document.addEventListener("mapupdate", loadRecording);
document.addEventListener("themechange", renderFigure);
document.addEventListener("highlightchange", renderFigure);
// Rendering sets the plot's height, which must not happen within the observer's callback.
new ResizeObserver(() => requestAnimationFrame(renderFigure)).observe(plot);
loadRecording();
