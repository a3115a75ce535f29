// The live page of a run. It stores only the server's downsampled curves, so its memory use is bounded.
import { drawChart } from "../charts/charts.js";
import { createElement, getElement } from "../common/dom.js";
import { fetchJson, pollServer } from "../common/http.js";
import { createPredictorChip, paintPredictors } from "../common/predictors.js";
import { setUrlParams } from "../common/url.js";
import { mergeCurves } from "./curves.js";
import { updatePanels } from "./panels.js";
import { updatePredictorMap } from "./predictor-map.js";
import { updatePreviews } from "./previews.js";

const POLL_INTERVAL_MS = 350;
const INACTIVE_POLL_INTERVAL_MS = 3000;

const statePanel = getElement("state");
const logPanel = getElement("log");
const proposalFilter = getElement("show");

let runStatus = statePanel.dataset.status;
let cachedCurves = null; // The result of mergeCurves, with the `seq` and `show` of the last response.
let isPolling = false;
let pollTimer;

const getProposalFilter = () => proposalFilter.querySelector(":checked").value;

function renderLegend(predictors) {
  const legend = getElement("predictors");
  if (legend.childElementCount) return;
  for (const [stride, indices] of Map.groupBy(predictors.keys(), (index) => predictors[index].stride)) {
    const title = "The side of this grid's cells, in input pixels";
    const label = createElement("span", { class: "help", title }, `${stride} px grid`);
    legend.append(createElement("div", { class: "row" }, label, ...indices.map(createPredictorChip)));
  }
  paintPredictors();
}

/** Lists the loss terms, given as [name, explanation], beside their chart. */
function renderLossTerms(terms) {
  const card = getElement("loss_terms");
  const list = card.querySelector("dl") ?? card.appendChild(createElement("dl", { class: "facts" }));
  if (list.childElementCount === 2 * terms.length) return;
  list.replaceChildren(
    ...terms.flatMap(([name, text]) => [createElement("dt", {}, name), createElement("dd", {}, text)]),
  );
}

function applyCurves(update) {
  cachedCurves = mergeCurves(cachedCurves, update);
  renderLegend(cachedCurves.start.predictors);
  updatePredictorMap(cachedCurves);
  for (const [id, figure] of Object.entries(cachedCurves.figures)) drawChart(getElement(id), figure);
  renderLossTerms(update.loss_terms);
  updatePreviews(update.validations);
}

/** Makes `target`'s children equal to `source`'s. Unchanged nodes are kept, with their tooltips and selections. */
function patchChildren(target, source) {
  if (target.childNodes.length !== source.childNodes.length) return target.replaceChildren(...source.childNodes);
  for (const [index, newNode] of [...source.childNodes].entries()) {
    const oldNode = target.childNodes[index];
    if (oldNode.nodeName === "DETAILS" && newNode.nodeName === "DETAILS") newNode.open = oldNode.open;
    if (oldNode.cloneNode().isEqualNode(newNode.cloneNode())) patchChildren(oldNode, newNode);
    else oldNode.replaceWith(newNode);
  }
}

/** Fetches and applies one update. Returns whether polling must continue. */
async function updatePage() {
  const show = getProposalFilter();
  const cursor =
    cachedCurves?.show === show
      ? { seq: cachedCurves.seq, edition: cachedCurves.edition, points: cachedCurves.steps.length }
      : {};
  const query = new URLSearchParams({ status: runStatus, show, ...cursor, ...(logPanel.open && { log: 1 }) });
  const response = await fetchJson(`${statePanel.dataset.url}?${query}`);
  // The HTML comes from the server's templates, which escape user input.
  if (response.head) getElement("run-head").innerHTML = response.head;
  patchChildren(statePanel, Object.assign(createElement("div"), { innerHTML: response.state }));
  if (response.log !== null) logPanel.querySelector("pre").textContent = response.log || "Nothing has been logged.";
  if (response.curves) applyCurves(response.curves);
  // If this fails, `seq` stays unchanged, so the next poll tries again.
  if (response.panels) await updatePanels(response.panels);
  if (cachedCurves) Object.assign(cachedCurves, { seq: response.seq, show });
  runStatus = response.status;
  return response.active || show !== getProposalFilter() || (logPanel.open && response.log === null);
}

async function startPolling() {
  if (isPolling) return;
  isPolling = true;
  clearTimeout(pollTimer);
  await pollServer(updatePage, POLL_INTERVAL_MS);
  isPolling = false;
  // A stopped or failed run can be resumed from another tab or through its study.
  if (runStatus !== "finished") pollTimer = setTimeout(startPolling, INACTIVE_POLL_INTERVAL_MS);
}

proposalFilter.addEventListener("change", () => {
  const show = getProposalFilter();
  for (const group of document.querySelectorAll("[data-show]")) group.hidden = group.dataset.show !== show;
  setUrlParams({ show });
  startPolling();
});
logPanel.addEventListener("toggle", startPolling);
startPolling();
