// The training images with the highest recent loss. Each links to the label editor.
import { createElement, getElement } from "../common/dom.js";
import { ViewSettings } from "../viewer/viewer.js";

const card = getElement("hard-images");
const grid = card.querySelector("ol");
const settings = new ViewSettings();

let pendingResponse = null;

function createItem() {
  const viewer = Object.assign(createElement("box-viewer", { still: "", captions: "" }), { settings });
  const caption = createElement("span", { class: "caption" });
  return createElement("li", {}, createElement("a", {}, viewer, caption));
}

function renderItem(item, { href, name, loss, part, is_edited: isEdited, scene }) {
  const link = Object.assign(item.firstChild, { href, title: name });
  const [viewer, caption] = link.children;
  viewer.showScene(scene);
  caption.replaceChildren(
    createElement("span", {}, createElement("strong", { class: "num" }, `${loss.toFixed(1)}×`), ` ${part} loss`),
    isEdited ? createElement("span", { class: "badge" }, "Edited") : "",
    createElement("span", { class: "help" }, name),
  );
}

/** Renders the latest response, unless that would change the link that the user is about to follow. */
function renderPendingResponse() {
  const isHovered = matchMedia("(hover: hover)").matches && grid.matches(":hover");
  if (!pendingResponse || isHovered || grid.querySelector(":focus-visible")) return;
  const { images, classes = [] } = pendingResponse;
  pendingResponse = null;
  card.hidden = !images.length;
  settings.update({ classes });
  while (grid.children.length > images.length) grid.lastChild.remove();
  for (const [index, image] of images.entries()) {
    renderItem(grid.children[index] ?? grid.appendChild(createItem()), image);
  }
}

export function renderHardImages(response) {
  pendingResponse = response;
  renderPendingResponse();
}

// The timeout lets the browser move the hover or focus state first.
for (const type of ["pointerleave", "focusout"]) grid.addEventListener(type, () => setTimeout(renderPendingResponse));
