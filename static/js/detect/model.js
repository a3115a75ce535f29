// The Detect page's model status line and ONNX download.
import { createElement, downloadBlob, getElement, showToast } from "../common/dom.js";
import { fetchJson, sendRequest } from "../common/http.js";

// A gateway or service error after this long is a timeout. The worker keeps loading, so the request is repeated.
const MIN_TIMEOUT_MS = 20000;
const TIMEOUT_STATUSES = [502, 503, 504];

/** Returns the result of `request`, and calls it again each time that it times out. */
export async function retryAfterTimeouts(request) {
  while (true) {
    const startTime = Date.now();
    try {
      return await request();
    } catch (error) {
      if (!TIMEOUT_STATUSES.includes(error.status) || Date.now() - startTime < MIN_TIMEOUT_MS) throw error;
    }
  }
}

/** Loads the model in the worker, and shows the elapsed time, then its checkpoint, input size and runtime. */
export async function loadModel(url, { isBuiltin, isTraining }) {
  const status = getElement("model-state");
  // The status is a live region, which would announce each second.
  const elapsed = createElement("span", { class: "num", "aria-hidden": true });
  const text = isBuiltin ? " Loading the model. Its first use downloads the backbone. " : " Loading the model ";
  status.replaceChildren(createElement("span", { class: "spinner" }), text, elapsed);
  status.className = "muted";
  const startTime = Date.now();
  const timer = setInterval(() => {
    elapsed.textContent = `${Math.round((Date.now() - startTime) / 1000)} s`;
  }, 1000);
  try {
    const model = await retryAfterTimeouts(() => fetchJson(url));
    const checkpoint = `${isTraining ? "Still training: checkpoint at step" : "Step"} ${model.step.toLocaleString()}`;
    status.textContent = [isBuiltin ? "Ready" : checkpoint, `${model.image_size} px`, model.runtime].join(" · ");
  } catch (error) {
    status.textContent = error.message;
    status.className = "notice error";
  }
  clearInterval(timer);
}

/** Downloads the ONNX file. A `minScore` of null keeps the model's own thresholds, which may differ by class. */
export async function downloadOnnx(button, minScore) {
  button.disabled = true;
  try {
    const response = await sendRequest(button.dataset.url + (minScore === null ? "" : `?min_score=${minScore}`));
    downloadBlob(await response.blob(), button.dataset.name);
  } catch (error) {
    showToast(error.message);
  }
  button.disabled = false;
}
