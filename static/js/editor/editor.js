// The label editor: its state, and the actions behind its buttons and shortcuts.
import { getElement, readPageData, showToast } from "../common/dom.js";
import { clipBox, computeIou, hasArea, moveEdges } from "../common/geometry.js";
import { getUrlParam, setUrlParams } from "../common/url.js";
import { ViewSettings } from "../viewer/viewer.js";
import { ALL_EDGES, BOTTOM_RIGHT_EDGES, BoxTool } from "./box-tool.js";
import { ClassPicker } from "./class-picker.js";
import { ImageQueue } from "./image-queue.js";
import { LabelsApi } from "./labels-api.js";
import { ModelPanel } from "./model-panel.js";
import { resolveShortcut } from "./shortcuts.js";
import { SuggestionCache } from "./suggestion-cache.js";
import { isSuggestion, renderEditor } from "./view.js";

const MIN_CAPTION_VIEWER_WIDTH_PX = 500; // In a narrower viewer, captions would cover the image.
const NUDGE_STEP_PX = 2; // screen pixels
const DEFAULT_BOX_SIDE_PX = 80; // screen pixels

const dataset = readPageData("editor-data");
const api = new LabelsApi(dataset.api);
const viewer = document.querySelector("box-viewer");
const settings = new ViewSettings({
  classes: dataset.classes,
  showCaptions: viewer.clientWidth > MIN_CAPTION_VIEWER_WIDTH_PX,
});
viewer.settings = settings;
const suggestionCache = new SuggestionCache(api);
const modelPanel = new ModelPanel(api, suggestionCache, dataset.training);
const viewerSide = Math.max(viewer.clientWidth, viewer.clientHeight) * devicePixelRatio;
const imageQueue = new ImageQueue(api, dataset, suggestionCache, viewerSide);
const classPicker = new ClassPicker(api, settings, { onSelect: applyClass, runClassChange });
const boxTool = new BoxTool(viewer, { onCommit: commitDrag, getColor: () => classPicker.currentColor });

const navigationHistory = []; // The indices of the images that were open before the current one.
let store = null; // The AnnotationStore of the current image.
let selectedBox = null; // One of the store's boxes, or a suggestion.
let isNewBoxSelected = false; // Whether selectedBox is selected only because it was just drawn.
let suggestionsOverride = null; // The user's choice to show or hide suggestions. null shows them if unlabelled.
let latestRequestId = 0;

const showsSuggestions = () => suggestionsOverride ?? !store.labels.labelled;
const areSuggestionsActive = () => showsSuggestions() && !store.labels.excluded;
const listSuggestions = () => (areSuggestionsActive() && !store.conflict ? suggestionCache.listSuggestions(store) : []);
const isLoadingSuggestions = () => areSuggestionsActive() && suggestionCache.isLoading(store.index);

/** Converts a suggestion or an edited box to a label inside the image. */
const toLabel = ({ label, box, difficult, crowd }) => ({ label, box: clipBox(box, store), difficult, crowd });
const listAcceptedBoxes = () =>
  listSuggestions()
    .map(toLabel)
    .filter(({ box }) => hasArea(box));

/** An image without boxes cannot be confirmed until its suggestions are shown, as they may reveal objects. */
function canConfirm() {
  const { labelled, boxes } = store.labels;
  return !store.conflict && (labelled || boxes.length > 0 || !isLoadingSuggestions());
}

/** Returns the previous image's store if undo would revert its confirmation, and otherwise null. */
function findLastConfirmedStore() {
  const previousStore = imageQueue.getCachedStore(navigationHistory.at(-1));
  return !store.canUndo && previousStore?.canUndoConfirmation ? previousStore : null;
}

function getViewState(suggestions) {
  return {
    store,
    suggestions,
    selectedBox,
    isNewBoxSelected,
    showsSuggestions: showsSuggestions(),
    isLoadingSuggestions: isLoadingSuggestions(),
    suggestionError: suggestionCache.getError(store.index),
    hasModel: Boolean(suggestionCache.model),
    isTraining: modelPanel.isTraining,
    canConfirm: canConfirm(),
    lastConfirmedStore: findLastConfirmedStore(),
    unsavedStores: imageQueue.unsavedStores,
    counts: imageQueue.counts,
  };
}

function render() {
  if (!store) return;
  const suggestions = listSuggestions();
  if (!store.labels.boxes.includes(selectedBox) && !suggestions.includes(selectedBox)) selectBox(null);
  classPicker.setBoxes(store.labels.boxes);
  renderEditor(getViewState(suggestions));
}

function showError(error) {
  // fetch rejects with a TypeError on a network failure.
  showToast(error instanceof TypeError ? "The server is not answering." : error.message);
}

function selectBox(box, isNew = false) {
  selectedBox = box;
  isNewBoxSelected = isNew;
}

