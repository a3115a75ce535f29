// The live page's panels that load separately from its curves. Each reloads when the server reports a new version.
import { drawChart } from "../charts/charts.js";
import { getElement } from "../common/dom.js";
import { fetchJson } from "../common/http.js";
import { renderClassScores } from "./class-scores.js";
import { renderHardImages } from "./hard-images.js";

function renderHardware({ figures }) {
  getElement("hardware").hidden = !figures.time;
  for (const [id, figure] of Object.entries(figures)) drawChart(getElement(id), figure);
}

const RENDERERS = { "class-scores": renderClassScores, "hard-images": renderHardImages, hardware: renderHardware };
const loadedVersions = new Map();

async function updatePanel([id, version]) {
  if (version === (loadedVersions.get(id) ?? 0)) return;
  RENDERERS[id](await fetchJson(getElement(id).dataset.url));
  loadedVersions.set(id, version);
}

/** Reloads each panel whose entry in `versions`, an object by element id, has changed. */
export const updatePanels = (versions) => Promise.all(Object.entries(versions).map(updatePanel));
