// The client of a dataset's label and class endpoints.
import { fetchJson, postJson, sendRequest } from "../common/http.js";

async function parseLabelsResponse(response) {
  const { image, width, height, ...labels } = await response.json();
  return { file: image, width, height, labels, etag: response.headers.get("ETag") };
}

export class LabelsApi {
  constructor(datasetUrl) {
    this.datasetUrl = datasetUrl;
  }

  /** Returns {file, width, height, labels: {labelled, excluded, boxes}, etag}. */
  async getLabels(index) {
    return parseLabelsResponse(await sendRequest(`${this.datasetUrl}/images/${index}/labels`));
  }

  /** Stores `labels`, and returns the same shape as `getLabels`. Throws an HttpError 409 if `etag` is stale. */
  async putLabels(index, { labelled, excluded, boxes }, etag) {
    const body = JSON.stringify({ boxes, excluded, confirmed: labelled, follow_renames: true });
    const headers = { "Content-Type": "application/json", "If-Match": etag };
    const url = `${this.datasetUrl}/images/${index}/labels`;
    return parseLabelsResponse(await sendRequest(url, { method: "PUT", headers, body }));
  }

  /** Returns the class names. The methods that change a class return the updated names too. */
  async listClasses() {
    return (await fetchJson(`${this.datasetUrl}/classes`)).classes;
  }

  async addClass(name) {
    return (await postJson(`${this.datasetUrl}/classes`, { name })).classes;
  }

  async renameClass(name, newName) {
    return (await postJson(`${this.datasetUrl}/classes/rename`, { name, to: newName })).classes;
  }

  async deleteClass(name) {
    return (await postJson(`${this.datasetUrl}/classes/delete`, { name })).classes;
  }

  /**
   * Returns {images, labelled, unlabelled}: up to `count` unlabelled images after `index`, and the totals.
   * With `reserve`, the server offers those images to other labellers last.
   */
  getQueue(index, count, reserve) {
    return fetchJson(`${this.datasetUrl}/next?after=${index}&count=${count}&reserve=${reserve}`);
  }

  /** Returns {boxes, min_score}. */
  getSuggestions(index, model) {
    return fetchJson(`${this.datasetUrl}/images/${index}/suggestions?model=${encodeURIComponent(model)}`);
  }

  /** Queues a run on the labelled images, and returns it. */
  startTraining() {
    return fetchJson(`${this.datasetUrl}/train`, { method: "POST" });
  }
}