async function openImage(index) {
  const requestId = ++latestRequestId;
  const wasCached = Boolean(imageQueue.getCachedStore(index));
  const loadedStore = await imageQueue.loadStore(index);
  if (requestId !== latestRequestId) return;
  // Another client may have changed the cached labels or the classes. The image is shown without waiting for them.
  if (wasCached) loadedStore.refreshLabels().catch(console.warn);
  if (store) classPicker.refreshClasses().catch(console.warn);
  store = loadedStore;
  suggestionsOverride = null;
  selectBox(null);
  viewer.showScene({ ...imageQueue.getImageUrls(index), alt: store.file, width: store.width, height: store.height });
  setUrlParams({ image: index, box: null, new: store.wasUnlabelled ? 1 : null });
  render();
  imageQueue.prefetchFrom(store).catch(console.warn);
}

async function openNextImage() {
  const previousStore = store;
  const [nextIndex] = await imageQueue.listNextImages(previousStore);
  if (nextIndex === undefined || store !== previousStore) return;
  await openImage(nextIndex);
  if (navigationHistory.at(-1) !== previousStore.index) navigationHistory.push(previousStore.index);
}

async function openPreviousImage() {
  if (navigationHistory.length || store.index > 0) await openImage(navigationHistory.pop() ?? store.index - 1);
}

async function confirmImage() {
  if (!canConfirm()) return;
  if (!store.labels.excluded) store.confirmLabels(listAcceptedBoxes());
  await openNextImage();
}

/** Undoes the last edit of the current image. If it has none, returns to the last confirmed image and reverts that. */
async function undoLastAction() {
  const confirmedStore = findLastConfirmedStore();
  if (!confirmedStore) return store.undo();
  confirmedStore.undo();
  await openPreviousImage();
}

async function addBox(box) {
  const label = await classPicker.requireClass();
  if (label === undefined) return;
  selectBox({ label, box }, true);
  store.updateLabels({ boxes: [...store.labels.boxes, selectedBox] });
  viewer.focus();
}

function addDefaultBox() {
  const [x, y] = viewer.toImagePoint([viewer.clientWidth / 2, viewer.clientHeight / 2]);
  const halfSide = DEFAULT_BOX_SIDE_PX / 2 / viewer.view.scale;
  return addBox(clipBox([x - halfSide, y - halfSide, x + halfSide, y + halfSide], store));
}

/** Applies `changes` to the selected box. A suggestion becomes a label, and is dismissed at its old position. */
function editSelectedBox(changes, { coalesce = false } = {}) {
  if (!store || !selectedBox) return;
  const oldBox = selectedBox;
  const newBox = toLabel({ ...oldBox, ...changes });
  const { boxes } = store.labels;
  selectedBox = newBox;
  if (isSuggestion(oldBox)) store.updateLabels({ boxes: [...boxes, newBox] }, { dismissBox: oldBox.box });
  else store.updateLabels({ boxes: boxes.map((box) => (box === oldBox ? newBox : box)) }, { coalesce });
  // The store ignores an edit that changes nothing.
  if (!store.labels.boxes.includes(newBox)) selectedBox = oldBox;
}

function removeSelectedBox() {
  if (!selectedBox) return;
  // Deleting a label also dismisses the suggestion that it covered.
  const dismissBox = areSuggestionsActive() && suggestionCache.model ? selectedBox.box : null;
  store.updateLabels({ boxes: store.labels.boxes.filter((box) => box !== selectedBox) }, { dismissBox });
}

function nudgeSelectedBox({ direction, resize, coalesce }) {
  const offset = direction.map((sign) => (sign * NUDGE_STEP_PX) / viewer.view.scale);
  const box = moveEdges(selectedBox.box, resize ? BOTTOM_RIGHT_EDGES : ALL_EDGES, offset, store);
  if (hasArea(box)) editSelectedBox({ box }, { coalesce });
}

function commitDrag(item, box) {
  if (!store) return;
  if (!item) return addBox(box);
  selectedBox = item.source;
  editSelectedBox({ box });
  render();
}

/** Applies a class selection. After drawing a box, it sets the class of the next box and leaves that one unchanged. */
function applyClass(label) {
  if (isNewBoxSelected) selectBox(null);
  editSelectedBox({ label });
  render();
  viewer.focus();
}

/** Runs a class rename or deletion. No store is open meanwhile, because saving one would restore the old class. */
async function runClassChange(change) {
  const previousStore = store;
  try {
    await imageQueue.saveAll();
    store = null;
    await change();
    imageQueue.clearCaches();
    (await imageQueue.loadStore(previousStore.index)).wasUnlabelled = previousStore.wasUnlabelled;
    await openImage(previousStore.index);
  } catch (error) {
    store = previousStore;
    showError(error);
  }
}

/** Shows the suggestions if they are hidden, and otherwise adds them as boxes without confirming the image. */
function acceptSuggestions() {
  store.updateLabels({ boxes: [...store.labels.boxes, ...listAcceptedBoxes()] });
  suggestionsOverride = true;
  selectBox(null);
}

