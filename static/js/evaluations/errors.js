// The error browser. The image follows the sliders immediately; the ranking follows when the server responds.
import { createElement, getArrowStep, getElement, readPageData, showToast } from "../common/dom.js";
import { clamp } from "../common/geometry.js";
import { fetchJson } from "../common/http.js";
import { getUrlIndex, getUrlParam, setUrlParams } from "../common/url.js";
import { renderScene } from "./error-scene.js";

const PAGE_SIZE = 50;
const SCENE_CACHE_SIZE = 20;
const SLIDER_DEBOUNCE_MS = 80;
const SCORE_FILTERS = ["score", "versus_score"]; // One for each pane.
const FILTER_NAMES = [
  ...SCORE_FILTERS,
  "iou",
  "label",
  "error",
  "actual",
  "detected",
  "predictor",
  "order",
  "captions",
];

const setup = readPageData("setup");
const form = getElement("filters");
const imageList = getElement("images");
const panes = [...document.querySelectorAll(".side")];
const sceneCache = new Map(); // image index -> promise of one scene for each pane
const filters = Object.fromEntries(FILTER_NAMES.map((name) => [name, getUrlParam(name) || null]));

let ranking = { count: 0, images: [] };
let currentImage = getUrlIndex("image");
let currentScenes = [];
let rankingRequest = null; // The AbortController of the request in flight.
let debounceTimer;

/** Returns the filter `name` as a number in [0, 1], or `fallback` if it is absent or invalid. */
function parseFraction(name, fallback) {
  const value = Number(filters[name] ?? NaN);
  return value >= 0 && value <= 1 ? value : fallback;
}

const getMinScore = (paneIndex) => parseFraction(SCORE_FILTERS[paneIndex], setup.sides[paneIndex].threshold);
const getIouThreshold = () => clamp(Math.round(parseFraction("iou", 0.5) * 20), 2, 19) / 20;
const findCurrentRank = () => ranking.images.findIndex(({ image }) => image === currentImage);
const formatCounts = ({ tp, fp, fn }) =>
  `${fp.toLocaleString()} FP · ${fn.toLocaleString()} FN · ${tp.toLocaleString()} TP`;

function showError(error) {
  if (error.name !== "AbortError") showToast(error.message);
}

function formatCellName({ actual, detected }) {
  if (!actual) return `${detected} with no object of its own`;
  return detected ? `${actual} detected as ${detected}` : `${actual} missed`;
}

function loadScenes(image) {
  if (!sceneCache.has(image)) {
    const promise = Promise.all(setup.sides.map(({ api }) => fetchJson(`${api}/${image}`)));
    promise.catch(() => sceneCache.delete(image));
    sceneCache.set(image, promise);
    if (sceneCache.size > SCENE_CACHE_SIZE) sceneCache.delete(sceneCache.keys().next().value);
  }
  return sceneCache.get(image);
}

function renderScenes() {
  const sharedFilters = {
    ...filters,
    iou: getIouThreshold(),
    predictor: filters.predictor && Number(filters.predictor),
  };
  for (const [paneIndex, scene] of currentScenes.entries()) {
    renderScene(panes[paneIndex], scene, { ...sharedFilters, score: getMinScore(paneIndex) }, setup.errors);
  }
}

function renderSlider(name, value) {
  form.elements[name].value = value;
  form.elements[name].nextElementSibling.value = value.toFixed(2);
}

function renderControls() {
  for (const paneIndex of panes.keys()) renderSlider(SCORE_FILTERS[paneIndex], getMinScore(paneIndex));
  renderSlider("iou", getIouThreshold());
  for (const select of form.querySelectorAll("select")) select.value = filters[select.name] ?? "";
  form.elements.captions.checked = Boolean(filters.captions);
  for (const chip of form.querySelectorAll("[data-error]")) chip.ariaPressed = chip.dataset.error === filters.error;
  getElement("error-help").textContent = form.querySelector("[data-error][aria-pressed=true]")?.title ?? "";

  const objectFilters = { score: getMinScore(0), iou: getIouThreshold(), label: filters.label, error: filters.error };
  const objectQuery = new URLSearchParams(Object.entries(objectFilters).filter(([, value]) => value !== null));
  getElement("show-objects").href = `${setup.objects}&${objectQuery}`;

  const cellName = (filters.actual || filters.detected) && formatCellName(filters);
  const filterSummary = [cellName, filters.predictor && `Only P${filters.predictor}`].filter(Boolean).join(", ");
  getElement("narrowed").hidden = !filterSummary;
  getElement("narrowed").firstElementChild.textContent = filterSummary;
}

function renderPosition() {
  const rank = findCurrentRank();
  const total = ranking.count.toLocaleString();
  getElement("position").textContent = rank < 0 ? `${total} listed` : `${rank + 1} of ${total}`;
  for (const [index, row] of [...imageList.children].entries()) row.firstChild.ariaCurrent = index === rank;
}

function createImageRow({ image, src, file, counts }) {
  const countLines = counts.map((paneCounts, paneIndex) => {
    const prefix = panes.length > 1 ? `${"AB"[paneIndex]}: ` : "";
    return createElement("span", { class: "muted num truncate" }, prefix + formatCounts(paneCounts));
  });
  const name = createElement("span", { class: "truncate" }, file.split("/").at(-1));
  const thumbnail = createElement("img", { loading: "lazy", src: `${src}&size=384`, alt: "" });
  const button = createElement("button", { type: "button" }, thumbnail, createElement("span", {}, name, ...countLines));
  button.addEventListener("click", () => openImage(image));
  return createElement("li", {}, button);
}

