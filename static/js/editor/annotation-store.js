// The labels of one image, with undo history and automatic saving.
// Each change is written to localStorage first, and stays there until the server has it, so a reload loses nothing.
import { areLabelsEqual, findRenamedClasses, mergeLabels, renameClasses } from "./merge.js";

export const SAVE_RETRY_DELAY_MS = 2000;

const getLabelsKeyPrefix = (datasetKey) => `immlab-labels-${datasetKey}-`;

/** Returns the indices of the images that have unsaved changes in localStorage. */
export function listUnsavedImages(datasetKey) {
  const prefix = getLabelsKeyPrefix(datasetKey);
  return Object.keys(localStorage)
    .filter((key) => key.startsWith(prefix))
    .map((key) => Number(key.slice(prefix.length)));
}

/**
 * Dispatches "change" after any state change, and "saved" when the server has the current labels.
 * Dispatches "rename" with a Map from old to new name when a save reveals that another client renamed a class.
 */
export class AnnotationStore extends EventTarget {
  labels; // {labelled, excluded, boxes}. `labelled` is true only after the user has confirmed the image.
  dismissedBoxes; // The [x1, y1, x2, y2] at which suggestions are suppressed, because the user removed a box there.
  conflict = null; // The server's {labels, etag}, if another client changed them while there were local changes.
  saveError = ""; // Why the last attempt to save failed.
  wasUnlabelled; // Whether the image was unlabelled when it was loaded, and so belongs to the labelling queue.
  #api;
  #labelsKey;
  #dismissedKey;
  #base; // The server's labels at #etag.
  #etag;
  #undoStack = []; // Entries are {labels, dismissedBoxes, isConfirmation}.
  #redoStack = [];
  #unacknowledged = null; // Labels that were sent, and may have been stored even if no response arrives.
  #savePromise = null;
  #persistedDraft = null; // The last value that this store read from or wrote to #labelsKey.

  /** Loads an image's labels, and resumes saving any changes that an earlier page left in localStorage. */
  static async load(api, datasetKey, index) {
    const store = new AnnotationStore(api, datasetKey, index, await api.getLabels(index));
    store.#restoreDraft();
    return store;
  }