function toggleSuggestions() {
  suggestionsOverride = !showsSuggestions();
}

async function startTraining() {
  await imageQueue.saveAll();
  await modelPanel.startTraining();
}

async function resolveConflict(choice) {
  const conflictedStore = store;
  const classNames = await classPicker.refreshClasses();
  conflictedStore.resolveConflict(choice, classNames, classPicker.renames);
  // The list includes the classes of the unresolved boxes, which may have been renamed.
  settings.update({ classes: classNames });
}

// The keys are the values of the `data-do` attributes and the actions of shortcuts.js.
const HANDLER_BY_ACTION = {
  done: confirmImage,
  skip: openNextImage,
  previous: openPreviousImage,
  undo: undoLastAction,
  redo: () => store.redo(),
  add: addDefaultBox,
  remove: removeSelectedBox,
  nudge: nudgeSelectedBox,
  deselect: () => selectBox(null),
  difficult: () => editSelectedBox({ difficult: !selectedBox?.difficult, crowd: false }),
  exclude: () => store.updateLabels({ excluded: !store.labels.excluded }),
  unlabel: () => store.updateLabels({ labelled: false }),
  keep: () => isSuggestion(selectedBox) && editSelectedBox({}),
  accept: acceptSuggestions,
  suggest: toggleSuggestions,
  train: startTraining,
  resolve: resolveConflict,
  captions: () => settings.update({ showCaptions: !settings.showCaptions }),
  selectClass: (index) => classPicker.selectClass(classPicker.names[index]),
  rename: () => classPicker.editClass(),
  find: () => classPicker.focusSearch(),
  help: () => getElement("keys").showModal(),
};

async function performAction(action, argument) {
  if (!store) return;
  try {
    await HANDLER_BY_ACTION[action](argument);
  } catch (error) {
    showError(error);
  }
  render();
}

viewer.addEventListener("boxselect", ({ detail }) => {
  // The viewer reports the end of a drag as a click, because it receives none of the drag's pointer moves.
  if (!boxTool.isDragging) selectBox(detail?.source ?? null);
  render();
});
for (const source of [imageQueue, suggestionCache, modelPanel, settings]) source.addEventListener("change", render);
imageQueue.addEventListener("rename", ({ detail: renames }) => {
  classPicker.currentClass = renames.get(classPicker.currentClass) ?? classPicker.currentClass;
  classPicker.refreshClasses().catch(console.warn);
  for (const [oldName, newName] of renames) showToast(`${oldName} has been renamed to ${newName}.`, "warning");
});
modelPanel.addEventListener("modelchange", () => {
  render();
  if (store) imageQueue.prefetchFrom(store).catch(console.warn);
});
addEventListener("beforeunload", (event) => {
  if (imageQueue.unsavedStores.length) event.preventDefault();
});

document.addEventListener("click", ({ target, detail: clickCount }) => {
  const button = target.closest("[data-do]");
  if (!button) return;
  // After a pointer click, Enter must confirm the image instead of activating the button again.
  if (clickCount) viewer.focus({ preventScroll: true });
  performAction(button.dataset.do, button.dataset.choice);
});
getElement("model").addEventListener("change", ({ target }) => target.matches(":hover") && viewer.focus());
getElement("score").addEventListener("pointerup", () => viewer.focus());

document.addEventListener(
  "keydown",
  (event) => {
    if (!store || event.target.closest("dialog")) return;
    if (event.target.closest("input, select")) {
      if (event.key === "Escape") viewer.focus();
      return;
    }
    const shortcut = resolveShortcut(event, { hasSelection: Boolean(selectedBox), isZoomed: viewer.zoom > 1 });
    if (!shortcut) return;
    event.preventDefault();
    // Escape must also reach the box tool, which cancels its drag.
    if (event.key !== "Escape") event.stopPropagation();
    performAction(shortcut.action, shortcut.argument);
  },
  { capture: true }, // The viewer would otherwise use the arrow keys to pan.
);

async function openInitialImage() {
  const requestedBox = getUrlParam("box")?.split(",").map(Number);
  // After a reload, an image that was labelled meanwhile keeps its position in the labelling queue.
  if (getUrlParam("new")) (await imageQueue.loadStore(dataset.image)).wasUnlabelled = true;
  await openImage(dataset.image);
  // Moving the focus out of the class search would turn the rest of the typed name into shortcuts.
  if (document.activeElement === document.body) viewer.focus({ preventScroll: true });
  if (requestedBox?.length !== 4 || !hasArea(requestedBox)) return;
  selectBox(store.labels.boxes.find(({ box }) => computeIou(box, requestedBox) > 0.95) ?? null);
  viewer.zoomTo(requestedBox);
  render();
}

openInitialImage().catch(showError);