function renderTotals({ count, totals }) {
  getElement("none").hidden = count > 0;
  getElement("browser").hidden = count === 0;
  const hasMarkingFilter = filters.error || filters.actual || filters.detected;
  for (const [paneIndex, paneTotals] of totals.entries()) {
    const markedText = hasMarkingFilter ? `${paneTotals.hits.toLocaleString()} marked · ` : "";
    panes[paneIndex].querySelector(".totals").textContent = `All images: ${markedText}${formatCounts(paneTotals)}`;
  }
  for (const chip of form.querySelectorAll("[data-error]")) {
    const counts = totals.map(({ errors }) => errors[chip.dataset.error].toLocaleString());
    chip.lastElementChild.textContent = counts.join(" / ");
  }
}

function buildRankingQuery(offset) {
  const versus =
    panes.length > 1 ? { versus: setup.sides[1].id, versus_score: getMinScore(1) } : { versus_score: null };
  const values = { ...filters, ...versus, score: getMinScore(0), iou: getIouThreshold(), offset, limit: PAGE_SIZE };
  return new URLSearchParams(Object.entries(values).filter(([, value]) => value !== null));
}

/** Loads one page of the ranking from `offset`, and aborts any request in flight. */
async function loadRanking(offset = 0) {
  rankingRequest?.abort();
  rankingRequest = new AbortController();
  const { signal } = rankingRequest;
  try {
    const response = await fetchJson(`${setup.sides[0].api}?${buildRankingQuery(offset)}`, { signal });
    ranking = { count: response.count, images: [...ranking.images.slice(0, offset), ...response.images] };
    if (!offset) imageList.replaceChildren();
    imageList.append(...response.images.map(createImageRow));
    renderTotals(response);
    renderPosition();
    if (currentImage === null && ranking.count) openImage(ranking.images[0].image);
  } catch (error) {
    // A 422 means that a filter in the URL names something that does not exist.
    if (error.status === 422) renderTotals({ count: 0, totals: [] });
    showError(error);
  } finally {
    if (!signal.aborted) rankingRequest = null;
  }
}

async function loadNextPage() {
  if (!rankingRequest && ranking.images.length < ranking.count) await loadRanking(ranking.images.length);
}

async function openImage(image) {
  currentImage = image;
  setUrlParams({ image });
  renderPosition();
  const scenes = await loadScenes(image).catch(showError);
  if (!scenes || image !== currentImage) return;
  currentScenes = scenes;
  getElement("file").textContent = scenes[0].file;
  getElement("inspect")?.setAttribute("href", `${setup.inspect}?image=${image}`);
  getElement("similar").href = `${setup.similar}&image=${image}`;
  if (getElement("edit")) getElement("edit").search = `?image=${image}`;
  renderScenes();
  const nextEntry = ranking.images[findCurrentRank() + 1];
  if (nextEntry) loadScenes(nextEntry.image);
}

async function openAdjacentImage(step) {
  if (findCurrentRank() + step >= ranking.images.length) await loadNextPage();
  const rank = findCurrentRank() < 0 ? 0 : findCurrentRank() + step;
  if (!ranking.images[rank]) return;
  openImage(ranking.images[rank].image);
  const row = imageList.children[rank];
  imageList.scrollTop = row.offsetTop - (imageList.clientHeight - row.clientHeight) / 2;
}

/** Updates filters, and opens the first image of the new ranking. */
function updateFilters(values) {
  Object.assign(filters, values);
  currentImage = null;
  setUrlParams({ ...values, image: null });
  renderControls();
  loadRanking();
}

function handleSliderInput({ name, value }) {
  filters[name] = value;
  renderControls();
  renderScenes();
  clearTimeout(debounceTimer);
  debounceTimer = setTimeout(() => {
    setUrlParams(filters);
    loadRanking();
  }, SLIDER_DEBOUNCE_MS);
}

form.addEventListener("input", ({ target }) => {
  if (target.type === "range") {
    handleSliderInput(target);
  } else if (target.type === "checkbox") {
    filters[target.name] = target.checked ? target.value : null;
    setUrlParams(filters);
    renderScenes();
  } else {
    updateFilters({ [target.name]: target.value || null });
  }
});
form.addEventListener("click", ({ target }) => {
  const error = target.closest("[data-error]")?.dataset.error;
  if (error) updateFilters({ error: error === filters.error ? null : error, actual: null, detected: null });
  if (target.closest("#narrowed")) updateFilters({ actual: null, detected: null, predictor: null, error: null });
});
// A slider loses focus when the pointer releases it, so that the arrow keys switch images again.
form.addEventListener("pointerup", ({ target }) => target.type === "range" && target.blur());
document.addEventListener("keydown", (event) => {
  const step = getArrowStep(event);
  if (!step || event.defaultPrevented || event.target.matches("input, select")) return;
  event.preventDefault();
  openAdjacentImage(step);
});
getElement("previous").addEventListener("click", () => openAdjacentImage(-1));
getElement("next").addEventListener("click", () => openAdjacentImage(1));
getElement("versus")?.addEventListener("change", ({ target }) => {
  setUrlParams({ versus: target.value, versus_score: null, order: null });
  location.reload();
});
imageList.addEventListener("scroll", () => {
  if (imageList.scrollHeight - imageList.scrollTop < 2 * imageList.clientHeight) loadNextPage();
});

renderControls();
if (currentImage !== null) openImage(currentImage);
loadRanking();