  constructor(api, datasetKey, index, { file, width, height, labels, etag }) {
    super();
    Object.assign(this, { index, file, width, height, labels });
    this.wasUnlabelled = !labels.labelled;
    this.#api = api;
    this.#labelsKey = getLabelsKeyPrefix(datasetKey) + index;
    this.#dismissedKey = `immlab-dismissed-${datasetKey}-${index}`;
    this.#base = labels;
    this.#etag = etag;
    this.dismissedBoxes = JSON.parse(localStorage.getItem(this.#dismissedKey)) ?? [];
  }

  get isSaved() {
    return !this.conflict && !this.#unacknowledged && areLabelsEqual(this.labels, this.#base);
  }

  get canUndo() {
    return this.#undoStack.length > 0;
  }

  get canRedo() {
    return this.#redoStack.length > 0;
  }

  /** Whether `undo` would revert a call to `confirmLabels`. */
  get canUndoConfirmation() {
    return Boolean(this.#undoStack.at(-1)?.isConfirmation);
  }

  /**
   * Applies `changes` to the labels as one undo step. `dismissBox` suppresses suggestions at that box.
   * `coalesce` joins the change to the previous step, as for a repeating arrow key.
   */
  updateLabels(changes, { dismissBox = null, coalesce = false } = {}) {
    const labels = { ...this.labels, ...changes };
    if (!dismissBox && areLabelsEqual(labels, this.labels)) return;
    if (!coalesce) this.#undoStack.push(this.#createSnapshot());
    this.#redoStack = [];
    this.#setState({ labels, dismissedBoxes: dismissBox ? [...this.dismissedBoxes, dismissBox] : this.dismissedBoxes });
  }

  /** Adds `acceptedBoxes` and marks the image as labelled, as one undo step. */
  confirmLabels(acceptedBoxes = []) {
    const labels = { ...this.labels, boxes: [...this.labels.boxes, ...acceptedBoxes], labelled: true };
    if (areLabelsEqual(labels, this.labels)) return;
    this.#undoStack.push({ ...this.#createSnapshot(), isConfirmation: true });
    this.#redoStack = [];
    // A labelled image shows no suggestions by default, so its dismissals need not occupy localStorage.
    this.#setState({ labels, dismissedBoxes: [] });
  }

  undo() {
    this.#moveInHistory(this.#undoStack, this.#redoStack);
  }

  redo() {
    this.#moveInHistory(this.#redoStack, this.#undoStack);
  }

  /**
   * Resolves the conflict. `choice` is "both" (a three-way merge), "mine" or "theirs".
   * `classNames` are the server's classes, and `knownRenames` maps old class names to their new ones.
   */
  resolveConflict(choice, classNames, knownRenames = new Map()) {
    if (!this.conflict) return;
    const { labels: remote, etag } = this.conflict;
    const renames = new Map([...knownRenames, ...findRenamedClasses(this.#base, remote, classNames)]);
    const base = renameClasses(this.#base, renames);
    const rebaseLabels = (labels) => mergeLabels(base, renameClasses(labels, renames), remote);
    const { dismissedBoxes } = this;
    let labels;
    if (choice === "both") {
      labels = rebaseLabels(this.labels);
      // Rebasing the history makes undo revert local changes only.
      this.#undoStack = this.#undoStack.map((entry) => ({ ...entry, labels: rebaseLabels(entry.labels) }));
    } else {
      labels = choice === "mine" ? renameClasses(this.labels, renames) : remote;
      // One undo step restores the changes that this choice discards.
      this.#undoStack = [{ labels: rebaseLabels(this.labels), dismissedBoxes }];
    }
    this.#redoStack = [];
    this.conflict = null;
    this.#base = remote;
    this.#etag = etag;
    this.#setState({ labels, dismissedBoxes });
  }

  /** Loads changes made by other clients. With unsaved local changes it does nothing: saving detects the conflict. */
  async refreshLabels() {
    const previousEtag = this.#etag;
    const { labels, etag } = await this.#api.getLabels(this.index);
    if (!this.isSaved || this.#etag !== previousEtag || etag === previousEtag) return;
    this.labels = labels;
    this.#base = labels;
    this.#etag = etag;
    // Undoing to an older snapshot would overwrite the other client's changes.
    this.#undoStack = [];
    this.#redoStack = [];
    this.dispatchEvent(new Event("change"));
  }

  /** Resolves when the labels are saved or the attempt has failed. It never rejects; see `saveError`. */
  saveLabels() {
    this.#savePromise ??= this.#saveUntilCurrent().finally(() => {
      this.#savePromise = null;
    });
    return this.#savePromise;
  }

  #createSnapshot() {
    return { labels: this.labels, dismissedBoxes: this.dismissedBoxes };
  }

  #moveInHistory(sourceStack, targetStack) {
    const entry = sourceStack.pop();
    if (!entry) return;
    targetStack.push({ ...this.#createSnapshot(), isConfirmation: entry.isConfirmation });
    this.#setState(entry);
  }

  #setState({ labels, dismissedBoxes }) {
    this.labels = labels;
    this.dismissedBoxes = dismissedBoxes;
    if (dismissedBoxes.length) localStorage.setItem(this.#dismissedKey, JSON.stringify(dismissedBoxes));
    else localStorage.removeItem(this.#dismissedKey);
    this.#persistDraft();
    this.saveLabels();
  }

  #restoreDraft() {
    this.#persistedDraft = localStorage.getItem(this.#labelsKey);
    if (!this.#persistedDraft) return;
    const remote = { labels: this.#base, etag: this.#etag };
    const { labels, base, etag, sent } = JSON.parse(this.#persistedDraft);
    this.labels = labels;
    this.#base = base;
    this.#etag = etag;
    this.#unacknowledged = sent;
    this.#reconcileWithServer(remote);
    this.saveLabels();
  }

  #persistDraft() {
    if (!this.isSaved) {
      this.#persistedDraft = JSON.stringify({
        labels: this.labels,
        base: this.#base,
        etag: this.#etag,
        sent: this.#unacknowledged,
      });
      localStorage.setItem(this.#labelsKey, this.#persistedDraft);
    } else if (localStorage.getItem(this.#labelsKey) === this.#persistedDraft) {
      // Any other value is another tab's draft.
      localStorage.removeItem(this.#labelsKey);
    }
    this.dispatchEvent(new Event("change"));
  }

  async #saveUntilCurrent() {
    try {
      while (!this.isSaved && !this.conflict) await this.#sendLabels();
      this.saveError = "";
      this.dispatchEvent(new Event("saved"));
    } catch (error) {
      this.saveError = error.status ? error.message : "The server is not answering.";
      // A 4xx response means that the server did not store the labels.
      if (error.status < 500) this.#unacknowledged = null;
      // A 401 ends when the user signs in again in another tab.
      const isTransient = !error.status || error.status >= 500 || error.status === 401;
      if (isTransient) setTimeout(() => this.saveLabels(), SAVE_RETRY_DELAY_MS);
    }
    this.#persistDraft();
  }

  async #sendLabels() {
    if (this.#unacknowledged) return this.#reconcileWithServer(await this.#api.getLabels(this.index));
    const { labels } = this;
    this.#unacknowledged = labels;
    this.#persistDraft();
    try {
      const stored = await this.#api.putLabels(this.index, labels, this.#etag);
      this.#etag = stored.etag;
      this.#base = labels;
      this.#unacknowledged = null;
      this.#adoptRenames(labels.boxes, stored.labels.boxes);
    } catch (error) {
      if (error.status !== 409) throw error;
      const remote = await this.#api.getLabels(this.index);
      if (remote.etag === this.#etag) throw error; // The ETag was not the cause of the 409.
      this.#reconcileWithServer(remote);
    }
  }

  /** Renames the classes that the server stored under another name, in the labels and in their history. */
  #adoptRenames(sentBoxes, storedBoxes) {
    const namePairs = sentBoxes.map(({ label }, index) => [label, storedBoxes[index].label]);
    const renames = new Map(namePairs.filter(([sentName, storedName]) => sentName !== storedName));
    if (!renames.size) return;
    const renameEntry = (entry) => ({ ...entry, labels: renameClasses(entry.labels, renames) });
    this.labels = renameClasses(this.labels, renames);
    this.#base = renameClasses(this.#base, renames);
    this.#undoStack = this.#undoStack.map(renameEntry);
    this.#redoStack = this.#redoStack.map(renameEntry);
    this.dispatchEvent(new CustomEvent("rename", { detail: renames }));
  }

  /** Adopts the server's state as the base if this store produced it, and records a conflict otherwise. */
  #reconcileWithServer({ labels, etag }) {
    const isKnown = [this.#base, this.#unacknowledged, this.labels].some(
      (known) => known && areLabelsEqual(known, labels),
    );
    this.#unacknowledged = null;
    if (isKnown) {
      this.#base = labels;
      this.#etag = etag;
    } else {
      this.conflict = { labels, etag };
    }
  }
}
