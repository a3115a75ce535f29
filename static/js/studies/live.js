// Updates a study or comparison page while its runs train. The server sends only the figures that changed.
import { drawChart } from "../charts/charts.js";
import { getElement, readPageData } from "../common/dom.js";
import { fetchJson, pollServer } from "../common/http.js";
import { paintPredictors } from "../common/predictors.js";

const POLL_INTERVAL_MS = 2000;

const initialState = readPageData("state");
let knownVersions = initialState.known;

/** Replaces the content of `part`, and preserves the scroll position of its table. */
function replacePart(part, html) {
  const { scrollTop, scrollLeft } = part.querySelector(".table-wrap") ?? {};
  part.innerHTML = html;
  part.querySelector(".table-wrap")?.scrollTo(scrollLeft, scrollTop);
}

/** Fetches and applies one update. Returns whether polling must continue. */
async function updatePage() {
  const url = new URL(location);
  url.searchParams.set("known", knownVersions);
  const response = await fetchJson(url);
  knownVersions = response.known;
  for (const [id, figure] of Object.entries(response.figures)) {
    const card = getElement(id);
    if (card) drawChart(card, figure);
  }
  // A part that the user is interacting with is updated in a later poll.
  const parts = [...document.querySelectorAll("[data-part]")];
  const idleParts = parts.filter((part) => !part.querySelector("details[open], :focus-visible, :active"));
  for (const part of idleParts) replacePart(part, response.parts[part.dataset.part]);
  paintPredictors();
  return response.active || idleParts.length < parts.length;
}

if (initialState.active) setTimeout(() => pollServer(updatePage, POLL_INTERVAL_MS), POLL_INTERVAL_MS);
