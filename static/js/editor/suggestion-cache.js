// The selected model's suggested boxes for each image.
import { computeIou } from "../common/geometry.js";

const SAME_OBJECT_IOU = 0.5;
const CACHE_SIZE = 50;
export const INITIAL_RETRY_DELAY_MS = 2000;
const MAX_RETRY_DELAY_MS = 30000;

/** Dispatches "change" when an entry or `minScore` has changed. */
export class SuggestionCache extends EventTarget {
  model = ""; // A run id or a built-in model's name. "" disables suggestions.
  minScore = null; // null until the model's own threshold arrives with its first response
  classMinScores = new Map(); // The model's thresholds by class name. They override `minScore` until the user sets it.
  #api;
  #entries = new Map(); // image index -> {promise, boxes, error}
  #currentImage = null;
  #retryTimer;

  constructor(api) {
    super();
    this.#api = api;
  }

  setModel(model) {
    this.model = model;
    this.minScore = null;
    this.clearEntries();
  }

  setMinScore(minScore) {
    this.minScore = minScore;
    this.classMinScores = new Map();
    this.dispatchEvent(new Event("change"));
  }

  clearEntries() {
    this.#entries.clear();
  }

  /** Returns whether the first request for an image has yet to succeed or fail. */
  isLoading(index) {
    const entry = this.#entries.get(index);
    return Boolean(this.model) && !entry?.boxes && !entry?.error;
  }

  /** Returns the error of the last request for an image, or undefined if it did not fail. */
  getError(index) {
    return this.#entries.get(index)?.error;
  }

  /** Requests an image's suggestions, unless they are cached or already requested. It never rejects. */
  loadImage(index) {
    if (!this.model) return;
    if (!this.#entries.has(index)) this.#entries.set(index, {});
    if (this.#entries.size > CACHE_SIZE) this.#entries.delete(this.#entries.keys().next().value);
    const entry = this.#entries.get(index);
    entry.promise ??= this.#fetchEntry(index, entry);
    return entry.promise;
  }

  /** Like `loadImage`, but retries a failure with exponential backoff while this image remains the current one. */
  async loadCurrentImage(index, retryDelayMs = INITIAL_RETRY_DELAY_MS) {
    this.#currentImage = index;
    clearTimeout(this.#retryTimer);
    await this.loadImage(index);
    if (index !== this.#currentImage || !this.getError(index)) return;
    const nextDelayMs = Math.min(2 * retryDelayMs, MAX_RETRY_DELAY_MS);
    clearTimeout(this.#retryTimer);
    this.#retryTimer = setTimeout(() => this.loadCurrentImage(index, nextDelayMs), retryDelayMs);
  }

  /** Returns the suggestions that reach `minScore` and overlap no label, dismissed box or better suggestion. */
  listSuggestions({ index, labels, dismissedBoxes }) {
    const occupiedBoxes = [...labels.boxes.map(({ box }) => box), ...dismissedBoxes];
    const suggestions = [];
    for (const candidate of this.#entries.get(index)?.boxes ?? []) {
      if (candidate.score < (this.classMinScores.get(candidate.label) ?? this.minScore)) continue;
      if (occupiedBoxes.some((box) => computeIou(box, candidate.box) >= SAME_OBJECT_IOU)) continue;
      occupiedBoxes.push(candidate.box);
      suggestions.push(candidate);
    }
    return suggestions;
  }

  async #fetchEntry(index, entry) {
    try {
      const response = await this.#api.getSuggestions(index, this.model);
      entry.boxes = response.boxes;
      entry.error = undefined;
      // The entry is no longer cached if the model changed meanwhile.
      if (this.#entries.get(index) === entry && this.minScore === null) {
        this.minScore = response.min_score;
        this.classMinScores = new Map(Object.entries(response.class_min_scores ?? {}));
      }
    } catch (error) {
      entry.error = error;
      entry.promise = null;
    }
    this.dispatchEvent(new Event("change"));
  }
}
