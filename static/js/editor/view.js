// Renders the editor's state. `state` is the result of getViewState in editor.js.
import { createElement, getElement } from "../common/dom.js";
import { formatCount } from "../common/format.js";

const viewer = document.querySelector("box-viewer");
let itemsByBox = new Map(); // label or suggestion -> viewer item

const getButton = (action) => document.querySelector(`[data-do=${action}]`);

export const isSuggestion = (box) => box?.score !== undefined;

function createViewerItem(source) {
  const item = { source, box: source.box, label: source.label };
  if (isSuggestion(source)) return { ...item, text: `${source.label}?`, dashed: true };
  if (source.crowd) return { ...item, text: `${source.label} (crowd)`, weight: 1 };
  if (source.difficult) return { ...item, text: `${source.label} (difficult)`, weight: 1 };
  return item;
}

function renderBoxes({ store, suggestions, selectedBox }) {
  // The item of an unchanged box is reused, because the box tool may be dragging it.
  const boxes = [...store.labels.boxes, ...suggestions];
  itemsByBox = new Map(boxes.map((box) => [box, itemsByBox.get(box) ?? createViewerItem(box)]));
  const remoteItems = (store.conflict?.labels.boxes ?? []).map((box) => ({
    ...box,
    color: "#ffffff",
    dashed: true,
    inert: true,
  }));
  viewer.selected = itemsByBox.get(selectedBox) ?? null;
  viewer.updateScene({ boxes: [...itemsByBox.values(), ...remoteItems] });
}

function renderSaveStatus({ store, unsavedStores }) {
  const status = getElement("saving");
  const failedStore = unsavedStores.find(({ conflict, saveError }) => conflict || saveError);
  let text = unsavedStores.length ? "Saving…" : "Saved";
  if (failedStore)
    text = `Not saved yet. ${failedStore.conflict ? "It was changed elsewhere." : failedStore.saveError} `;
  const links =
    failedStore && failedStore !== store
      ? [createElement("a", { href: `?image=${failedStore.index}` }, failedStore.file)]
      : [];
  // This is a live region, so it is updated only if its text differs.
  if (status.textContent !== text + (links[0]?.text ?? "")) status.replaceChildren(text, ...links);
  status.classList.toggle("save-failed", Boolean(failedStore));
}

function getImageStatus({ labelled, excluded, boxes }) {
  if (excluded) return { text: "Excluded", level: "" };
  if (labelled) return { text: "Labelled", level: "success" };
  return { text: boxes.length ? "Not confirmed" : "Unlabelled", level: "warning" };
}

function renderHeader({ store }) {
  const { text, level } = getImageStatus(store.labels);
  Object.assign(getElement("state"), { className: `badge status ${level}`, textContent: text });
  getElement("file").textContent = store.file;
  viewer.parentNode.classList.toggle("excluded", store.labels.excluded);
}

function renderConflict({ store: { labels, conflict } }) {
  getElement("conflict").hidden = !conflict;
  let difference = "";
  if (conflict && conflict.labels.excluded !== labels.excluded) {
    difference = `In the other version, this image is ${conflict.labels.excluded ? "excluded" : "not excluded"}.`;
  } else if (conflict && conflict.labels.labelled !== labels.labelled) {
    difference = `In the other version, this image is ${conflict.labels.labelled ? "confirmed" : "not confirmed"}.`;
  }
  getElement("conflict-state").textContent = difference;
}

function formatDoneText({ store: { labels }, suggestions, isLoadingSuggestions }) {
  if (suggestions.length) return `Accept ${suggestions.length} and go on`;
  if (labels.labelled || labels.excluded) return "Done, go on";
  if (labels.boxes.length) return "Confirm, go on";
  return isLoadingSuggestions ? "Looking…" : "No objects, go on";
}

function formatAcceptText({ showsSuggestions, suggestions, isLoadingSuggestions, suggestionError }) {
  if (!showsSuggestions) return "Suggest for this image";
  if (suggestions.length) return `Accept ${formatCount(suggestions.length, "suggestion")}`;
  if (suggestionError) return "Trying again…";
  return isLoadingSuggestions ? "Looking…" : "Nothing to suggest";
}

function formatHint({ selectedBox, isNewBoxSelected, lastConfirmedStore }) {
  if (selectedBox) {
    const [x1, y1, x2, y2] = selectedBox.box;
    const size = `${Math.round(x2 - x1)} × ${Math.round(y2 - y1)} px.`;
    const score = isSuggestion(selectedBox) ? ` Confidence ${selectedBox.score.toFixed(2)}.` : "";
    const advice = isNewBoxSelected
      ? "Pick a class for the next box, or click this one first to change it."
      : "Pick a class to change it; Esc deselects.";
    return `${size}${score} ${advice}`;
  }
  if (lastConfirmedStore && !lastConfirmedStore.labels.boxes.length) {
    return `Confirmed with no objects: ${lastConfirmedStore.file}. Ctrl Z undoes that.`;
  }
  return "Drag to draw a box. Click one to change it.";
}

function renderButtons(state) {
  const { store, selectedBox, suggestions, suggestionError } = state;
  const isEnabledByAction = {
    undo: store.canUndo || state.lastConfirmedStore,
    redo: store.canRedo,
    remove: selectedBox,
    difficult: selectedBox,
    unlabel: store.labels.labelled,
    accept: suggestions.length || !state.showsSuggestions,
    done: state.canConfirm,
    train: !state.isTraining && state.counts?.labelled,
  };
  for (const [action, isEnabled] of Object.entries(isEnabledByAction)) getButton(action).disabled = !isEnabled;
  getButton("keep").hidden = !isSuggestion(selectedBox);
  getButton("difficult").ariaPressed = Boolean(selectedBox?.difficult);
  getButton("exclude").ariaPressed = store.labels.excluded;
  getElement("done-text").textContent = formatDoneText(state);
  getElement("accept-text").textContent = formatAcceptText(state);
  getElement("hint").textContent = formatHint(state);
  getElement("drafts").hidden = !state.hasModel;
  getElement("suggestion-error").hidden = !suggestionError;
  getElement("suggestion-error").textContent = suggestionError ? `No suggestions: ${suggestionError.message}` : "";
}

function renderProgress({ store, counts }) {
  if (!counts) return;
  const total = counts.labelled + counts.unlabelled;
  getElement("count").textContent = `${counts.labelled.toLocaleString("en")} of ${formatCount(total, "image")}`;
  getElement("progress").value = counts.labelled / (total || 1);
  getElement("finished").hidden = counts.unlabelled > 0 || !store.wasUnlabelled;
}

export function renderEditor(state) {
  renderBoxes(state);
  renderHeader(state);
  renderSaveStatus(state);
  renderConflict(state);
  renderButtons(state);
  renderProgress(state);
}
