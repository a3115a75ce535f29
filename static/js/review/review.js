// The review queue: draws each suspected label error on its crop, and accepts, dismisses or undoes it.
import { getElement, readPageData, showToast } from "../common/dom.js";
import { postJson, sendRequest } from "../common/http.js";
import { LabelsApi } from "../editor/labels-api.js";
import { VERDICT_COLORS } from "../viewer/draw-boxes.js";
import "../viewer/viewer.js";

const COORDINATE_TOLERANCE_PX = 0.02;
const ACTION_BY_KEY = { a: "accept", d: "dismiss" };

const datasetUrl = getElement("suspects")?.dataset.api;
const api = new LabelsApi(datasetUrl);
const cards = [...document.querySelectorAll(".suspect")];
// Actions run sequentially, because several cards can refer to the same image.
let actionQueue = Promise.resolve();

function findBoxIndex(boxes, target) {
  const hasSameCorners = (box) =>
    box.every((edge, index) => Math.abs(edge - target.box[index]) < COORDINATE_TOLERANCE_PX);
  return boxes.findIndex(({ label, box }) => label === target.label && hasSameCorners(box));
}

/** Replaces `oldBox` with `newBox` in an image; null for either adds or deletes a box. Returns the removed box. */
async function replaceBox(image, oldBox, newBox) {
  const { labels, etag } = await api.getLabels(image);
  const index = oldBox ? findBoxIndex(labels.boxes, oldBox) : labels.boxes.length;
  const isAlreadyAdded = !oldBox && findBoxIndex(labels.boxes, newBox) >= 0;
  if (index < 0 || !labels.labelled || isAlreadyAdded) {
    throw new Error("This box has been changed meanwhile. Reload the page.");
  }
  const removedBox = labels.boxes[index] ?? null;
  const insertedBoxes = newBox ? [{ ...removedBox, ...newBox }] : [];
  await api.putLabels(image, { ...labels, boxes: labels.boxes.toSpliced(index, 1, ...insertedBoxes) }, etag);
  return removedBox;
}

/** Applies the suggested fix, and returns the function that reverts it. */
async function acceptIssue({ image, label, box, suggested, suggested_box }) {
  const fixedBox = suggested_box && { label: suggested, box: suggested_box };
  const removedBox = await replaceBox(image, label === null ? null : { label, box }, fixedBox);
  return () => replaceBox(image, fixedBox, removedBox);
}

/** Stores a dismissal, and returns the function that deletes it. */
async function dismissIssue({ image, kind, box }) {
  const { id } = await postJson(`${datasetUrl}/dismissals`, { image, kind, box });
  return () => sendRequest(`${datasetUrl}/dismissals/${id}`, { method: "DELETE" });
}

function renderCrop(viewer, { crop, region: [x1, y1, x2, y2], kind, box, suggested_box, others }) {
  const toCropBox = (imageBox) => imageBox.map((edge, index) => edge - (index % 2 ? y1 : x1));
  const boxes = [];
  if (suggested_box && kind !== "wrong_class") {
    boxes.push({ box: toCropBox(suggested_box), color: VERDICT_COLORS.tp, weight: 2.5, dashed: true });
  }
  if (kind !== "missing_box") boxes.push({ box: toCropBox(box), color: VERDICT_COLORS.fn, weight: 2.5 });
  boxes.push(...others.map((other) => ({ box: toCropBox(other), color: "#c4c9d4", weight: 1 })));
  viewer.showScene({ src: crop, width: x2 - x1, height: y2 - y1, boxes });
}

function renderCardState(card, action) {
  const resolvedPanel = card.querySelector("[data-settled]");
  card.querySelector("[data-open]").hidden = action !== "undo";
  resolvedPanel.hidden = action === "undo";
  const badge = resolvedPanel.firstElementChild;
  badge.className = action === "accept" ? "badge success" : "badge";
  badge.textContent = action === "accept" ? "Accepted" : "Dismissed";
  // Resolving an issue shifts the later pages, so the pager's links would skip some issues.
  getElement("more").hidden = false;
  document.querySelector("nav[aria-label=Pages]")?.remove();
}

function focusNextOpenCard(card) {
  const buttons = cards
    .slice(cards.indexOf(card))
    .map((other) => other.querySelector("[data-open]:not([hidden]) button"));
  (buttons.find(Boolean) ?? document.querySelector("#more a")).focus({ preventScroll: card.matches(":hover") });
}

function addCardActions(card, issue) {
  let revertAction = null;

  async function performAction(action) {
    if ((action === "undo") !== Boolean(revertAction)) return;
    if (action === "undo") {
      await revertAction();
      revertAction = null;
    } else {
      revertAction = await (action === "accept" ? acceptIssue(issue) : dismissIssue(issue));
    }
    renderCardState(card, action);
    focusNextOpenCard(card);
  }

  function enqueueAction(action) {
    if (action) actionQueue = actionQueue.then(() => performAction(action)).catch((error) => showToast(error.message));
  }

  card.addEventListener("click", ({ target }) => enqueueAction(target.closest("[data-do]")?.dataset.do));
  card.addEventListener("keydown", ({ key, ctrlKey, metaKey }) => {
    if (!ctrlKey && !metaKey) enqueueAction(ACTION_BY_KEY[key]);
  });
}

for (const [index, issue] of readPageData("review-data").entries()) {
  renderCrop(cards[index].querySelector("box-viewer"), issue);
  // A card has no buttons if the user may not change the dataset.
  if (cards[index].querySelector("[data-open]")) addCardActions(cards[index], issue);
}
