// The editor's Suggestions panel: model selection, score threshold, and training a new model.
import { createElement, getElement, showToast } from "../common/dom.js";
import { fetchJson, pollServer } from "../common/http.js";
import { getUrlParam, setUrlParams } from "../common/url.js";

const modelSelect = getElement("model");
const scoreSlider = getElement("score");
const progressBar = getElement("training");
const statusText = getElement("model-note");

/** Dispatches "change" when `isTraining` has changed, and "modelchange" when another model has been selected. */
export class ModelPanel extends EventTarget {
  isTraining = false;
  #api;
  #suggestionCache;

  /** `trainingRunId` is the run that is already training on this dataset, if any. */
  constructor(api, suggestionCache, trainingRunId) {
    super();
    this.#api = api;
    this.#suggestionCache = suggestionCache;
    modelSelect.value =
      getUrlParam("model") ?? modelSelect.querySelector("optgroup[label^=Trained] option")?.value ?? "";
    if (modelSelect.selectedIndex < 0) modelSelect.value = "";
    suggestionCache.setModel(modelSelect.value);
    modelSelect.addEventListener("change", () => this.#selectModel(modelSelect.value));
    scoreSlider.addEventListener("input", () => suggestionCache.setMinScore(scoreSlider.valueAsNumber));
    suggestionCache.addEventListener("change", () => this.#renderScore());
    this.#setStatusText(
      modelSelect.value ? "" : "Label ten images or so, then train. The model suggests boxes for the rest.",
    );
    if (trainingRunId) this.#watchRun(trainingRunId);
  }

  async startTraining() {
    if (this.isTraining) return;
    // Set before the request, so that a double click sends only one.
    this.#setTraining(true);
    try {
      this.#watchRun((await this.#api.startTraining()).id);
    } catch (error) {
      this.#setTraining(false);
      throw error;
    }
  }

  #watchRun(runId) {
    this.#setTraining(true);
    const link = createElement("a", { href: `/runs/${runId}` }, "See the run");
    pollServer(async () => {
      const run = await fetchJson(`/api/runs/${runId}`);
      if (run.progress) progressBar.value = run.progress;
      else progressBar.removeAttribute("value");
      const activeText = { queued: "Waiting for its turn.", running: "Training. Go on labelling." }[run.status];
      if (activeText) {
        this.#setStatusText(run.waiting_reason || activeText, link);
        return true;
      }
      this.#setTraining(false);
      if (run.status === "finished") {
        modelSelect.firstElementChild.after(createElement("option", { value: runId }, run.name));
        this.#selectModel(String(runId));
        showToast("The new model is making the suggestions now.", "success");
      }
      this.#setStatusText(run.status === "finished" ? "Trained." : run.error || "Training was stopped.", link);
      return false;
    });
  }

  #setTraining(isTraining) {
    this.isTraining = isTraining;
    progressBar.hidden = !isTraining;
    this.dispatchEvent(new Event("change"));
  }

  #selectModel(model) {
    modelSelect.value = model;
    setUrlParams({ model: model || "none" });
    this.#suggestionCache.setModel(model);
    if (!this.isTraining) this.#setStatusText("");
    this.dispatchEvent(new Event("modelchange"));
  }

  #renderScore() {
    const { minScore, classMinScores } = this.#suggestionCache;
    if (minScore === null) return;
    scoreSlider.value = minScore;
    getElement("score-text").value = classMinScores.size ? "per class" : minScore.toFixed(2);
  }

  /** Updates the live region only if its text differs, so that screen readers do not repeat it on each poll. */
  #setStatusText(text, ...trailingNodes) {
    if (statusText.firstChild?.data !== `${text} `) statusText.replaceChildren(`${text} `, ...trailingNodes);
    statusText.hidden = !text;
  }
}
