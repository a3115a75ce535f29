// The dataset gallery: thumbnails, and a dialog with one enlarged image. Arrow keys continue across pages.
import { createElement, getArrowStep, getElement, readPageData } from "../common/dom.js";
import { getClassColor } from "../common/palette.js";
import { ViewSettings } from "../viewer/viewer.js";

const { classes, scenes } = readPageData("gallery-data");
const settings = new ViewSettings({ classes });
const thumbnails = [...document.querySelectorAll(".tile")];
const dialog = getElement("enlarged");
const viewer = Object.assign(dialog.querySelector("box-viewer"), { settings });
const editLink = getElement("enlarged-edit");
const filterForm = document.querySelector(".gallery-filters");
let currentPosition = 0;

/** Enlarges the image at `position` on this page. A position out of range navigates to the adjacent page. */
function enlargeImage(position) {
  if (!scenes[position]) {
    const pageLink = document.querySelector(position < 0 ? "a[rel=prev]" : "a[rel=next]");
    if (pageLink) location.assign(`${pageLink.href}#${position < 0 ? "last" : "first"}`);
    return;
  }
  currentPosition = position;
  const { file, split, width, height, boxes, large, index } = scenes[position];
  const boxCount = `${boxes.length} ${boxes.length === 1 ? "box" : "boxes"}`;
  getElement("enlarged-name").textContent = file;
  getElement("enlarged-facts").textContent = `${split} · ${width} × ${height} px · ${boxCount}`;
  viewer.showScene({ ...scenes[position], src: large, alt: file });
  if (editLink) editLink.search = `?image=${index}`;
  if (!dialog.open) dialog.showModal();
}

function renderThumbnails() {
  for (const [position, thumbnail] of thumbnails.entries()) {
    const boxes = scenes[position].boxes.map((box) => ({ weight: 2.5, ...box }));
    Object.assign(thumbnail.querySelector("box-viewer"), { settings }).showScene({ ...scenes[position], boxes });
    thumbnail.addEventListener("click", () => enlargeImage(position));
  }
}

function renderLegend() {
  // A box with an explicit colour does not match the class filter, and is drawn in grey.
  const visibleClasses = new Set(
    scenes.flatMap(({ boxes }) => boxes.filter((box) => !box.color).map((box) => box.label)),
  );
  for (const [classIndex, name] of classes.entries()) {
    if (!visibleClasses.has(name)) continue;
    const query = new URLSearchParams(new FormData(filterForm));
    query.set("class", classIndex);
    const swatch = createElement("span", { class: "swatch" });
    const chip = createElement("a", { class: "chip", href: `?${query}` }, swatch, name);
    chip.style.setProperty("--color", getClassColor(name, classes));
    getElement("legend").append(chip);
  }
}

renderThumbnails();
renderLegend();

// The back-forward cache restores the filter value that caused the navigation, which does not match this page.
addEventListener("pageshow", ({ persisted }) => persisted && filterForm.reset());

dialog.addEventListener("click", ({ target }) => {
  const step = target.closest("[data-step]")?.dataset.step;
  if (step) enlargeImage(currentPosition + Number(step));
});
dialog.addEventListener("keydown", (event) => {
  const step = getArrowStep(event);
  if (step && !event.defaultPrevented) enlargeImage(currentPosition + step);
  if (event.key === "e" && !event.ctrlKey && !event.metaKey) editLink?.click();
});
dialog.addEventListener("close", () => thumbnails[currentPosition].focus());

const initialPosition = { "#first": 0, "#last": scenes.length - 1 }[location.hash];
if (initialPosition >= 0) {
  history.replaceState(history.state, "", location.pathname + location.search);
  enlargeImage(initialPosition);
}
