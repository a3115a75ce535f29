// The live page's fixed set of validation images, with a slider that selects the validation.
import { createElement, getElement, showToast } from "../common/dom.js";
import { fetchJson } from "../common/http.js";
import { ViewSettings } from "../viewer/viewer.js";

const card = getElement("previews");
const grid = card.querySelector(".previews");
const [stepSlider, stepOutput] = card.querySelector(".replay").children;
const scoreSlider = card.querySelector("[name=score]");
const truthCheckbox = card.querySelector("[name=truth]");
const settings = new ViewSettings({ minScore: scoreSlider.valueAsNumber, colorBy: "predictor" });

let validations = { steps: [], seqs: [] };
let scenes = [];
let loadedSeq; // The sequence number of the validation event that `scenes` belongs to.
let isLoading = false;

const getSelectedSeq = () => validations.seqs[stepSlider.value];

function renderScenes() {
  card.hidden = !scenes.length;
  while (grid.children.length > scenes.length) grid.lastChild.remove();
  for (const [index, { href, truth, boxes, ...scene }] of scenes.entries()) {
    if (!grid.children[index]) {
      const viewer = Object.assign(createElement("box-viewer", { still: "", captions: "" }), { settings });
      grid.append(createElement("a", {}, viewer));
    }
    Object.assign(grid.children[index], { href, ariaLabel: `Inspect ${scene.alt}` });
    const truthItems = truthCheckbox.checked ? truth.map((item) => ({ ...item, dashed: true, color: "#ffffff" })) : [];
    grid.children[index].firstChild.showScene({ ...scene, boxes: [...boxes, ...truthItems] });
  }
}

/** Loads the selected validation. Only one request is in flight; the next one uses the latest slider position. */
async function loadScenes() {
  stepOutput.value = `step ${validations.steps[stepSlider.value]?.toLocaleString("en") ?? 0}`;
  if (isLoading) return;
  isLoading = true;
  try {
    while (getSelectedSeq() !== undefined && getSelectedSeq() !== loadedSeq) {
      const seq = getSelectedSeq();
      scenes = (await fetchJson(card.dataset.url + seq)).scenes;
      loadedSeq = seq;
      renderScenes();
    }
  } catch (error) {
    showToast(`The validation images did not load. ${error.message}`);
  }
  isLoading = false;
}

/** Updates the list of validations. The slider advances only if it was at its maximum. */
export function updatePreviews(latestValidations) {
  const wasAtEnd = stepSlider.value === stepSlider.max;
  validations = latestValidations;
  stepSlider.max = Math.max(validations.seqs.length - 1, 0);
  if (wasAtEnd) stepSlider.value = stepSlider.max;
  loadScenes();
}

stepSlider.addEventListener("input", loadScenes);
truthCheckbox.addEventListener("change", renderScenes);
scoreSlider.addEventListener("input", () => {
  scoreSlider.nextElementSibling.value = scoreSlider.valueAsNumber.toFixed(2);
  settings.update({ minScore: scoreSlider.valueAsNumber });
});
